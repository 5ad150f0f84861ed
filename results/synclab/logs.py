"""Logs of nccl-tests and the OSU micro-benchmarks, as frames like those of `bench`."""

import math
import re
from collections import Counter
from pathlib import Path

import pandas as pd

from .errors import ResultError
from .records import digest
from .run import AnyPath, Facts, as_text
from .study import frame_of
from .text import read_text

MOST_BYTES = 256 << 20
LONGEST_LINE = 2000  # a longer one is some other program's

COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
COUNT = r"\d{1,18}"
NUMBER = rf"{COUNT}(?:\.\d{{0,18}})?(?:e[+-]?\d\d?)?"
NCCL_RANK = re.compile(rf"\brank\s+({COUNT})\s.*\bpid\s+\d+\s+on\s")
NCCL_ROW = re.compile(rf"(?:^|\s)({COUNT}) \d+ (?:b?float|double|half|u?int|f8|char)\w* (.*)")
OSU_TITLE = re.compile(r"#\s*osu\s+(.*?)\s+test\b")
OSU_ROW = re.compile(rf"(?:^|[:>\]]\s*)({COUNT})\s+({NUMBER})((?:\s+\S+)*)$")


def read_lines(path: Path) -> list[str]:
    """In lower case, with plain blanks and no colour codes, however the file was saved."""
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise ResultError(f"{str(path)!r} is not a file of up to 256 MiB; check the path")
    text = COLOUR.sub("", read_text(path, ["utf_16_le", "utf_16_be", "latin_1"]) or "").lower()
    return [" ".join(line.split()) for line in text.splitlines() if len(line) <= LONGEST_LINE]


def nccl_figures(size: int, words: list[str]) -> Facts | None:
    """From "[redop] [root] time algbw busbw wrong", out of place and then in place."""
    words = words[1:] if words and words[0].isalpha() else words
    words = words[1:] if words and re.fullmatch(r"-1|\d+", words[0]) and len(words) % 2 else words
    for columns in (words[4:8], words[:4]):
        if len(columns) < 4 or not all(re.fullmatch(NUMBER, word) for word in columns[:3]):
            continue
        time_us, algbw, busbw = map(float, columns[:3])
        # Columns that another line broke into do not agree with each other.
        if time_us > 0 and abs(algbw - size / time_us / 1e3) <= 0.011 + 0.02 * algbw:
            wrong = int(columns[3]) if columns[3].isdecimal() else 0
            return {
                "bytes": size,
                "time_s": time_us / 1e6,
                "printed": (algbw, busbw),
                "wrong": wrong,
            }
    return None


def bus_factor(rows: list[Facts], ranks: int) -> float:
    """The log rounds bandwidths to 0.01 GB/s, so they are taken from its times and this factor."""
    algbw, busbw = max(row["printed"] for row in rows)
    for factor in (2 * (ranks - 1) / ranks, (ranks - 1) / ranks, 1) if ranks else ():
        if abs(algbw * factor - busbw) <= 0.02 + 0.002 * busbw:
            return factor
    return float(busbw / algbw) if algbw > 0 else math.nan


def read_nccl(lines: list[str], ranks: int | None) -> list[Facts]:
    runs: list[tuple[set[int], list[Facts]]] = [(set(), [])]
    for line in lines:
        if listed := NCCL_RANK.search(line):
            if runs[-1][1]:
                runs.append((set(), []))
            runs[-1][0].add(int(listed[1]))
        elif (row := NCCL_ROW.search(line)) and (
            found := nccl_figures(int(row[1]), row[2].split())
        ):
            runs[-1][1].append(found)

    records = []
    for listed_ranks, rows in runs:
        count = ranks or max(listed_ranks, default=-1) + 1
        factor = bus_factor(rows, count) if rows else math.nan
        for figures in rows:
            del figures["printed"]
            algbw = figures["bytes"] / figures["time_s"] / 1e9
            more = {"algbw_gbs": algbw, "busbw_gbs": algbw * factor, "ranks": count or math.nan}
            records.append(figures | more | {"sync": "nccl", "transport": "nccl"})
    return records


def osu_factor(title: str, ranks: int | None) -> float:
    if "allreduce" not in title:
        return 1 if title.split()[-1] == "bandwidth" or len(title.split()) == 2 else math.nan
    return 2 * (ranks - 1) / ranks if ranks else math.nan


def read_osu(lines: list[str], ranks: int | None) -> list[Facts]:
    records = []
    title = header = ""
    for line in lines:
        if found := OSU_TITLE.search(line):
            title, header = found[1], ""
        elif re.search(r"# ?size\b", line):
            header = re.sub(r".*# ?size\b", "", line).strip()
        elif title and header and (row := OSU_ROW.search(line)) and float(row[2]) > 0:
            size, value = int(row[1]), float(row[2])
            first_unit = re.search(r"\((.*?)\)|mb/s", header)
            is_rate = first_unit is not None and "mb/s" in first_unit[0]
            if is_rate and size == 0:
                continue
            algbw = value / 1e3 if is_rate else size / value / 1e3
            records.append(
                {
                    "bytes": size,
                    "time_s": size / algbw / 1e9 if is_rate else value / 1e6,
                    "algbw_gbs": algbw,
                    "busbw_gbs": algbw * osu_factor(title, ranks),
                    "wrong": int("fail" in row[3].split()),
                    "ranks": ranks or math.nan,
                    "sync": "mpi",
                    "transport": "mpi",
                    "benchmark": title,
                }
            )
    return records


def load_log(path: AnyPath, name: str | None = None, ranks: int | None = None) -> pd.DataFrame:
    """A row for each size in the output of nccl-tests or of an OSU benchmark.

    Of nccl-tests it takes the in-place time, as `bench` measures. OSU's time is the mean over the
    ranks, and its log does not say how many there were: an all-reduce has a bus bandwidth only
    with `ranks`. Runs that follow each other in one file are repeats.
    """
    path = Path(path)
    lines = read_lines(path)
    is_osu = any(OSU_TITLE.search(line) for line in lines)
    rows = (read_osu if is_osu else read_nccl)(lines, ranks)
    if not rows:
        raise ResultError(
            f"{str(path)!r} holds no timings; give the whole output of nccl-tests or of OSU"
        )
    if wrong := [row["bytes"] for row in rows if row["wrong"]]:
        raise ResultError(f"{str(path)!r} reports wrong results at {wrong[0]} bytes; run it again")

    seen: Counter[str] = Counter()
    for row in rows:
        axes: Facts = {key: str(row[key]) for key in ("bytes", "benchmark") if key in row}
        axes |= {} if math.isnan(row["ranks"]) else {"workers": str(row["ranks"])}
        point = digest([str(path), axes])
        row |= {
            "name": name or as_text(path.stem),
            "status": "complete",
            "repeat": seen[point],
            "kind": "measured",
            "command": "bench",
            "workers": row["ranks"],
            "hardware": "OSU log" if is_osu else "nccl-tests log",
            "study": as_text(path.stem),
            "file": as_text(str(path)),
            "point": point,
            "axes": axes,
        }
        seen[point] += 1
    return frame_of(rows)
