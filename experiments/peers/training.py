"""A step of `small` beside PyTorch DDP at its best settings."""

import sys
import uuid
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import median

from harness import Synclab, launch, note, print_table

SEQ = 100
STEPS = 6
DDP_WARMUP = 2  # DDP rebuilds its buckets in the second step
ROUNDS = 3

# Without these, glibc hands each large tensor back to the kernel and faults it in again.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
ALLOCATORS = {
    "default allocator": {},
    "memory kept": KEEP_MEMORY,
    "memory kept, huge pages": KEEP_MEMORY | {"THP_MEM_ALLOC_ENABLE": "1"},
}


@dataclass(frozen=True)
class Ddp:
    """Its settings, which default to PyTorch's."""

    products: str = "MKL"
    bucket_mib: int = 25
    allocator: str = "default allocator"

    def __str__(self) -> str:
        return f"DDP, {self.products}, {self.bucket_mib} MiB buckets, {self.allocator}"


def ddp_step_s(scratch: Path, ddp: Ddp, parameters: int) -> float:
    command = [sys.executable, Path(__file__).with_name("ddp.py"), "--model", "small"]
    command += ["--seq", str(SEQ), "--steps", str(STEPS), "--bucket-mib", str(ddp.bucket_mib)]
    command += ["--products", ddp.products, "--store", scratch / uuid.uuid4().hex]
    settings = ALLOCATORS[ddp.allocator] | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    result = launch(command, settings, bind=False)  # Gloo has threads of its own
    if result["parameters"] != parameters:
        sys.exit(f"PyTorch's model has {result['parameters']} parameters, and ours {parameters}")
    return float(median(result["step_s"][DDP_WARMUP:]))


def compare(synclab: Synclab) -> None:
    train = ["train", "--model", "small", "--batch", 2, "--seq", SEQ, "--optimizer", "sgd"]
    parameters = synclab.run(*train, "--steps", 1)["parameters"]
    note("Trying the settings of DDP")
    step_s_of = partial(ddp_step_s, synclab.scratch, parameters=parameters)
    first_try = cache(step_s_of)
    best = min((Ddp(products) for products in ("MKL", "oneDNN")), key=first_try)
    best = min([replace(best, allocator=allocator) for allocator in ALLOCATORS], key=first_try)
    best = min([replace(best, bucket_mib=mib) for mib in (5, 25, 100)], key=first_try)

    note("Timing all in turns")
    ddp, plain_ddp = [], []
    syncs = ["ring", "tree", "ps"]
    ours: dict[str, list[dict[str, float]]] = {sync: [] for sync in syncs}
    for first in range(ROUNDS):
        plain_ddp.append(step_s_of(Ddp()))
        ddp.append(step_s_of(best))
        # Whoever follows DDP runs while the system takes its memory back, so they take turns.
        for sync in syncs[first:] + syncs[:first]:
            ours[sync].append(synclab.run(*train, "--steps", STEPS, "--sync", sync))

    rows = [["", "step (s)", "best DDP / this", "PSS a rank (GiB)"]]
    for name, times in ((str(Ddp()), plain_ddp), (str(best), ddp)):
        rows.append([name, f"{median(times):.2f}", f"{median(ddp) / median(times):.2f}", ""])
    for sync, runs in ours.items():
        step_s = median(run["step_s"] for run in runs)
        memory = max(run["pss_bytes"] for run in runs) / (1 << 30)
        rows.append([sync, f"{step_s:.2f}", f"{median(ddp) / step_s:.2f}", f"{memory:.2f}"])
    print_table(f"`small` on 2 ranks, 1 x {SEQ} tokens a rank, SGD, measured", rows)
