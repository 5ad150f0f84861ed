"""Checks that includes point one way, and that each library's headers stay with its wrappers."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# From the bottom up. A part may include itself and those in earlier rows.
LAYERS = [
    ["src/core"],
    ["src/io"],
    ["src/network"],
    ["src/device"],
    ["src/comm", "src/model"],
    ["src/sim", "src/record"],
    ["src/sync"],
    ["src/train", "collectives", "ps"],
    ["moe"],
    ["src/runtime"],
    ["src/synclab"],
    ["experiments"],
    ["src/compat"],
]

# `Kernel` must still hold the kernels that a release has published.
RELEASED_KERNELS = "compat/kernels.h"

# Where the headers that begin so may be included.
LIBRARIES: dict[str, str | tuple[str, ...]] = {
    "mpi.h": ("src/comm/mpi/", "experiments/peers/"),
    "ucp/": "src/comm/ucx/",
    "hdf5.h": "src/record/hdf5_file.cpp",
    "Eigen/": "src/device/cpu/",
    "hwloc": "src/device/nearest_port.cpp",
    "cuda": "src/device/cuda/",
    "cublas": "src/device/cuda/",
    "cudnn": "src/device/cuda/cudnn_attention.cpp",
    "nvtx3/": "src/device/cuda/",
    "boost/context/": "src/sim/",
    "boost/program_options": "experiments/cli/command_line.cpp",
    "unicode/": ("src/core/text.cpp", "src/io/text_file.cpp"),
    "nlohmann/": ("src/record/summary/json_values.h", "src/io/json.cpp"),
}


def faults_in(path: Path, layer: str, below: list[str]) -> list[str]:
    name = path.relative_to(ROOT).as_posix()
    allowed = [folder.removeprefix("src/") for folder in (layer, *below)]
    faults = []
    for mark, header in re.findall(r'^#include ([<"])(.+?)[>"]', path.read_text(), re.MULTILINE):
        is_own = (ROOT / header).exists() or (ROOT / "src" / header).exists()
        is_allowed = is_own and header.split("/")[0] in allowed
        if mark == '"' and not (is_allowed or layer == "src/compat" or header == RELEASED_KERNELS):
            faults.append(f"{name}: {layer} must not include {header}")
        for prefix, home in LIBRARIES.items():
            if mark == "<" and header.startswith(prefix) and not name.startswith(home):
                faults.append(f"{name}: <{header}> belongs in {home}")
    return faults


def main() -> None:
    folders = {f"src/{folder.name}" for folder in (ROOT / "src").iterdir()}
    known = {layer for row in LAYERS for layer in row}
    faults = [f"{folder} has no place in LAYERS" for folder in sorted(folders - known)]
    below: list[str] = []
    for row in LAYERS:
        for layer in row:
            for path in sorted((ROOT / layer).rglob("*")):
                if path.suffix in (".h", ".cpp", ".cu"):
                    faults += faults_in(path, layer, below)
        below += row
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
