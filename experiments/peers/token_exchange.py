"""Our token exchanges beside MPI_Alltoallv at its best settings."""

from collections import defaultdict
from statistics import median

from all_reduce import FINALISTS, SHARED_MEMORY
from harness import Synclab, note, print_table

OURS = ["direct", "pairwise", "allgather", "low-latency"]
SHAPE = ("--hidden", 2048, "--experts", 64, "--top-k", 8)
CASES = [(4096, "fp32"), (4096, "bf16")]
LAUNCHES = 3


def forced(algorithm: int) -> dict[str, str]:
    return {
        "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
        "OMPI_MCA_coll_tuned_alltoallv_algorithm": str(algorithm),
    }


CALLS = {
    "linear": ("blocking", forced(1)),
    "pairwise": ("blocking", forced(2)),
    "nonblocking": ("nonblocking", {}),
}
SETTINGS = {
    f"{name}, {path}": (call, settings | SHARED_MEMORY[path])
    for name, (call, settings) in CALLS.items()
    for path in SHARED_MEMORY
}


def exchange(
    synclab: Synclab, names: list[str], case: tuple[int, str], setting: str, iterations: int
) -> dict[str, float]:
    """Counts, dispatch and combine together, free of skew."""
    tokens, wire = case
    call, settings = SETTINGS[setting]
    result = synclab.run(
        *("exchange", "--exchange", ",".join(names), *SHAPE, "--tokens", tokens, "--wire", wire),
        *("--mpi-call", call, "-n", iterations, "-w", 1),
        settings=settings,
    )
    return {row["exchange"]: row["transfer_s"] for row in result["rows"]}


def lead(launches: list[dict[str, float]], name: str = "direct") -> float:
    return median(times["mpi"] / times[name] for times in launches)


def compare(synclab: Synclab) -> None:
    names = [*OURS, "mpi"]
    rows = [["tokens", "wire", *names, "MPI's best setting", "mpi / direct", "mpi / our best"]]
    for case in CASES:
        note(f"Trying {len(SETTINGS)} settings of Open MPI on {case[0]} tokens in {case[1]}")
        tries = {s: lead([exchange(synclab, ["mpi", "direct"], case, s, 3)]) for s in SETTINGS}
        finalists = sorted(tries, key=tries.__getitem__)[:FINALISTS]
        launches = defaultdict(list)
        for setting in finalists * LAUNCHES:
            launches[setting].append(exchange(synclab, names, case, setting, 7))
        best = min(finalists, key=lambda setting: lead(launches[setting]))
        cells = [f"{median(times[name] for times in launches[best]) * 1e3:.2f}" for name in names]
        ratios = lead(launches[best]), max(lead(launches[best], name) for name in OURS)
        rows.append([*map(str, case), *cells, best, *(f"{ratio:.2f}" for ratio in ratios)])
    print_table("Dispatch and combine on 2 ranks, measured, in milliseconds", rows)
