"""One step in time, with a band for each group of like ranks."""

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from ..run import Facts, Run
from .spans import Span, fold, stage_spans, step_totals
from .labels import format_size, time_unit
from .single_run import finish, select, sheet_for
from .style import COMPUTE, EDGE, SKEW, SMALL_POINTS, TRANSFER

# The lanes of traffic, by the parallelism that it serves.
TRAFFIC = {"data": "gradients", "tensor": "tensor", "pipeline": "pipeline", "expert": "tokens"}
SERVER = {"inbound": "server receives", "outbound": "server sends"}
LOOKS: dict[str, Facts] = {
    "step": COMPUTE,
    "forward": {"facecolor": "#A6D8F4"},
    "backward": {"facecolor": "#5E8C9E"},
    "idle": {"facecolor": "white", "hatch": "....."},
    "skew": SKEW,
    "transfer": TRANSFER,
    "gradients": TRANSFER,
    "tensor": {"facecolor": "#009E73"},
    "pipeline": {"facecolor": "black"},
    "tokens": {"facecolor": "#CC79A7"},
    "server receives": {"facecolor": "#5D3A9B"},
    "server sends": {"facecolor": "#B2ABD2"},
    "compute": {"facecolor": "#8C8C8C"},
    "update": {"facecolor": "#F0E442"},
    "exposed": {"facecolor": "#D55E00"},
}
TOTALS_INCHES = 0.65
BAND = 0.84  # of the distance between two


def chosen_operations(
    run: Run, step: int | None, algorithm: str | None
) -> tuple[pd.DataFrame, str]:
    """Those of one step or iteration, each with its `lane`, and what to call it."""
    operations = run.table("operations", "it ended before its first step")
    command = run.attrs["command"]
    trains = command == "train" or len(run.tables.get("steps", ())) > 0
    if not trains or (algorithm is not None and command != "train"):
        operations = select(operations, "algorithm", algorithm)  # each counts from 0
    if command == "bench":
        operations = select(operations, "bytes", None)
    operations = select(operations, "step", step)
    first = operations.iloc[0]
    if not trains:
        size = f" at {format_size(first['bytes'])}" * (command == "bench")
        detail = f"{first['algorithm']}{size}, iteration {first['step']}"
        return operations.assign(lane="transfer"), detail
    serves = operations.reindex(columns=["parallelism"])["parallelism"]
    return operations.assign(lane=serves.map(TRAFFIC).fillna("transfer")), f"step {first['step']}"


def server_stretches(run: Run, operations: pd.DataFrame) -> pd.DataFrame:
    """The use of the ports of ranks that only serve, which have no steps or operations."""
    ports = run.tables.get("ports", pd.DataFrame())
    if ports.empty:
        return pd.DataFrame(columns=["rank", "direction", "start_s", "duration_s", "utilisation"])
    ports = ports[ports["step"] == operations["step"].iloc[0]]
    if run.attrs["command"] == "bench":
        ran = run.bench["algorithm" if "algorithm" in run.bench else "sync"]
        rows = run.bench[ran == operations["algorithm"].iloc[0]]
        rows = rows[rows["row"] == rows["row"].max()]
        servers = rows["rank"][rows["worker"] == 0]
        return ports[ports["row"].isin(rows["row"]) & ports["rank"].isin(servers)]
    workers = run.tables.get("steps", pd.DataFrame(columns=["rank"]))["rank"]
    return ports[~ports["rank"].isin(workers) & (len(workers) > 0)]


def worker_lanes(
    run: Run, rank: int, steps: pd.DataFrame, operations: pd.DataFrame
) -> list[list[Span]]:
    lanes = []
    if not steps.empty:
        spans: list[Span] = []
        for row in steps[steps["rank"] == rank].to_dict("records"):
            start_s = row["start_s"]
            spans.append(("step", start_s, start_s + row["step_s"]))
            spans.append(("forward", start_s, start_s + row.get("forward_s", math.nan)))
            spans += stage_spans(run, operations, rank, start_s)
        lanes.append(spans)
    for lane in (name for name in LOOKS if (operations["lane"] == name).any()):
        own = operations[(operations["rank"] == rank) & (operations["lane"] == lane)]
        begin_s = own["start_s"] + own["skew_s"]
        lanes.append(
            [("skew", *span) for span in zip(own["start_s"], begin_s, strict=True)]
            + [(lane, *span) for span in zip(begin_s, begin_s + own["transfer_s"], strict=True)]
        )
    return lanes


def draw_totals(ax: Axes, totals: pd.DataFrame, bands: list[int]) -> set[str]:
    """Beside the time axis, since the file says how long these took, but not when."""
    inches = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, ax.transAxes)
    beside = blended_transform_factory(inches, ax.transAxes)
    side = ax.inset_axes((0.12, 0, TOTALS_INCHES - 0.12, 1), transform=beside)
    shares = (100 * totals.div(totals.sum(axis=1), axis=0)).reindex(bands).fillna(0)
    lefts = shares.cumsum(axis=1) - shares
    for name in shares:
        look = LOOKS[name] | {"edgecolor": "0.35", "linewidth": 0}  # the colour of a hatch
        side.barh(range(len(bands)), shares[name], 0.6, lefts[name], **look)
    side.set(xlim=(0, 100), ylim=ax.get_ylim(), yticks=[], xticks=[0, 100])
    side.get_xticklabels()[-1].set_horizontalalignment("right")
    side.tick_params(labelsize=SMALL_POINTS)
    side.set_xlabel("in all (%)", fontsize=SMALL_POINTS + 1)
    side.spines[["top", "right"]].set_visible(False)
    return {name for name in shares if shares[name].any()}


def timeline(
    run: Run,
    ax: Axes | None = None,
    step: int | None = None,
    algorithm: str | None = None,
    most: int = 8,
) -> Axes:
    """A step, by default the last, over a lane for each kind of traffic. Of a benchmark it shows
    one `algorithm`, at the last size.

    Of more than `most` ranks, it draws one for each group of like ones. A step is grey where the
    file does not tell what happened when; the bars on the right have its totals.
    """
    operations, detail = chosen_operations(run, step, algorithm)
    steps = run.tables.get("steps", pd.DataFrame(columns=["step", "rank", "start_s", "step_s"]))
    steps = steps[steps["step"] == operations["step"].iloc[0]]
    served = server_stretches(run, operations)
    first_s = min([*operations["start_s"], *steps["start_s"]])
    ends_s = operations["start_s"] + operations["skew_s"] + operations["transfer_s"]
    span_s = max([first_s, *ends_s.dropna(), *(steps["start_s"] + steps["step_s"])]) - first_s
    unit, scale = time_unit(span_s)

    totals = step_totals(steps)
    busy = served.assign(busy_s=served["duration_s"] * served["utilisation"])
    parts = [totals, operations.groupby("rank")[["skew_s", "transfer_s"]].sum()]
    parts += [some.groupby("rank")["busy_s"].sum() for _, some in busy.groupby("direction")]
    traits = pd.concat(parts, axis=1).sort_index().astype(float).fillna(0) / (span_s or 1)
    roles = pd.Series("", index=traits.index)
    if len(memory := run.tables.get("memory", pd.DataFrame())) and memory["stage"].max() > 0:
        roles.update("stage " + memory.set_index("rank")["stage"].astype(str))
    roles[roles.index.isin(served["rank"])] = "server"
    stand_ins, apart = fold(traits, roles, most)
    counts = stand_ins.value_counts()
    order = list(dict.fromkeys(roles))
    bands = sorted(counts.index, key=lambda rank: (order.index(roles[rank]), rank))

    operations = operations[(operations["skew_s"] + operations["transfer_s"]) > 0]
    band_inches = max(0.27, 0.085 * (1 + operations["lane"].nunique()))
    sheet = sheet_for(run, ax, 0.65 + band_inches * len(bands))
    drawn = set()
    for y, rank in enumerate(bands):
        if roles[rank] == "server":
            for lane, (direction, name) in enumerate(SERVER.items(), 1):
                own = served[(served["rank"] == rank) & (served["direction"] == direction)]
                lefts, widths = (own["start_s"] - first_s) * scale, own["duration_s"] * scale
                heights = -own["utilisation"].clip(upper=1) * BAND / 2
                floor = y + (lane - 1) * BAND / 2
                sheet.ax.bar(lefts, heights, widths, floor, align="edge", **LOOKS[name])
                drawn.add(name)
            continue
        lanes = worker_lanes(run, rank, steps, operations)
        for lane, spans in enumerate(lanes):
            extent = y - BAND / 2 + lane * BAND / len(lanes), BAND / len(lanes)
            for name, look in LOOKS.items():
                bars = [
                    ((begin_s - first_s) * scale, (end_s - begin_s) * scale)
                    for what, begin_s, end_s in spans
                    if what == name and end_s - begin_s > 1e-9 * span_s
                ]
                if bars:
                    edge = "0.35" if "hatch" in look else look["facecolor"]
                    width = 0 if "hatch" in look else 0.15  # so that a short one shows
                    outline = {"edgecolor": edge, "linewidth": width, "snap": False}
                    sheet.ax.broken_barh(bars, extent, **look, **outline)
                    drawn.add(name)

    labels = []
    for rank in bands:
        own_name = f"rank {rank}" + f" +{counts[rank] - 1}" * int(counts[rank] > 1)
        labels.append(f"{roles[rank]}\n{own_name}".strip())
    sheet.ax.set_yticks(range(len(bands)), labels)
    sheet.ax.xaxis.set_major_locator(MaxNLocator(4))
    sheet.ax.set(ylim=(len(bands) - 0.45, -0.55), xlim=(0, None))
    sheet.label_axes(f"time ({unit})", "")
    if not totals.empty:
        drawn |= draw_totals(sheet.ax, totals, bands)
        sheet.beside_inches = TOTALS_INCHES
    sheet.entries = [(Patch(**look, **EDGE), name) for name, look in LOOKS.items() if name in drawn]
    folded = f"; +n: n more ranks with totals within {max(1, math.ceil(100 * apart))}% of the whole"
    return finish(sheet, run, detail, folded * (len(bands) < len(traits)))
