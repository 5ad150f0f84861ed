"""What must hold of any simulation, on seeded networks, backends and layouts.

Runs are synchronous, with no jitter, even routing and whole rounds of local steps.
SYNCLAB_SEEDS sets which seeds are taken, as in 1000 or 500-999.
"""

import random
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pytest
from program import result
from simulated import assert_no_link_is_above_its_rate, seeds, simulate, table

SEEDS = seeds(24)
EXCHANGES = ["direct", "pairwise", "allgather", "hierarchical", "low-latency"]


@dataclass(frozen=True)
class Job:
    seed: int
    ranks: int
    gbit: int
    network: str
    options: tuple
    local_steps: int
    plans_steps: int  # how many `plan` would simulate

    def run(self, rounds, *more, seq=64):
        length = ("--steps", rounds * self.local_steps, "--seq", seq)
        return simulate(self.ranks, self.network, "train", *self.options, *length, *more)

    def with_section(self, section):
        return replace(self, network=self.network + section)


@pytest.fixture(params=SEEDS)
def job(request):
    draw = random.Random(request.param)
    tensor, stages, replicas = draw.choice([1, 1, 2]), draw.choice([1, 1, 2, 4]), draw.randint(1, 3)
    ranks = max(2, tensor * stages * replicas)
    gbit = draw.choice([1, 10, 100])
    network = f"port-rate = {gbit}gbit\nlatency = {draw.choice([1, 30])}us\n"
    network += f"ranks-per-node = {draw.choice([1, 2])}\nmessage-cost = {draw.choice([0, 2])}us\n"
    network += draw.choice(["", "nodes-per-rack = 2\noversubscription = 4\n"])
    sync = draw.choice(["ring", "ps", "halving", "tree", "auto"])
    zero = draw.randint(0, 3) if sync in ("ring", "auto") else 0
    options = ["--sync", sync, "--zero", zero, "--batch", 8 * ranks]
    options += ["--tensor-parallel", tensor, "--pipeline-parallel", stages]
    options += ["--micro-batches", draw.choice([1, 2, 4])]
    if draw.random() < 1 / 3:
        options += ["--model", "tiny-moe", "--experts", 12, "--routing", "balanced"]
        options += ["--exchange", draw.choice(EXCHANGES)]
    local_steps = draw.choice([1, 1, 2, 3]) if zero == 0 and tensor * stages == 1 else 1
    options += ["--local-steps", local_steps]
    if "rack" in network:
        network += draw.choice(["", "spines = 3\nrouting = spray\n"])
    sites = f"sites = 2\nsite-rate = {gbit / draw.choice([1, 2])}gbit\nsite-latency = 50us\n"
    network += draw.choice(["", "", sites])
    if "sites" in network and local_steps > 1 and ranks % 2:
        options += ["--islands", ranks]  # sites of different sizes are refused as islands
    plans_steps = 5 if 1 < stages < ranks // tensor else 1
    return Job(request.param, ranks, gbit, network, tuple(options), local_steps, plans_steps)


@cache
def clean_run(job):
    return job.run(4)


def test_the_pace_of_a_few_steps_is_that_of_many(job):
    assert job.run(job.plans_steps)["step_s"] == pytest.approx(job.run(11)["step_s"], rel=0.03)


def test_a_step_begins_where_the_one_before_it_ended(job):
    steps = table(job.run(51 // job.local_steps + 1), "steps")
    for rank in range(job.ranks):
        start_s, step_s = (steps[column][steps["rank"] == rank] for column in ("start_s", "step_s"))
        assert start_s[1:] == pytest.approx((start_s + step_s)[:-1], abs=1e-9)


def test_the_pace_does_not_depend_on_recording(job):
    traced = job.run(4, "--trace", *(["--trace-routes"] if "--experts" in job.options else []))
    for key in ("step_s", "samples_per_s"):
        assert traced[key] == pytest.approx(clean_run(job)[key], rel=1e-6)


def test_the_pace_does_not_depend_on_checkpoints(job):
    every = ("--checkpoint", "saved", "--checkpoint-every", 2 * job.local_steps)
    on_cpu = ("--device", "cpu", "--threads", 1)
    plain, saving = (job.run(4, *on_cpu, *more, seq=1) for more in ((), every))
    # All ranks meet for a checkpoint, so stages whose steps overlapped begin the next together.
    within = 0.03 if job.plans_steps > 1 else 1e-6
    assert saving["samples_per_s"] == pytest.approx(plain["samples_per_s"], rel=within)


def test_a_plan_has_the_pace_of_long_runs(job):
    ranks, model = min(job.ranks, 8), "tiny-moe" if "--experts" in job.options else "tiny"
    Path("plan.ini").write_text(job.network)
    question = ("--model", model, "--ranks", ranks, "--batch", 8 * ranks, "--seq", 64)
    routing = ["--routing", "balanced"] if model == "tiny-moe" else []
    rows = result("plan", *question, *routing, "--network", "plan.ini")["rows"]
    for row in (rows[0], random.Random(job.seed).choice(rows)):
        long = simulate(ranks, "plan.ini", "train", *row["arguments"], "--steps", 11)
        assert row["step_s"] == pytest.approx(long["step_s"], rel=0.03), row["arguments"]


def test_the_parts_of_a_step_are_not_negative_and_add_up(job):
    steps = table(job.run(3), "steps")
    assert (steps["exposed_s"] >= 0).all() and (steps["bubble_s"] >= 0).all()
    assert (steps["compute_s"] >= steps["update_s"]).all()
    parts_s = steps["compute_s"] + steps["exposed_s"] + steps["bubble_s"]
    assert parts_s == pytest.approx(steps["step_s"], rel=1e-9)


def test_no_link_carries_more_than_its_rate(job):
    assert_no_link_is_above_its_rate(job.run(2))


def test_a_planted_late_rank_is_named_and_otherwise_none(job):
    clean, late = clean_run(job), job.seed % job.ranks
    assert clean["late_rank"] is None
    planted = job.run(4, "--delay", f"{late}:{clean['step_s']:.9f}s")
    assert (planted["late_rank"], planted["verdict"]["bound"]) == (late, "late-rank")


def with_something_slow(job, section):
    """The first run in which `section(factor)` adds 30% to the step, if there is one."""
    for factor in (2, 6, 20, 80, 1000, 5000):
        run = job.with_section(section(factor)).run(4)
        if run["step_s"] > 1.3 * clean_run(job)["step_s"]:
            return run
    return None


def test_a_planted_slow_device_is_named(job):
    slow = job.seed % job.ranks
    device = "[rank {}]\ndevice-flops = {}tflops\ndevice-memory-rate = {}GB/s"
    run = with_something_slow(job, lambda factor: device.format(slow, 10 / factor, 500 / factor))
    assert run["late_rank"] == slow


@pytest.mark.parametrize(
    ("scope", "link"), [("node", "port"), ("rack", "uplink"), ("site", "site")]
)
def test_a_planted_slow_link_is_named(job, scope, link):
    if scope != "node" and scope not in job.network:
        pytest.skip(f"this network has no {scope}s")
    run = with_something_slow(job, lambda by: f"[{scope} 0]\n{link}-rate = {job.gbit / by / 2}gbit")
    if run is None:
        pytest.skip("no traffic crosses that link")
    assert run["verdict"]["bound"] == link
    assert (f" 0's {link}" if scope != "site" else "site 0's link") in run["verdict"]["reason"]
