"""Lab 4."""

from dataclasses import dataclass
from random import Random

import synclab

from ..failure import expect
from ..grading import Task
from ..program import Program
from ..submission import Submission

LAYERS = 16  # of 1 MiB each


@dataclass(frozen=True)
class Cause:
    sign: str  # what sets it apart in a timeline
    speedup: float  # that a cure must give
    staleness: int | None  # the most that a cure may cost; None is any
    hint: str


CAUSES = {
    "slow rank": Cause(
        "the same rank is last in every step",
        1.3,
        None,
        "As long as every update needs its gradient, the slow rank sets the pace",
    ),
    "jitter": Cause(
        "a different rank is last from step to step",
        1.1,
        4,
        "Delays that come and go can cancel out, if a worker may run a little ahead",
    ),
    "slow links": Cause(
        "the transfers take longer than all the computation, so no overlap could hide them",
        1.4,
        0,
        "The ports are busy all the time already. Can fewer bytes do?",
    ),
    "no overlap": Cause(
        "the transfers would fit beside the backward pass, but start only after it",
        1.4,
        0,
        "What keeps the first gradients from leaving while backward goes on?",
    ),
}


@dataclass(frozen=True)
class Patient:
    """A cluster that trains too slowly, for one cause."""

    cause: str
    ranks: int
    pace: float  # all times are in proportion to this
    slow_rank: int
    severity: float
    seed: int

    @staticmethod
    def drawn(cause: str, draw: Random) -> "Patient":
        ranks = draw.randint(4, 6)
        pace, severity = draw.choice([0.25, 1, 4]), draw.uniform(2, 3)
        return Patient(cause, ranks, pace, draw.randrange(ranks), severity, draw.randrange(1000))

    def train(self, program: Program, steps: int = 20, **cure: object) -> synclab.Run:
        slowness = self.pace * (1.5 * self.severity if self.cause == "slow links" else 1)
        network: dict[str, object] = {
            "port-rate": f"{10 / slowness:.3f}gbit",
            "device-flops": f"{15 / self.pace:.3f}tflops",
        }
        if self.cause == "slow rank":
            slow = f"{15 / self.pace / self.severity:.3f}tflops"
            network[f"rank {self.slow_rank}"] = {"device-flops": slow}
        layers = [f"layer{number},262144,3e8,6e8\n" for number in range(LAYERS)]
        table = "".join(["name,parameters,forward_flops,backward_flops\n", *layers])
        options = {
            "model": program.write("layers.csv", table),
            "name": "patient",
            "sync": "ps",
            "steps": steps,
            "seed": self.seed,
            "bucket": "16M" if self.cause == "no overlap" else "1M",
            "jitter": f"{8 * self.pace * self.severity:.3f}ms" if self.cause == "jitter" else 0,
        }
        return program.simulate(self.ranks, network, "train", **(options | cure))


def diagnose(work: Submission, draw: Random) -> str:
    # Slow links are slow links, however many buckets there are.
    cases: list[tuple[str, dict[str, str]]] = [("slow links", {"bucket": "1G"})]
    cases += [(cause, {}) for cause in [*CAUSES] * 2]
    for cause, options in draw.sample(cases, len(cases)):
        patient = Patient.drawn(cause, draw)
        run = patient.train(work.program(), 20, **options)
        answer = work.call("diagnose", run.steps, run.operations)
        truth = [cause, patient.slow_rank if cause == "slow rank" else None]
        expect(
            answer == truth,
            f"for a run with steps of {run.summary['step_s'] * 1e3:.0f} ms "
            f"you said {answer!r}, but it is {truth!r}: {CAUSES[cause].sign}. A rank that "
            "waits long is not the slow one. Runs differ in pace, so compare times with each other",
        )
    return "nine runs, with every cause"


def cure(work: Submission, draw: Random) -> str:
    gains = []
    for name, cause in CAUSES.items():
        patient = Patient.drawn(name, draw)
        options = work.options("cure", name, allowed=["bucket", "wire", "consistency", "staleness"])
        chosen = f"for {name} you chose {options}"
        expect(
            len(options.keys() - {"staleness"}) == 1,
            f"{chosen}. Set one of bucket, wire and consistency; staleness goes with ssp",
        )
        steps = 100 if name == "jitter" else 30
        before = patient.train(work.program(), steps).summary
        after = patient.train(work.program(), steps, **options).summary
        gain = after["samples_per_s"] / before["samples_per_s"]
        expect(
            gain >= cause.speedup,
            f"{chosen}, which gives {gain:.2f} times the samples a second, not {cause.speedup}. "
            f"{cause.hint}",
        )
        expect(
            cause.staleness is None or after["staleness_max"] <= cause.staleness,
            f"{chosen}. It is {gain:.2f} times as fast, but a gradient was "
            f"{after['staleness_max']} updates old, and the limit is {cause.staleness}",
        )
        gains.append(f"{name} {gain:.2f}")
    return "times the samples a second: " + ", ".join(gains)


TASKS = [Task("diagnose", 50, diagnose), Task("cure", 50, cure)]
