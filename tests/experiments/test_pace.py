"""What must hold of any simulation's times, on seeded networks, backends and layouts.

SYNCLAB_SEEDS sets how many seeds each property takes.
"""

import os
import random
from pathlib import Path

import h5py
import pytest
from program import result

SEEDS = range(int(os.environ.get("SYNCLAB_SEEDS", 12)))
CUTS = ("tensor", "pipeline")


def simulate(ranks, network, *options):
    if "=" in network:
        Path("network.ini").write_text(network)
        network = "network.ini"
    return result("simulate", "-np", ranks, "--network", network, *options)


def table(summary, name):
    with h5py.File(summary["file"]) as file:
        return {column: values[:] for column, values in file[name].items()}


def draw_job(seed):
    """Ranks, a network and the options of a synchronous run."""
    draw = random.Random(seed)
    slices, stages, replicas = draw.choice([1, 1, 2]), draw.choice([1, 1, 2, 4]), draw.randint(1, 3)
    ranks = max(2, slices * stages * replicas)
    network = f"port-rate = {draw.choice([1, 10, 100])}gbit\nlatency = {draw.choice([1, 30])}us\n"
    network += f"ranks-per-node = {draw.choice([1, 2])}\nmessage-cost = {draw.choice([0, 2])}us\n"
    network += draw.choice(["", "nodes-per-rack = 2\noversubscription = 4\n"])
    sync = draw.choice(["ring", "ps", "halving", "tree", "auto"])
    zero = draw.randint(0, 3) if sync in ("ring", "auto") else 0
    options = ["train", "--sync", sync, "--zero", zero, "--batch", 8 * ranks, "--seq", 64]
    options += ["--tensor-parallel", slices, "--pipeline-parallel", stages]
    return ranks, network, [*options, "--micro-batches", draw.choice([1, 2, 4])]


def test_one_step_takes_as_long_as_each_of_two():
    job = (128, "a100", "train", "--sync", "halving", "--bucket", "100M", "--steps")
    one, two = simulate(*job, 1), simulate(*job, 2)
    assert one["step_s"] == pytest.approx(two["step_s"], rel=0.01)
    assert one["late_rank"] is None


def test_aligning_the_clocks_is_in_no_figure_of_pace():
    job = (16, "ethernet-10g", "train", "--local-steps", 25, "--sync", "halving", "--steps")
    short, long = simulate(*job, 50), simulate(*job, 125)
    assert long["step_s"] == pytest.approx(short["step_s"], rel=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_step_begins_where_the_one_before_it_ended(seed):
    ranks, network, options = draw_job(seed)
    steps = table(simulate(ranks, network, *options, "--steps", 52), "steps")
    for rank in range(ranks):
        start_s, step_s = (steps[column][steps["rank"] == rank] for column in ("start_s", "step_s"))
        assert start_s[1:] == pytest.approx((start_s + step_s)[:-1], abs=1e-9)


@pytest.mark.parametrize("how", [["--sync", "ring"], ["--sync", "ps", "--delay", "1:1ms"]])
def test_checkpoints_are_in_no_figure_of_pace(how):
    job = (3, "1gbit", "train", "--device", "cpu", "--seq", 4, "--layers", 1, "--steps", 6, *how)
    saving = simulate(*job, "--checkpoint", "saved", "--checkpoint-every", 2)
    assert saving["samples_per_s"] == pytest.approx(simulate(*job)["samples_per_s"], rel=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_part_of_a_step_is_negative_and_updates_are_computation(seed):
    ranks, network, options = draw_job(seed)
    steps = table(simulate(ranks, network, *options, "--steps", 3), "steps")
    assert (steps["exposed_s"] >= 0).all() and (steps["bubble_s"] >= 0).all()
    assert (steps["compute_s"] >= steps["update_s"]).all()


def test_what_a_rank_computes_does_not_depend_on_the_network():
    job = ("train", "--pipeline-parallel", 2, "--zero", 2, "--micro-batches", 4, "--steps", 2)
    fast, slow = (simulate(4, network, *job) for network in ("100gbit", "1gbit"))
    assert slow["compute_s"] == pytest.approx(fast["compute_s"], rel=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_planted_late_rank_is_named_and_otherwise_none(seed):
    ranks, network, options = draw_job(seed)
    clean = simulate(ranks, network, *options, "--steps", 4)
    assert clean["late_rank"] is None
    late = seed % ranks
    delay = f"{late}:{clean['step_s']:.9f}s"
    planted = simulate(ranks, network, *options, "--steps", 4, "--delay", delay)
    assert (planted["late_rank"], planted["verdict"]["bound"]) == (late, "late-rank")


@pytest.mark.parametrize(("stages", "late"), [(2, 3), (4, 2), (4, 0), (4, 3)])
def test_the_late_rank_of_a_pipeline_is_named(stages, late):
    job = ("--steps", 4, "--pipeline-parallel", stages, "--micro-batches", 4)
    summary = simulate(4, "100gbit", "train", *job, "--delay", f"{late}:100ms")
    assert summary["late_rank"] == late
    assert summary["late_s"] == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize(
    ("ranks", "network", "job", "bound"),
    [
        (
            16,
            "ethernet-10g",
            "--model small --layers 8 --tensor-parallel 2 --sync ps --shards 1",
            "port",
        ),
        (128, "a100", "--model resnet50 --batch 256 --sync hierarchical --bucket 6240K", "compute"),
        (4, "h100", "--model 1b --pipeline-parallel 4 --layers 6 --precision bf16", "bubble"),
        (4, "h100", "--model 8b --layers 2 --sync ps --shards 1 --batch 4 --clip 1", "inside"),
        (
            4,
            "h100",
            "--model small-moe --routing zipf:1.5 --seq 2048 --reuse-times on",
            "hot-expert",
        ),
    ],
)
def test_a_rank_that_waited_or_has_more_to_do_is_not_blamed(ranks, network, job, bound):
    summary = simulate(ranks, network, "train", "--steps", 4, *job.split())
    assert (summary["late_rank"], summary["verdict"]["bound"]) == (None, bound)


@pytest.mark.parametrize("seed", [None, *SEEDS])
def test_no_link_carries_more_than_its_rate(seed):
    known = (16, "ethernet-10g", ["train", "--sync", "ps", "--pipeline-parallel", 2, "--seq", 512])
    ranks, network, options = known if seed is None else draw_job(seed)
    summary = simulate(ranks, network, *options, "--steps", 2)
    ports, links = table(summary, "ports"), table(summary, "links")
    assert ports["utilisation"].max() <= 1 + 1e-9
    assert ports["bytes"].sum() == pytest.approx(2 * table(summary, "traffic")["bytes"].sum())
    assert (links["bytes"] / links["bytes_per_s"] <= links["busy_s"] * (1 + 1e-9)).all()


def test_a_links_bytes_are_those_of_a_mean_step_under_local_steps():
    summary = simulate(4, "1gbit", "train", "--local-steps", 5, "--steps", 10)
    assert table(summary, "links")["bytes"].max() == pytest.approx(summary["bytes_sent_per_step"])


@pytest.mark.parametrize("rate", ["100gbit", "10gbit", "1gbit"])
def test_a_servers_port_pays_for_each_message_however_slow_the_workers_are(rate):
    network = (
        f"port-rate = 100gbit\nlatency = 1us\nmessage-cost = 5us\n[rank 0-15]\nport-rate = {rate}"
    )
    bench = ("bench", "--sync", "ps", "--placement", "dedicated", "--sizes", 4, "-n", 1, "-w", 0)
    (row,) = simulate(17, network, *bench)["rows"]
    assert row["time_s"] == pytest.approx(2 * 16 * 5e-6, rel=0.03)


def with_something_slow(seed, section):
    """The first run in which `section(factor)` adds 30% to the step, if there is one."""
    ranks, network, options = draw_job(seed)
    clean = simulate(ranks, network, *options, "--steps", 3)
    for factor in (2, 6, 20, 80, 1000, 5000):
        run = simulate(ranks, network + section(factor), *options, "--steps", 3)
        if run["step_s"] > 1.3 * clean["step_s"]:
            return run
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_planted_slow_device_is_named(seed):
    slow = seed % draw_job(seed)[0]
    device = "[rank {}]\ndevice-flops = {}tflops\ndevice-memory-rate = {}GB/s"
    run = with_something_slow(seed, lambda factor: device.format(slow, 10 / factor, 500 / factor))
    assert run["late_rank"] == slow


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("scope", "link"), [("node", "port"), ("rack", "uplink")])
def test_a_planted_slow_link_is_named(seed, scope, link):
    gbit = int(draw_job(seed)[1].split()[2].removesuffix("gbit"))
    if link == "uplink" and "rack" not in draw_job(seed)[1]:
        pytest.skip("this network has no racks")
    run = with_something_slow(seed, lambda by: f"[{scope} 0]\n{link}-rate = {gbit / by / 2}gbit")
    if run is None:
        pytest.skip("no traffic crosses that link")
    assert run["verdict"]["bound"] == link
    assert f" 0's {link}" in run["verdict"]["reason"]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_steps_that_plan_simulates_have_the_pace_of_many(seed):
    ranks, network, options = draw_job(seed)
    slices, stages = (options[options.index(f"--{cut}-parallel") + 1] for cut in CUTS)
    as_plan = 5 if 1 < stages < ranks // slices else 1
    few, many = (simulate(ranks, network, *options, "--steps", steps) for steps in (as_plan, 11))
    assert few["step_s"] == pytest.approx(many["step_s"], rel=0.03)


def test_every_row_of_a_plan_has_the_pace_of_a_long_run():
    Path("racks.ini").write_text(
        "port-rate = 10gbit\nranks-per-node = 2\nnodes-per-rack = 2\noversubscription = 4"
    )
    job = ("--model", "tiny", "--ranks", 8, "--batch", 64, "--seq", 64, "--network", "racks.ini")
    for row in result("plan", *job)["rows"]:
        long = simulate(8, "racks.ini", "train", *row["arguments"], "--steps", 11)
        assert row["step_s"] == pytest.approx(long["step_s"], rel=0.03), row["arguments"]
