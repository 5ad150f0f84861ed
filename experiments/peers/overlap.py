"""How much communication hides behind a backward pass that takes twice as long, on shaped links."""

from statistics import median

import h5py
from harness import Synclab, note, print_table

LAUNCHES = 3

# 16 layers of 256 KiB: 4 MiB take 168 ms at 200 Mbit/s, and backward takes 336 ms.
LAYERS = "name,parameters,forward_ms,backward_ms\n" + "".join(
    f"layer{i},65536,10.5,21\n" for i in range(16)
)

# Backward does two matrix products for each one of the forward pass.
BACKWARD_SHARE = 2 / 3


def exposed_on_slower_rank(synclab: Synclab) -> float:
    """Of the latest run. The faster rank's exposed time holds its wait for the other's core."""
    with h5py.File(synclab.scratch / "run.h5") as file:
        compute, exposed = (
            file["steps"][key][2:].reshape(-1, 2) for key in ("compute_s", "exposed_s")
        )
    return float(median(both[rank] for both, rank in zip(exposed, compute.argmax(1), strict=True)))


def measure(synclab: Synclab, name: str, rate: str, train: list[object]) -> list[list[str]]:
    rows = []
    for sync in ("ring", "ps"):
        command = ["train", *train, "--sync", sync, "--bucket", "tensor"]
        runs = [
            synclab.shape(rate, *command) | {"slower_s": exposed_on_slower_rank(synclab)}
            for _ in range(LAUNCHES)
        ]
        bench = ["bench", "--device", "cpu", "--sizes", 4 * runs[0]["parameters"], "-n", 5, "-w", 1]
        alone_s = synclab.shape(rate, *bench, "--sync", sync)["rows"][0]["time_s"]
        keys = ("step_s", "exposed_s", "slower_s")
        step_s, mean_s, exposed_s = (median(run[key] for run in runs) for key in keys)
        times = [f"{1e3 * time_s:.1f}" for time_s in (step_s, alone_s, mean_s, exposed_s)]
        rows.append([name, rate, sync, *times, f"{1 - exposed_s / alone_s:.0%}"])
    return rows


def compare(synclab: Synclab) -> None:
    times = ["step", "communication alone", "exposed, mean", "on the slower rank"]
    rows = [["model", "links", "sync", *times, "hidden"]]
    table = synclab.scratch / "layers.csv"
    table.write_text(LAYERS)
    rows += measure(synclab, "16 layers", "200mbit", ["--model", table, "--batch", 2, "--steps", 4])

    tiny: list[object] = ["--device", "cpu", "--batch", 16, "--steps", 12]
    free = synclab.run("train", *tiny)
    backward_s = BACKWARD_SHARE * free["compute_s"]
    rate = f"{8 * free['bytes_sent_per_step'] / (backward_s / 2) / 1e6:.0f}mbit"
    note(f"The backward pass of tiny takes about {1e3 * backward_s:.0f} ms")
    rows += measure(synclab, "tiny", rate, tiny)
    print_table("Overlap on 2 ranks, shaped, in milliseconds", rows)
