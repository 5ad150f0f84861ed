"""What all views into one run share: choosing a step, the title, and axes of ranks and of time."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MultipleLocator

from ..errors import ResultError
from ..run import Run
from .labels import format_size, time_unit
from .style import Sheet, circumstances, full_shade, sheet_on

UNSEEN = "the messages of mpi and nccl are not seen, and one rank sends none"


def sheet_for(run: Run, ax: Axes | None, height_inches: float = 2.0) -> Sheet:
    return sheet_on(ax, pd.DataFrame([circumstances(run)]), height_inches)


def finish(sheet: Sheet, run: Run, detail: str = "", remark: str = "") -> Axes:
    size = f"{run.attrs['ranks']:,} rank" + "s" * (run.attrs["ranks"] > 1)
    heading = ", ".join(part for part in (run.name, size, detail) if part)
    return sheet.finish(heading, f" ({run.status})" * (run.status != "complete") + remark)


def select(table: pd.DataFrame, column: str, value: object) -> pd.DataFrame:
    """The rows with this value; with None, those with the last row's."""
    chosen = table[table[column] == (table[column].iloc[-1] if value is None else value)]
    if chosen.empty:
        known = table[column].unique()
        choices = ", ".join(map(str, known)) if len(known) < 9 else f"{known[0]} to {known[-1]}"
        raise ResultError(f"there is no {column} {value!r}; choose from {choices}")
    return chosen


def row_detail(run: Run, row: int) -> str:
    """A benchmark's backend and size."""
    rows = run.summary.get("rows", [])[row:]
    if run.attrs["command"] not in ("bench", "exchange") or not rows:
        return ""
    size = f" at {format_size(rows[0]['bytes'])}" if "sync" in rows[0] else ""
    return f"{rows[0].get('sync') or rows[0]['exchange']}{size}"


def stretch_detail(run: Run, stretches: pd.DataFrame) -> str:
    return row_detail(run, stretches["row"].iloc[0]) or f"step {stretches['step'].iloc[0]}"


def tick_ranks(axis: Axis, run: Run) -> None:
    """At powers of two, where nodes and racks begin."""
    axis.set_major_locator(MultipleLocator(2 ** max(0, (run.attrs["ranks"] - 1).bit_length() - 2)))


def unsimulated(run: Run) -> str:
    """A remark for pictures of traffic."""
    return "; the layers whose times were reused sent nothing" * bool(
        run.summary.get("reused_times")
    )


def shade_use(
    sheet: Sheet, stretches: pd.DataFrame, grid: pd.DataFrame, what: str, title: str, block: int = 1
) -> str:
    """`grid` has the utilisation of these stretches, with a column for each start. Returns what the
    title has to say of the shades."""
    span_s = len(grid.columns) * stretches["duration_s"].iloc[0]  # they are equally long
    unit, scale = time_unit(span_s)
    percent = grid.to_numpy() * 100
    extent = 0, span_s * scale, len(grid) * block - 0.5, -0.5
    top, remark = full_shade(np.nan_to_num(percent).max())
    sheet.shade(percent, f"{what}in use (%)", extent=extent, vmin=0, vmax=top)
    sheet.label_axes(f"since the first message ({unit})", title)
    return remark
