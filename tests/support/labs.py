"""Runs a lab's check as a student or an instructor would, on the solution or on a change of it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from program import BUILD, ROOT, environment

LABS = ROOT / "experiments" / "labs"
NUMBERS = sorted(int(folder.name.split("-")[0]) for folder in LABS.glob("[0-9]-*"))


def marked_slow(cases, slow):
    return [pytest.param(case, marks=[pytest.mark.slow] * (case in slow)) for case in cases]


def folder_of(lab):
    return next(LABS.glob(f"{lab}-*")).name


def make(*words, root=ROOT, build=None):
    build = build or os.path.relpath(BUILD, ROOT)
    return subprocess.run(
        ["make", "-C", root, f"BUILD={build}", *words],
        env=environment(),
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )


def check(lab, *flags, **where):
    """Gradescope's tests by name. The exit status and the printed grade must agree with them."""
    results = Path("results.json").resolve()
    results.unlink(missing_ok=True)
    flags = " ".join([*map(str, flags), "--gradescope", str(results)])
    done = make(f"lab-{lab}", f"CHECK_FLAGS={flags}", **where)
    assert results.exists(), done.stdout + done.stderr
    graded = json.loads(results.read_text())
    most = sum(test["max_score"] for test in graded["tests"])
    assert f": {graded['score']} of {most} points" in done.stdout
    assert (done.returncode == 0) == (graded["score"] == most)
    return {test["name"]: test for test in graded["tests"]}


def changed_solution(lab, file, *changes):
    """A folder with the solution, in which each old text is replaced by the new one after it."""
    folder = Path("student's work").resolve()
    shutil.copytree(LABS / "solutions" / folder_of(lab), folder, dirs_exist_ok=True)
    text = (folder / file).read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    (folder / file).write_text(text)
    return folder
