"""Checks a lab. `make lab-N` runs this, with CHECK_FLAGS as further arguments."""

import argparse
import re
import sys
from pathlib import Path

from .checks import all_reduce, experts, latency, parameter_server, slow_links, stragglers
from .grading import Grade, for_gradescope, grade
from .program import LABS
from .submission import Submission

CHECKS = [latency, all_reduce, parameter_server, stragglers, experts, slow_links]


def parse_seeds(text: str) -> list[int]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(f"expected whole numbers such as 7,19, not {text!r}")
    return [int(word) for word in text.split(",")]


def main() -> int:
    parser = argparse.ArgumentParser("labkit", description=__doc__)
    parser.add_argument("lab", type=int, choices=range(1, len(CHECKS) + 1))
    parser.add_argument("--task", default="", help="check only the tasks whose names begin so")
    parser.add_argument("--seeds", type=parse_seeds, default=[1], help="of the cases (default: 1)")
    parser.add_argument("--work", type=Path, help="the student's files (default: the lab's folder)")
    parser.add_argument("--gradescope", type=Path, help="also write the grades to this file")
    arguments = parser.parse_args()

    known = CHECKS[arguments.lab - 1].TASKS
    tasks = [task for task in known if task.name.startswith(arguments.task)]
    if not tasks:
        parser.error(f"--task must be one of {', '.join(task.name for task in known)}")
    folder = arguments.work or next(LABS.glob(f"{arguments.lab}-*"))
    if not folder.is_dir():
        parser.error(f"--work {str(folder)!r} is not a folder")

    work = Submission(folder, f"lab{arguments.lab}.py")
    grades: list[Grade] = []
    for task in tasks:
        grades.append(grade(task, work, arguments.seeds, grades))
        print(grades[-1], flush=True)
    score, most = sum(each.score for each in grades), sum(task.points for task in tasks)
    print(f"\nLab {arguments.lab}: {score} of {most} points, on simulated figures")
    if arguments.gradescope:
        try:
            arguments.gradescope.parent.mkdir(parents=True, exist_ok=True)
            arguments.gradescope.write_text(for_gradescope(grades) + "\n")
        except OSError as error:
            parser.error(f"cannot write {str(arguments.gradescope)!r}: {error.strerror}")
    return 0 if score == most else 1


if __name__ == "__main__":
    sys.exit(main())
