"""How all plots look: sizes, colours, the marks of each kind, the legend and the title."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from ..comparability import SHORT_CUTS, known_values, misfits
from ..run import Facts, Run
from .labels import short_name

COLUMN_INCHES = 3.4
FONT_POINTS = 8
SMALL_POINTS = 7
LINE_INCHES = 0.125

# Okabe and Ito's colours, which colour-blind readers can tell apart. In grey, the markers do that.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#000000", "#56B4E9"]
MARKERS = ["o", "s", "^", "D", "v", "P", "X", "<", ">", "*"]
KINDS: dict[str, Facts] = {
    "measured": {"fillstyle": "full", "linestyle": "-"},
    "shaped": {"fillstyle": "left", "linestyle": "--"},
    "simulated": {"fillstyle": "none", "linestyle": ":"},
}

# The parts of a step, from light to dark in grey.
COMPUTE: Facts = {"facecolor": "#D9D9D9"}
SKEW: Facts = {"facecolor": "#E69F00", "hatch": "/////"}
TRANSFER: Facts = {"facecolor": "#0072B2"}
EDGE: Facts = {"edgecolor": "black", "linewidth": 0.4}

SHADES = "YlGnBu"  # its lightness falls steadily
# Without the lightest, for lines and lone cells on white paper.
VISIBLE_SHADES = ListedColormap(plt.get_cmap(SHADES)(np.linspace(0.2, 1, 200)))


def full_shade(peak_percent: float) -> tuple[float, str]:
    """The top of a scale of use, and a remark on it. Up to 100%, little would look like none."""
    if 0 < peak_percent < 40:
        return peak_percent, f"; the darkest is only {peak_percent:.2g}%"
    return max(100, peak_percent), ""


def literal(text: Any) -> str:
    """Text in which Matplotlib finds no formula."""
    return str(text).replace("$", r"\$")


def provenance(runs: pd.DataFrame) -> str:
    """Such as "simulated on a100" or "measured over ucx (mapped) on cpu: AMD EPYC"."""
    parts = []
    is_measured = runs["kind"] == "measured"
    for (kind, hardware), some in runs.groupby(
        ["kind", runs["hardware"].where(is_measured, "")], sort=False
    ):
        text = str(kind)
        if kind == "measured" and (paths := known_values(some, "memory_path")):
            text += f" over {'/'.join(known_values(some, 'transport'))} ({'/'.join(paths)})"
        if hardware:
            text += (
                f" ({hardware})" if hardware.endswith(" log") else f" on {hardware.split(',')[0]}"
            )
        elif len(networks := known_values(some, "network")) == 1:
            text += f" on {short_name(networks[0])}"
            if "set" in some and some["set"].nunique() == 1 and known_values(some, "set"):
                text += f" ({known_values(some, 'set')[0].replace(',', ', ')})"
        notes = [name for key, name in SHORT_CUTS.items() if "True" in known_values(some, key)]
        if kind != "simulated" and known_values(some, "device") == ["modelled"]:
            notes.append("modelled compute")
        if "True" in known_values(some, "oversubscribed"):
            notes.append("more ranks than cores")
        text += f", with {' and '.join(notes)}" * bool(notes)
        if count := len(misfits(some)):
            text += ", but it does not fit" if len(some) == 1 else f", where {count} do not fit"
            text += " in memory"
        parts.append(text)
    return "; ".join(parts)


def circumstances(run: Run) -> Facts:
    """A run, as `provenance` and `differences` see a row of a study."""
    return run.environment | {
        "kind": run.kind,
        "network": run.config.get("network", ""),
        "set": run.config.get("set", ""),
        **{key: run.summary.get(key) for key in ("fits", "nccl_model", "reused_times")},
        "used_coarse_flows": run.summary.get("coarse_flows"),
        "device": run.config.get("device", ""),
        "hardware": run.environment.get("device", ""),
        "oversubscribed": bool(run.environment.get("oversubscribed")),
    }


@dataclass
class Sheet:
    """What has been drawn on one axes, so that a second plot on it adds to the first."""

    ax: Axes
    base_inches: float | None  # the figure's height without title and legend, if it is ours
    series: dict[str, int] = field(default_factory=dict)
    entries: list[tuple[Artist, str]] = field(default_factory=list)
    runs: list[pd.DataFrame] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    unit: tuple[str, str, float] = ("", "", 1)  # of the first plot: its figure, title and scale
    cross: Artist | None = None
    beside_inches: float = 0  # what is drawn to the right of the axes, and over the legend

    def look(self, series: str, kind: str) -> Facts:
        index = self.series.setdefault(series, len(self.series))
        return KINDS[kind] | {
            "color": COLOURS[index % len(COLOURS)],
            "marker": MARKERS[index % len(MARKERS)],
            "markersize": 4.5,
            "markeredgewidth": 0.9,
            "linewidth": 1.1,
        }

    def label_axes(self, x: str, y: str) -> None:
        self.ax.set_xlabel(literal(x), fontsize=FONT_POINTS)
        self.ax.set_ylabel(literal(y), fontsize=FONT_POINTS)

    def tell_rows(self, texts: list[str], title: str) -> None:
        """A column of figures to the right of rows 0, 1 and so on."""
        right = self.ax.secondary_yaxis("right")
        right.set_yticks(range(len(texts)), texts)
        right.tick_params(length=0, labelsize=SMALL_POINTS)
        right.spines[:].set_visible(False)
        right.set_ylabel(title, fontsize=FONT_POINTS)
        self.beside_inches = 0.35

    def cross_out(self, x: Any, y: Any) -> None:
        """Marks points that could not run."""
        self.cross = self.ax.scatter(x, y, 60, "0.15", marker="x", linewidths=0.6, zorder=3)

    def shade(self, grid: Any, label: str, **options: Any) -> None:
        """Draws a grid of values as shades, beside a bar that tells them."""
        image = self.ax.imshow(
            grid, interpolation="none", aspect="auto", **{"cmap": SHADES} | options
        )
        self.ax.spines[:].set_visible(True)
        self.tell_shades(image, label)

    def tell_shades(self, shades: Any, label: str) -> None:
        bar = self.ax.figure.colorbar(shades, ax=self.ax, fraction=0.06, pad=0.03)
        if isinstance(shades.norm, LogNorm):
            bar.formatter = FuncFormatter(lambda value, _: f"{value:g}")
        bar.set_label(label, fontsize=FONT_POINTS)
        bar.ax.tick_params(labelsize=SMALL_POINTS)

    def finish(self, heading: str = "", remark: str = "") -> Axes:
        """Draws the title and the legend, and makes room for them."""
        notes = [f"{heading}: " * bool(heading) + provenance(pd.concat(self.runs)) + remark]
        notes += [f"Caution: differs in {'; '.join(self.flags)}"] * bool(self.flags)
        width = int(self.ax.get_position().width * self.ax.figure.get_figwidth() * 17)
        width = max(min(width, 44), 24) if self.base_inches is None else 58
        wrap = textwrap.TextWrapper(width, break_on_hyphens=False).wrap
        lines = [line for note in notes for line in wrap(note)]
        title = self.ax.set_title(literal("\n".join(lines)), fontsize=SMALL_POINTS, loc="left")
        if self.base_inches is not None:  # from the figure's edge, however wide the ticks' labels
            upright = self.ax.transAxes + self.ax.titleOffsetTrans
            title.set_transform(blended_transform_factory(self.ax.figure.transFigure, upright))
            title.set_x(0.02)
        rows = self.draw_legend()
        if self.base_inches is not None:
            self.ax.figure.set_figheight(self.base_inches + LINE_INCHES * (len(lines) + 1.2 * rows))
        return self.ax

    def draw_legend(self) -> int:
        entries = self.entries + ([(self.cross, "does not fit")] if self.cross else [])
        if not entries:
            return 0
        labels = [textwrap.fill(label, 44) for _, label in entries]
        columns = max(1, min(len(labels), 60 // (max(map(len, labels)) + 6)))
        columns = -(-len(labels) // -(-len(labels) // columns))  # as few as give those rows
        inches = self.ax.figure.dpi_scale_trans
        below = self.ax.transAxes + ScaledTranslation(self.beside_inches, -0.4, inches)
        legend = self.ax.legend(
            [handle for handle, _ in entries],
            ["."] * len(labels),
            loc="upper right",
            bbox_to_anchor=(1, 0),
            bbox_transform=below,
            ncol=columns,
            fontsize=SMALL_POINTS,
            frameon=False,
            borderaxespad=0,
            borderpad=0,
            columnspacing=1,
            handlelength=1.4 if all(isinstance(h, Patch) for h, _ in entries) else 2.4,
        )
        # Given to legend(), a label that begins with _ would be left out.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(literal(label))
        return -(-sum(label.count("\n") + 1 for label in labels) // columns)


def sheet_on(ax: Axes | None, runs: pd.DataFrame, height_inches: float = 2.0) -> Sheet:
    ours = ax is None
    if ax is None:
        _, ax = plt.subplots(figsize=(COLUMN_INCHES, height_inches), layout="constrained", dpi=150)
    if not hasattr(ax, "synclab_sheet"):
        ax.synclab_sheet = Sheet(ax, height_inches if ours else None)
        ax.tick_params(which="both", labelsize=SMALL_POINTS)
        for axis in (ax.xaxis, ax.yaxis):
            axis.get_offset_text().set_fontsize(SMALL_POINTS)
        ax.spines[["top", "right"]].set_visible(False)
    sheet: Sheet = ax.synclab_sheet
    sheet.runs.append(runs)
    return sheet
