"""Where a step's time goes."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ..comparability import flag, is_misfit
from ..statistics import median_interval, require_columns
from ..study import measurements
from .curves import CONFIDENCE
from .labels import series_labels, time_unit
from .style import COMPUTE, EDGE, SKEW, SMALL_POINTS, TRANSFER, literal, sheet_on

EXPOSED = {"facecolor": "white"}
BUBBLE = {"facecolor": "white", "hatch": "...."}


def step_split(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A pair of bars for each point. Above is the step: compute, a pipeline's bubble, then exposed
    communication. Below, ending with the step, are the skew and the transfer of all its
    operations.

    They are not stacked because they overlap: what lies under compute was hidden by it.
    """
    runs = measurements(frame)
    parts = ["compute_s", "exposed_s", "skew_s", "transfer_s"]
    require_columns(runs, parts)
    runs = runs.assign(bubble_s=runs.get("bubble_s", 0.0)).fillna({"bubble_s": 0.0})
    points = runs.assign(label=series_labels(runs)).groupby(["label", "kind"], sort=False)
    sheet = sheet_on(ax, runs, 0.6 + 0.27 * len(points))
    unit, scale = time_unit(runs["step_s"].max())

    labels = []
    for y, ((label, kind), repeats) in enumerate(points):
        compute, exposed, skew, transfer = repeats[parts].median() * scale
        bubble = repeats["bubble_s"].median() * scale
        start = max(0, compute + bubble + exposed - skew - transfer)
        for left, width, offset, look in (
            (0, compute, -0.19, COMPUTE),
            *([(compute, bubble, -0.19, BUBBLE)] if bubble > 0 else []),
            (compute + bubble, exposed, -0.19, EXPOSED),
            (start, skew, 0.19, SKEW),
            (start + skew, transfer, 0.19, TRANSFER),
        ):
            sheet.ax.barh(y + offset, width, 0.38, left, **look, **EDGE)
        middle, low, high, _ = median_interval(repeats["step_s"] * scale, CONFIDENCE)
        mark = sheet.look("step", kind) | {"color": "black", "linestyle": ""}
        (step,) = sheet.ax.plot(middle, y - 0.19, **mark)
        sheet.ax.hlines(y - 0.19, low, high, color="black", linewidth=0.9)
        end = max(high, start + skew + transfer), y
        text = f"{middle:.3g}" if middle < 1000 else f"{middle:.0f}"
        sheet.ax.annotate(
            text, end, (4, 0), textcoords="offset points", va="center", fontsize=SMALL_POINTS
        )
        label += f" ({kind})" * (runs["kind"].nunique() > 1)
        labels.append(
            textwrap.fill(label, 22) + "\n(does not fit)" * bool(is_misfit(repeats).any())
        )

    sheet.ax.set_yticks(range(len(labels)), list(map(literal, labels)))
    sheet.ax.set_ylim(len(labels) - 0.4, -0.6)
    sheet.ax.set_xlim(0, 1.2 * sheet.ax.dataLim.x1)
    looks = {"compute": COMPUTE, "exposed": EXPOSED, "skew": SKEW, "transfer": TRANSFER}
    looks |= {"bubble": BUBBLE} if runs["bubble_s"].any() else {}
    sheet.entries = [(Patch(**look, **EDGE), name) for name, look in looks.items()]
    sheet.entries.append((step, "step"))
    sheet.flags = flag([runs])
    sheet.label_axes(f"time in a step ({unit})", "")
    return sheet.finish()
