"""Runs the studies, packs them into results/reference, and runs their notebooks on the results.

Usage, from the root: make_reference.py SYNCLAB [STUDY...]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import synclab
from nbclient import NotebookClient
from synclab import plots
from synclab.pack import pack
from synclab.plots import flagship
from synclab.study import SUMMARIES

STUDIES = Path("experiments/studies")
RESULTS = Path("results")

# The runs into whose tables a notebook looks. Of the others, only the summary is kept.
WHOLE = {
    "fat-trees-and-sites": ["ps_*ecmp*_r0-*"],
    "late-rank": ["*"],
    "local-sgd": ["*_r0-*"],
    "mixed-devices": ["ring*slow-device*"],
    "moe-exchanges": ["tokens=1024*zipf*_r0-*"],
    "shards": ["by_bytes_shards=8_*", "whole_tensors_shards=8_*"],
    "stragglers": ["*jitter=40ms_r0-*"],
}


def drop_exchanges(summaries: Path) -> None:
    """A summary has a row for each layer's exchanges. For the flagship those would be 8 MB."""
    entries = [json.loads(line) for line in summaries.read_text().splitlines()]
    for entry in entries:
        entry["summary"].pop("exchanges", None)
    summaries.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def keep_results(folder: str, study: str) -> None:
    packed = RESULTS / "reference" / study
    pack(folder, packed, WHOLE.get(study, []))
    if study == "flagship":
        drop_exchanges(packed / SUMMARIES)


def make_results(program: str, study: str) -> None:
    with tempfile.TemporaryDirectory(dir=os.path.dirname(program) or ".") as scratch:
        folder = os.path.relpath(scratch)  # the files record it
        subprocess.run([program, "sweep", STUDIES / f"{study}.ini", "--out", folder], check=True)
        keep_results(folder, study)


def run_notebook(study: str) -> None:
    path = RESULTS / f"{study}.ipynb"
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False).execute(cwd=RESULTS)
    nbformat.write(notebook, path)


def draw_for_readme() -> None:
    ax = plots.winner_map(synclab.load_study(RESULTS / "reference" / "ps-or-all-reduce"))
    ax.figure.savefig("docs/images/winner-map.png", dpi=250)
    figure = flagship.step_times(synclab.load_study(RESULTS / "reference" / "flagship"))
    figure.savefig("docs/images/flagship.png", dpi=flagship.DPI)
    plt.close("all")


def main() -> None:
    program, *chosen = sys.argv[1:]
    known = [path.stem for path in sorted(STUDIES.glob("*.ini"))]
    if unknown := set(chosen) - set(known):
        sys.exit(f"There is no study {min(unknown)}; choose from {', '.join(known)}.")
    for study in chosen or known:
        make_results(program, study)
    draw_for_readme()
    for study in chosen or known:
        print(f"Running the notebook {study}, which checks its own statements")
        run_notebook(study)


if __name__ == "__main__":
    main()
