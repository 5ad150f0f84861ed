"""The busiest links of a run, by name: when they are in use, and how many messages share them."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ..errors import ResultError
from ..run import ABOVE_NODES, Run
from .network import TIERS, loaded_links, named_links
from .single_run import pair_contention
from .style import COMPUTE, EDGE, TRANSFER
from .views import (
    UNSEEN,
    finish,
    row_detail,
    select,
    shade_use,
    sheet_for,
    stretch_detail,
    unsimulated,
)


def link_names(names: pd.Series) -> pd.Series:
    """Short enough for a tick, such as "rack 0 to spine 1, out"."""
    short = names.str.replace("'s link inside its node", " in node", regex=False)
    short = short.str.replace(r"'s (up)?link|'s| uplink| link", "", regex=True)
    return short.str.replace(r", (in|out)bound", r", \1", regex=True)


def busiest(links: pd.DataFrame, most: int) -> pd.DataFrame:
    """The `most` with the highest `load`, in their order. Up to half of the places go to the
    busiest of each tier, so that a reader sees what is not the bottleneck too."""
    if most < 1:
        raise ResultError(f"most is the number of links to draw, so it cannot be {most}")
    ranked = links.round({"load": 6}).sort_values("load", ascending=False, kind="stable")
    is_spare = ranked.groupby("kind").cumcount() >= most // (2 * ranked["kind"].nunique())
    return links[links.index.isin(is_spare.sort_values(kind="stable").index[:most])]


def link_stretches(run: Run, row: int | None, step: int | None) -> tuple[pd.DataFrame, str]:
    """The use of links over one step, with each one's `name`, `kind` and `direction`, and a remark
    if the file cannot tell them apart."""
    ports = select(select(run.table("ports", UNSEEN), "row", row), "step", step)
    known = select(named_links(run), "row", ports["row"].iloc[0])
    named = run.tables.get("link_loads", pd.DataFrame(columns=["row", "step", "name"]))
    named = named[named["row"].isin(ports["row"][:1]) & named["step"].isin(ports["step"][:1])]
    named = named.merge(known[["name", "kind", "direction"]], on="name")
    if not named["kind"].isin(ABOVE_NODES).all():
        return named, ""

    # Then /ports stands for the rest. It is by rank, and so by link where each rank uses one.
    below = known[~known["kind"].isin(ABOVE_NODES)]
    used = below[below["kind"].isin(below["kind"][below["bytes"] > 0])]
    remark = ""
    if used["kind"].nunique() == 1 and (used["ranks"] == 1).all():
        places = used[["first_rank", "direction", "name", "kind"]]
        ports = ports.merge(places.rename(columns={"first_rank": "rank"}))
    else:
        names = "rank " + ports["rank"].astype(str) + ", " + ports["direction"]
        ports = ports.assign(name=names, kind="port")
        remark = "; this older file has each rank's share of its busier link, not each link"
    return pd.concat([named, ports] if len(named) else [ports], ignore_index=True), remark


def links(
    run: Run,
    ax: Axes | None = None,
    direction: str = "outbound",
    step: int | None = None,
    row: int | None = None,
    most: int = 16,
    tier: str = "auto",
) -> Axes:
    """As `ports`, for the `most` busiest links of a `tier`: "inside", "pcie", "port", "uplink",
    "site" or "all".

    "auto" is the uplinks, the sites' links and the tier of the busiest link. `direction` may also
    be "both".
    """
    if tier not in (choices := ["auto", "all", *TIERS]):
        raise ResultError(f"there is no tier {tier!r}; choose from {', '.join(choices)}")
    stretches, remark = link_stretches(run, row, step)
    if tier not in ("auto", "all"):
        stretches = select(stretches.assign(tier=stretches["kind"]), "tier", tier)
    if direction != "both":
        stretches = select(stretches, "direction", direction)
        stretches = stretches.assign(name=stretches["name"].str.rpartition(", ")[0])
    every = stretches.groupby("name", sort=False).agg(
        kind=("kind", "first"), load=("utilisation", "mean")
    )
    if tier == "auto":
        every = every[every["kind"].isin([*ABOVE_NODES, every["kind"][every["load"].idxmax()]])]
    shown = busiest(every, most)
    shown = shown.sort_values("kind", key=lambda kinds: kinds.map(list(TIERS).index), kind="stable")
    grid = stretches.pivot_table("utilisation", "name", "start_s").reindex(shown.index)

    sheet = sheet_for(run, ax, max(1.6, 0.6 + 0.12 * len(grid)))
    sheet.ax.set_yticks(range(len(grid)), link_names(grid.index.to_series()))
    what = "" if direction == "both" else f"{direction}, "
    remark += shade_use(sheet, stretches, grid, what, "the busiest links")
    kinds = list(shown["kind"])
    for y in range(1, len(kinds)):
        if kinds[y] != kinds[y - 1]:
            sheet.ax.axhline(y - 0.5, color="black", linewidth=0.5)
    return finish(sheet, run, stretch_detail(run, stretches), remark + unsimulated(run))


def like_links(links: pd.DataFrame) -> pd.DataFrame:
    """The busiest of each group with the same figures as far as a plot shows, and its `count`."""
    links = links.round({"load": 6}).sort_values(["load", "flows"], ascending=False, kind="stable")
    step = max(links["load"].max(), links["busy"].max()) / 100
    shown = [links[key].div(step).round() for key in ("load", "busy")]
    groups = links.groupby(["kind", "direction", *shown, links["flows"].map(format_flows)])
    return links.assign(count=groups["name"].transform("size"))[groups.cumcount() == 0]


def format_flows(flows: float) -> str:
    return f"{flows:.1f}" if flows < 9.95 else f"{flows:,.0f}"


def contention(
    run: Run, ax: Axes | None = None, by: str = "link", row: int | None = None, most: int = 12
) -> Axes:
    """By "link", for the `most` busiest: the share of a step in which a link has messages under
    way, the share that their bytes need at its rate, and how many it has at once. Messages contend
    where the two shares meet. Where the second is less, something else holds them up.

    By "pair": how much longer the messages from each rank to each other took than each would alone.
    """
    if by == "pair":
        return pair_contention(run, ax)
    if by != "link":
        raise ResultError(f"contention is drawn by 'link' or by 'pair', not by {by!r}")
    every, whole = loaded_links(run, row)
    if not (every["bytes"] > 0).any():
        raise ResultError(f"no link of {run.name!r} carried anything; {UNSEEN}")
    shown = busiest(like_links(every[every["bytes"] > 0]), most)
    sheet = sheet_for(run, ax, max(1.5, 0.65 + 0.125 * len(shown)))
    places = range(len(shown))
    for column, look, name in (
        ("busy", COMPUTE, "has messages"),
        ("load", TRANSFER, "load: needed at full rate"),
    ):
        sheet.ax.barh(places, shown[column], 0.75, **look, **EDGE)
        sheet.entries.append((Patch(**look, **EDGE), name))
    others = [f" +{count - 1}" * (count > 1) for count in shown["count"]]
    sheet.ax.set_yticks(places, link_names(shown["name"]) + others)
    sheet.ax.set(ylim=(len(shown) - 0.4, -0.6), xlim=(0, None))
    sheet.label_axes(f"% of {whole}", "")
    sheet.tell_rows(list(shown["flows"].map(format_flows)), "messages at once")
    remark = "; +n: n more links like it" * any(others)
    if run.summary.get("coarse_flows") or run.summary.get("nccl_model"):
        remark += "; an operation counts as a message of each pair"
    return finish(sheet, run, row_detail(run, every["row"].iloc[0]), remark + unsimulated(run))
