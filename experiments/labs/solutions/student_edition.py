"""Packs what a class needs, without the solutions and without our own versions of the labs' tasks.

usage: student_edition.py ARCHIVE COMMIT
"""

import io
import json
import os
import re
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
LABS = Path("experiments/labs")

FOLDERS = ["src", "collectives", "ps", "moe", "experiments", "results/synclab", "scripts", "docs"]
FOLDERS += [".devcontainer"]
FILES = ["Makefile", "LICENSE", "CITATION.cff", "Dockerfile", "environment.yml", "pyproject.toml"]
FILES += [".clang-format", ".dockerignore", ".gitignore", "results/results.mk"]

# The studies name backends that are left out.
LEFT_OUT = [
    f"{LABS}/solutions",
    f"{LABS}/INSTRUCTORS.md",
    "experiments/peers",
    "experiments/studies",
]
LEFT_OUT += ["collectives/algorithms/halving.cpp", "moe/exchanges/hierarchical.cpp"]

# The one line of each file that names what is left out.
LINES = {
    "src/runtime/backends.cpp": "ALGORITHM(halving,",
    "src/runtime/exchanges.cpp": '{"hierarchical",',
    "moe/exchanges/exchanges.h": "Scheme hierarchical(",
}

WITHOUT_BALANCE = """#include "moe/routing/balance.h"

#include "core/error.h"

namespace synclab::moe {

Balanced balance(std::span<const double> /*loads*/, const BalanceOptions& /*options*/) {
  refuse("the student edition has no `balance`; lab 5 has you place the experts yourself");
}

}  // namespace synclab::moe
"""

README = """# synclab: student edition

Is a parameter server or a collective faster, and why? [Six labs](experiments/labs/README.md) find
out, on a laptop. Begin there.

The [manual](docs/reference/options.md) is that of the full synclab. This edition leaves out the
tests, the studies, and what the labs ask you to write: `--sync halving`, `--exchange hierarchical`
and `synclab balance`.
"""


def belongs(path: Path) -> bool:
    """Of a lab's folder, only the files that we hand out: an instructor may keep others there."""
    if {"__pycache__", ".ipynb_checkpoints"} & set(path.parts):
        return False
    if any(path.is_relative_to(left_out) for left_out in LEFT_OUT):
        return False
    if path.is_relative_to(LABS) and path.relative_to(LABS).parts[0][0].isdigit():
        is_handout = path.name in ("README.md", "analysis.ipynb") and path.parent.parent == LABS
        return is_handout or is_starter(path)
    return True


def is_starter(path: Path) -> bool:
    return (
        path.is_relative_to(LABS) and (ROOT / LABS / "solutions" / path.relative_to(LABS)).exists()
    )


def without_outputs(notebook: bytes) -> bytes:
    parsed = json.loads(notebook)
    for cell in parsed["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return json.dumps(parsed, indent=1, ensure_ascii=False).encode() + b"\n"


def without_dead_links(page: str, text: bytes, names: set[str]) -> bytes:
    """A link to what is left out becomes plain text."""

    def kept(link: re.Match[bytes]) -> bytes:
        target = os.path.normpath(Path(page).parent / link[2].decode())
        exists = any(Path(name).is_relative_to(target) for name in names)
        return link[0] if exists else link[1]

    return re.sub(rb"\[([^][]+)\]\(([^):#]+)(#[^)]*)?\)", kept, text)


def content_of(path: Path) -> bytes:
    content = (ROOT / path).read_bytes()
    if path.suffix == ".ipynb":
        return without_outputs(content)
    if is_starter(path) and b"TODO" not in content:
        sys.exit(f"{path} has no TODO left. If you solved the lab there, restore the starter.")
    if mark := LINES.get(path.as_posix()):
        content, count = re.subn(rb".*" + re.escape(mark.encode()) + rb".*\n", b"", content)
        if count != 1:
            sys.exit(f"{path} has {count} lines with {mark}; bring LINES in {__file__} up to date.")
    return content


def main() -> None:
    archive, commit = sys.argv[1:]
    found = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.is_file()]
    paths = [*map(Path, FILES), *(path.relative_to(ROOT) for path in found)]
    contents = {path.as_posix(): content_of(path) for path in paths if belongs(path)}
    written = {
        "moe/routing/balance.cpp": WITHOUT_BALANCE,
        "README.md": README,
        ".commit": f"{commit}\n",
    }
    contents |= {name: text.encode() for name, text in written.items()}
    for page in [name for name in contents if name.startswith("docs/") and name.endswith(".md")]:
        contents[page] = without_dead_links(page, contents[page], set(contents))

    Path(archive).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w:gz") as packed:
        for name, content in sorted(contents.items()):
            original = (ROOT / name).stat()
            entry = tarfile.TarInfo(f"synclab-labs/{name}")
            entry.size, entry.mtime = len(content), int(original.st_mtime)
            entry.mode = 0o755 if original.st_mode & 0o100 else 0o644
            packed.addfile(entry, io.BytesIO(content))
    print(f"Wrote {archive}")


if __name__ == "__main__":
    main()
