"""Turns a trace of PyTorch's profiler, or a result of synclab.torch, into a table of layers."""

import argparse
import shlex
import sys
from pathlib import Path

import h5py

from ..errors import ResultError
from . import result, trace
from .steps import Recording
from .table import Table, make_table

MOST_SAMPLES = 1 << 24


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("synclab-import", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "trace", type=Path, metavar="TRACE", help="one rank's trace, plain or gzipped, or a FILE.h5"
    )
    add("--out", type=Path, required=True, metavar="MODEL.csv", help="the table")
    add("--batch", type=int, metavar="N", help="the samples that one worker had in a step")
    add("--overwrite", action="store_true", help="replace the table if it exists")
    return parser


def check_arguments(source: Path, out: Path, batch: int | None, overwrite: bool) -> None:
    if not source.is_file():
        cause = (
            "is a folder; name one rank's trace in it"
            if source.is_dir()
            else "is not a file; check the path"
        )
        raise ResultError(f"{str(source)!r} {cause}")
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise ResultError(f"--out {str(out)!r} must be a file whose name ends in .csv")
    if out.exists() and out.samefile(source):
        raise ResultError(f"--out {str(out)!r} is also the trace; choose another --out")
    if out.exists() and not overwrite:
        raise ResultError(f"{str(out)!r} exists; choose another --out, or pass --overwrite")
    if batch is not None and not 1 <= batch <= MOST_SAMPLES:
        raise ResultError(f"--batch: expected from 1 to {MOST_SAMPLES:,} samples, not {batch}")


def import_table(source: Path, batch: int | None) -> tuple[Recording, Table]:
    try:
        recording = (result if h5py.is_hdf5(source) else trace).read_steps(source)
        return recording, make_table(recording, batch)
    except ResultError as error:
        name = repr(str(source))
        raise ResultError(error if str(error).startswith(name) else f"{name}: {error}") from error


def write_whole(path: Path, text: str) -> None:
    """A table that a full disk has cut short would pass for a smaller model."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_text(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def summary(recording: Recording, table: Table, out: Path) -> str:
    times_s = {
        "forward": table.forward_s,
        "backward": sum(table.backward_s) + table.overlapped_s,
        "after sync": table.after_sync_s,
        "optimizer": table.optimizer_s,
        "waiting, taken out": table.waiting_s,
        "recorded step": table.step_s,
    }
    buckets = f"{len(table.buckets)} buckets" if len(table.buckets) > 1 else "1 bucket"
    workers = f", world size {recording.workers}" if recording.workers else ""
    command = f"synclab simulate -np {max(recording.workers, 2)} --network ethernet-10g train"
    return "\n".join(
        [
            f"{out}: {sum(table.buckets):,} parameters in {buckets}, sent as {table.wire}",
            f"From {recording.source}{workers}; measured, medians of {table.steps} steps:",
            *(f"  {name:<19}{seconds * 1e3:>10,.1f} ms" for name, seconds in times_s.items()),
            "Run it on any ranks, network and backend; each worker keeps the recorded batch:",
            f"  {command} --model {shlex.quote(str(out))} --sync ring --steps 5",
        ]
    )


def main(arguments: list[str] | None = None) -> int:
    given = make_parser().parse_args(arguments)
    try:
        check_arguments(given.trace, given.out, given.batch, given.overwrite)
        recording, table = import_table(given.trace, given.batch)
        write_whole(given.out, table.csv())
    except (ResultError, OSError) as error:
        print(f"synclab-import: {error}", file=sys.stderr)
        return 2 if isinstance(error, ResultError) else 1
    except MemoryError:
        print(
            "synclab-import: out of memory; record fewer steps, without with_stack", file=sys.stderr
        )
        return 1
    for note in table.notes:
        print(f"note: {note}", file=sys.stderr)
    print(summary(recording, table, given.out))
    return 0


if __name__ == "__main__":
    sys.exit(main())
