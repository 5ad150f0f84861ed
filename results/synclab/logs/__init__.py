"""Logs of nccl-tests and the OSU micro-benchmarks, as frames like those of `bench`."""

import math
from collections import Counter
from pathlib import Path

import pandas as pd

from ..errors import ResultError
from ..records import digest
from ..run import AnyPath, Facts, as_text
from ..study import frame_of
from ..text import read_text
from .tables import LogError, Series, read_series

MOST_BYTES = 256 << 20


def series_in(path: Path, ranks: int | None) -> list[Series]:
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise ResultError(f"{str(path)!r} is not a file of up to 256 MiB; check the path")
    if ranks is not None and ranks < 0:
        raise ResultError(f"a log cannot be of {ranks} ranks; give the number that ran it")
    try:
        return read_series(read_text(path, ["utf_16_le", "utf_16_be", "latin_1"]) or "", ranks or 0)
    except LogError as error:
        raise ResultError(f"{str(path)!r} {error}") from None


def load_log(path: AnyPath, name: str | None = None, ranks: int | None = None) -> pd.DataFrame:
    """A row for each size of each table in the output of nccl-tests or of OSU's benchmarks.

    Of nccl-tests it takes the in-place time, as `bench` measures. OSU's time is the mean over the
    ranks, and its log does not say how many there were: a collective has a bus bandwidth only with
    `ranks`. Tables of the same benchmark, type, ranks and nodes are repeats of one series.
    """
    path = Path(path)
    found = series_in(path, ranks)
    has_several = len({series.benchmark for series in found}) > 1
    stem = as_text(path.stem)

    rows = []
    seen: Counter[str] = Counter()
    for series in found:
        is_osu = series.tool == "OSU"
        library = "mpi" if is_osu and "ccl" not in series.benchmark else "nccl"
        axes: Facts = {"benchmark": series.benchmark} if is_osu or has_several else {}
        alike = [other for other in found if other.benchmark == series.benchmark]
        # Without a list of ranks, only busbw over algbw shows that runs differ in size.
        factors = [one.bus_factor for one in alike if one.bus_factor and not (is_osu or one.nodes)]
        may_differ = series.is_guessed or max(factors, default=0) > 1.005 * min(factors, default=0)
        for key in ("variant", "nodes", "groups", *["line"] * may_differ):
            if len({getattr(other, key) for other in alike}) > 1:
                axes[key] = str(getattr(series, key))
        axes |= {"workers": str(series.ranks)} if series.ranks else {}
        factor = math.nan if series.bus_factor is None else series.bus_factor
        for size, time_s in zip(series.sizes, series.times_s, strict=True):
            place = {"bytes": str(size)} | axes
            point = digest([str(path), place])
            rows.append(
                {
                    "bytes": size,
                    "time_s": time_s,
                    "algbw_gbs": size / time_s / 1e9,
                    "busbw_gbs": size / time_s / 1e9 * factor,
                    "wrong": 0,
                    "ranks": series.ranks or math.nan,
                    "workers": series.ranks or math.nan,
                    "groups": series.groups,
                    "sync": library,
                    "transport": library,
                    "benchmark": series.benchmark,
                    "collective": series.collective,
                    "variant": series.variant,
                    "name": name or stem + f": {series.benchmark}" * has_several,
                    "status": "complete",
                    "repeat": seen[point],
                    "kind": "measured",
                    "command": "bench",
                    "hardware": f"{series.tool} log",
                    "study": stem,
                    "file": as_text(str(path)),
                    "point": point,
                    "axes": place,
                }
            )
            seen[point] += 1
    return frame_of(rows)
