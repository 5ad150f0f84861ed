"""The figure of the flagship study. As a program: python -m synclab.plots.flagship DIR FILE."""

import sys

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..comparability import misfits
from ..errors import ResultError
from ..study import load_study, measurements
from .labels import short_name
from .style import COLOURS, literal
from .winner_map import COARSE_TIE

TITLES = {
    "8b": "Llama 8B",
    "qwen3-30b-a3b": "Qwen3-30B-A3B",
    "infiniband": "InfiniBand\n8 ports of 400 Gbit/s a node",
    "ethernet": "Ethernet\n4 ports of 100 Gbit/s a node",
    "two-sites": "Two sites\n400 Gbit/s between them, 10 ms apart",
    "NCCL": "NCCL (a model of it)",
    "collectives": "synclab's collectives",
}
HATCHES = ["", "////", "...."]  # which tell the bars apart in grey
DPI = 200


def title_of(value: object) -> str:
    name = short_name(value)
    return literal(TITLES.get(name, name))


def draw_panel(ax: Axes, runs: pd.DataFrame, families: list[str]) -> None:
    step_s = runs.groupby(["workers", "name"])["step_s"].median().unstack()
    step_s = step_s.reindex(columns=families)
    behind = step_s.div(step_s.min(axis=1), axis=0) - 1
    width = 0.88 / len(families)
    for index, family in enumerate(families):
        bars = ax.bar(
            [place + (index - (len(families) - 1) / 2) * width for place in range(len(step_s))],
            step_s[family],
            width,
            label=title_of(family),
            color=COLOURS[index % len(COLOURS)],
            hatch=HATCHES[index % len(HATCHES)],
            edgecolor="white",
            linewidth=0.5,
        )
        labels = [f"+{share:.0%}" if share > COARSE_TIE else "" for share in behind[family]]
        ax.bar_label(bars, labels, fontsize=6.5, padding=1)
    ax.set_xticks(range(len(step_s)), [f"{workers:,}" for workers in step_s.index])
    ax.tick_params(labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color="0.9")
    ax.set_axisbelow(True)


def step_times(study: pd.DataFrame) -> Figure:
    """A panel for each model and network, with a bar for each family at each number of GPUs.

    Runs that do not fit in memory are left out.
    """
    runs = measurements(study)
    runs = runs.drop(misfits(runs).index)
    if set(runs["kind"]) != {"simulated"}:
        raise ResultError("this figure is of simulated runs that fit in memory; select those")
    models, networks, families = (list(runs[key].unique()) for key in ("model", "network", "name"))
    figure, panels = plt.subplots(
        len(models),
        len(networks),
        figsize=(3 * len(networks), 1.2 + 1.9 * len(models)),
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for (model, network), some in runs.groupby(["model", "network"]):
        draw_panel(panels[models.index(model), networks.index(network)], some, families)
    for ax, model in zip(panels[:, 0], models, strict=True):
        ax.set_ylabel(f"{title_of(model)}\nstep (s)", fontsize=9)
        ax.set_ylim(0, 1.1 * runs["step_s"].max())
    for top, bottom, network in zip(panels[0], panels[-1], networks, strict=True):
        top.set_title(title_of(network), fontsize=9)
        bottom.set_xlabel("GPUs", fontsize=9)
    panels[0, 0].legend(fontsize=8, frameon=False, loc="upper left")
    figure.suptitle(
        "Simulated time of a training step on H100s, each family at its best settings", fontsize=11
    )
    figure.supxlabel(
        "Lower is better. A label says how much longer a step is than the fastest beside it. "
        f"Bars within {COARSE_TIE:.0%} of the fastest count as ties.",
        fontsize=8,
    )
    return figure


def main() -> None:
    folder, file = sys.argv[1:]
    step_times(load_study(folder)).savefig(file, dpi=DPI)


if __name__ == "__main__":
    main()
