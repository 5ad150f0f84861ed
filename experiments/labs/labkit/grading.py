"""Runs a lab's tasks on a submission, and says the grade to people and to Gradescope."""

import json
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from .failure import Failure
from .submission import Submission


@dataclass(frozen=True)
class Task:
    name: str
    points: int
    check: Callable[[Submission, Random], str]  # returns what it saw, or raises a Failure
    after: str | None = None  # a task without which this one cannot pass


@dataclass(frozen=True)
class Grade:
    task: Task
    passed: bool
    explanation: str

    @property
    def score(self) -> int:
        return self.task.points if self.passed else 0

    def __str__(self) -> str:
        mark = "pass" if self.passed else "FAIL"
        heading = f"{mark}  {self.task.name}  {self.score}/{self.task.points}"
        return f"{heading}\n{textwrap.indent(self.explanation, ' ' * 6)}"


def grade(task: Task, work: Submission, seeds: Sequence[int], earlier: Sequence[Grade]) -> Grade:
    """A task passes if it does under every seed. Its cases depend on no other task's."""
    if any(other.task.name == task.after and not other.passed for other in earlier):
        return Grade(task, False, f"{task.after} must pass first")
    try:
        seen = [task.check(work, Random(f"{seed} {task.name}")) for seed in seeds]
    except Failure as failure:
        return Grade(task, False, str(failure))
    return Grade(task, True, seen[0])


def for_gradescope(grades: Sequence[Grade]) -> str:
    tests = [
        {
            "name": each.task.name,
            "score": each.score,
            "max_score": each.task.points,
            "status": "passed" if each.passed else "failed",
            "output": each.explanation,
            "output_format": "text",
        }
        for each in grades
    ]
    return json.dumps({"score": sum(each.score for each in grades), "tests": tests}, indent=2)
