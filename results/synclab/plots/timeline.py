"""One step in time, with a band for each group of like ranks."""

import math
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ..run import Facts, Run
from .labels import format_size, time_unit
from .spans import Block, Span, blocks_of, blocks_of_totals, fold
from .style import EDGE, SKEW, TRANSFER
from .views import finish, select, sheet_for, unsimulated

# Each has its name in the legend, and its look. Work is filled, and idle time is left white.
ACTIVITIES: dict[str, tuple[str, Facts]] = {
    "forward": ("forward", {"facecolor": "#A6D8F4"}),
    "backward": ("backward", {"facecolor": "#5FA8A0"}),
    "recompute": ("recompute", {"facecolor": "#C3E4C0"}),
    "update": ("update", {"facecolor": "#F0E442"}),
    "encode": ("encode", {"facecolor": "#8C6D31"}),
    "delay": ("delay", {"facecolor": "#707070"}),
    "other": ("compute", {"facecolor": "#BDBDBD"}),
    "wait": ("idle: exposed", {"facecolor": "white", "hatch": "\\" * 6, "edgecolor": "#E8A070"}),
    "bubble": ("idle: bubble", {"facecolor": "white", "hatch": "....", "edgecolor": "0.7"}),
}
# By the parallelism that it serves; "transfer" is any other.
TRAFFIC: dict[str, tuple[str, Facts]] = {
    "data": ("gradients", TRANSFER),
    "parameters": ("parameters", {"facecolor": "#332288"}),
    "tensor": ("tensor", {"facecolor": "#117733"}),
    "pipeline": ("pipeline", {"facecolor": "black"}),
    "expert": ("tokens", {"facecolor": "#CC79A7"}),
    "islands": ("islands", {"facecolor": "#882255"}),
    "transfer": ("transfer", TRANSFER),
}
SERVER: dict[str, tuple[str, Facts]] = {
    "serve": ("server sums", {"facecolor": "#D55E00"}),
    "inbound": ("receives", {"facecolor": "#7B5FB5"}),
    "outbound": ("sends", {"facecolor": "#C5BFE0"}),
}
LOOKS = ACTIVITIES | TRAFFIC | {"skew": ("skew", {"facecolor": SKEW["facecolor"]})} | SERVER

BAND = 0.84  # of the distance between two
WINDOW = 0.025  # of the time axis: about 4 points
SPAN_COLUMNS = ["step", "rank", "activity", "pass", "micro_batch", "start_s", "duration_s"]
STEP_COLUMNS = ["step", "rank", "start_s", "step_s", "compute_s", "update_s", "exposed_s"]

Lane = tuple[float, list[Block]]  # its thickness among the lanes of a band, and what it holds


@dataclass
class Step:
    """The rows of one step or iteration."""

    name: str
    steps: pd.DataFrame
    spans: pd.DataFrame
    operations: pd.DataFrame  # each with its `lane`
    ports: pd.DataFrame
    servers: list[int]  # the ranks that only serve

    def extent_s(self) -> tuple[float, float]:
        begun, steps = self.operations, self.steps
        ends_s = begun["start_s"] + begun["skew_s"] + begun["transfer_s"]
        first_s = min([*begun["start_s"], *steps["start_s"]])
        return first_s, max([first_s, *ends_s.dropna(), *(steps["start_s"] + steps["step_s"])])


def table_or_empty(run: Run, name: str, columns: list[str]) -> pd.DataFrame:
    return run.tables.get(name, pd.DataFrame(columns=columns))


def ports_of(run: Run, step: int) -> pd.DataFrame:
    columns = ["row", "step", "rank", "direction", "start_s", "duration_s", "utilisation"]
    ports = table_or_empty(run, "ports", columns)
    return ports[ports["step"] == step]


def training_step(run: Run, step: int | None, algorithm: str | None) -> Step:
    """By default the last that sent anything."""
    operations = run.tables["operations"]
    if algorithm is not None and run.attrs["command"] != "train":
        operations = select(operations, "algorithm", algorithm)
    every = run.table("steps", "it ended before its first step")
    if step is None:
        step = operations["step"][operations["step"].isin(every["step"])].max()
    steps = select(every, "step", None if pd.isna(step) else step)
    step = int(steps["step"].iloc[0])
    operations = operations[operations["step"] == step]
    serves = operations.reindex(columns=["parallelism"])["parallelism"]
    lane = serves.where(serves.isin(list(TRAFFIC)), "transfer")
    if str(run.config.get("zero", "")) not in ("", "0"):
        lane = lane.mask((lane == "data") & (operations["operation"] == "all-gather"), "parameters")
    spans, ports = table_or_empty(run, "spans", SPAN_COLUMNS), ports_of(run, step)
    servers = sorted(set(ports["rank"]) - set(every["rank"]))
    spans = spans[spans["step"] == step]
    return Step(f"step {step}", steps, spans, operations.assign(lane=lane), ports, servers)


def iteration(run: Run, step: int | None, algorithm: str | None) -> Step:
    """Of a run without steps, in which each backend and size counts from 0."""
    operations = run.table("operations", "it ended before its first iteration")
    operations = select(operations, "algorithm", algorithm)
    is_bench = run.attrs["command"] == "bench"
    operations = select(operations, "bytes", None) if is_bench else operations
    operations = select(operations, "step", step).assign(lane="transfer")
    first = operations.iloc[0]
    ports, servers = ports_of(run, first["step"]), []
    if is_bench:
        ran = run.bench["algorithm" if "algorithm" in run.bench else "sync"]
        rows = run.bench[ran == first["algorithm"]]
        rows = rows[rows["row"] == rows["row"].max()]
        ports = ports[ports["row"].isin(rows["row"])]
        servers = sorted(set(rows["rank"][rows["worker"] == 0]) & set(ports["rank"]))
    else:
        ports = ports.iloc[:0]
    size = f" at {format_size(first['bytes'])}" * is_bench
    name = f"{first['algorithm']}{size}, iteration {first['step']}"
    no_steps, no_spans = (pd.DataFrame(columns=keys) for keys in (STEP_COLUMNS, SPAN_COLUMNS))
    return Step(name, no_steps, no_spans, operations, ports, servers)


def bands_of(run: Run, step: Step, most: int) -> tuple[dict[int, str], str]:
    """The ranks to draw with their labels, and a remark on those that they stand for."""
    times = ["compute_s", "update_s", "exposed_s", "bubble_s"]
    ports = step.ports[step.ports["rank"].isin(step.servers) | step.steps.empty]
    waits = step.operations.groupby("rank")[["skew_s", "transfer_s"]].sum()
    busy_s = ports["duration_s"] * ports["utilisation"]
    parts = [
        step.steps.reindex(columns=times).astype(float).groupby(step.steps["rank"]).sum(),
        waits if step.steps.empty else waits.sum(axis=1),  # there, skew follows from compute_s
        *(own.groupby(ports["rank"]).sum() for _, own in busy_s.groupby(ports["direction"])),
    ]
    first_s, last_s = step.extent_s()
    traits = pd.concat(parts, axis=1).sort_index().astype(float).fillna(0) / (last_s - first_s or 1)
    roles = pd.Series("", index=traits.index)
    if len(memory := run.tables.get("memory", pd.DataFrame())) and memory["stage"].max() > 0:
        roles.update("stage " + memory.set_index("rank")["stage"].astype(str))
    roles[roles.index.isin(step.servers)] = "server"
    stand_ins, apart = fold(traits, roles, most)
    counts, order = stand_ins.value_counts(), list(dict.fromkeys(roles))
    bands = {}
    for rank in sorted(counts.index, key=lambda rank: (order.index(roles[rank]), rank)):
        others = f" +{counts[rank] - 1}" * int(counts[rank] > 1)
        bands[rank] = f"{roles[rank]}\nrank {rank}{others}".strip()
    remark = f"; +n: n more ranks, alike within {max(1, math.ceil(100 * apart))}%"
    return bands, remark * (len(bands) < len(traits))


def spans_of(rows: pd.DataFrame) -> list[Span]:
    names = rows["activity"].where(rows["activity"].isin(list(LOOKS)), "other")
    return list(zip(names, rows["start_s"], rows["start_s"] + rows["duration_s"], strict=True))


def lanes_of(step: Step, rank: int, window_s: float) -> list[Lane]:
    """From the top: what the rank did, then each kind of its traffic, then what it served. Ranks
    that have no step show how full their links are."""

    def lane(thickness: float, spans: list[Span]) -> Lane:
        return thickness, list(blocks_of(spans, window_s, list(LOOKS)))

    spans = step.spans[step.spans["rank"] == rank]
    port_lanes: list[Lane] = []
    for direction, own in step.ports[step.ports["rank"] == rank].groupby("direction"):
        uses = zip(own["start_s"], own["duration_s"], own["utilisation"].clip(upper=1), strict=True)
        blocks = [Block(direction, start_s, length_s, 0, use) for start_s, length_s, use in uses]
        port_lanes.append((1.5, blocks))
    if rank in step.servers:
        return [lane(1, spans_of(spans))] * (len(spans) > 0) + port_lanes

    lanes = []
    if len(work := spans[spans["activity"] != "serve"]):
        lanes.append(lane(2.6, spans_of(work)))
    elif len(step.steps):
        rows = step.steps[step.steps["rank"] == rank].to_dict("records")
        lanes.append((2.6, [block for row in rows for block in blocks_of_totals(row)]))
    for name in (name for name in TRAFFIC if (step.operations["lane"] == name).any()):
        own = step.operations[(step.operations["rank"] == rank) & (step.operations["lane"] == name)]
        begin_s = own["start_s"] + own["skew_s"]
        skews = [("skew", *times) for times in zip(own["start_s"], begin_s, strict=True)]
        rest = [(name, *times) for times in zip(begin_s, begin_s + own["transfer_s"], strict=True)]
        lanes.append(lane(1, skews + rest))
    if len(served := spans[spans["activity"] == "serve"]):
        lanes.append(lane(1, spans_of(served)))
    return lanes + port_lanes if step.steps.empty else lanes


@dataclass
class Painter:
    """Draws on a time axis that begins at `first_s` and is `length_s` long."""

    ax: Axes
    first_s: float
    length_s: float
    scale: float

    def x(self, time_s: float) -> float:
        return (time_s - self.first_s) * self.scale

    def draw_band(self, y: int, lanes: list[Lane]) -> set[str]:
        """Returns the names of what can be seen."""
        per_lane = BAND / sum(thickness for thickness, _ in lanes)
        floor, seen = y - BAND / 2, set()
        for thickness, blocks in lanes:
            floor += thickness * per_lane
            for name in dict.fromkeys(block.name for block in blocks):
                own = [block for block in blocks if block.name == name]
                area_s = sum(block.length_s * block.height for block in own)
                if area_s > (0 if name in TRAFFIC else 1e-3 * self.length_s):
                    self.draw_blocks(name, own, floor, thickness * per_lane)
                    seen.add(name)
        return seen

    def draw_blocks(self, name: str, blocks: list[Block], floor: float, thickness: float) -> None:
        shapes = []
        for _, start_s, length_s, bottom, height in blocks:
            left, right = self.x(start_s), self.x(start_s + length_s)
            low, high = floor - bottom * thickness, floor - (bottom + height) * thickness
            shapes.append([(left, low), (right, low), (right, high), (left, high)])
        look = LOOKS[name][1]
        # A hairline keeps a short one in sight, and closes the seams between neighbours.
        outline = {"edgecolor": look["facecolor"], "linewidth": 0 if "hatch" in look else 0.1}
        self.ax.add_collection(PolyCollection(shapes, label=name, snap=False, **outline | look))

    def number_passes(self, spans: pd.DataFrame, top: float, bottom: float) -> None:
        """Parts the passes of micro-batches from each other, and numbers those that have room."""
        spans = spans[(spans["micro_batch"] >= 0) & (spans["activity"] != "bubble")]
        if spans["micro_batch"].nunique() < 2:
            return
        spans = spans.assign(end_s=spans["start_s"] + spans["duration_s"])
        for (number, _), own in spans.groupby(["micro_batch", spans["pass"] == "forward"]):
            start_s, end_s = own["start_s"].min(), own["end_s"].max()
            share = (end_s - start_s) / self.length_s
            if share > 0.012:
                self.ax.vlines(self.x(start_s), top, bottom, color="white", linewidth=0.4)
            if share > 0.024 * len(str(number)):
                place = self.x((start_s + end_s) / 2), (top + bottom) / 2
                self.ax.text(*place, str(number), ha="center", va="center_baseline", fontsize=6)


def idle_share(steps: pd.DataFrame, rank: int) -> str:
    own = steps[steps["rank"] == rank]
    idle_s = own.reindex(columns=["exposed_s", "bubble_s"]).sum().sum()
    return f"{idle_s / own['step_s'].sum():.0%}" if own["step_s"].sum() > 0 else ""


def timeline(
    run: Run,
    ax: Axes | None = None,
    step: int | None = None,
    algorithm: str | None = None,
    most: int = 8,
) -> Axes:
    """What ranks do in a step, by default the last, over a lane for each kind of traffic. Of a
    benchmark it shows one `algorithm`, at the last size.

    Of more than `most` ranks, it draws one for each group of like ones. Where things alternate too
    fast to draw, or the file does not tell when they happened, their heights are their shares.
    """
    trains = run.attrs["command"] == "train" or len(run.tables.get("steps", ())) > 0
    chosen = (training_step if trains else iteration)(run, step, algorithm)
    bands, remark = bands_of(run, chosen, most)
    first_s, last_s = chosen.extent_s()
    unit, scale = time_unit(last_s - first_s)
    took_time = chosen.operations["skew_s"] + chosen.operations["transfer_s"] > 0
    chosen.operations = chosen.operations[took_time]
    lanes = {rank: lanes_of(chosen, rank, WINDOW * (last_s - first_s)) for rank in bands}

    band_inches = max(0.26, 0.062 * max(sum(lane[0] for lane in own) for own in lanes.values()))
    sheet = sheet_for(run, ax, 0.6 + band_inches * max(1.6, len(bands)))
    painter, seen = Painter(sheet.ax, first_s, last_s - first_s, scale), set()
    for y, (rank, own) in enumerate(lanes.items()):
        if own:
            seen |= painter.draw_band(y, own)
            top, depth = y - BAND / 2, BAND * own[0][0] / sum(lane[0] for lane in own)
            painter.number_passes(chosen.spans[chosen.spans["rank"] == rank], top, top + depth)

    sheet.ax.set_yticks(range(len(bands)), bands.values())
    sheet.ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    sheet.ax.set(ylim=(len(bands) - 0.45, -0.55), xlim=(0, painter.x(last_s) or 1))
    sheet.label_axes(f"time ({unit})", "")
    if trains:
        sheet.tell_rows([idle_share(chosen.steps, rank) for rank in bands], "idle")
        remark += (
            "; heights are shares of the step, whose order is not recorded" * chosen.spans.empty
        )
    sheet.entries = [
        (Patch(**EDGE | look), label) for name, (label, look) in LOOKS.items() if name in seen
    ]
    return finish(sheet, run, chosen.name, remark + unsimulated(run))
