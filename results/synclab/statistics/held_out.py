"""The held-out losses of runs with --eval-every, and what it took to reach one."""

import math

import pandas as pd

from ..comparability import flag
from ..errors import ResultError
from ..run import Facts
from ..study import measurements
from . import heading_columns, interval_columns, points_of, table_of

# What a run has spent by an evaluation.
COSTS = ["time_s", "bytes_sent", "step"]


def evaluated(frame: pd.DataFrame) -> pd.DataFrame:
    """The complete runs that have held-out losses. A resumed one lacks its earlier costs."""
    runs = measurements(frame)
    if "held_out" in runs:
        runs = runs[runs["held_out"].map(lambda rows: isinstance(rows, list))]
    if "held_out" not in runs or runs.empty:
        raise ResultError("these runs have no held-out loss; train with --eval-every")
    if (resumed := runs[runs["first_step"] > 0])["file"].any():
        raise ResultError(
            f"{resumed['file'].iloc[0]!r} was resumed, so its time and bytes do not count from the "
            "first step; select the others"
        )
    return runs


def evaluations_of(rows: list[Facts]) -> pd.DataFrame:
    return pd.DataFrame(rows, dtype=float)


def cost_of_reaching(rows: list[Facts], loss: float, cost: str) -> float:
    """Between the first evaluation at or below `loss` and the one before, on a straight line."""
    curve = evaluations_of(rows)
    reached = curve.index[curve["loss"] <= loss]
    if reached.empty:
        return math.inf
    before, after = curve.iloc[max(0, reached[0] - 1)], curve.iloc[reached[0]]
    share = (before["loss"] - loss) / (before["loss"] - after["loss"]) if reached[0] > 0 else 0
    return float(before[cost] + share * (after[cost] - before[cost]))


def time_to_loss(frame: pd.DataFrame, loss: float, confidence: float = 0.95) -> pd.DataFrame:
    """A row for each point: the time, the bytes and the steps until its held-out loss is `loss`.

    Each is the median over the seeds, with an interval as in `medians`. A run that never gets
    there counts as infinite, so that leaving it out cannot flatter a method. `reached` counts the
    others.
    """
    runs = evaluated(frame)
    heading = heading_columns(runs)
    records = []
    for repeats in points_of(runs):
        record = repeats[heading].iloc[0].to_dict() | {"repeats": len(repeats)}
        for cost in COSTS:
            values = [cost_of_reaching(rows, loss, cost) for rows in repeats["held_out"]]
            record |= interval_columns(cost, values, confidence)
        records.append(record | {"reached": sum(map(math.isfinite, values))})
    flag([runs])
    return table_of(records)


def losses(frame: pd.DataFrame, confidence: float = 0.95) -> pd.DataFrame:
    """A row for each point and evaluation: the loss, the time and the bytes, over the seeds."""
    runs = evaluated(frame)
    heading = heading_columns(runs)
    records = []
    for repeats in points_of(runs):
        for step, rows in pd.concat(map(evaluations_of, repeats["held_out"])).groupby("step"):
            record = repeats[heading].iloc[0].to_dict() | {"step": int(step), "repeats": len(rows)}
            for figure in ("loss", "time_s", "bytes_sent"):
                record |= interval_columns(figure, rows[figure], confidence)
            records.append(record)
    return table_of(records)


def loss_that_all_reach(frame: pd.DataFrame) -> float:
    return max(float(evaluations_of(rows)["loss"].min()) for rows in evaluated(frame)["held_out"])
