"""Tensor, pipeline and expert parallelism, sharded state and the planner, as a user runs them."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from program import OVER_TCP, refusal, result, run

JOB = ["train", "--batch", 6, "--seq", 8, "--steps", 3, "--clip", 0.5, "--device", "cpu"]
CUT = ["--tensor-parallel", 2, "--pipeline-parallel", 2, "--micro-batches", 3]


def simulate(ranks, network, *options):
    return result("simulate", "-np", ranks, "--network", network, "train", *options)


@pytest.mark.parametrize(
    ("model", "ranks", "options", "env"),
    [
        ("tiny", 4, [*CUT, "--sync", "mpi"], None),
        ("tiny", 4, ["--pipeline-parallel", 2, "--zero", 3, "--recompute"], OVER_TCP),
        ("tiny-moe", 4, ["--tensor-parallel", 2, "--zero", 2, "--micro-batches", 2], None),
        pytest.param("tiny-moe", 8, [*CUT, "--zero", 3], OVER_TCP, marks=pytest.mark.slow),
        pytest.param(
            "tiny-moe",
            8,
            [*CUT, "--sync", "mpi", "--exchange", "mpi"],
            None,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_real_ranks_train_as_one_does(model, ranks, options, env):
    one = result(*JOB, "--model", model)
    cut = result(*JOB, "--model", model, *options, ranks=ranks, env=env)
    assert cut["loss"] == pytest.approx(one["loss"], rel=1e-4)
    assert cut["grad_norm"] == pytest.approx(one["grad_norm"], rel=1e-4)
    assert cut["checksums"] == cut["checksums"][:1] * ranks


def test_records_name_the_parallelism_and_count_its_bytes():
    simulate(8, "10gbit", "--model", "tiny-moe", "--steps", 1, "--batch", 6, *CUT, "--out", "a.h5")
    with h5py.File("a.h5") as file:
        kinds = set(file["operations/parallelism"].asstr()[:])
        traffic = {name: column[:] for name, column in file["traffic"].items()}
        stages = file["memory/stage"][:]
    assert kinds == {"data", "tensor", "pipeline", "expert"}
    assert list(stages) == [0] * 4 + [1] * 4
    sent = (traffic["purpose"] == b"activations") & (traffic["src"] == 0)
    stream_bytes = 3 * 128 * 128 * 4
    # To the next stage once; to the tensor-parallel peer for the embedding and four times a layer.
    assert dict(zip(traffic["dst"][sent], traffic["bytes"][sent], strict=True)) == {
        4: stream_bytes,
        1: (1 + 2 * 4) * stream_bytes,
    }


@pytest.mark.parametrize(
    ("workers", "node", "options", "sums"),
    [
        (4, 1, [], 0),
        (4, 1, ["--clip", 1], 1),
        (4, 1, ["--stagger"], 1),
        (4, 1, ["--node-reduce"], 0),
        (4, 2, ["--node-reduce"], 1),
        (4, 1, ["--consistency", "ssp", "--staleness", 2], 3),
        (40, 1, [], 1),
        (40, 41, [], 0),
    ],
)
def test_a_server_is_given_room_for_sums_only_where_it_keeps_them(workers, node, options, sums):
    Path("net.ini").write_text(f"port-rate = 10gbit\nranks-per-node = {node}\n")
    Path("one.csv").write_text("name,parameters,forward_ms,backward_ms\nall,1000,1,1\n")
    job = ["--model", "one.csv", "--steps", 1, "--sync", "ps", "--placement", "dedicated"]
    simulate(workers + 1, "net.ini", *job, *options, "--out", "a.h5")
    with h5py.File("a.h5") as file:
        assert file["memory/buffers"][workers] == sums * file["memory/parameters"][workers]
        assert file["memory/parameters"][workers] >= 4000


@pytest.mark.parametrize(("stages", "micro_batches"), [(2, 1), (4, 8), (8, 4)])
def test_the_bubble_is_that_of_the_formula_where_communication_is_free(stages, micro_batches):
    Path("free.ini").write_text("port-rate = 1000000gbit\nlatency = 0us\n")
    cut = ["--pipeline-parallel", stages, "--micro-batches", micro_batches, "--optimizer", "sgd"]
    job = ["--layers", 16 * stages, "--batch", 64 * micro_batches, "--steps", 1]
    summary = simulate(stages, "free.ini", *job, *cut)
    expected = (stages - 1) / (micro_batches + stages - 1)
    assert summary["bubble_s"] / summary["step_s"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "options",
    [
        ["--model", "small", *CUT],
        ["--model", "small", "--tensor-parallel", 4, "--zero", 3, "--recompute"],
        ["--model", "small-moe", "--pipeline-parallel", 2, "--micro-batches", 4, "--layers", 8],
    ],
)
def test_reused_times_agree_with_the_full_simulation(options):
    job = [*options, "--steps", 1, "--batch", 32, "--seq", 256, "--reuse-times"]
    full, reused = (simulate(16, "a100", *job, how) for how in ("off", "on"))
    assert reused["reused_times"] and not full["reused_times"]
    assert reused["step_s"] == pytest.approx(full["step_s"], rel=0.05)


def test_reused_times_agree_with_the_full_simulation_or_warn():
    safe = "--model 8b --seq 4096 --layers 8 --tensor-parallel 8 --micro-batches 8"
    cases = [
        ("h100", f"{safe} --pipeline-parallel 2", False),
        ("a100", f"{safe} --zero 1 --sync auto", False),
        ("a100", "--model small --seq 256 --tensor-parallel 4 --zero 3 --recompute", True),
        ("a100", "--model small-moe --seq 256 --pipeline-parallel 2 --layers 8", True),
        ("ethernet-100g", "--tensor-parallel 2 --micro-batches 2 --sync auto --zero 2", True),
    ]
    for network, options, warns in cases:
        job = ["simulate", "-np", 16, "--network", network, "train", *options.split()]
        job += ["--steps", 2, "--batch", 32, "--json", "--reuse-times"]
        done = run(*job, "on")
        assert ("can be far off" in done.stderr) == warns, options
        if not warns:
            reused, full = json.loads(done.stdout), result(*job, "off")
            assert reused["reused_times"] and not full["reused_times"]
            assert reused["step_s"] == pytest.approx(full["step_s"], rel=0.03)
            assert reused["verdict"]["bound"] == full["verdict"]["bound"]


@pytest.mark.parametrize(("network", "reuses"), [("h100", True), ("ethernet-100g", False)])
def test_a_large_run_reuses_times_only_where_that_is_safe(network, reuses):
    job = ["--model", "8b", "--seq", 4096, "--tensor-parallel", 8, "--steps", 1]
    summary = simulate(8, network, *job, "--micro-batches", 64, "--batch", 64)
    assert summary["reused_times"] == reuses


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--tensor-parallel", 4], "must divide the number of workers, 6"),
        (["--tensor-parallel", 3], "does not divide the model's heads, 4"),
        (["--pipeline-parallel", 6], "more than the model's 4 layers"),
        (["--zero", 1, "--sync", "ps"], "--zero needs a reduce-scatter"),
        (["--zero", 1, "--sync", "tree"], "no reduce-scatter"),
        (["--zero", 2, "--local-steps", 2], "--zero needs workers that keep in step"),
        (["--pipeline-parallel", 2, "--sync", "ps", "--consistency", "ssp"], "keep in step"),
        (["--model", "vgg16", "--tensor-parallel", 2], "a table of layers cannot be cut"),
        (["--model", "tiny-moe", "--tensor-parallel", 2, "--expert-parallel", 2], "groups of 2"),
        (["--batch-shares", "1,2"], "each of the 6 replicas"),
    ],
)
def test_an_invalid_mix_is_refused_with_the_reason(options, words):
    assert words in refusal("simulate", "-np", 6, "--network", "1gbit", "train", *options)


def test_a_run_that_cannot_fit_names_options_that_would():
    line = refusal("train", "--batch", 100_000, "--seq", 512, "--device", "cpu")
    assert "would fit with --micro-batches" in line


def test_plan_ranks_layouts_whose_commands_give_its_times():
    job = ["--model", "small", "--seq", 256, "--layers", 8, "--batch", 8, "--ranks", 4]
    rows = result("plan", *job, "--network", "ethernet-10g", "--device-memory", "1300M")["rows"]
    times = [row["step_s"] for row in rows]
    assert times == sorted(times) and len({row["sync"] for row in rows}) > 2
    assert max(row["memory_bytes"] for row in rows) <= 1300 << 20
    best = rows[0]
    assert 0.5 <= best["faster_network_step_s"] / best["step_s"] < 1
    assert 0.5 <= best["faster_devices_step_s"] / best["step_s"] < 1
    again = simulate(4, "ethernet-10g", *best["arguments"], "--steps", 5, "--reuse-times", "off")
    assert again["step_s"] == pytest.approx(best["step_s"], rel=0.01)
    assert again["memory_bytes"] == best["memory_bytes"]
    assert "no layout fits" in refusal("plan", *job, "--network", "1gbit", "--device-memory", "1M")


def test_plan_sifts_with_reused_times_and_simulates_the_best_in_full():
    job = ["--model", "1b", "--seq", 256, "--layers", 4, "--batch", 8, "--ranks", 4]
    rows = result("plan", *job, "--network", "ethernet-100g")["rows"]
    assert [row["reused_times"] for row in rows[:3]] == [False] * 3 and rows[-1]["reused_times"]
    again = simulate(4, "ethernet-100g", *rows[0]["arguments"], "--steps", 5)
    assert again["step_s"] == pytest.approx(rows[0]["step_s"], rel=0.01)


def test_plan_gives_a_slow_device_less_of_the_batch():
    Path("uneven.ini").write_text(
        "port-rate = 1000gbit\n[rank 1]\ndevice-flops = 5tflops\ndevice-memory-rate = 300GB/s\n"
    )
    job = ["--model", "tiny", "--batch", 256]
    best = result("plan", *job, "--network", "uneven.ini", "--ranks", 2)["rows"][0]
    even = simulate(2, "uneven.ini", *job, "--steps", 1)
    assert best["batch_shares"] == [192, 64]
    assert np.isclose(even["step_s"] / best["step_s"], 2, rtol=0.1)


def test_plans_faster_devices_shorten_the_times_of_a_table():
    Path("layers.csv").write_text("name,parameters,forward_ms,backward_ms\nonly,1000,10,20\n")
    best = result("plan", "--model", "layers.csv", "--network", "100gbit", "--ranks", 2)["rows"][0]
    assert best["faster_devices_step_s"] / best["step_s"] == pytest.approx(0.5, abs=0.01)
