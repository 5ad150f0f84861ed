"""The simulator's times against real ones."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ..errors import ResultError
from ..statistics.predictions import predictions
from ..study import measurements
from .labels import time_unit
from .style import sheet_on

BAND = {"facecolor": "0.88", "linewidth": 0}


def predicted(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A point for each row of `predictions`, with the real run's interval as its bar."""
    table = predictions(frame)
    if table.empty:
        raise ResultError("no real run has a simulated one of the same name and options; add one")
    runs = measurements(frame)
    sheet = sheet_on(ax, runs[runs["name"].isin(table["name"])], 2.6)
    times = table[["real_s_low", "real_s_high", "predicted_s"]].to_numpy()
    unit, scale = time_unit(times.max())
    low, high = times.min() * scale / 1.5, times.max() * scale * 1.5
    sheet.ax.fill_between([low, high], [0.9 * low, 0.9 * high], [1.1 * low, 1.1 * high], **BAND)
    sheet.ax.plot([low, high], [low, high], color="0.4", linewidth=0.5)
    for (name, kind), some in table.groupby(["name", "kind"], sort=False):
        look = sheet.look(name, kind) | {"linestyle": ""}
        y = some["predicted_s"].to_numpy() * scale
        (marks,) = sheet.ax.plot(some["real_s"].to_numpy() * scale, y, **look)
        ends = some["real_s_low"] * scale, some["real_s_high"] * scale
        sheet.ax.hlines(y, *ends, color=look["color"], linewidth=0.9)
        sheet.entries.append((marks, name))
    sheet.entries.append((Patch(**BAND), "within 10%"))
    sheet.ax.set(xscale="log", yscale="log", xlim=(low, high), ylim=(low, high))
    for axis in (sheet.ax.xaxis, sheet.ax.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    sheet.label_axes(f"{' or '.join(table['kind'].unique())} ({unit})", f"simulated ({unit})")
    errors = table["error_share"]
    worst = errors[errors.abs().idxmax()]
    return sheet.finish(f"Median error {errors.abs().median():.1%}, worst {worst:+.1%}")
