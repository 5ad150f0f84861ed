"""Lab 5."""

import json
from random import Random

import synclab

from ..failure import Failure, expect, is_near
from ..grading import Task
from ..program import Program, Settings
from ..submission import Submission

RANKS, EXPERTS, SLOTS = 8, 32, 40
HIDDEN = 64


def cluster(node_size: int) -> Settings:
    """Each rank has a slow port, and a fast link inside its node."""
    return {
        "ranks-per-node": node_size,
        "ports-per-node": node_size,
        "port-rate": "1gbit",
        "inside-rate": "100GB/s",
    }


def exchange(program: Program, ranks: int, node_size: int, **options: object) -> synclab.Run:
    shape = {"hidden": HIDDEN, "experts": EXPERTS, "top_k": 8, "tokens": 128, "warmup": 0}
    return program.simulate(ranks, cluster(node_size), "exchange", **(shape | options))


def replay(program: Program, loads: list[list[int]], **options: object) -> synclab.Run:
    """One iteration for each layer, with tokens drawn in proportion to its loads."""
    rows = [f"{layer},{e},{n}\n" for layer, each in enumerate(loads) for e, n in enumerate(each)]
    routing = program.write("loads.csv", "".join(["layer,expert,tokens\n", *rows]))
    return exchange(program, RANKS, 1, top_k=2, tokens=2048, routing=routing, **options)


def replay_placed(program: Program, loads: list[int], slots: list[int]) -> synclab.Run:
    placement = program.write(
        "placement.json", json.dumps({"layers": [{"layer": 0, "slots": slots}]})
    )
    return replay(program, [loads], expert_placement=placement)


def skewed_loads(draw: Random) -> list[int]:
    """One expert has more than a rank's share, and three more are warm."""
    loads = [draw.randint(70, 130) for _ in range(EXPERTS)]
    hot, *warm = draw.sample(range(EXPERTS), 4)
    loads[hot] = draw.randint(800, 1000)
    for expert in warm:
        loads[expert] = draw.randint(250, 400)
    return loads


def two_hop_is_right(work: Submission, draw: Random) -> str:
    program = work.program("two_hop.cpp")
    options = {"exchange": "two_hop", "device": "cpu", "threads": 1, "trace_routes": True}
    for ranks, node_size in ((8, 4), (7, 3), (4, 4), (3, 1)):
        where = f"on {ranks} ranks in nodes of {node_size}"
        try:
            run = exchange(program, ranks, node_size, seed=draw.randrange(1000), **options)
        except Failure as failure:
            raise Failure(f"{where}: {failure}") from None
        node = run.routes["expert_rank"] // node_size
        away = run.routes.assign(node=node)[node != run.routes["rank"] // node_size]
        least = len(away.drop_duplicates(["rank", "token", "node"]))
        crossed = run.summary["rows"][0]["cross_node_bytes"] // (4 * HIDDEN)
        expect(
            crossed == least,
            f"{where}, {crossed:,} rows cross between nodes, and {least:,} are enough: one for "
            "each token and each other node that has any of its experts. Do all of a token's "
            "routes to one node go to one rank there, and share a row?",
        )
    return "every token comes back right, and crosses once to each of its nodes"


def two_hop_is_fast(work: Submission, draw: Random) -> str:
    program = work.program("two_hop.cpp")
    options = {"exchange": "two_hop,direct", "hidden": 2048, "seed": draw.randrange(1000)}
    yours, direct = exchange(program, 16, 4, **options).summary["rows"]
    gain = direct["time_s"] / yours["time_s"]
    expect(
        gain >= 1.5,
        f"on 4 nodes of 4 ranks it is {gain:.2f} times as fast as direct, not 1.5. Each rank has a "
        "port of its own: do they all take their share of what enters a node?",
    )
    small = {"model": "tiny-moe", "layers": 2, "steps": 2, "batch": 4, "seq": 8, "threads": 1}
    yours_loss, direct_loss = (
        program.simulate(4, cluster(2), "train", exchange=name, device="cpu", **small).summary[
            "loss"
        ][-1]
        for name in ("two_hop", "direct")
    )
    expect(
        is_near(yours_loss, direct_loss, 1e-4),
        f"training ends at a loss of {yours_loss}, and with direct at {direct_loss}",
    )
    return f"{gain:.2f} times as fast as direct, and it trains to the same loss"


def hot_expert(work: Submission, draw: Random) -> str:
    for _ in range(3):
        loads = [[draw.randint(80, 120) for _ in range(EXPERTS)] for _ in range(4)]
        hot, warm = draw.sample(range(EXPERTS), 2)
        for each in loads:
            each[warm] = 350
        layer = draw.randrange(len(loads))
        loads[layer][hot] = 700
        answer = work.call("hot_expert", replay(work.program(), loads).experts)
        expect(answer != [hot, layer] or hot == layer, "return the layer first, then the expert")
        expect(
            answer == [layer, hot],
            f"you said {answer!r}, but it is expert {hot} of layer {layer}. Each layer has "
            f"experts of its own: expert {warm} is busy in all of them, but never this busy",
        )
    return "found in three runs"


def rebalance(work: Submission, draw: Random) -> str:
    for _ in range(3):
        loads = skewed_loads(draw)
        slots = work.call("place", loads, RANKS, SLOTS)
        expect(
            isinstance(slots, list)
            and len(slots) == SLOTS
            and all(isinstance(expert, int) and 0 <= expert < EXPERTS for expert in slots),
            f"place must return the expert in each of {SLOTS} slots, rank by rank, not {slots!r}",
        )
        homeless = sorted(set(range(EXPERTS)) - set(slots))
        expect(not homeless, f"the experts {homeless} have no slot")
        (before,) = replay(work.program(), [loads]).summary["rows"]
        (after,) = replay_placed(work.program(), loads, slots).summary["rows"]
        rank = after["routes_received"].index(max(after["routes_received"]))
        held = slots[rank * SLOTS // RANKS :][: SLOTS // RANKS]
        shares = ", ".join(f"expert {e} ({loads[e]} over {slots.count(e)} copies)" for e in held)
        expect(
            after["imbalance"] <= 1.12,
            f"rank {rank} gets {after['imbalance']:.2f} times the mean of the routes, and 1.12 is "
            f"the limit. It holds {shares}. Does the heaviest copy get the next spare slot, and go "
            "to the lightest rank?",
        )
    return f"the imbalance falls from {before['imbalance']:.2f} to {after['imbalance']:.2f}"


TASKS = [
    Task("two-hop-right", 30, two_hop_is_right),
    Task("two-hop-fast", 20, two_hop_is_fast, after="two-hop-right"),
    Task("hot-expert", 15, hot_expert),
    Task("rebalance", 35, rebalance),
]
