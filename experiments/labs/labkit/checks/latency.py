"""Lab 1."""

from random import Random

from ..failure import expect, is_near, microseconds
from ..grading import Task
from ..submission import Submission, is_number
from .cases import Link, bench, expect_pairs, times

UNSLICED = "1G"  # a chunk above every size, so that a message is never cut


def chain(work: Submission, draw: Random) -> str:
    program = work.program("chain.cpp")
    for row in program.verify("chain", "1:16"):
        expect(
            row["messages"] == row["messages_bound"],
            f"on {row['ranks']} ranks it sends {row['messages']} messages, where "
            f"{row['messages_bound']} will do: one up and one down each link",
        )
    ranks = draw.randint(4, 9)
    up = {(rank, rank + 1) for rank in range(ranks - 1)}
    run = bench(program, ranks, Link.drawn(draw), sync="chain", sizes="1K")
    expect_pairs(run, up | {(b, a) for a, b in up}, "a rank talks to the ones before and after it")
    return "proved on 1 to 16 ranks, with the fewest messages"


def fit(work: Submission, draw: Random) -> str:
    sizes = [4**power for power in range(1, 14)]
    for _ in range(3):
        link = Link.drawn(draw)
        # On 2 ranks these are the chain's messages, so a student can fit without one.
        run = bench(work.program(), 2, link, sync="binomial", sizes=sizes, chunk=UNSLICED)
        noisy = [time_s * draw.uniform(0.98, 1.02) for time_s in times(run)]
        answer = work.call("fit", sizes, noisy)
        expect(
            isinstance(answer, list) and len(answer) == 2 and all(map(is_number, answer)),
            f"fit must return two numbers, alpha and beta, not {answer!r}",
        )
        alpha, beta = answer
        seen = f"on a link of {link} you found alpha = {alpha:.3g} s and beta = {beta:.3g} s a byte"
        expect(not is_near(alpha, link.beta, 0.05), f"{seen}; return alpha first")
        expect(
            not is_near(beta, 2 * link.beta, 0.05),
            f"{seen}. That beta is twice the link's: how many messages does a round trip have?",
        )
        expect(
            is_near(beta, link.beta, 0.05), f"{seen}, but beta is {link.beta:.3g}; mind the units"
        )
        expect(
            is_near(alpha, link.alpha, 0.05),
            f"{seen}, but alpha is {link.alpha:.3g}. Each time is off by up to 2%, and 2% of the "
            "longest is more than alpha: which points decide your fit, and which should?",
        )
    return f"within 5% on three links, the last of {link}"


def predict(work: Submission, draw: Random) -> str:
    counts = {"ring": draw.choice([5, 6, 7, 10, 12]), "doubling": draw.choice([8, 16, 32])}
    questions = [
        "Latency decides here: how many hops follow each other?",
        "Bandwidth decides here: how many bytes does one rank send in each hop, and in all?",
        "The other sizes are right. Does each hop pay for its latency and for its bytes?",
    ]
    for algorithm, ranks in counts.items():
        link = Link.drawn(draw)
        middle = round(link.alpha / link.beta / 64) * 64 * (ranks if algorithm == "ring" else 1)
        sizes = [4 * ranks, ranks << 24, middle]
        run = bench(work.program(), ranks, link, sync=algorithm, sizes=sizes, chunk=UNSLICED)
        simulated = {row["bytes"]: row["time_s"] for row in run.summary["rows"]}
        for size, question in zip(sizes, questions, strict=True):
            yours = work.number("predict", algorithm, ranks, size, link.alpha, link.beta)
            expect(
                is_near(yours, simulated[size], 0.03),
                f"{algorithm} of {size:,} bytes on {ranks} ranks at {link} takes "
                f"{microseconds(simulated[size])}, and you predict {microseconds(yours)}. "
                + question,
            )
    return "within 3% of the simulator for ring and doubling, at three sizes each"


TASKS = [Task("chain", 35, chain), Task("fit", 30, fit), Task("predict", 35, predict)]
