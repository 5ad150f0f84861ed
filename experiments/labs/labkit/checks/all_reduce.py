"""Lab 2."""

from functools import partial
from random import Random

from ..failure import expect, microseconds
from ..grading import Task
from ..program import Program
from ..submission import Submission
from .cases import Link, bench, expect_pairs, times

SLACK = 1.1


def right(name: str, work: Submission, _draw: Random) -> str:
    work.program(f"{name}.cpp").verify(name, "1:33")
    return "proved on 1 to 33 ranks"


def expect_fewest_bytes(program: Program, name: str, ranks: int, question: str) -> None:
    (row,) = program.verify(name, ranks)
    expect(
        row["buffers_sent"] <= row["buffers_sent_bound"] + 1e-9,
        f"on {ranks} ranks the busiest sends {row['buffers_sent']:.3f} buffers, and the lower "
        f"bound is {row['buffers_sent_bound']:.3f}. {question}",
    )


def expect_speed(program: Program, name: str, ranks: int, link: Link, hops: int, why: str) -> None:
    """A small buffer in `hops` latencies, and a large one as fast as by the plain ring."""
    (small_s,) = times(bench(program, ranks, link, sync=name, sizes=4 * ranks))
    expect(
        small_s <= SLACK * hops * link.alpha,
        f"a small buffer on {ranks} ranks takes {small_s / link.alpha:.1f} latencies, and "
        f"{hops} are enough. {why}",
    )
    yours_s, ring_s = times(bench(program, ranks, link, sync=[name, "ring"], sizes="64M"))
    expect(
        yours_s <= SLACK * ring_s,
        f"64 MiB on {ranks} ranks at {link} take {microseconds(yours_s)}, and the plain ring "
        f"{microseconds(ring_s)}. Does every port have work all the time?",
    )


def two_way_ring_is_fast(work: Submission, draw: Random) -> str:
    name, link = "two_way_ring", Link.drawn(draw)
    program = work.program(f"{name}.cpp")
    for ranks in (draw.choice([5, 7, 9]), draw.choice([6, 8, 10])):
        onward = {(rank, (rank + 1) % ranks) for rank in range(ranks)}
        run = bench(program, ranks, link, sync=name, sizes="64K")
        both_ways = onward | {(b, a) for a, b in onward}
        expect_pairs(run, both_ways, "a rank talks to both its neighbours, and to no one else")
        expect_fewest_bytes(program, name, ranks, "Does every rank own a chunk?")
        why = "Does each chunk come from both sides, and leave so? Write the sides in turn."
        expect_speed(program, name, ranks, link, 2 * (ranks // 2) + 1, why)
    return "the fewest bytes, between neighbours, in half the ring's hops"


def halving_doubling_is_fast(work: Submission, draw: Random) -> str:
    name, link = "halving_doubling", Link.drawn(draw)
    program = work.program(f"{name}.cpp")
    ranks = draw.choice([8, 16, 32])
    expect_fewest_bytes(program, name, ranks, "Does what a rank sends halve from round to round?")
    for row in program.verify(name, "2:33"):
        rounds = row["ranks"].bit_length() - 1
        enough = 2 * rounds + (0 if row["ranks"] == 1 << rounds else 2)
        expect(
            row["steps"] <= enough,
            f"on {row['ranks']} ranks it takes {row['steps']} steps, and {enough} are enough. "
            "A rank sends one message a step: does each half travel as one Range of chunks?",
        )
    why = "Do all pairs of a round work at the same time?"
    expect_speed(program, name, ranks, link, 2 * (ranks.bit_length() - 1), why)
    return "the fewest bytes, in 2 log n steps"


TASKS = [
    Task("two-way-right", 20, partial(right, "two_way_ring")),
    Task("two-way-fast", 25, two_way_ring_is_fast, after="two-way-right"),
    Task("halving-right", 25, partial(right, "halving_doubling")),
    Task("halving-fast", 30, halving_doubling_is_fast, after="halving-right"),
]
