"""Prints docs/reference/columns.md from what the files of a given synclab say of themselves."""

import subprocess
import sys
import tempfile
from pathlib import Path

import h5py

TABLES = Path(__file__).parents[1] / "src" / "record" / "tables.cpp"

# Between them, these runs write every table.
RUNS = [
    "train --model resnet50 --steps 1 --sync ps --consistency ssp --chunk 16M --trace",
    "train --device cpu --layers 1 --batch 2 --seq 2 --steps 1 --eval-every 1 --eval-batches 1",
    "bench --sizes 4 -n 1",
    "exchange --tokens 1 -n 1 --trace-routes",
]

HEAD = """\
# Columns

Every column of a [result file](results.md), as the file itself describes it.
`make columns` writes this page.
"""


def describe(name: str, table: h5py.Group) -> str:
    lines = [f"## `/{name}`", "", f"{table.attrs['description'].capitalize()}.", ""]
    lines += ["| Column | Unit | Meaning |", "|---|---|---|"]
    # HDF5 sorts columns by name, but their descriptions follow on from each other.
    source = TABLES.read_text().partition(f'"/{name}"')[2]
    for key in sorted(table, key=lambda key: source.index(f'"{key}", &')):
        lines.append(
            f"| `{key}` | {table[key].attrs['unit']} | {table[key].attrs['description']} |"
        )
    return "\n".join([*lines, ""])


def page(program: str) -> str:
    sections: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        for number, run in enumerate(RUNS):
            out = Path(folder, f"{number}.h5")
            launch = [program, "simulate", "-np", "2", "--network", "100gbit"]
            subprocess.run([*launch, *run.split(), "--out", out], check=True, capture_output=True)
            with h5py.File(out) as file:
                sections |= {
                    name: describe(name, table) for name, table in file.items() if len(table)
                }
    return "\n".join([HEAD, *(sections[name] for name in sorted(sections))])


if __name__ == "__main__":
    print(page(sys.argv[1]), end="")
