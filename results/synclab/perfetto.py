"""A run as a trace in Chrome's JSON format, which Perfetto opens."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import pandas as pd

from .run import ABOVE_NODES, AnyPath, Facts, Run


def rows(run: Run, table: str) -> list[Facts]:
    frame = run.tables.get(table, pd.DataFrame())
    return [] if frame.empty else list(frame.sort_values("start_s").to_dict("records"))


class Tracks:
    """Each rank is a process. Slices of a thread must not overlap, so a track gets more lanes."""

    def __init__(self) -> None:
        self.events: list[Facts] = []
        self.free_at: dict[tuple[int, str], list[float]] = defaultdict(list)
        self.threads: dict[tuple[int, str, int], int] = {}

    def add(
        self, rank: int, track: str, name: str, start_s: float, end_s: float, row: Facts
    ) -> None:
        if not end_s > start_s:
            return
        start_us, end_us = round(start_s * 1e6, 3), round(end_s * 1e6, 3)
        lanes = self.free_at[rank, track]
        lane = next((i for i, free in enumerate(lanes) if free <= start_us), len(lanes))
        lanes[lane : lane + 1] = [end_us]
        thread = self.threads.setdefault((rank, track, lane), len(self.threads) + 1)
        known = {k: v for k, v in row.items() if not isinstance(v, float) or math.isfinite(v)}
        self.events.append(
            {"ph": "X", "pid": rank + 1, "tid": thread, "name": name, "cat": track}
            | {"ts": start_us, "dur": round(end_us - start_us, 3), "args": known}
        )

    def names(self, run: Run) -> Iterator[Facts]:
        for rank in range(run.attrs["ranks"]):
            name = f"rank {rank} ({run.kind})"
            yield {"ph": "M", "pid": rank + 1, "name": "process_name", "args": {"name": name}}
        for (rank, track, _), thread in self.threads.items():
            place = {"pid": rank + 1, "tid": thread}
            yield place | {"ph": "M", "name": "thread_name", "args": {"name": track}}


def add_spans(tracks: Tracks, run: Run) -> None:
    """What a rank does, and on a track of its own what it does as a server."""
    by_track = defaultdict(list)
    for row in rows(run, "spans"):
        by_track[row["rank"], "server" if row["activity"] == "serve" else "activity"].append(row)
    for (rank, track), spans in by_track.items():
        for row, after in pairwise([*spans, {"start_s": math.inf}]):
            name = row["activity"] + f": {row['operation']}" * bool(row["operation"])
            end_s = min(row["start_s"] + row["duration_s"], after["start_s"])  # despite rounding
            tracks.add(rank, track, name, row["start_s"], end_s, row)


def use_counters(run: Run) -> Iterator[Facts]:
    """A port's belong to its rank, and those of the links above the nodes to process 0."""
    tracks = [(row["rank"] + 1, f"port {row['direction']}", row) for row in rows(run, "ports")]
    # Of the others, /link_loads has only each step's busiest, so their counters would have holes.
    links = run.tables.get("links", pd.DataFrame()).to_dict("records")
    names = {link.get("name") for link in links if link["kind"] in ABOVE_NODES}
    if above := [(0, row["name"], row) for row in rows(run, "link_loads") if row["name"] in names]:
        yield {"ph": "M", "pid": 0, "name": "process_name", "args": {"name": "links"}}
    values: dict[tuple[int, str, float], float] = {}
    for process, name, row in tracks + above:
        values[process, name, round(row["start_s"] * 1e6, 3)] = row["utilisation"]
        values[process, name, round((row["start_s"] + row["duration_s"]) * 1e6, 3)] = 0
    for (process, name, time_us), value in values.items():
        if math.isfinite(value):
            counter = {"name": name, "args": {"utilisation": value}}
            yield {"ph": "C", "pid": process, "ts": time_us} | counter


def to_perfetto(run: Run, path: AnyPath) -> None:
    """Steps and their spans, operations as skew and then transfer, traced messages, and the use of
    the links."""
    tracks = Tracks()
    for row in rows(run, "steps"):
        start_s = row["start_s"]
        tracks.add(
            row["rank"], "steps", f"step {row['step']}", start_s, start_s + row["step_s"], row
        )
    add_spans(tracks, run)
    for row in rows(run, "operations"):
        begin_s = row["start_s"] + row["skew_s"]
        name = f"{row['operation']} ({row['algorithm']})"
        tracks.add(row["rank"], "operations", "skew", row["start_s"], begin_s, row)
        tracks.add(row["rank"], "operations", name, begin_s, begin_s + row["transfer_s"], row)
    for row in rows(run, "messages"):
        tracks.add(row["dst"], "messages", f"from {row['src']}", row["start_s"], row["end_s"], row)

    trace = {
        "traceEvents": [*tracks.names(run), *tracks.events, *use_counters(run)],
        "otherData": {"name": run.name, "kind": run.kind, "status": run.status},
    }
    Path(path).write_text(json.dumps(trace, allow_nan=False))
