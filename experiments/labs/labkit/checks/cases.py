"""What the checks of several labs ask of the simulator."""

from dataclasses import dataclass
from random import Random

import synclab

from ..failure import Failure
from ..program import Program, Settings


@dataclass(frozen=True)
class Link:
    """One rank a node, on one switch."""

    latency_us: int
    gbit: int

    @staticmethod
    def drawn(draw: Random) -> "Link":
        return Link(draw.randint(5, 60), draw.choice([1, 2, 5, 10, 25]))

    @property
    def alpha(self) -> float:
        return self.latency_us * 1e-6

    @property
    def beta(self) -> float:
        return 8 / (self.gbit * 1e9)

    @property
    def network(self) -> Settings:
        return {"latency": f"{self.latency_us}us", "port-rate": f"{self.gbit}gbit"}

    def __str__(self) -> str:
        return f"{self.gbit} Gbit/s and {self.latency_us} us"


def bench(program: Program, ranks: int, link: Link, **options: object) -> synclab.Run:
    return program.simulate(ranks, link.network, "bench", iterations=1, warmup=0, **options)


def times(run: synclab.Run) -> list[float]:
    return [row["time_s"] for row in run.summary["rows"]]


def expect_pairs(run: synclab.Run, wanted: set[tuple[int, int]], rule: str) -> None:
    """That exactly these ranks sent to these."""
    talked = set(zip(run.traffic["src"], run.traffic["dst"], strict=True))
    for pairs, verb in ((talked - wanted, "sends"), (wanted - talked, "never sends")):
        if pairs:
            ranks, (sender, receiver) = run.attrs["ranks"], min(pairs)
            raise Failure(f"of {ranks} ranks, rank {sender} {verb} to rank {receiver}; {rule}")
