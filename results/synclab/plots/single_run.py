"""Views into one run, by rank and by expert."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ..errors import ResultError
from ..run import Run
from .labels import format_count, size_unit, time_unit
from .style import COLOURS, EDGE, SKEW, TRANSFER, VISIBLE_SHADES, Sheet
from .timeline import timeline as timeline
from .views import (
    UNSEEN,
    finish,
    select,
    shade_use,
    sheet_for,
    stretch_detail,
    tick_ranks,
    unsimulated,
)
from .views import row_detail as row_detail

MOST_CELLS = 64  # along an axis of ranks; finer ones would not show in print
ELSEWHERE = {"pcie": "a PCIe link", "uplink": "an uplink", "site": "a site's link"}


def by_pair(run: Run, pairs: pd.DataFrame, column: str, how: str) -> tuple[np.ma.MaskedArray, int]:
    """By sender and receiver, masked where none talked, and the ranks along a cell's side. `how`
    joins the pairs of a cell."""
    block = -(-run.attrs["ranks"] // MOST_CELLS)
    pairs = pairs[(pairs["bytes"] > 0) & pairs[column].notna()]
    pairs = pairs.groupby(["src", "dst"], as_index=False)[column].sum()  # over the purposes
    cells = pairs.groupby([pairs["src"] // block, pairs["dst"] // block])[column].agg(how)
    side = range(-(-run.attrs["ranks"] // block))
    grid = cells.unstack().reindex(index=side, columns=side)
    return np.ma.masked_invalid(grid.to_numpy(dtype=float)), block


def shade_pairs(
    sheet: Sheet, run: Run, grid: np.ma.MaskedArray, block: int, title: str, norm: Normalize
) -> None:
    edge, last = len(grid) * block - 0.5, run.attrs["ranks"] - 0.5
    sheet.shade(grid, title, extent=(-0.5, edge, edge, -0.5), norm=norm, cmap=VISIBLE_SHADES)
    sheet.ax.set(xlim=(-0.5, last), ylim=(last, -0.5))
    for axis in (sheet.ax.xaxis, sheet.ax.yaxis):
        tick_ranks(axis, run)
    sheet.label_axes("receiving rank", "sending rank")


def all_rows(run: Run) -> str:
    """/traffic does not tell a benchmark's sizes and backends apart."""
    return "all its rows" * (len(run.summary.get("rows", [])) > 1)


def traffic(run: Run, ax: Axes | None = None, purpose: str | None = None) -> Axes:
    """The bytes that each rank sent to each other over the whole run. White is none.

    Above 64 ranks, a cell is the sum over a block of neighbours.
    """
    pairs = run.table("traffic", UNSEEN)
    pairs = pairs if purpose is None else select(pairs, "purpose", purpose)
    sent, block = by_pair(run, pairs, "bytes", "sum")
    unit, scale = size_unit(sent.filled(0).max())
    is_wide = sent.count() > 0 and sent.max() > 100 * sent.min()
    sheet = sheet_for(run, ax, 2.6)
    norm = LogNorm() if is_wide else Normalize(0)
    shade_pairs(sheet, run, sent * scale, block, f"sent ({unit})", norm)
    remark = f"; sums over {block} by {block} ranks" * (block > 1)
    return finish(sheet, run, purpose or all_rows(run), remark + unsimulated(run))


def pair_contention(run: Run, ax: Axes | None) -> Axes:
    """In the mean step or iteration. Above 64 ranks, a cell is the worst pair of a block."""
    pairs = run.table("traffic", UNSEEN)
    if run.summary.get("coarse_flows") or run.summary.get("nccl_model"):
        raise ResultError(
            "coarse flows and the model of NCCL simulate whole operations, so no message of "
            f"{run.name!r} has a delay of its own; draw its contention by link"
        )
    if "contention_s" not in pairs or pairs["contention_s"].isna().all():
        raise ResultError(f"{run.name!r} does not know its links' rates; give it a --network")
    rounds, whole = 1, "in all"
    for table, keys, name in (
        ("exchange", ["row", "step"], "in an iteration"),
        ("bench", ["row", "iteration"], "in an iteration"),
        ("steps", ["step"], "in a step"),
    ):
        if len(timed := run.tables.get(table, pd.DataFrame())):
            rounds, whole = len(timed[keys].drop_duplicates()), name
    delays, block = by_pair(run, pairs, "contention_s", "max")
    longest_s = delays.filled(0).max() / rounds
    unit, scale = time_unit(longest_s)
    norm = Normalize(0, max(longest_s * scale, 1e-3))  # not rounding errors, where none contend
    sheet = sheet_for(run, ax, 2.6)
    shade_pairs(sheet, run, delays * scale / rounds, block, f"delay {whole} ({unit})", norm)
    remark = f"; the worst of each {block} by {block} ranks" * (block > 1)
    return finish(sheet, run, all_rows(run), remark + unsimulated(run))


def ports(
    run: Run,
    ax: Axes | None = None,
    direction: str = "inbound",
    step: int | None = None,
    row: int | None = None,
) -> Axes:
    """How much of its port each rank uses during one step or iteration, by default the last, or of
    its link inside the node where that is more.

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
    links = run.tables.get("links", pd.DataFrame(columns=["kind", "bytes", "ranks"]))
    links = links[links["bytes"] > 0]
    if ((links["kind"] == "port") & (links["ranks"] > 1)).any():
        remark += "; ranks share ports, and each shows its own part"
    if (links["kind"] == "inside").any():
        remark += "; the link inside the node where that is busier"
    verdict = [*run.summary.get("rows", [])[stretches["row"].iloc[0] :], run.summary][0]
    if (bound := (verdict.get("verdict") or {}).get("bound")) in ELSEWHERE:
        remark += f"; bound not by a port but by {ELSEWHERE[bound]}"
    sheet = sheet_for(run, ax)
    remark += shade_use(sheet, stretches, grid, f"{direction} port ", "rank", block)
    sheet.ax.set_ylim(ranks - 0.5, -0.5)
    tick_ranks(sheet.ax.yaxis, run)
    return finish(sheet, run, stretch_detail(run, stretches), remark + unsimulated(run))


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
    sheet.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))
    sheet.label_axes("expert", "tokens a step")
    return finish(sheet, run, f"layer {loads['layer'].iloc[0]}")
