"""A figure against an axis of the study, with a line for each series."""

import warnings

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, NullFormatter, NullLocator

from ..comparability import flag, is_misfit, misfits
from ..errors import ComparisonWarning, ResultError
from ..run import Run
from ..statistics import main_figure, median_interval, require_columns
from ..study import measurements
from .labels import (
    SIZES,
    format_count,
    format_size,
    series_labels,
    short_name,
    time_unit,
    title_and_scale,
)
from .style import Sheet, circumstances, literal, sheet_on

CONFIDENCE = 0.95


def places_along(runs: pd.DataFrame, x: str, ax: Axes) -> tuple[pd.Series, str]:
    """Sets up the x axis. Returns each run's place on it, and its title."""
    numbers = pd.to_numeric(runs[x], errors="coerce")
    if numbers.isna().any():
        written = [
            axes.get(x, str(value)) for axes, value in zip(runs["axes"], runs[x], strict=True)
        ]
        names = list(dict.fromkeys(written))
        ax.set_xticks(range(len(names)), [literal(short_name(name)) for name in names])
        return pd.Series(map(names.index, written), index=runs.index), x.replace("_", " ")

    title, scale = title_and_scale(x, numbers.max())
    places = numbers * scale
    ticks = sorted({*places, *(x for line in ax.lines for x in line.get_xdata())})
    if ticks[0] > 0 and ticks[-1] >= 4 * ticks[0]:
        ax.set_xscale("log", base=2)
    if len(ticks) <= 7 or ax.get_xscale() == "log":
        ax.xaxis.set_major_locator(FixedLocator(ticks[:: -(-len(ticks) // 7)]))
        ax.xaxis.set_minor_locator(NullLocator())
    text = format_size if x in SIZES else "{:g}".format
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    return places, title


def add_line(
    sheet: Sheet, label: str, kind: str, x: object, y: object, every: float | None = None
) -> None:
    (line,) = sheet.ax.plot(x, y, markevery=every, **sheet.look(label, kind))
    line.set_label(label)
    sheet.entries.append((line, label))
    line.set_gid(kind)
    if len({handle.get_gid() for handle, _ in sheet.entries}) > 1:
        sheet.entries[:] = [(h, f"{h.get_label()} ({h.get_gid()})") for h, _ in sheet.entries]


def scale_y(ax: Axes, log: bool | None) -> None:
    low, high = ax.dataLim.intervaly
    if log or (log is None and low > 0 and high > 20 * low):
        ax.set_yscale("log")
        ax.autoscale(axis="y")
        if high < 100 * low:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_ylim(min(low, 0), high * 1.06 if high > 0 else 1)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))
    ax.grid(axis="y", linewidth=0.3, color="0.85")


def curve(
    frame: pd.DataFrame,
    x: str,
    y: str | None = None,
    ax: Axes | None = None,
    log: bool | None = None,
) -> Axes:
    """Column `y` (by default the time of a step or an operation) against column `x`.

    A point is the median over the repeats, and its bar the interval that `medians` gives. One
    that does not fit in memory is crossed out.
    """
    runs = measurements(frame)
    y = y or main_figure(runs)
    require_columns(runs, [x, y])
    if runs[y].isna().all():
        raise ResultError(f"none of these runs has a {y}")
    runs = runs.assign(label=series_labels(runs, x))
    sheet = sheet_on(ax, runs)
    places, x_title = places_along(runs, x, sheet.ax)
    y_title, scale = title_and_scale(y, runs[y].max())
    if sheet.unit[0] == y:
        _, y_title, scale = sheet.unit
    sheet.unit = y, y_title, scale

    runs = runs.assign(place=places)
    for (label, kind), series in runs.groupby(["label", "kind"], sort=False):
        by_place = series.groupby("place")[y]
        at = [place for place, _ in by_place]
        middle, low, high, _ = np.transpose(
            [median_interval(v * scale, CONFIDENCE) for _, v in by_place]
        )
        add_line(sheet, label, kind, at, middle)
        colour = sheet.look(label, kind)["color"]
        sheet.ax.vlines(at, low, high, color=colour, linewidth=0.9)
    if not (too_large := misfits(runs)).empty:
        points = too_large.groupby(["label", "kind", "place"])[y].median() * scale
        sheet.cross_out(points.index.get_level_values("place"), points)

    drawn = pd.concat(sheet.runs)
    sheet.flags = flag(group for _, group in drawn.groupby(drawn[x].map(str).to_numpy()))
    sheet.label_axes(x_title, y_title)
    scale_y(sheet.ax, log)
    return sheet.finish()


def bandwidth(frame: pd.DataFrame, ax: Axes | None = None, figure: str = "busbw_gbs") -> Axes:
    """Bandwidth by size, of `bench` runs and of logs. A series that has none is warned of."""
    runs = measurements(frame)
    require_columns(runs, [figure])
    lacking = runs[figure].isna()
    for name, some in runs[lacking].groupby("name", sort=False):
        needs_ranks = some["workers"].isna().any() and some["collective"].any()
        cause = "give the log's number of ranks" if needs_ranks else "its benchmark defines none"
        if lacking.all():
            raise ResultError(f"{name!r} has no {figure}; {cause}")
        message = f"{name!r} is not drawn, since it has no {figure}; {cause}"
        warnings.warn(message, ComparisonWarning, stacklevel=2)
    runs = runs[~lacking]
    return curve(runs, "bytes", figure, ax, log=False)


def scaling(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Samples a second and worker, against the best that any series reaches on the fewest workers.

    One reference serves all series of a workload, so a backend cannot look efficient by starting
    slowly.
    """
    runs = measurements(frame)
    require_columns(runs, ["batch", "step_s"])
    runs = runs.assign(pace=runs["batch"] / runs["step_s"] / runs["workers"], efficiency=np.nan)
    fewest = runs["workers"].min()
    for _, workload in runs.groupby(["kind", "device", "model", "layers", "seq"]):
        first = workload[workload["workers"] == fewest]
        if first.empty:
            raise ResultError(f"not every workload has run on {fewest:g} workers; select one")
        first = first if is_misfit(first).all() else first[~is_misfit(first)]
        best = first.groupby("point")["pace"].median().max()
        runs.loc[workload.index, "efficiency"] = workload["pace"] / best
    ax = curve(runs, "workers", "efficiency", ax, log=False)
    ax.set_ylabel(f"efficiency (1: best on {fewest:g})")
    return ax


def loss(runs: list[Run] | dict[str, Run], ax: Axes | None = None) -> Axes:
    """The batch's loss against the time since training began. A dict gives the runs' labels."""
    labelled = list(runs.items()) if isinstance(runs, dict) else [(run.name, run) for run in runs]
    curves = []
    for _, run in labelled:
        steps = run.table("steps", "it is not a training run")
        by_step = steps.assign(end_s=steps["start_s"] + steps["step_s"]).groupby("step")
        losses = by_step["batch_loss"].first().dropna()
        if losses.empty:
            raise ResultError(f"{run.name!r} has no loss; train a transformer with --device cpu")
        curves.append((by_step["end_s"].max()[losses.index] - steps["start_s"].min(), losses))

    sheet = sheet_on(ax, pd.DataFrame([circumstances(run) for _, run in labelled]))
    if sheet.unit[0] != "loss":
        sheet.unit = "loss", *time_unit(max(times.max() for times, _ in curves))
    _, unit, scale = sheet.unit
    for (label, run), (times, losses) in zip(labelled, curves, strict=True):
        add_line(sheet, label, run.kind, times.to_numpy() * scale, losses.to_numpy(), every=0.2)
    sheet.flags = flag([pd.concat(sheet.runs)])
    sheet.label_axes(f"time ({unit})", "loss (nats)")
    return sheet.finish()
