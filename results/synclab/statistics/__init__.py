"""Figures that span runs: medians over repeats, with intervals, and speed-ups."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..comparability import differences, flag, misfits
from ..errors import ResultError
from ..run import Facts
from ..study import axis_names, measurements


def median_interval(
    values: Iterable[float], confidence: float
) -> tuple[float, float, float, float]:
    """The median, the ends of an interval for it, and the confidence that the interval really has.

    The interval runs from the k-th smallest value to the k-th largest. It misses the true median
    only if fewer than k of the n values fall on one side of it, which has the probability
    2 P(Binomial(n, 1/2) < k) whatever their distribution. With too few values for the confidence
    asked for, it is their whole range. One NaN makes all NaN.
    """
    if not 0 < confidence < 1:
        raise ResultError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence}")
    ordered = np.sort(np.asarray(list(values), dtype=float))
    n = len(ordered)
    if n == 0 or np.isnan(ordered).any():
        return math.nan, math.nan, math.nan, math.nan
    k, ways_to_miss = 1, 1
    while 1 - 2 * (ways_to_miss + math.comb(n, k)) / 2**n >= confidence:
        ways_to_miss += math.comb(n, k)
        k += 1
    return float(np.median(ordered)), ordered[k - 1], ordered[n - k], 1 - 2 * ways_to_miss / 2**n


def main_figure(runs: pd.DataFrame) -> str:
    """The time by which runs of this command are compared."""
    figures = {"step_s" if command == "train" else "time_s" for command in runs["command"]}
    if len(figures) > 1:
        raise ResultError("these runs are of several commands; select one, or name the figure")
    return figures.pop()


def higher_is_better(figure: str) -> bool:
    return figure.endswith(("_gbs", "_per_s"))


def require_columns(runs: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in runs:
            numeric = ", ".join(runs.select_dtypes("number").columns)
            raise ResultError(f"these runs have no column {name!r}; those of numbers are {numeric}")


def points_of(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """The repeats of each point."""
    return [repeats for _, repeats in runs.groupby(["name", "point"], sort=False)]


def heading_columns(runs: pd.DataFrame) -> list[str]:
    names = dict.fromkeys(["name", "kind", "workers", *axis_names(runs)])
    if not misfits(runs).empty:
        names["fits"] = None
    return [name for name in names if name in runs]


def interval_columns(figure: str, values: Iterable[float], confidence: float) -> Facts:
    median, low, high, reached = median_interval(values, confidence)
    return {figure: median, f"{figure}_low": low, f"{figure}_high": high, "confidence": reached}


def table_of(records: list[Facts]) -> pd.DataFrame:
    table = pd.DataFrame(records)
    last = [name for name in ("repeats", "confidence", "differs_in") if name in table]
    return table[[name for name in table if name not in last] + last]


def medians(frame: pd.DataFrame, *figures: str, confidence: float = 0.95) -> pd.DataFrame:
    """A row for each point: each figure's median over the repeats, FIGURE_low and FIGURE_high.

    Runs are repeats only if all their options but the seed agree. `confidence` in the result is
    what the interval really has: 95% takes six repeats.
    """
    runs = measurements(frame)
    figures = figures or (main_figure(runs),)
    require_columns(runs, figures)
    heading = heading_columns(runs)
    records = []
    for repeats in points_of(runs):
        record = repeats[heading].iloc[0].to_dict() | {"repeats": len(repeats)}
        for figure in figures:
            record |= interval_columns(figure, repeats[figure], confidence)
        record["confidence"] = median_interval(range(len(repeats)), confidence)[3]
        records.append(record)
    return table_of(records)


def is_selected(point: pd.Series, wanted: Facts) -> bool:
    return all(value in (point.get(key), point["axes"].get(key)) for key, value in wanted.items())


def counterpart(point: pd.Series, bases: list[pd.DataFrame], wanted: Facts) -> pd.DataFrame | None:
    """The baseline that has this point's values on the axes that they share."""

    def agrees(base: pd.Series) -> bool:
        shared = (base["axes"].keys() & point["axes"].keys()) - wanted.keys()
        if "name" in wanted:
            shared -= {"sync"} if base["name"] == base.get("sync") else set()
            shared -= {"exchange"} if base["name"] == base.get("exchange") else set()
        return all(base["axes"][key] == point["axes"][key] for key in shared)

    found = [base for base in bases if agrees(base.iloc[0])]
    for key in ("name", "kind", "study", "workers", "network", "model"):
        alike = [base for base in found if base.iloc[0].get(key) == point.get(key)]
        found = alike if len(found) > 1 and alike else found
    if len(found) > 1:
        raise ResultError(
            f"several baselines fit {point['name']!r}, such as {found[0]['axes'].iloc[0]} and "
            f"{found[1]['axes'].iloc[0]}; name one, as in {{'name': 'ps', 'shards': 1}}"
        )
    return found[0] if found else None


def speedups(
    frame: pd.DataFrame, baseline: str | Facts, figure: str | None = None, confidence: float = 0.95
) -> pd.DataFrame:
    """A row for each point: how many times as fast it is as the baseline at the same place.

    `baseline` is a name, or values such as {"bucket": "tensor"}. Each repeat is divided by the
    baseline's same repeat, which ran close to it in time; `speedup` is the median of those ratios,
    and NaN where the baseline is missing. `differs_in` says what makes a comparison unfair.
    """
    runs = measurements(frame)
    figure = figure or main_figure(runs)
    require_columns(runs, [figure])
    wanted: dict[str, Any] = {"name": baseline} if isinstance(baseline, str) else baseline
    points = points_of(runs)
    bases = [repeats for repeats in points if is_selected(repeats.iloc[0], wanted)]
    if not bases:
        names = ", ".join(map(repr, runs["name"].unique()))
        raise ResultError(f"no complete run is the baseline {baseline!r}; the names are {names}")

    heading = heading_columns(runs)
    records, compared = [], []
    for repeats in points:
        base = counterpart(repeats.iloc[0], bases, wanted)
        ratios, both = pd.Series(dtype=float), repeats
        if base is not None:
            own, other = (side.groupby("repeat")[figure].median() for side in (repeats, base))
            ratios = (own / other if higher_is_better(figure) else other / own).dropna()
            both = pd.concat([repeats, base])
        compared.append(both)
        unfair = differences(both)
        if base is not None and not misfits(base).empty:
            unfair.append("memory (the baseline does not fit)")
        records.append(
            repeats[heading].iloc[0].to_dict()
            | interval_columns("speedup", ratios, confidence)
            | {"repeats": len(ratios), "differs_in": "; ".join(unfair)}
        )
    flag(compared)
    return table_of(records)
