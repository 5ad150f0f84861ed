"""Views into one run."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ..errors import ResultError
from ..run import Run
from .labels import format_size, size_unit, time_unit
from .style import COLOURS, EDGE, SKEW, TRANSFER, Sheet, circumstances, full_shade, sheet_on

UNSEEN = "the messages of mpi and nccl are not seen, and one rank sends none"
MOST_CELLS = 64  # along an axis of ranks; finer ones would not show in print
TIERS = ["auto", "all", "port", "uplink", "site"]


def sheet_for(run: Run, ax: Axes | None, height_inches: float = 2.0) -> Sheet:
    sheet = sheet_on(ax, pd.DataFrame([circumstances(run)]), height_inches)
    sheet.ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return sheet


def finish(sheet: Sheet, run: Run, detail: str = "", remark: str = "") -> Axes:
    heading = ", ".join(part for part in (run.name, detail) if part)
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


def link_names(names: pd.Series) -> list[str]:
    """Short enough for a tick, such as "rack 0 to spine 1 out"."""
    short = names.str.replace("'s link inside its node", " in node", regex=False)
    short = short.str.replace(r"'s (up)?link|'s| uplink", "", regex=True)
    return list(short.str.replace(r", (in|out)bound", r", \1", regex=True))


def by_pair(run: Run, pairs: pd.DataFrame, column: str) -> tuple[np.ma.MaskedArray, int]:
    """Sums by sender and receiver, masked where none talked, and the ranks along a cell's side."""
    block = -(-run.attrs["ranks"] // MOST_CELLS)
    sums = np.zeros((-(-run.attrs["ranks"] // block),) * 2)
    silent = np.ones(sums.shape, dtype=bool)
    pairs = pairs[(pairs["bytes"] > 0) & pairs[column].notna()]
    cells = pairs["src"].to_numpy() // block, pairs["dst"].to_numpy() // block
    np.add.at(sums, cells, pairs[column].to_numpy())
    silent[cells] = False
    return np.ma.masked_array(sums, silent), block


def shade_pairs(
    sheet: Sheet, run: Run, sums: np.ma.MaskedArray, block: int, title: str, **options: float
) -> None:
    edge, last = len(sums) * block - 0.5, run.attrs["ranks"] - 0.5
    sheet.shade(sums, title, extent=(-0.5, edge, edge, -0.5), **options)
    sheet.ax.set(xlim=(-0.5, last), ylim=(last, -0.5))
    sheet.ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 5, 10]))
    sheet.label_axes("receiving rank", "sending rank")


def traffic(run: Run, ax: Axes | None = None, purpose: str | None = None) -> Axes:
    """The bytes that each rank sent to each other over the whole run. White is none.

    Above 64 ranks, a cell is the sum over a block of neighbours.
    """
    pairs = run.table("traffic", UNSEEN)
    pairs = pairs if purpose is None else select(pairs, "purpose", purpose)
    sent, block = by_pair(run, pairs, "bytes")
    unit, scale = size_unit(sent.filled(0).max())
    sheet = sheet_for(run, ax, 2.6)
    shade_pairs(sheet, run, sent * scale, block, f"sent ({unit})")
    summed = "all its rows" * (len(run.summary.get("rows", [])) > 1)
    remark = f"; sums over {block} by {block} ranks" * (block > 1)
    return finish(sheet, run, purpose or summed, remark)


def ports(
    run: Run,
    ax: Axes | None = None,
    direction: str = "inbound",
    step: int | None = None,
    row: int | None = None,
) -> Axes:
    """How much of each rank's port is in use during one step or iteration, by default the last.

    `row` picks a size and backend of a `bench` run. Above 64 ranks, a line is the busiest of a
    block of neighbours.
    """
    stretches = select(select(run.table("ports", UNSEEN), "row", row), "step", step)
    stretches = select(stretches, "direction", direction)
    grid = stretches.pivot_table("utilisation", "rank", "start_s")
    ranks = run.attrs["ranks"]
    block = -(-ranks // MOST_CELLS)
    grid = grid.reindex(range(ranks)).groupby(np.arange(ranks) // block).max()
    remark = f"; the busiest of each {block} ranks" * (block > 1)
    verdict = [*run.summary.get("rows", [])[stretches["row"].iloc[0] :], run.summary][0]
    if (bound := (verdict.get("verdict") or {}).get("bound")) in ("uplink", "site"):
        remark += "; bound not by a port but by "
        remark += "an uplink" if bound == "uplink" else "a site's link"
    sheet = sheet_for(run, ax)
    shade_use(sheet, stretches, grid, f"{direction} port", "rank", block)
    sheet.ax.set_ylim(ranks - 0.5, -0.5)
    return finish(sheet, run, stretch_detail(run, stretches), remark)


def links(
    run: Run,
    ax: Axes | None = None,
    direction: str = "outbound",
    step: int | None = None,
    row: int | None = None,
    most: int = 16,
    tier: str = "auto",
) -> Axes:
    """As `ports`, for the `most` busiest links of a `tier`: "port", "uplink", "site" or "all".

    "auto" is the uplinks and the sites' links, or the ports of a network that has neither.
    `direction` may also be "both".
    """
    if tier not in TIERS:
        raise ResultError(f"there is no tier {tier!r}; choose from {', '.join(TIERS)}")
    tables = []
    if len(above := run.tables.get("link_loads", pd.DataFrame())):
        is_site = above["name"].str.contains("^site [0-9]+'s link")
        sides = above["name"].str.rpartition(", ")[2]
        tables.append(above.assign(direction=sides, tier=np.where(is_site, "site", "uplink")))
    if tier != "auto" or not tables:
        own = run.table("ports", UNSEEN)
        names = "rank " + own["rank"].astype(str) + ", " + own["direction"]
        tables.append(own.assign(name=names, tier="port"))
    stretches = select(select(pd.concat(tables, ignore_index=True), "row", row), "step", step)
    if tier not in ("auto", "all"):
        stretches = select(stretches, "tier", tier)
    if direction != "both":
        stretches = select(stretches, "direction", direction)
        stretches = stretches.assign(name=stretches["name"].str.rpartition(", ")[0])
    every = stretches.pivot_table("utilisation", "name", "start_s")
    every = every.reindex(stretches["name"].unique())
    grid = every[every.index.isin(every.mean(axis=1).nlargest(most).index)]
    sheet = sheet_for(run, ax, max(1.6, 0.6 + 0.12 * len(grid)))
    sheet.ax.set_yticks(range(len(grid)), link_names(grid.index.to_series()))
    title = f"the busiest {len(grid)} of {len(every)}" if len(grid) < len(every) else "link"
    shade_use(sheet, stretches, grid, "link" if direction == "both" else f"{direction} link", title)
    return finish(sheet, run, stretch_detail(run, stretches))


def stretch_detail(run: Run, stretches: pd.DataFrame) -> str:
    return row_detail(run, stretches["row"].iloc[0]) or f"step {stretches['step'].iloc[0]}"


def shade_use(
    sheet: Sheet, stretches: pd.DataFrame, grid: pd.DataFrame, what: str, title: str, block: int = 1
) -> None:
    """`grid` has the utilisation of these stretches, with a column for each start."""
    span_s = len(grid.columns) * stretches["duration_s"].iloc[0]  # they are equally long
    unit, scale = time_unit(span_s)
    percent = grid.to_numpy() * 100
    extent = 0, span_s * scale, len(grid) * block - 0.5, -0.5
    top = full_shade(np.nan_to_num(percent).max())
    sheet.shade(percent, f"{what} in use (%)", extent=extent, vmax=top)
    sheet.label_axes(f"since the first message ({unit})", title)


def experts(run: Run, ax: Axes | None = None, layer: int | None = None) -> Axes:
    """The tokens that each expert of a layer, by default the last, gets in the mean step."""
    loads = select(run.table("experts", "it has no experts"), "layer", layer)
    mean = loads.groupby("expert")[["routed", "dropped"]].mean()
    sheet = sheet_for(run, ax, 1.8)
    kept = mean["routed"] - mean["dropped"]
    width = 0.8 if len(mean) <= 64 else 1
    outline = {"edgecolor": TRANSFER["facecolor"], "linewidth": 0.5 * (len(mean) > 256)}
    sheet.ax.bar(mean.index, kept, width, **TRANSFER, **outline)
    sheet.entries = [(Patch(**TRANSFER), "computed")]
    if mean["dropped"].any():
        sheet.ax.bar(mean.index, mean["dropped"], width, kept, edgecolor="black", lw=0, **SKEW)
        sheet.entries.append((Patch(**SKEW, **EDGE), "dropped"))
    even = sheet.ax.axhline(mean["routed"].mean(), color=COLOURS[5], linewidth=0.8)
    sheet.entries.append((even, "even load"))
    sheet.ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    sheet.label_axes("expert", "tokens a step")
    return finish(sheet, run, f"layer {loads['layer'].iloc[0]}")
