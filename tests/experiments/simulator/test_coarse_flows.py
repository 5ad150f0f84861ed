"""Coarse flows against the simulation of every message."""

import random

import pytest
from program import refusal, run
from simulated import assert_no_link_is_above_its_rate, simulate, table


def both(ranks, network, *job):
    return [simulate(ranks, network, *job, "--coarse-flows", how) for how in ("off", "on")]


@pytest.mark.parametrize("seed", range(16))
def test_they_keep_the_pace_and_the_traffic_of_a_plain_backend(seed):
    draw = random.Random(seed)
    sync = draw.choice(["ring", "ring", "tree", "halving"])
    job = f"train --model 1b --layers 3 --steps 1 --sync {sync} --seq {draw.choice([128, 2048])}"
    job += draw.choice(["", " --precision bf16 --wire bf16", " --clip 1", " --bucket tensor"])
    job += "" if sync == "tree" else f" --zero {draw.choice([0, 1, 3])}"
    network = draw.choice(
        ["h100", "a100", "ethernet-10g", "base = h100\nnodes-per-rack = 1\noversubscription = 16"]
    )
    fine, coarse = both(draw.choice([16, 32]), network, *job.split())
    assert (fine["coarse_flows"], coarse["coarse_flows"]) == (False, True)
    assert coarse["step_s"] == pytest.approx(fine["step_s"], rel=0.03)
    assert table(coarse, "links")["bytes"] == pytest.approx(table(fine, "links")["bytes"], rel=1e-3)
    assert coarse["bytes_sent_per_step"] == pytest.approx(fine["bytes_sent_per_step"], rel=1e-3)
    assert_no_link_is_above_its_rate(coarse)


@pytest.mark.parametrize("more", ["", "--precision bf16"])
def test_they_keep_those_of_servers_with_delegates(more):
    job = f"train --model 8b --steps 1 --sync ps --node-reduce {more}"
    fine, coarse = both(16, "h100", *job.split())
    assert coarse["step_s"] == pytest.approx(fine["step_s"], rel=0.03)
    assert table(coarse, "links")["bytes"] == pytest.approx(table(fine, "links")["bytes"], rel=1e-3)


@pytest.mark.parametrize(
    ("ranks", "sites", "more"), [(16, 2, ""), (32, 2, "--tensor-parallel 2"), (32, 3, "")]
)
def test_they_keep_those_of_servers_that_sum_in_each_site(ranks, sites, more):
    network = f"base = h100\nsites = {sites}\nsite-rate = 400gbit\nsite-latency = 10ms"
    job = "train --model 8b --seq 4096 --steps 1 --precision bf16 --wire bf16 --bucket 800M"
    job += f" --batch {ranks} --sync ps --node-reduce --site-reduce {more}"
    fine, coarse = both(ranks, network, *job.split())
    assert coarse["step_s"] == pytest.approx(fine["step_s"], rel=0.03)
    assert table(coarse, "links")["bytes"] == pytest.approx(table(fine, "links")["bytes"], rel=1e-3)


@pytest.mark.parametrize("sync", ["ring", "nccl --zero 3", "ps --node-reduce"])
def test_a_thousand_ranks_need_no_option(sync):
    summary = simulate(
        1024, "h100", "train", "--model", "8b", "--steps", 1, "--sync", *sync.split()
    )
    links = table(summary, "links")
    assert (links["bytes"] / links["bytes_per_s"]).max() < summary["step_s"]
    assert summary["coarse_flows"] == (sync != "nccl --zero 3")


def test_they_carry_more_shards_than_messages_have_tags_for():
    job = "train --model 8b --steps 1 --sync ps --node-reduce --coarse-flows on"
    many, few = (
        simulate(600, "base = h100\nranks-per-node = 2", *job.split(), "--shards", shards)
        for shards in (600, 300)
    )
    assert many["compute_s"] < many["step_s"] < 1.1 * few["step_s"]


@pytest.mark.parametrize(
    "unsafe", ["--jitter 1ms", "--pipeline-parallel 2", "--sync doubling", "--sync hierarchical"]
)
def test_where_they_can_be_far_off_they_warn(unsafe):
    job = f"simulate -np 16 --network h100 train --model 8b --steps 1 --coarse-flows on {unsafe}"
    assert "coarse flows can be far off" in run(*job.split()).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train --coarse-flows on", "is for `synclab simulate`"),
        (
            "simulate -np 4 --network h100 train --sync ps --stagger --coarse-flows on",
            "only colocated",
        ),
        ("simulate -np 4096 --network h100 bench --sizes 4000G --chunk 1K", "--coarse-flows on"),
    ],
)
def test_what_they_cannot_do_and_what_cannot_fit_without_them_is_refused(words, cause):
    assert cause in refusal(*words.split())
