"""A step of `small` beside PyTorch DDP at its best settings."""

import sys
import uuid
from collections.abc import Callable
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


def finalists(step_s_of: Callable[[Ddp], float]) -> list[Ddp]:
    """The defaults, and each library's best. One launch is too noisy to rule a library out."""
    first_try = cache(step_s_of)

    def tuned(ddp: Ddp) -> Ddp:
        ddp = min([replace(ddp, allocator=allocator) for allocator in ALLOCATORS], key=first_try)
        return min([replace(ddp, bucket_mib=mib) for mib in (5, 25, 100)], key=first_try)

    return list(dict.fromkeys([Ddp(), tuned(Ddp("MKL")), tuned(Ddp("oneDNN"))]))


def compare(synclab: Synclab) -> None:
    train = ["train", "--model", "small", "--batch", 2, "--seq", SEQ, "--optimizer", "sgd"]
    parameters = synclab.run(*train, "--steps", 1)["parameters"]
    note("Trying the settings of DDP")
    step_s_of = partial(ddp_step_s, synclab.scratch, parameters=parameters)
    theirs: dict[Ddp, list[float]] = {ddp: [] for ddp in finalists(step_s_of)}

    note("Timing all in turns")
    syncs = ["ring", "tree", "ps"]
    ours: dict[str, list[dict[str, float]]] = {sync: [] for sync in syncs}
    for first in range(ROUNDS):
        for ddp, times in theirs.items():
            times.append(step_s_of(ddp))
        # Whoever follows DDP runs while the system takes its memory back, so they take turns.
        for sync in syncs[first:] + syncs[:first]:
            ours[sync].append(synclab.run(*train, "--steps", STEPS, "--sync", sync))

    best_s = min(map(median, theirs.values()))
    rows = [["", "step (s)", "best DDP / this", "PSS a rank (GiB)"]]
    for ddp, times in theirs.items():
        rows.append([str(ddp), f"{median(times):.2f}", f"{best_s / median(times):.2f}", ""])
    for sync, runs in ours.items():
        step_s = median(run["step_s"] for run in runs)
        memory = max(run["pss_bytes"] for run in runs) / (1 << 30)
        rows.append([sync, f"{step_s:.2f}", f"{best_s / step_s:.2f}", f"{memory:.2f}"])
    print_table(f"`small` on 2 ranks, 1 x {SEQ} tokens a rank, SGD, measured", rows)
