"""Measures synclab beside Open MPI and PyTorch. Run it on an otherwise idle machine."""

import argparse
import tempfile
from importlib.metadata import version
from pathlib import Path

import all_reduce
import overlap
import recording
import token_exchange
import training
from harness import Synclab

PARTS = {
    "all-reduce": all_reduce.LARGE.run,
    "small": all_reduce.SMALL.run,
    "tcp": all_reduce.OVER_TCP.run,
    "overlap": overlap.compare,
    "training": training.compare,
    "exchange": token_exchange.compare,
    "recording": recording.compare,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="synclab-peers")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part named {unknown.pop()!r}; choose from {', '.join(PARTS)}")

    with tempfile.TemporaryDirectory() as scratch:
        synclab = Synclab(options.program.resolve(), Path(scratch))
        print(f"PyTorch {version('torch')}")
        for part in options.parts or PARTS:
            PARTS[part](synclab)


if __name__ == "__main__":
    main()
