"""The held-out loss against what it cost, and the time to reach one."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..comparability import flag
from ..errors import ResultError
from ..statistics.held_out import cost_of_reaching, evaluated, losses
from .curves import add_line, curve
from .labels import series_labels
from .style import sheet_on

X_TITLES = {"time_s": "time (s)", "bytes_sent": "bytes sent by all ranks", "step": "steps"}


def held_out_loss(frame: pd.DataFrame, x: str = "time_s", ax: Axes | None = None) -> Axes:
    """Against "time_s", "bytes_sent" or "step": medians over the seeds, in their intervals."""
    if x not in X_TITLES:
        raise ResultError(f"a loss is drawn against {', '.join(X_TITLES)}, not {x!r}")
    runs = evaluated(frame)
    series = [
        (label, kind, losses(repeats).query("step > 0"))
        for (label, kind), repeats in runs.groupby([series_labels(runs), "kind"], sort=False)
    ]
    if uncounted := [label for label, _, table in series if table[x].isna().any()]:
        raise ResultError(f"a library sent the bytes of {uncounted[0]!r}, and nobody counted them")
    sheet = sheet_on(ax, runs)
    for label, kind, table in series:
        add_line(sheet, label, kind, table[x].to_numpy(), table["loss"].to_numpy(), every=0.2)
        band = {"color": sheet.look(label, kind)["color"], "alpha": 0.15, "linewidth": 0}
        sheet.ax.fill_between(table[x], table["loss_low"], table["loss_high"], **band)
    ends = [table[x].max() for _, _, table in series]
    if max(ends) > 8 * min(ends) > 0:
        sheet.ax.set_xscale("log")
    sheet.flags = flag([pd.concat(sheet.runs)])
    sheet.label_axes(X_TITLES[x], "held-out loss (nats)")
    return sheet.finish()


def time_to_loss(
    frame: pd.DataFrame, loss: float, x: str = "port_gbps", ax: Axes | None = None
) -> Axes:
    """Against column `x`. A point of which any seed never gets there is left out, and counted."""
    runs = evaluated(frame)
    times = [cost_of_reaching(rows, loss, "time_s") for rows in runs["held_out"]]
    runs = runs.assign(time_to_loss_s=times)
    all_reach = np.isfinite(runs.groupby(["name", "point"])["time_to_loss_s"].transform("max"))
    if not all_reach.any():
        raise ResultError(f"no point reaches a loss of {loss:g} with all its seeds; raise it")
    ax = curve(runs[all_reach], x, "time_to_loss_s", ax)
    ax.set_ylabel(ax.get_ylabel().replace("time to loss", f"time to loss {loss:.4g}"))
    if short := runs[~all_reach]["point"].nunique():
        ax.synclab_sheet.finish(remark=f"; points that do not get there: {short}")
    return ax
