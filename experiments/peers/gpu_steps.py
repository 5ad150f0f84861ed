"""Prints our training step on one GPU beside PyTorch's, eager and compiled. Needs only Python.

Contestants take turns, each in a new process that has the GPU to itself. The status is 1 if a
figure of ours is missing; what keeps PyTorch from running is only told.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from harness import note, print_table

PEER = Path(__file__).with_name("torch_step.py")
MODES = {"eager": [], "compiled": ["--compile"]}
WEIGHTS = ("bf16", "autocast")
OUT_OF_THE_RACE = 1.1  # a setting this much slower than the other takes no more turns
NOTHING = "-"


@dataclass(frozen=True)
class Row:
    name: str
    options: list[str]


def parse_row(text: str) -> Row:
    match = re.fullmatch(r"([^:]+):([1-9]\d*)x([1-9]\d*)(?::([1-9]\d*))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not MODEL:BATCHxSEQ[:LAYERS]")
    model, batch, seq, layers = match.groups()
    options = ["--model", model, "--batch", batch, "--seq", seq]
    if layers:
        model, options = f"{model}, {layers} layers", [*options, "--layers", layers]
    return Row(f"{model}, {batch} x {seq}", options)


@dataclass
class Contestant:
    name: str
    command: Sequence[object]
    keys: Sequence[str] = ("step_s",)  # of the figures that it must give
    turns: list[dict[str, Any]] = field(default_factory=list)
    problem: str = ""
    turn_s: float = 0

    def take_turn(self, limit_s: float) -> None:
        if self.problem:
            return
        start = time.monotonic()
        try:
            self.problem = self.launch(limit_s)
        except subprocess.TimeoutExpired:
            if limit_s < 3 * self.turn_s:
                return  # it did not hang: the row's time ran out, and its earlier turns stand
            self.problem = f"no result within {limit_s:.0f} s"
        self.turn_s = time.monotonic() - start
        figures = self.problem or ", ".join(f"{key} {self.turns[-1][key]:.4g}" for key in self.keys)
        note(f"  {self.name}: {figures} ({self.turn_s:.0f} s)")

    def launch(self, limit_s: float) -> str:
        """What went wrong, if anything."""
        words = list(map(str, self.command))
        try:
            done = subprocess.run(
                words, capture_output=True, text=True, errors="replace", timeout=limit_s
            )
        except OSError as error:
            return str(error)
        if done.returncode != 0:
            lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
            causes = [line for line in lines if re.match(r"synclab: |[\w.]+(Error|Failed)", line)]
            return (causes or lines)[-1][:300]
        try:
            turn = json.loads(done.stdout.splitlines()[-1])
            if not all(0 < turn[key] < math.inf for key in self.keys):
                return f"its {' or '.join(self.keys)} is not a positive number"
            if not all(math.isfinite(loss) for loss in turn.get("loss", [])):
                return "its loss is not finite"
        except (ValueError, LookupError, TypeError):
            return f"it printed no {' or '.join(self.keys)}, or a loss that is no number"
        self.turns.append(turn)
        return ""

    def figure(self, key: str = "step_s") -> float:
        """The median over the turns; NaN if there is none."""
        values = [turn[key] for turn in self.turns if turn.get(key) is not None]
        return float(median(values)) if values else math.nan

    def text(self, key: str) -> str:
        return "/".join(sorted({turn.get(key) or NOTHING for turn in self.turns})) or NOTHING


def fastest(settings: Sequence[Contestant]) -> Contestant:
    return min(settings, key=lambda each: each.figure() if each.turns else math.inf)


@dataclass
class Race:
    row: Row
    ours: Contestant
    profile: Contestant
    peers: dict[str, list[Contestant]]  # by mode, one for each form of weights

    def still_racing(self) -> list[Contestant]:
        racing = [self.ours]
        for settings in self.peers.values():
            bound = OUT_OF_THE_RACE * fastest(settings).figure()
            racing += [each for each in settings if each.figure() <= bound]
        return [each for each in racing if not each.problem]

    def run(self, turns: int, row_s: float) -> None:
        note(self.row.name)
        deadline = time.monotonic() + row_s
        # Both modes have had a turn before either tries its second setting.
        peers = [each for pair in zip(*self.peers.values(), strict=True) for each in pair]
        racing = [self.ours, self.profile, *peers]
        for _ in range(turns):
            for each in racing:
                if (left_s := deadline - time.monotonic()) >= 1:
                    each.take_turn(min(row_s / 2, left_s))
                elif not each.turns:
                    each.problem = each.problem or "the row's time was up"
            racing = self.still_racing()
        if self.profile.turns and not self.profile.turns[0].get("shares"):
            self.profile.problem = "it printed no shares"
        for each in peers:
            if each.turns and self.ours.turns:
                counts = [int(one.figure("parameters")) for one in (self.ours, each)]
                if counts[0] != counts[1]:
                    self.ours.problem = "it has {} parameters, and PyTorch {}".format(*counts)


def make_race(row: Row, options: argparse.Namespace, scratch: Path) -> Race:
    shared = [*row.options, "--device", options.device, "--steps", options.steps]
    train = [*shared, "--precision", "bf16", "--optimizer", "adamw"]
    output = ["--json", "--out", scratch / "run.h5", "--overwrite"]
    absent = "left out" if options.python == "none" else ""
    peers = {
        mode: [
            Contestant(
                f"{mode}, {weights}",
                [options.python, PEER, *shared, *flags, "--weights", weights],
                problem=absent,
            )
            for weights in WEIGHTS
        ]
        for mode, flags in MODES.items()
    }
    command = [options.programs / "synclab", "train", *train, *output]
    ours = Contestant("synclab", command, ["step_s", "tokens_per_s"])
    profile = Contestant("gpu-profile", [options.programs / "gpu-profile", *train], ["peak_bytes"])
    return Race(row, ours, profile, peers)


def cell(value: float, form: str) -> str:
    return NOTHING if math.isnan(value) else format(value, form)


def print_steps(races: Sequence[Race]) -> None:
    header = ["", "", "step ms", "ours / this", "tokens/s", "MFU", "peak GiB", "attention", "turns"]
    lines = [header]
    for race in races:
        for each in [race.ours, *map(fastest, race.peers.values())]:
            is_ours = each is race.ours
            peak_bytes = (race.profile if is_ours else each).figure("peak_bytes")
            # All do the same work, so their rates follow from ours.
            ratio = race.ours.figure() / each.figure()
            lines.append(
                [
                    race.row.name if is_ours else "",
                    each.name if each.turns else each.name.split(",")[0],
                    cell(each.figure() * 1e3, ".1f"),
                    "" if is_ours else cell(ratio, ".2f"),
                    cell(race.ours.figure("tokens_per_s") * ratio, ",.0f"),
                    cell(race.ours.figure("mfu") * ratio, ".1%"),
                    cell(peak_bytes / 2**30, ".2f"),
                    each.text("attention"),
                    str(len(each.turns)),
                ]
            )
    peers = [each for race in races for pair in race.peers.values() for each in pair]
    versions = {f" beside PyTorch {each.text('version')}" for each in peers if each.turns}
    title = f"Measured: a step in bf16 with AdamW{''.join(versions)}. Below 1, ours is faster."
    print_table(title, lines)


def print_shares(races: Sequence[Race]) -> None:
    shares: list[dict[str, float]] = [
        {} if race.profile.problem else race.profile.turns[0]["shares"] for race in races
    ]
    kinds = list(dict.fromkeys(kind for each in shares for kind in each))
    lines = [
        [race.row.name, *(cell(each.get(kind, math.nan), ".1%") for kind in kinds)]
        for race, each in zip(races, shares, strict=True)
    ]
    if kinds:
        print_table("Our shares of the device's busy time", [["", *kinds], *lines])


def print_problems(races: Sequence[Race]) -> None:
    for race in races:
        names: dict[str, list[str]] = {}
        for each in [race.ours, race.profile, *(e for pair in race.peers.values() for e in pair)]:
            if each.problem:
                names.setdefault(each.problem, []).append(each.name)
        for problem, those in names.items():
            who = "PyTorch" if len(those) == len(MODES) * len(WEIGHTS) else "; ".join(those)
            print(f"\n{race.row.name}: {who}: {problem}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of synclab and gpu-profile")
    parser.add_argument("rows", type=parse_row, nargs="+", metavar="MODEL:BATCHxSEQ[:LAYERS]")
    parser.add_argument("--python", default=sys.executable, help="one that has PyTorch, or none")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--steps", type=int, default=12, help="in a turn")
    parser.add_argument("--turns", type=int, default=3, help="fewer if the row's time runs out")
    parser.add_argument("--row-seconds", type=float, default=480, help="a turn may take half")
    options = parser.parse_args()
    options.programs = options.programs.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        races = [make_race(row, options, Path(scratch)) for row in options.rows]
        for race in races:
            race.run(options.turns, options.row_seconds)
    print_steps(races)
    print_shares(races)
    print_problems(races)
    sys.exit(any(race.ours.problem or race.profile.problem for race in races))


if __name__ == "__main__":
    main()
