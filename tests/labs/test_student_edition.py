"""The student edition builds, holds no solution, and every lab can be finished from it."""

import re
import shutil
import subprocess
import tarfile

import nbformat
import pytest
from labs import LABS, NUMBERS, check, folder_of, make, marked_slow
from nbclient import NotebookClient
from program import BUILD, ROOT, refusal, result

SOLUTIONS = LABS / "solutions"
OURS = [
    "collectives/algorithms/halving.cpp",
    "moe/exchanges/hierarchical.cpp",
    "moe/routing/balance.cpp",
]


@pytest.fixture(scope="module")
def edition(tmp_path_factory):
    assert make("student-edition").returncode == 0
    folder = tmp_path_factory.mktemp("class")
    with tarfile.open(BUILD / "synclab-labs.tar.gz") as archive:
        archive.extractall(folder)
    return folder / "synclab-labs"


def files_of(edition):
    return [
        p for p in edition.rglob("*") if p.is_file() and not p.is_relative_to(edition / "build")
    ]


def long_lines(*paths):
    lines = {
        line.strip() for path in paths for line in path.read_text(errors="replace").split("\n")
    }
    return {line for line in lines if len(line) > 40}


def test_it_holds_no_line_of_a_solution_or_of_our_own_versions(edition):
    handed_out = long_lines(*files_of(edition))
    for solution in SOLUTIONS.glob("[0-9]-*/*.*"):
        starter = LABS / solution.relative_to(SOLUTIONS)
        secret = long_lines(solution) - long_lines(starter)
        assert secret
        assert not secret & handed_out, solution
    for name in OURS:
        own = long_lines(ROOT / name)
        assert len(own & handed_out) <= len(own) // 5, (
            name
        )  # a signature, or a line that others have too
    assert (edition / "collectives/algorithms/ring.cpp").read_text() == (
        ROOT / "collectives/algorithms/ring.cpp"
    ).read_text()


def test_its_pages_link_only_to_what_it_has(edition):
    for page in edition.glob("**/*.md"):
        prose = re.sub(r"```cpp.*?```", "", page.read_text(), flags=re.S)  # a lambda is no link
        for target in re.findall(r"\]\((?!https:)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page}: {target}"
    assert "](../networks.md" in (edition / "docs/reference/options.md").read_text()


@pytest.fixture(scope="module")
def finished(edition, tmp_path_factory):
    """A copy that is built, with the solutions in place of the starters.

    It starts from this build's objects, and so compiles only what differs from the checkout.
    """
    root = tmp_path_factory.mktemp("student") / "synclab-labs"
    shutil.copytree(edition, root)
    (root / "build").mkdir()
    kept = [BUILD / name for name in ("libraries.mk", "flags", "precompiled", "obj", "unity")]
    subprocess.run(["cp", "-a", *kept, root / "build"], check=True)
    subprocess.run(
        ["sed", "-i", f"s|{BUILD.relative_to(ROOT)}/|build/|g", *root.glob("build/**/*.d")],
        check=True,
    )
    for path in files_of(root):
        original = ROOT / path.relative_to(root)
        if path.read_bytes() != original.read_bytes():
            path.touch()
    shutil.copytree(SOLUTIONS, root / "experiments/labs", dirs_exist_ok=True)
    built = make("all", root=root, build="build")
    assert built.returncode == 0, built.stderr
    return root


def test_it_has_the_ring_but_not_what_the_labs_ask_for(finished):
    program = finished / "build/synclab"
    assert result("verify", "--sync", "ring", "--ranks", 4, program=program)["rows"]
    assert "unknown backend" in refusal("bench", "--sync", "halving", program=program)
    assert "unknown exchange" in refusal("exchange", "--exchange", "hierarchical", program=program)
    (finished / "loads.csv").write_text("expert,tokens\n0,1\n1,5\n")
    assert "lab 5" in refusal(
        "balance", "--loads", finished / "loads.csv", "--ranks", 2, program=program
    )


@pytest.mark.parametrize("lab", NUMBERS)
def test_the_solution_gets_all_points(finished, lab):
    tests = check(lab, root=finished, build="build").values()
    assert sum(test["score"] for test in tests) == 100, tests


@pytest.mark.parametrize("lab", marked_slow(NUMBERS, {6}))
def test_the_notebook_runs_on_the_solution_and_draws(finished, lab, monkeypatch):
    folder = finished / "experiments/labs" / folder_of(lab)
    monkeypatch.setenv("PYTHONPATH", str(finished / "results"))
    monkeypatch.setenv("SYNCLAB_BUILD", "build")
    notebook = nbformat.read(folder / "analysis.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300).execute(cwd=folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
