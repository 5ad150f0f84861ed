"""How much communication hides behind a backward pass that takes twice as long, on shaped links."""

from statistics import median

from harness import Synclab, note, print_table

TRAIN = ["train", "--device", "cpu", "--batch", 16, "--steps", 12]
LAUNCHES = 3

# Backward does two matrix products for each one of the forward pass.
BACKWARD_SHARE = 2 / 3


def compare(synclab: Synclab) -> None:
    free = synclab.run(*TRAIN)
    backward_s = BACKWARD_SHARE * free["compute_s"]
    rate = f"{8 * free['bytes_sent_per_step'] / (backward_s / 2) / 1e6:.0f}mbit"
    note(f"Backward takes about {1e3 * backward_s:.0f} ms, so the links get {rate}")

    rows = [["sync", "step (ms)", "communication alone (ms)", "exposed (ms)", "hidden"]]
    for sync in ("ring", "ps"):
        bench = ["bench", "--device", "cpu", "--sizes", 4 * free["parameters"], "-n", 7]
        alone_s = synclab.shape(rate, *bench, "--sync", sync)["rows"][0]["time_s"]
        runs = [
            synclab.shape(rate, *TRAIN, "--sync", sync, "--bucket", "tensor")
            for _ in range(LAUNCHES)
        ]
        step_s, exposed_s = (median(run[key] for run in runs) for key in ("step_s", "exposed_s"))
        times = [f"{1e3 * time_s:.1f}" for time_s in (step_s, alone_s, exposed_s)]
        rows.append([sync, *times, f"{1 - exposed_s / alone_s:.0%}"])
    print_table(f"Overlap: tiny on 2 ranks, shaped to {rate}", rows)
