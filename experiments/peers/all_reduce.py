"""Our backends beside MPI_Allreduce at its best settings, with the bare loop as the limit."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import geometric_mean, median

from harness import Synclab, note, print_table

KIB = 1 << 10
MIB = 1 << 20
OURS = ["auto", "ring", "tree", "ps"]
LAUNCHES = 3
FINALISTS = 2

Settings = dict[str, str]
Times = dict[tuple[str, int], float]


def forced(algorithm: int, segment_bytes: int = 0) -> Settings:
    return {
        "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
        "OMPI_MCA_coll_tuned_allreduce_algorithm": str(algorithm),
        "OMPI_MCA_coll_tuned_allreduce_algorithm_segmentsize": str(segment_bytes),
    }


ALGORITHMS = {
    "default": {},
    "doubling": forced(3),
    "ring": forced(4),
    "ring in 64K": forced(5, 64 * KIB),
    "ring in 256K": forced(5, 256 * KIB),
    "ring in 1M": forced(5, MIB),
    "Rabenseifner": forced(6),
}
UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}
SHARED_MEMORY = {
    "single copy": {},
    "double copy": {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"},
    "UCX": UCX | {"UCX_TLS": "sm,self"},
}
LOOPBACK = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
TCP = {"sockets": LOOPBACK | {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self"}}


@dataclass(frozen=True)
class Race:
    title: str
    sizes: list[int]
    paths: dict[str, Settings]
    iterations: int
    yardstick: str  # a backend that no setting of MPI changes

    def bench(
        self, synclab: Synclab, syncs: list[str], sizes: list[int], setting: str, iterations: int
    ) -> Times:
        algorithm, path = setting.split(", ")
        result = synclab.run(
            *("bench", "--sync", ",".join(syncs), "--sizes", ",".join(map(str, sizes))),
            *("-n", iterations, "-w", 2),
            settings=ALGORITHMS[algorithm] | self.paths[path],
        )
        return {(row["sync"], row["bytes"]): row["time_s"] for row in result["rows"]}

    def shortlist(self, synclab: Synclab) -> dict[str, list[int]]:
        """For each of MPI's settings, the sizes at which it may be the best."""
        settings = [f"{algorithm}, {path}" for algorithm in ALGORITHMS for path in self.paths]
        note(f"Trying {len(settings)} settings of Open MPI")
        syncs = ["mpi", self.yardstick]
        times = {
            s: self.bench(synclab, syncs, self.sizes, s, self.iterations // 3) for s in settings
        }
        sizes_of = defaultdict(list)
        for size in self.sizes:
            # A machine's speed drifts between launches, so the yardstick gives a second opinion.
            by_time = sorted((t["mpi", size], setting) for setting, t in times.items())
            by_ratio = sorted(
                (t["mpi", size] / t[self.yardstick, size], setting) for setting, t in times.items()
            )
            for setting in {setting for _, setting in by_time[:FINALISTS] + by_ratio[:FINALISTS]}:
                sizes_of[setting].append(size)
        return sizes_of

    def run(self, synclab: Synclab) -> None:
        syncs = list(dict.fromkeys([self.yardstick, *OURS, "mpi"]))
        finalists = self.shortlist(synclab)
        note("Timing all backends in turns")
        launches = defaultdict(list)
        for _ in range(LAUNCHES):
            for setting, sizes in finalists.items():
                launches[setting].append(
                    self.bench(synclab, syncs, sizes, setting, self.iterations)
                )

        def ratio_under(setting: str, pair: tuple[str, str], size: int) -> float:
            return median(t[pair[0], size] / t[pair[1], size] for t in launches[setting])

        def best(size: int) -> str:
            entered = [setting for setting, sizes in finalists.items() if size in sizes]
            return min(
                entered, key=lambda setting: ratio_under(setting, ("mpi", self.yardstick), size)
            )

        pairs = [("mpi", "auto"), ("auto", self.yardstick), ("ps", "ring")]
        rows = [["Size", *syncs, "MPI's best setting", *(" / ".join(pair) for pair in pairs)]]
        for size in self.sizes:
            times_us = [1e6 * median(t[sync, size] for t in launches[best(size)]) for sync in syncs]
            cells = [f"{time_us:,.{2 if time_us < 100 else 0}f}" for time_us in times_us]
            ratios = [f"{ratio_under(best(size), pair, size):.2f}" for pair in pairs]
            rows.append([size_name(size), *cells, best(size), *ratios])
        means = [
            geometric_mean(ratio_under(best(size), pair, size) for size in self.sizes)
            for pair in pairs
        ]
        rows.append([*[""] * (len(syncs) + 1), "geometric mean", *(f"{m:.2f}" for m in means)])
        print_table(f"{self.title} on 2 ranks, measured, in microseconds", rows)


def size_name(size: int) -> str:
    if size >= MIB:
        return f"{size // MIB}M"
    return f"{size // KIB}K" if size >= KIB else str(size)


LARGE = Race("All-reduce", [256 * KIB * 4**i for i in range(6)], SHARED_MEMORY, 9, "bare")
SMALL = Race("Small all-reduces", [4 * 4**i for i in range(8)], SHARED_MEMORY, 300, "bare")
OVER_TCP = Race("All-reduce over TCP", [MIB * 4**i for i in range(4)], TCP, 9, "ring")
