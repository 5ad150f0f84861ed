"""What series, axes and units are called."""

from pathlib import Path

import pandas as pd

from ..errors import ResultError
from ..statistics import points_of

TITLES = {
    "algbw_gbs": "algorithm bandwidth (GB/s)",
    "busbw_gbs": "bus bandwidth (GB/s)",
    "bytes": "buffer size",
    "mfu": "MFU",
    "port_gbps": "port rate (Gbit/s)",
    "tokens": "tokens a rank",
}
SIZES = {"bytes", "bucket", "chunk"}

# The axes of a study that a column stands for, besides the one of its name.
STANDS_FOR = {"workers": {"ranks"}, "ranks": {"workers"}, "port_gbps": {"network", "set"}}


def time_unit(longest_s: float) -> tuple[str, float]:
    """A unit for times up to this, and how many of it make a second."""
    if longest_s < 1e-3:
        return "µs", 1e6
    return ("ms", 1e3) if longest_s < 1 else ("s", 1)


def size_unit(size: float) -> tuple[str, float]:
    """The largest unit that this size fills, and how many of it make a byte."""
    power = sum(size >= 1024**power for power in range(1, 5))
    return ["B", "KiB", "MiB", "GiB", "TiB"][power], 1024.0**-power


def format_size(size: float) -> str:
    for suffix in ("", "K", "M", "G"):
        if size < 1024:
            return f"{size:.4g}{suffix}"
        size /= 1024
    return f"{size:.4g}T"


def format_count(value: float) -> str:
    """Such as 2,500 and 1.5M."""
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:g}{suffix}"
    return f"{value:,g}"


def short_name(value: object) -> str:
    """A value, but of a file only the stem."""
    path = Path(str(value))
    return path.stem if path.suffix in (".ini", ".csv", ".json") else str(value)


def title_and_scale(column: str, largest: float) -> tuple[str, float]:
    if column in TITLES:
        return TITLES[column], 1
    if column.endswith("_per_s"):
        return f"{column.removesuffix('_per_s').replace('_', ' ')} a second", 1
    if "bytes" in column:
        unit, scale = size_unit(largest)
        return f"{column.removesuffix('_bytes').replace('_', ' ')} ({unit})", scale
    if column.endswith("_s") or column == "jitter":
        unit, scale = time_unit(largest)
        return f"{column.removesuffix('_s').replace('_', ' ')} ({unit})", scale
    return column.replace("_", " "), 1


def series_labels(runs: pd.DataFrame, *along: str) -> pd.Series:
    """For each run, its name and its values on the study's axes that vary and are not drawn.

    A series has one point at each place, so runs that differ are never drawn as one.
    """
    drawn = {*along, *(axis for column in along for axis in STANDS_FOR.get(column, ()))}
    labels = pd.Series("", index=runs.index, dtype=object)
    named = runs["name"].nunique() > 1
    for name, some in runs.groupby("name", sort=False):
        keys = dict.fromkeys(key for axes in some["axes"] for key in axes if key not in drawn)
        varying = [key for key in keys if len({axes.get(key) for axes in some["axes"]}) > 1]
        for index, axes in some["axes"].items():
            words = [axis_word(key, axes[key]) for key in varying if key in axes]
            words = [word for word in words if word]
            labels[index] = ", ".join([name] * (named or not words) + words)

    for column in (
        "study",
        "workers",
        "network",
        "set",
        "transport",
        "memory_path",
        "commit",
        None,
    ):
        places = runs.assign(label=labels).groupby(["label", "kind", *along], dropna=False)
        clashes = [place for _, place in places if len(points_of(place)) > 1]
        if not clashes:
            break
        if column is None:
            first, second = clashes[0].drop_duplicates("point")["file"].iloc[:2]
            raise ResultError(
                f"{first!r} and {second!r} differ but are both called "
                f"{clashes[0]['label'].iloc[0]!r}; name them apart, or select one"
            )
        if column in runs and any(place[column].nunique() > 1 for place in clashes):
            labels = labels + ", " + runs[column].map(str)
    return labels


def axis_word(key: str, text: str) -> str:
    if key in ("kind", "launcher"):
        return ""  # the marks show it
    if key in SIZES and text.isdigit():
        text = format_size(int(text))
    bare = key in ("sync", "exchange", "network", "model", "placement", "routing", "bytes", "set")
    return short_name(text) if bare else f"{key.replace('_', '-')}={text}"
