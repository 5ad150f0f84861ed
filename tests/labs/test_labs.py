"""Each lab's check fails the starter and the usual mistakes, and says why. test_student_edition.py
shows that the solutions pass."""

import re
import shlex
from pathlib import Path

import pytest
from labs import NUMBERS, changed_solution, check, make, marked_slow
from program import refusal, result

UP = "if (!is_first) me.receive_and_add(me.rank() - 1);"
DOWN = "if (!is_last) me.receive(me.rank() + 1);\n    if (!is_first) me.send(me.rank() - 1);"
# Ranks 1 and up answer before they have heard, while their neighbour still sends to them.
DEADLOCK = (UP, "if (!is_first) me.send(me.rank() - 1);\n" + UP)
SIDES = "const int ahead = n / 2;"
TWO_RINGS = (SIDES, "const int ahead = n - 1;", "cut(n)", "cut(2 * n)", "c < n", "c < 2 * n")
TWO_RINGS += ("c + offset + n", "c + (c < n ? offset : -offset) + n")
ROUND = "for (int rank = 0; rank < core; ++rank) s.reduce(block(rank, width), rank ^ width, rank);"
BY_CHUNK = """for (int rank = 0; rank < core; ++rank) for (int c = 0; c < width; ++c)
  s.reduce(rank - rank % width + c, rank ^ width, rank);"""

# The lab, the task, the file, what the check must say, and the changes to the solution.
MISTAKES = {
    "sends first": (
        1,
        "chain",
        "chain.cpp",
        "deadlock: rank 0 waits to send to rank 1; rank 1 waits to send to rank 0",
        DEADLOCK,
    ),
    "adds on the way back": (
        1,
        "chain",
        "chain.cpp",
        "has the data of rank 0 more than once",
        ("me.receive(me", "me.receive_and_add(me"),
    ),
    "fits the round trip": (1, "fit", "lab1.py", "twice the link's", (" / 2", "")),
    "fits without weights": (1, "fit", "lab1.py", "which points decide", (", w=1 / one_way_s", "")),
    "sends the whole buffer": (
        1,
        "predict",
        "lab1.py",
        "Bandwidth decides",
        ("size / ranks", "size"),
    ),
    "runs two whole rings": (
        2,
        "two-way",
        "two_way_ring.cpp",
        r"takes \d+\.\d latencies.* from both sides",
        TWO_RINGS,
    ),
    "skips the rank opposite": (
        2,
        "two-way-right",
        "two_way_ring.cpp",
        "on 2 ranks: chunk 0 on rank 0 lacks the data of rank 1",
        (SIDES, "const int ahead = (n - 1) / 2;"),
    ),
    "sends chunk by chunk": (2, "halving", "halving_doubling.cpp", "one Range", (ROUND, BY_CHUNK)),
    "colocates": (
        3,
        "incast",
        "lab3.py",
        "make one carry everything",
        ('"dedicated", "shards": 1', '"colocated"'),
    ),
    "only staggers": (
        3,
        "cure",
        "lab3.py",
        "adds no bandwidth",
        ('"shards": faster', '"shards": 1'),
    ),
    "only shards": (3, "cure", "lab3.py", "still .* flows meet", (', "stagger": True', "")),
    "pushes and then pulls": (
        3,
        "servers",
        "lab3.py",
        "Pulls overlap pushes",
        ("(workers / ring", "(2 * workers / ring"),
    ),
    "overlaps one chunk": (
        3,
        "crossover",
        "lab3.py",
        "no pull can start",
        ("((workers - (", "((workers / 2 - ("),
    ),
    "blames who waits": (4, "diagnose", "lab4.py", "same rank is last", ("idxmax", "idxmin")),
    "counts in milliseconds": (
        4,
        "diagnose",
        "lab4.py",
        "compare times with each other",
        ('steps["compute_s"].median()', "0.5"),
    ),
    "lets a slow rank lag": (
        4,
        "cure",
        "lab4.py",
        "sets the pace",
        ('"async"', '"ssp", "staleness": 2'),
    ),
    "answers jitter with async": (
        4,
        "cure",
        "lab4.py",
        "updates old",
        ('"ssp", "staleness": 4', '"async"'),
    ),
    "has one gateway": (
        5,
        "two-hop",
        "two_hop.cpp",
        "a port of its own",
        ("+ place)", "+ 0 * place)"),
    ),
    "forgets the short node": (
        5,
        "two-hop-right",
        "two_hop.cpp",
        "on 7 ranks in nodes of 3: .* members are 0 to 6",
        (" % std::ranges::count(nodes, nodes[owner])", ""),
    ),
    "adds up the layers": (
        5,
        "hot-expert",
        "lab5.py",
        "Each layer has experts of its own",
        ('experts.groupby(["layer", "expert"])', '0, experts.groupby("expert")'),
    ),
    "copies the wrong experts": (
        5,
        "rebalance",
        "lab5.py",
        r"over 1 copies.* heaviest copy",
        ("copies[max(", "copies[min("),
    ),
    "takes bits for bytes": (6, "step", "lab6.py", "in bits a second", ("8 * sent", "sent")),
    "overlaps nothing": (
        6,
        "step",
        "lab6.py",
        "Buckets travel",
        ("max(backward_s,", "(backward_s +"),
    ),
    "overlaps the forward pass": (
        6,
        "step",
        "lab6.py",
        "during the forward pass",
        ("forward_s + max(", "max(forward_s + "),
    ),
    "forgets the scales": (6, "message", "lab6.py", "scale of each block", (" + 4 / 128", "")),
    "forgets the positions": (6, "message", "lab6.py", "where a value goes", ("(4 + 4)", "4")),
    "forgets the vectors": (
        6,
        "message",
        "lab6.py",
        "what is no matrix",
        ("else shape[0]", "else 0"),
    ),
    "sums top-k in a ring": (
        6,
        "traffic",
        "lab6.py",
        "can a ring sum",
        ("workers - 1 if gathers else ", ""),
    ),
    "gathers at a server": (6, "traffic", "lab6.py", "A server sums", (' and sync == "ring"', "")),
    "sends in every local step": (6, "traffic", "lab6.py", "Only one of", (" / local_steps", "")),
    "goes by steps a second": (
        6,
        "choose-slow",
        "lab6.py",
        r"gives 1\d\.\d times the steps.* no use if it learns too little",
        ('"local_steps": 8, **diloco', '"local_steps": 160'),
    ),
    "compresses against latency": (
        6,
        "choose-far",
        "lab6.py",
        "how often must a step wait",
        ('"local_steps": 16, **diloco', '"compress": "topk:0.02"'),
    ),
    "compresses on fast links": (
        6,
        "choose-fast",
        "lab6.py",
        "what is there to gain",
        ('"fast": {}', '"fast": {"compress": "powersgd:4"}'),
    ),
    "takes no local steps": (
        6,
        "choose-slow",
        "lab6.py",
        "whole number from 1",
        ('"local_steps": 8', '"local_steps": 0'),
    ),
    "loops": (
        1,
        "fit",
        "lab1.py",
        "did not end within",
        ("    beta, alpha =", "    while True: pass\n    _ ="),
    ),
    "exits": (
        1,
        "fit",
        "lab1.py",
        r"lab1.py, line \d+: SystemExit",
        ("return alpha, beta", "raise SystemExit(0)"),
    ),
    "returns NaN": (1, "fit", "lab1.py", "alpha = nan", ("return alpha,", "return float('nan'),")),
    "does not build": (
        1,
        "chain",
        "chain.cpp",
        r"chain.cpp:\d+:\d+: error",
        ("me.send(", "me.sent("),
    ),
}
SLOW_MISTAKES = {"compresses against latency", "compresses on fast links"}


def check_change(lab, task, file, changes):
    folder = changed_solution(lab, file, *changes)
    return check(lab, "--work", shlex.quote(str(folder)), "--task", task)


@pytest.mark.parametrize("lab", NUMBERS)
def test_the_starter_builds_and_gets_no_points(lab):
    tests = check(lab).values()
    assert [test["score"] for test in tests] == [0] * len(tests)
    assert sum(test["max_score"] for test in tests) == 100
    assert not any("does not build" in test["output"] for test in tests)


@pytest.mark.parametrize("mistake", marked_slow(MISTAKES, SLOW_MISTAKES))
def test_a_mistake_fails_with_a_message_that_helps(mistake):
    lab, task, file, said, changes = MISTAKES[mistake]
    *earlier, last = check_change(lab, task, file, changes).values()
    assert all(test["status"] == "passed" for test in earlier)
    assert last["status"] == "failed"
    assert re.search(said, last["output"]), last["output"]


def test_a_two_way_ring_may_be_written_one_side_after_the_other():
    behind = "if (away <= behind) s.reduce(c, at(-away), at(1 - away));"
    changes = (behind, "}\nfor (int away = behind; away >= 1; --away) {\n" + behind)
    tests = check_change(2, "two-way", "two_way_ring.cpp", changes)
    assert [test["status"] for test in tests.values()] == ["passed", "passed"], tests


def test_a_grade_depends_on_the_seeds_but_not_on_how_the_file_was_saved():
    folder = changed_solution(3, "lab3.py")
    flags = ["--work", shlex.quote(str(folder)), "--task", "cure", "--seeds"]
    first = check(3, *flags, 7)
    answers = folder / "lab3.py"
    answers.write_bytes(answers.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert check(3, *flags, 7) == first != check(3, *flags, 8)


def test_a_students_backends_work_in_every_command_and_wrong_ones_are_stopped():
    folder = changed_solution(1, "chain.cpp", *DEADLOCK)
    changed_solution(2, "halving_doubling.cpp", "s.copy(all, extra - core, extra);", "{}")
    changed_solution(5, "two_hop.cpp")
    own = folder.rename("own")
    program = Path("synclab-own").resolve()
    sources = " ".join(str(path.resolve()) for path in own.glob("*.cpp"))
    built = make(f"OWN={sources}", f"OWN_PROGRAM={program}", "labs")
    assert built.returncode == 0, built.stderr

    train = ["train", "--model", "tiny-moe", "--layers", 2, "--steps", 2, "--batch", 3, "--seq", 8]
    train += ["--ranks-per-node", 2, "--threads", 1]
    ours = result(*train, ranks=3, program=program)
    theirs = result(
        *train, "--sync", "two_way_ring", "--exchange", "two_hop", ranks=3, program=program
    )
    assert theirs["loss"] == pytest.approx(ours["loss"], abs=1e-4)
    bench = ["bench", "--sizes", "4K", "--sync"]
    rows = result(*bench, "two_way_ring,auto", ranks=3, program=program)["rows"]
    assert [row["wrong"] for row in rows] == [0, 0]

    waits = "deadlock: rank 0 waits to send to rank 1; rank 1 waits to send to rank 0"
    assert waits in refusal(*bench, "chain", "--timeout", "1h", ranks=2, program=program, status=1)
    simulate = [
        "simulate",
        "-np",
        3,
        "--network",
        "1gbit",
        *train[:-4],
        "--sync",
        "halving_doubling",
    ]
    assert "on rank 2 lacks the data" in refusal(*simulate, program=program, status=1)
