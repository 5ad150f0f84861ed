"""What ten times the steps, ranks or data cost in processor time and memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import note, print_table

Command = Callable[[int], Sequence[object]]

SMALLEST_MODEL = ["--layers", 1, "--batch", 2, "--seq", 4]


def cost_of(command: Sequence[object]) -> tuple[float, float]:
    """Processor seconds and peak MiB."""
    words = list(map(str, command))
    child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    said = child.stderr.read() if child.stderr else ""
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{said}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def cases(program: Path, scratch: Path) -> dict[str, tuple[int, Command]]:
    """By what grows: the smaller amount, and the command for any."""

    def out(name: object = "run") -> list[object]:
        return ["--threads", 1, "--out", scratch / f"{name}.h5", "--overwrite"]

    def simulate(ranks: int, *words: object) -> list[object]:
        return [program, "simulate", "-np", ranks, "--network", "100gbit", *words, *out()]

    def train_on(mebibytes: int, line_end: bytes) -> list[object]:
        line = b"x" * (64 - len(line_end)) + line_end
        with (scratch / "text").open("wb") as file:
            for _ in range(mebibytes):
                file.write(line * (1 << 14))
        return [program, "train", *SMALLEST_MODEL, "--steps", 10, "--data", file.name, *out()]

    tensors = ["train", *SMALLEST_MODEL, "--bucket", "tensor"]
    tokens = ["exchange", "--tokens", 4, "--hidden", 64, "--experts", 8, "--top-k", 2]
    once = ["bench", "--sizes", "4K", "-n", 5, "-w", 0]
    return {
        "`bench`: operations": (
            20_000,
            lambda n: [program, "bench", "--sizes", 4, "-n", n, *out(n)],
        ),
        "`show` of those: operations": (20_000, lambda n: [program, "show", scratch / f"{n}.h5"]),
        "`train`, 8 operations a step: steps": (
            300,
            lambda n: [program, *tensors, "--steps", n, *out()],
        ),
        "`exchange`: iterations": (2000, lambda n: [program, *tokens, "-n", n, *out()]),
        "Simulated ring on 4 ranks: steps": (
            100,
            lambda n: simulate(4, *tensors, "--steps", n),
        ),
        "Simulated `async` on 4 ranks: steps": (
            100,
            lambda n: simulate(4, *tensors, "--steps", n, "--sync", "ps", "--consistency", "async"),
        ),
        "Simulated `binomial`, 2n messages: ranks": (
            100,
            lambda n: simulate(n, *once, "--sync", "binomial"),
        ),
        "Simulated ring, 2n² messages: ranks": (10, lambda n: simulate(n, *once)),
        "`--data`: MiB": (20, lambda n: train_on(n, b"\n")),
        "`--data` with CRLF: MiB": (20, lambda n: train_on(n, b"\r\n")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="synclab")
    parser.add_argument("only", nargs="?", default="", help="the rows whose names hold this")
    options = parser.parse_args()
    rows = [["What grows", "From, to", "Processor time (s)", "Peak memory (MiB)"]]
    with tempfile.TemporaryDirectory() as scratch:
        for name, (amount, command) in cases(options.program.resolve(), Path(scratch)).items():
            if options.only not in name:
                continue
            note(name)
            (time, memory), (time_10, memory_10) = (cost_of(command(n * amount)) for n in (1, 10))
            figures = f"{time:.2f}, {time_10:.2f}", f"{memory:.0f}, {memory_10:.0f}"
            rows.append([name, f"{amount:,} to {10 * amount:,}", *figures])
    print_table("Ten times as much, measured", rows)


if __name__ == "__main__":
    main()
