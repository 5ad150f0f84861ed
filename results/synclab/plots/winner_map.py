"""Which backend is fastest, over two axes of a study."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from ..comparability import flag, is_misfit, known_values
from ..errors import ResultError
from ..run import Facts
from ..statistics import higher_is_better, main_figure, median_interval, require_columns
from ..study import measurements
from .curves import CONFIDENCE
from .labels import series_labels, short_name, title_and_scale
from .style import SMALL_POINTS, literal, sheet_on

DAGGER = "\N{DAGGER}"
TIE = 0.02
COARSE_TIE = 0.05  # about the largest error that we have seen from coarse flows


def judge(cell: pd.DataFrame, tie: float | None = None) -> Facts:
    """Among runs with a `label` and a `cost`, as `winners` describes."""
    if cell.empty:
        return {"winners": [], "lead": float("nan"), "entrants": []}
    if tie is None:
        tie = COARSE_TIE if "True" in known_values(cell, "used_coarse_flows") else TIE
    by_label = cell.groupby("label", sort=False)["cost"]
    ranked = {label: median_interval(values, CONFIDENCE) for label, values in by_label}
    best, _, best_high, _ = min(ranked.values())
    won = [
        label
        for label, (median, low, _, _) in ranked.items()
        if median <= best * (1 + tie) or low <= best_high
    ]
    others = [median for label, (median, *_) in ranked.items() if label not in won]
    lead = min(others) / best if others else float("nan")
    return {"winners": won, "lead": lead, "entrants": list(ranked)}


def winners(
    frame: pd.DataFrame,
    x: str = "workers",
    y: str = "port_gbps",
    figure: str | None = None,
    tie: float | None = None,
) -> pd.DataFrame:
    """A row for each place: the `winners`, the `entrants`, and the `lead` over the next best.

    Whatever is within the share `tie` of the best, or has an interval that meets the best's, wins
    too; by default that share is 2%, or 5% with coarse flows. `lead` is NaN where all tie. Only
    runs that fit in their devices' memory are entrants; the others are named under `too_large`.
    """
    runs = measurements(frame)
    figure = figure or main_figure(runs)
    require_columns(runs, [x, y, figure])
    if runs["kind"].nunique() > 1:
        raise ResultError("a map is of one kind; select the measured, shaped or simulated runs")
    if y == "port_gbps" and runs["kind"].iloc[0] == "measured":
        raise ResultError("a measured port rate is no axis; name another column as y")
    costs = 1 / runs[figure] if higher_is_better(figure) else runs[figure]
    runs = runs.assign(label=series_labels(runs, x, y), cost=costs)

    records = []
    for place, cell in runs.groupby([x, y], sort=False):
        too_large = list(cell["label"][is_misfit(cell)].unique())
        result = judge(cell[~cell["label"].isin(too_large)], tie) | {"too_large": too_large}
        records.append(dict(zip([x, y], place, strict=True)) | result)
    return pd.DataFrame(records)


def ordered(values: pd.Series) -> list[object]:
    numbers = pd.to_numeric(values, errors="coerce")
    return list(dict.fromkeys(values if numbers.isna().any() else values.iloc[numbers.argsort()]))


def winner_map(
    frame: pd.DataFrame,
    ax: Axes | None = None,
    x: str = "workers",
    y: str = "port_gbps",
    figure: str | None = None,
    tie: float | None = None,
) -> Axes:
    """A cell for each place, with the marks of its `winners` and their lead over the next best.

    A cell has a dagger where some series does not fit in memory, and a star where one is missing.
    """
    cells = winners(frame, x, y, figure, tie)
    runs = measurements(frame)
    columns, rows = ordered(cells[x]), ordered(cells[y])
    sheet = sheet_on(ax, runs, max(1.6, 0.55 + 0.34 * len(rows)))
    kind = runs["kind"].iloc[0]
    cells = cells.assign(ran=cells["entrants"] + cells["too_large"])
    entrants = dict.fromkeys(series_labels(runs, x, y))
    looks = {label: sheet.look(label, kind) | {"linestyle": ""} for label in entrants}

    for cell in cells.to_dict("records"):
        left, bottom = columns.index(cell[x]), rows.index(cell[y])
        won = cell["winners"]
        tint = to_rgba(looks[won[0]]["color"], 0.28) if len(won) == 1 else "0.95"
        sheet.ax.add_patch(Rectangle((left - 0.5, bottom - 0.5), 1, 1, fc=tint, ec="white", lw=1))
        for index, label in enumerate(won):
            shift = (index - (len(won) - 1) / 2) * min(0.24, 0.85 / len(won))
            sheet.ax.plot(left + shift, bottom + 0.18, **looks[label])
        text = "tie" if pd.isna(cell["lead"]) else f"{cell['lead']:.2f}\N{MULTIPLICATION SIGN}"
        text = {0: "none", 1: "alone"}.get(len(cell["entrants"]), text)
        text += DAGGER * bool(cell["too_large"]) + "*" * (len(cell["ran"]) < len(entrants))
        sheet.ax.text(left, bottom - 0.22, text, ha="center", va="center", fontsize=SMALL_POINTS)

    for axis, values in ((sheet.ax.xaxis, columns), (sheet.ax.yaxis, rows)):
        names = [
            f"{value:g}" if isinstance(value, float) else literal(short_name(value))
            for value in values
        ]
        axis.set_ticks(range(len(values)), names)
    sheet.ax.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-0.5, len(rows) - 0.5))
    sheet.ax.spines[:].set_visible(False)
    sheet.ax.tick_params(length=0)
    sheet.entries = [(Line2D([], [], **look), label) for label, look in looks.items()]
    sheet.flags = flag(cell for _, cell in runs.groupby([x, y]))
    sheet.label_axes(title_and_scale(x, 1)[0], title_and_scale(y, 1)[0])
    remark = f"; {DAGGER}: only those that fit compete" * any(cells["too_large"])
    remark += "; *: not all ran" * any(len(labels) < len(entrants) for labels in cells["ran"])
    return sheet.finish("Fastest, and its lead", remark)
