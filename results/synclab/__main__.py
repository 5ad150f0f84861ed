"""synclab-plot: reports, traces and small copies of results."""

import argparse
import sys
import warnings
from pathlib import Path

from .errors import ResultError
from .logs import load_log
from .pack import pack
from .perfetto import to_perfetto
from .run import load


def report(arguments: argparse.Namespace) -> None:
    import matplotlib

    matplotlib.use("agg")
    from .report import write_report

    if arguments.log_ranks is not None and not arguments.overlay:
        raise ResultError("--log-ranks describes an --overlay; give one, or leave it out")
    logs = [load_log(path, ranks=arguments.log_ranks) for path in arguments.overlay]
    out = arguments.out or arguments.folders[0] / "report"
    page, *files = write_report(arguments.folders, out, arguments.baseline, logs)
    print(page, *(file for file in files if file.suffix == ".pdf"), sep="\n")


def trace(arguments: argparse.Namespace) -> None:
    out = arguments.out or arguments.file.with_suffix(".trace.json")
    if out.suffix != ".json":
        raise ResultError(f"--out {str(out)!r} must end in .json")
    to_perfetto(load(arguments.file), out)
    print(out)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("synclab-plot", description=__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, purpose: str, example: str) -> argparse.ArgumentParser:
        about = f"{purpose[0].upper()}{purpose[1:]}. Example: synclab-plot {name} {example}"
        return commands.add_parser(name, help=purpose, description=about)

    line = add_command(
        "report", "draw a study's figures, as one HTML page and as PDFs", "runs/study"
    )
    line.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a folder of results")
    line.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder to write (default: report/ in the first DIR)",
    )
    line.add_argument(
        "--baseline",
        metavar="NAME",
        help="compute speed-ups against the runs of this name (default: the first)",
    )
    line.add_argument(
        "--overlay",
        action="append",
        default=[],
        metavar="LOG",
        help="draw this log of nccl-tests or OSU beside the bandwidths; can be repeated",
    )
    line.add_argument(
        "--log-ranks", type=int, metavar="N", help="the number of ranks in an OSU log"
    )
    line.set_defaults(run=report)

    line = add_command("trace", "write a run as a timeline for the Perfetto viewer", "runs/ps.h5")
    line.add_argument("file", type=Path, metavar="FILE.h5", help="a result file")
    line.add_argument(
        "--out", type=Path, metavar="FILE.json", help="the file to write (default: FILE.trace.json)"
    )
    line.set_defaults(run=trace)

    line = add_command(
        "pack", "write a small copy of a study, with each run's summary", "runs/study --out packed"
    )
    line.add_argument("folder", type=Path, metavar="DIR", help="a folder of results")
    line.add_argument("--out", type=Path, metavar="DIR", required=True, help="the folder to write")
    line.add_argument(
        "--keep",
        nargs="+",
        default=[],
        metavar="PATTERN",
        help="copy the files that match whole, with their tables",
    )
    line.set_defaults(run=lambda given: pack(given.folder, given.out, given.keep))
    return parser


def main() -> int:
    arguments = make_parser().parse_args()
    warnings.formatwarning = lambda message, *_, **__: f"note: {message}\n"
    try:
        arguments.run(arguments)
    except (ResultError, OSError) as error:
        print(f"synclab-plot: {error}", file=sys.stderr)
        return 2 if isinstance(error, ResultError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
