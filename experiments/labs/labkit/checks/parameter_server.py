"""Lab 3."""

from dataclasses import dataclass
from random import Random

from ..failure import expect, microseconds
from ..grading import Task
from ..program import Program, Settings
from ..submission import Submission
from .cases import Link, bench, times

LARGE = "64M"
ALLOWED = ["placement", "shards", "stagger"]


@dataclass(frozen=True)
class Outcome:
    time_s: float
    flows: float  # at once, into the port that has most
    spare_ranks: int


def run_servers(program: Program, workers: int, link: Link, options: Settings) -> Outcome:
    shards = options.get("shards", 1)
    expect(isinstance(shards, int) and 1 <= shards <= 64, f"shards must be 1 to 64, not {shards!r}")
    expect(isinstance(options.get("stagger", False), bool), "stagger must be True or False")
    spare = 0 if options.get("placement", "colocated") == "colocated" else int(str(shards))
    run = bench(program, workers + spare, link, sync="ps", sizes=LARGE, **options)
    flows = run.links.query("direction == 'inbound'")["flows"].max()
    return Outcome(times(run)[0], flows, spare)


def dedicated(shards: int) -> Settings:
    return {"placement": "dedicated", "shards": shards}


def incast(work: Submission, draw: Random) -> str:
    workers, link = draw.randint(8, 16), Link.drawn(draw)
    got = run_servers(work.program(), workers, link, work.options("incast", allowed=ALLOWED))
    seen = f"{got.flows:.1f} flows meet at a port, of {workers} workers"
    expect(got.flows >= 0.7 * workers, f"only {seen}. Incast needs them to push all at once")
    (ring_s,) = times(bench(work.program(), workers, link, sync="ring", sizes=LARGE))
    expect(
        got.time_s >= 0.4 * workers * ring_s,
        f"{seen}, but it takes only {got.time_s / ring_s:.1f} times as long as the ring. Each "
        "port carries just its share; make one carry everything",
    )
    return f"{seen}, and it takes {got.time_s / ring_s:.1f} times as long as the ring"


def cure(work: Submission, draw: Random) -> str:
    for faster in draw.sample([2, 3, 4, 5], 2):
        workers, link = draw.randint(10, 16), Link(draw.randint(5, 20), draw.choice([1, 2, 5]))
        before = run_servers(work.program(), workers, link, dedicated(1))
        options = work.options("cure", faster, allowed=ALLOWED)
        after = run_servers(work.program(), workers, link, options)
        asked = f"asked for {faster} times the speed on {workers} workers, you chose {options}"
        expect(options.get("placement") == "dedicated", f"{asked}. Keep the servers dedicated")
        expect(
            before.time_s / after.time_s >= 0.85 * faster,
            f"{asked}, which gives {before.time_s / after.time_s:.2f} times. Taking turns adds no "
            "bandwidth: how many bytes does the busiest port carry?",
        )
        expect(
            after.spare_ranks <= faster,
            f"{asked}. That is fast enough, but fewer than {after.spare_ranks} spare ranks will do",
        )
        expect(
            after.flows <= 2.5,
            f"{asked}, and still {after.flows:.1f} flows meet at a port. Each shard hears all "
            "workers at once, however many shards there are",
        )
    return (
        f"{before.time_s / after.time_s:.1f} times as fast, with {after.flows:.1f} flows at a port"
    )


def servers_to_beat_ring(work: Submission, draw: Random) -> str:
    link = Link(5, draw.choice([1, 2, 5]))
    for workers in draw.sample(range(4, 17), 3):
        servers = work.number("servers_to_beat_ring", workers)
        expect(
            servers in range(1, 65), f"{servers:g} servers for {workers} workers cannot be tried"
        )
        (ring_s,) = times(bench(work.program(), workers, link, sync="ring", sizes=LARGE))
        ratios = {
            count: run_servers(work.program(), workers, link, dedicated(count)).time_s / ring_s
            for count in {max(1, int(servers) - 1), int(servers)}
        }
        # Near a tie, the start and the end of the pipeline decide. Either answer is then right.
        expect(
            ratios[int(servers)] <= 1.06,
            f"{servers:g} servers for {workers} workers take {ratios[int(servers)]:.2f} times as "
            "long as the ring. Compare the bytes at a server's port with those at a ring's",
        )
        expect(
            ratios[min(ratios)] >= 1,
            f"for {workers} workers you ask for {servers:g} servers, but {min(ratios)} take only "
            f"{ratios[min(ratios)]:.2f} of the ring's time. Pulls overlap pushes, as a port has "
            "its full rate each way",
        )
    return "the fewest, for three numbers of workers"


def crossover(work: Submission, draw: Random) -> str:
    for workers in (3, draw.randint(6, 10), draw.randint(20, 32)):
        link = Link(draw.randint(5, 20), draw.choice([2, 5, 10]))
        size = work.number("crossover_bytes", workers, link.alpha, link.beta)
        said = f"for {workers} workers at {link} you put the crossover at {size:,.0f} bytes"
        expect(16 <= size <= 1 << 28, f"{said}, which is far off; mind the units")
        for factor, winner in ((0.75, "the server"), (1.33, "the ring")):
            tried = round(size * factor / 4) * 4
            options = {"sync": "ps,ring", "sizes": tried, "chunk": "1G", **dedicated(1)}
            server_s, ring_s = times(bench(work.program(), workers + 1, link, **options))
            expect(
                (server_s < ring_s) == (winner == "the server"),
                f"{said}, so {winner} should win at {tried:,}. But the server takes "
                f"{microseconds(server_s)} and the ring {microseconds(ring_s)}. In one chunk, no "
                "pull can start before all pushes are in",
            )
    return "the server wins below it and the ring above, on three clusters"


TASKS = [
    Task("incast", 15, incast),
    Task("cure", 30, cure),
    Task("servers", 25, servers_to_beat_ring),
    Task("crossover", 30, crossover),
]
