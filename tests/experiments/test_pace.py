"""A simulation's times and verdicts, in cases whose answers are known."""

from pathlib import Path

import pytest
from program import result
from simulated import assert_no_link_is_above_its_rate, simulate, table


def test_one_step_takes_as_long_as_each_of_two():
    job = (128, "a100", "train", "--sync", "halving", "--bucket", "100M", "--steps")
    one, two = simulate(*job, 1), simulate(*job, 2)
    assert one["step_s"] == pytest.approx(two["step_s"], rel=0.01)
    assert one["late_rank"] is None


def test_aligning_the_clocks_is_in_no_figure_of_pace():
    job = (16, "ethernet-10g", "train", "--local-steps", 25, "--sync", "halving", "--steps")
    short, long = simulate(*job, 50), simulate(*job, 125)
    assert long["step_s"] == pytest.approx(short["step_s"], rel=1e-6)


@pytest.mark.parametrize("how", [["--sync", "ring"], ["--sync", "ps", "--delay", "1:1ms"]])
def test_checkpoints_are_in_no_figure_of_pace(how):
    job = (3, "1gbit", "train", "--device", "cpu", "--seq", 4, "--layers", 1, "--steps", 6, *how)
    saving = simulate(*job, "--checkpoint", "saved", "--checkpoint-every", 2)
    assert saving["samples_per_s"] == pytest.approx(simulate(*job)["samples_per_s"], rel=1e-6)


def test_what_a_rank_computes_does_not_depend_on_the_network():
    job = ("train", "--pipeline-parallel", 2, "--zero", 2, "--micro-batches", 4, "--steps", 2)
    fast, slow = (simulate(4, network, *job) for network in ("100gbit", "1gbit"))
    assert slow["compute_s"] == pytest.approx(fast["compute_s"], rel=1e-6)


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


def test_a_slow_stage_is_named_though_its_experts_are_not_compared():
    network = "port-rate = 10gbit\nlatency = 30us\nmessage-cost = 2us\n[rank 1]\n"
    network += "device-flops = 5tflops\ndevice-memory-rate = 250GB/s"
    job = (
        "--model tiny-moe --experts 12 --routing balanced --pipeline-parallel 2 --seq 64 --steps 4"
    )
    assert simulate(2, network, "train", *job.split())["late_rank"] == 1


def test_no_port_of_a_pipelines_servers_is_above_its_rate():
    job = ("train", "--sync", "ps", "--pipeline-parallel", 2, "--seq", 512, "--steps", 2)
    assert_no_link_is_above_its_rate(simulate(16, "ethernet-10g", *job))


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


def test_every_row_of_a_plan_has_the_pace_of_a_long_run():
    Path("racks.ini").write_text(
        "port-rate = 10gbit\nranks-per-node = 2\nnodes-per-rack = 2\noversubscription = 4"
    )
    job = ("--model", "tiny", "--ranks", 8, "--batch", 64, "--seq", 64, "--network", "racks.ini")
    for row in result("plan", *job)["rows"]:
        long = simulate(8, "racks.ini", "train", *row["arguments"], "--steps", 11)
        assert row["step_s"] == pytest.approx(long["step_s"], rel=0.03), row["arguments"]
