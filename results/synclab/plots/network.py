"""A run's network as a drawing, with each link shaded by its load."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from ..errors import ResultError
from ..run import Run
from .style import VISIBLE_SHADES, full_shade
from .views import UNSEEN, finish, row_detail, select, sheet_for, tick_ranks, unsimulated

# From the ranks upwards.
TIERS = {
    "inside": "in nodes",
    "pcie": "PCIe",
    "port": "ports",
    "uplink": "uplinks",
    "site": "sites",
}

Point = tuple[float, float]


def named_links(run: Run) -> pd.DataFrame:
    links = run.table("links", UNSEEN)
    if "spine" not in links:  # as in files from before fat trees
        links = links.assign(spine=-1)
    if "name" not in links:
        sides = links["kind"] + ", " + links["direction"]
        links = links.assign(name="rank " + links["first_rank"].astype(str) + "'s " + sides)
    return links


def loaded_links(run: Run, row: int | None) -> tuple[pd.DataFrame, str]:
    """/links with each one's `load`, the time that its bytes need, and `busy`, the time in which it
    has messages. Both are in percent of what is named."""
    links = select(named_links(run), "row", row)
    time_s, whole = run.summary.get("step_s"), "a step"
    if run.attrs["command"] in ("bench", "exchange") and run.summary.get("rows"):
        time_s, whole = run.summary["rows"][links["row"].iloc[0]]["time_s"], "the time"
    if not time_s:
        time_s, whole = links["busy_s"].max(), "the longest busy time"
    load = 100 * links["bytes"] / links["bytes_per_s"] / time_s
    if not np.isfinite(load).any():
        raise ResultError(f"{run.name!r} does not know its links' rates; give it a --network")
    return links.assign(load=load, busy=100 * links["busy_s"] / time_s)[np.isfinite(load)], whole


def wires(links: pd.DataFrame, tiers: list[str], ranks: int) -> dict[tuple[Point, Point], float]:
    """The two ends of each line, as rank and tier, and the highest load of the links on it."""
    of = {kind: links[links["kind"] == kind] for kind in TIERS}
    rack_names = of["uplink"]["name"].str.extract(r"^(rack \d+)", expand=False)
    rack_names = rack_names.fillna(of["uplink"]["first_rank"].astype(str))
    racks = sorted(of["uplink"].groupby(rack_names)["first_rank"].min())
    sites = sorted(set(of["site"]["first_rank"])) or [0]
    spines = max([0, *of["uplink"]["spine"]]) + 1

    def within(firsts: list[int], rank: int, share: float = 0.5) -> float:
        index = int(np.searchsorted(firsts, rank, side="right")) - 1
        return firsts[index] + share * ([*firsts, ranks][index + 1] - firsts[index]) - 0.5

    found: dict[tuple[Point, Point], float] = {}
    for link in links.to_dict("records"):
        first, kind = link["first_rank"], link["kind"]
        low = high = first + (link["ranks"] - 1) / 2
        if kind == "port":
            high = within(racks or sites, first)
        elif kind == "uplink":
            low = within(racks or sites, first)
            high = within(sites, first, (max(0, link["spine"]) + 0.5) / spines)
        elif kind == "site":
            high = (ranks - 1) / 2
        y = tiers.index(kind)
        gap = 0.15 * (kind in ("inside", "pcie"))  # these lead to no switch of the drawing
        ends = (low, y + 2 * gap), (high, y + 1 - gap)
        found[ends] = max(found.get(ends, 0), link["load"])
    return found


def network(run: Run, ax: Axes | None = None, row: int | None = None) -> Axes:
    """The ranks along the bottom and the switches above them. Each link has the shade of its
    busier direction, and the busiest lie on top. `row` picks a size and backend of a `bench` run.
    """
    links, whole = loaded_links(run, row)
    tiers = [kind for kind in TIERS if (links["kind"] == kind).any()]
    ranks = int(run.attrs["ranks"])
    sheet = sheet_for(run, ax, max(1.7, 0.7 + 0.45 * len(tiers)))
    top, remark = full_shade(links["load"].max())
    shades = ScalarMappable(Normalize(0, top), VISIBLE_SHADES)
    sheet.tell_shades(shades, f"load (% of {whole})")
    lines = wires(links, tiers, ranks)
    for y, kind in enumerate(tiers):
        own = sorted((ends for ends in lines if int(ends[0][1]) == y), key=lines.__getitem__)
        loads = np.array([lines[ends] for ends in own])
        width = float(np.clip(60 / len(own), 0.5, 2))
        stands_out = loads > 2 * np.median(loads) + top / 20
        widths = np.where(stands_out, max(width, 1.2), width)
        sheet.ax.add_collection(
            LineCollection(own, colors=shades.to_rgba(loads), linewidths=widths)
        )
        if kind in ("inside", "pcie"):
            continue
        switches = sorted({high for _, (high, _) in own})
        size = float(np.clip(100 / len(switches), 1.5, 4.5))
        heights = [y + 1] * len(switches)
        sheet.ax.plot(switches, heights, "s", color="0.25", markersize=size, zorder=3)
    if "site" in tiers and "uplink" in tiers:  # any spine of a site reaches its link
        y = tiers.index("site")
        tops = np.array([high for _, (high, level) in lines if level == y])
        for first, count in links[links["kind"] == "site"].groupby("first_rank")["ranks"]:
            own_tops = tops[(tops >= first - 0.5) & (tops < first + count.iloc[0] - 0.5)]
            sheet.ax.plot(own_tops, [y] * len(own_tops), color="0.25", linewidth=0.6)

    peaks = links.groupby("kind")["load"].max()
    nouns = TIERS | ({"uplink": "to spines"} if links["spine"].max() > 0 else {})
    names = [f"{nouns[kind]}\nup to {peaks[kind]:.{int(peaks[kind] < 1)}f}%" for kind in tiers]
    sheet.ax.set_yticks(np.arange(len(tiers)) + 0.6, names)
    sheet.ax.tick_params(axis="y", length=0)
    sheet.ax.spines["left"].set_visible(False)
    tick_ranks(sheet.ax.xaxis, run)
    bottom = min(low[1] for low, _ in lines)
    sheet.ax.set(
        xlim=(-0.5 - ranks / 80, ranks - 0.5 + ranks / 80), ylim=(bottom, len(tiers) + 0.12)
    )
    sheet.label_axes("rank", "")
    return finish(sheet, run, row_detail(run, links["row"].iloc[0]), remark + unsimulated(run))
