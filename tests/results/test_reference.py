"""The studies, their reference results, their notebooks, and the page of columns."""

import json
import re
import shlex
from pathlib import Path

import nbformat
import pytest
import synclab
from describe_columns import TABLES, page
from nbclient import NotebookClient
from program import ROOT, SYNCLAB, result, run
from synclab.study import read_manifest

RESULTS = ROOT / "results"
STUDIES = sorted((ROOT / "experiments" / "studies").glob("*.ini"))
SIMULATED = [study for study in STUDIES if "launcher = simulate\n" in study.read_text()]


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_a_study_is_sound_and_its_reference_results_say_how_they_were_made(study):
    planned = run("sweep", study, "--dry-run")
    assert planned.returncode == 0, planned.stderr
    folder = RESULTS / "reference" / study.stem
    assert read_manifest(folder)["text"] == study.read_text(), "run `make results`"
    runs = synclab.load_study(folder)
    assert len(runs) == len(planned.stdout.splitlines())
    assert set(runs["status"]) == {"complete"}
    assert runs["commit"].str.fullmatch("[0-9a-f]{12}").all()
    assert (runs[["kind", "processor", "hardware"]] != "").all(axis=None)


@pytest.mark.parametrize("study", SIMULATED, ids=lambda path: path.stem)
def test_the_program_still_gives_the_results_on_which_a_notebook_rests(study):
    lines = (RESULTS / "reference" / study.stem / "summaries.jsonl").read_text().splitlines()
    stored = {
        entry["file"].rpartition("-")[0]: entry["summary"] for entry in map(json.loads, lines)
    }
    commands = [shlex.split(line) for line in run("sweep", study, "--dry-run").stdout.splitlines()]
    # The first of each case, which is its smallest.
    cases = {}
    for words in commands:
        cases.setdefault(words[words.index("--name") + 1] if "--name" in words else "", words)
    for _, *words, _, out in cases.values():
        then, now = stored[Path(out).name.rpartition("-")[0]], result(*words)
        for old, new in zip(then.get("rows", [then]), now.get("rows", [now]), strict=True):
            times = [key for key in ("step_s", "time_s", "dispatch_s") if key in new]
            assert times and all(new[key] == pytest.approx(old[key], rel=0.01) for key in times), (
                f"{out} has changed; run `make results STUDIES={study.stem}`"
            )


def test_the_reference_results_are_small():
    assert sum(path.stat().st_size for path in (RESULTS / "reference").rglob("*")) < 10 << 20


def test_every_notebook_runs_and_so_checks_its_statements():
    notebooks = sorted(RESULTS.glob("*.ipynb"))
    assert [path.stem for path in notebooks] == [path.stem for path in STUDIES]
    cells = []  # one kernel serves all, since starting one takes longer than a notebook
    for path in notebooks:
        own = nbformat.read(path, as_version=4).cells
        assert any("assert " in cell.source for cell in own)
        cells += [
            nbformat.v4.new_code_cell(cell.source) for cell in own if cell.cell_type == "code"
        ]
        cells.append(nbformat.v4.new_code_cell("%reset -f"))
    NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=300).execute(cwd=RESULTS)


def test_the_manual_lists_every_column():
    text = (ROOT / "docs/reference/columns.md").read_text()
    assert text == page(SYNCLAB), "run `make columns`"
    tables = re.findall(r'"(/[a-z_]+)"', TABLES.read_text())
    assert sorted(tables) == re.findall(r"## `(.*)`", text)
