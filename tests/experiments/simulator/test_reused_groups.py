"""--reuse-times groups against the simulation of every expert-parallel group."""

import random

import pytest
from program import refusal
from simulated import simulate, table

JOB = "train --model qwen3-30b-a3b --layers 4 --seq 512 --steps 2 --routing balanced"
JOB += " --precision bf16 --wire bf16 --coarse-flows on"
NETWORKS = [
    "base = h100\nranks-per-node = 4",
    "base = h100\nranks-per-node = 4\nports-per-node = 2\nport-rate = 50gbit",
    "base = h100\nranks-per-node = 4\nsites = 2\nsite-rate = 400gbit\nsite-latency = 1ms",
]
SYNCS = ["nccl --zero 1", "nccl --zero 3", "hierarchical --zero 2", "halving", "ps --node-reduce"]
LAYOUTS = [
    "--expert-parallel 4",
    "--expert-parallel 8 --exchange hierarchical --exchange-parts 2",
    "--expert-parallel 8 --exchange nccl --recompute",
    "--expert-parallel 4 --pipeline-parallel 2 --micro-batches 2",
    "--expert-parallel 2 --tensor-parallel 2",
]


@pytest.mark.parametrize("seed", range(10))
def test_the_first_group_stands_for_all(seed):
    draw = random.Random(seed)
    job = f"{JOB} --batch 16 --sync {draw.choice(SYNCS)} {LAYOUTS[seed % len(LAYOUTS)]}"
    network = draw.choice(NETWORKS)
    full, short = (
        simulate(16, network, *job.split(), "--reuse-times", how) for how in ("off", "groups")
    )
    assert (full["reused_times"], short["reused_times"]) == (False, True)
    assert short["step_s"] == pytest.approx(full["step_s"], rel=0.01)
    for part in ("compute_s", "exposed_s", "bubble_s"):
        assert short[part] == pytest.approx(full[part], abs=0.03 * full["step_s"])
    assert short["memory_bytes"] == full["memory_bytes"]
    assert short["late_rank"] == full["late_rank"]
    assert sorted(table(short, "experts")["routed"]) == sorted(table(full, "experts")["routed"])
    assert sorted(table(short, "exchange")["rank"]) == sorted(table(full, "exchange")["rank"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("--routing uniform", "--routing balanced"),
        ("--seq 100", "multiple of the number of experts"),
        ("--batch 33", "the same batch"),
        ("--jitter 1ms", "ranks that are alike"),
        ("--expert-parallel 4", "whole nodes"),
        ("--set nodes-per-rack=2", "without racks"),
        ("--set sites=4,site-rate=1gbit --expert-parallel 16", "in one site"),
    ],
)
def test_groups_that_could_differ_are_refused(change, cause):
    words = change.split()
    options = {"--routing": "balanced", "--expert-parallel": "8"}
    options |= dict(zip(words[::2], words[1::2], strict=True))
    job = "simulate -np 32 --network h100 train --model qwen3-30b-a3b --layers 1"
    job += " --reuse-times groups"
    assert cause in refusal(*job.split(), *(word for pair in options.items() for word in pair))


def test_a_model_without_experts_is_refused():
    job = "simulate -np 16 --network h100 train --reuse-times groups"
    assert "a model with experts" in refusal(*job.split())
