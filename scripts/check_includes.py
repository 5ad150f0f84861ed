"""Checks that includes point one way, and that each library's headers stay with its wrappers."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# What each part may include, besides itself.
BASE = ["compat", "core", "network", "device", "transport", "model", "record", "train"]
LAYERS = {
    "src/core": [],
    "src/network": ["core"],
    "src/compat": ["core", "device", "model"],
    "src/device": ["compat", "core", "network"],
    "src/transport": ["core", "network", "device"],
    "src/model": ["core", "device"],
    "src/record": ["core", "network", "device", "transport"],
    "src/train": BASE,
    "ps": BASE,
    "collectives": BASE,
    "moe": [*BASE, "collectives"],
    "experiments": [*BASE, "ps", "collectives", "moe"],
}

# Where the headers that begin so may be included.
LIBRARIES: dict[str, str | tuple[str, ...]] = {
    "mpi.h": ("src/transport/mpi/", "experiments/peers/"),
    "ucp/": "src/transport/ucx/",
    "hdf5.h": "src/record/hdf5_file.cpp",
    "Eigen/": "src/device/cpu/",
    "hwloc": "src/device/nearest_port.cpp",
    "cuda": "src/device/cuda/",
    "cublas": "src/device/cuda/",
    "cudnn": "src/device/cuda/cudnn_attention.cpp",
    "nvtx3/": "src/device/cuda/",
    "boost/context/": "src/transport/sim/",
    "boost/program_options": "experiments/cli/command_line.cpp",
    "nlohmann/": ("experiments/report/json.cpp", "src/core/json.cpp"),
}


def faults_in(path: Path, layer: str) -> list[str]:
    name = path.relative_to(ROOT).as_posix()
    allowed = [*LAYERS[layer], layer.removeprefix("src/")]
    faults = []
    for mark, header in re.findall(r'^#include ([<"])(.+?)[>"]', path.read_text(), re.MULTILINE):
        if mark == '"' and header.split("/")[0] not in allowed:
            faults.append(f"{name}: {layer} must not include {header}")
        for prefix, home in LIBRARIES.items():
            if mark == "<" and header.startswith(prefix) and not name.startswith(home):
                faults.append(f"{name}: <{header}> belongs in {home}")
    return faults


def main() -> None:
    folders = {f"src/{folder.name}" for folder in (ROOT / "src").iterdir()}
    faults = [f"{folder} has no place in LAYERS" for folder in sorted(folders - set(LAYERS))]
    for layer in LAYERS:
        for path in sorted((ROOT / layer).rglob("*")):
            if path.suffix in (".h", ".cpp", ".cu"):
                faults += faults_in(path, layer)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
