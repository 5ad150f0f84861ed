"""simulate, shape and calibrate, and what they record about contention."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from program import QUICK, can_shape, refusal, result, run

M = 4 << 20
RATE = 25e6  # 200mbit
COLUMNS = [("steps", "step_s"), ("operations", "skew_s"), ("traffic", "contention_s")]
ONCE = ("-n", 1, "-w", 0)
FAR = "port-rate = 400gbit\nlatency = 1ms"
ONE_SERVER = ("--sync", "ps", "--placement", "dedicated")
LAYERS = "name,parameters,forward_ms,backward_ms\nbig,1000000,1,2\npool,0,1,1\nsmall,250000,2,3\n"


def launch(launcher, ranks, network, *arguments):
    if launcher == "mpirun":
        return result(*arguments, ranks=ranks)
    if launcher == "shape" and not can_shape():
        pytest.skip("this system does not allow user namespaces")
    return result(launcher, "-np", ranks, "--network", network, *arguments)


def simulate(ranks, network, *arguments):
    if "=" in network:
        Path("network.ini").write_text(network)
        network = "network.ini"
    return launch("simulate", ranks, network, *arguments)


def table(summary, name):
    with h5py.File(summary["file"]) as file:
        return {column: values[:] for column, values in file[name].items()}


@pytest.mark.parametrize(
    ("ranks", "options", "bytes_through_a_port"),
    [
        (4, ["--sync", "ring"], 1.5 * M),
        (4, ["--sync", "ps"], 1.5 * M),
        (12, ["--sync", "ps"], 2 * M * 11 / 12),
        (4, ["--sync", "tree"], 2 * M),
        (5, ONE_SERVER, 4 * M),
        (6, [*ONE_SERVER, "--shards", 2], 2 * M),
    ],
)
def test_simulated_times_follow_the_formulas(ranks, options, bytes_through_a_port):
    summary = simulate(ranks, "200mbit", "bench", "--sizes", M, *ONCE, *options)
    assert (summary["kind"], summary["arithmetic"]) == ("simulated", False)
    assert summary["rows"][0]["time_s"] == pytest.approx(bytes_through_a_port / RATE, rel=0.01)


def test_incast_shows_in_the_pairs_the_ports_and_the_verdict():
    summary = simulate(5, "200mbit", "bench", "--sizes", M, *ONCE, *ONE_SERVER, "--trace")
    verdict = summary["rows"][0]["verdict"]
    assert verdict["bound"] == "port"
    assert "rank 4's port, inbound: 4.0 flows" in verdict["reason"]
    assert "--shards" in verdict["advice"]

    # Four flows share the port, so each takes four times as long as it would alone.
    traffic = table(summary, "traffic")
    assert traffic["contention_s"] == pytest.approx([3 * M / RATE] * 8, rel=0.02)

    ports = table(summary, "ports")
    for rank, share, flows in ((4, 1, 4), (0, 0.25, 1)):
        rows = (ports["rank"] == rank) & (ports["direction"] == b"inbound")
        assert ports["bytes"][rows].sum() == pytest.approx(flows * M)
        assert np.median(ports["utilisation"][rows]) == pytest.approx(share, rel=0.02)
        assert np.median(ports["flows"][rows]) == pytest.approx(flows, rel=0.02)

    messages = table(summary, "messages")
    assert len(messages["bytes"]) == traffic["messages"].sum()
    assert messages["bytes"].sum() == 8 * M
    assert (messages["end_s"] > np.maximum(messages["send_s"], messages["receive_s"])).all()


def test_a_ring_has_no_contention():
    summary = simulate(4, "200mbit", "bench", "--sizes", M, *ONCE)
    assert table(summary, "traffic")["contention_s"] == pytest.approx([0] * 4, abs=1e-9)


@pytest.mark.parametrize(
    ("network", "arguments", "bound", "words"),
    [
        ("100gbit", ["bench", "--sizes", 64], "latency", "--sync auto"),
        ("100gbit", ["train", "--model", "resnet50", "--steps", 3], "compute", "exposed for"),
        ("1gbit", ["train", "--model", "vgg16", "--steps", 3], "port", "--batch"),
        (FAR, ["train", "--steps", 3, "--bucket", "tensor"], "latency", "raise --bucket"),
        (FAR, ["train", "--steps", 3, "--bucket", "1G"], "latency", "one bucket already"),
        ("100gbit", ["bench", "--sizes", 64, "--jitter", "1ms"], "stragglers", "--jitter"),
        (
            "port-rate = 10gbit\nnodes-per-rack = 4\noversubscription = 8",
            ["bench", "--sizes", M, "--sync", "ps"],
            "uplink",
            "--sync ring",
        ),
        (
            "port-rate = 100gbit\nranks-per-node = 4\npcie-rate = 1GB/s",
            ["bench", "--sizes", M],
            "pcie",
            "PCIe",
        ),
        (
            "port-rate = 10gbit\n[node 3]\nport-rate = 1gbit",
            ["bench", "--sizes", M],
            "port",
            "rank 3's port",
        ),
        (
            "port-rate = 100gbit\n[rank 5]\ndevice-flops = 5tflops",
            ["train", "--model", "resnet50", "--steps", 3],
            "late-rank",
            "rank 5",
        ),
    ],
)
def test_the_verdict_names_the_cause(network, arguments, bound, words):
    summary = simulate(8, network, *arguments)
    verdict = (summary["rows"][0] if "rows" in summary else summary)["verdict"]
    assert verdict["bound"] == bound
    assert words in verdict["reason"] + verdict["advice"]
    assert verdict["reason"] in run("show", summary["file"]).stdout


def test_a_synchronous_run_shows_its_pace_beside_a_stale_one():
    job = ["train", "--model", "resnet50", "--steps", 3, "--sync", "ps", "--consistency"]
    bsp, stale = (simulate(2, "10gbit", *job, policy) for policy in ("bsp", "async"))
    pace = f"{bsp['samples_per_s']:.1f} samples a second, staleness 0.00"
    assert pace in run("show", bsp["file"], stale["file"]).stdout
    assert "staleness" not in run("show", bsp["file"]).stdout


def test_a_seed_gives_the_same_figures_bit_for_bit():
    def figures(seed):
        summary = simulate(9, "mixed", "train", "--steps", 20, "--jitter", "1ms", "--seed", seed)
        assert summary["step_s"] < summary["step_p95_s"] < summary["step_p99_s"]
        return [list(table(summary, name)[column]) for name, column in COLUMNS]

    assert figures(1) == figures(1) != figures(2)


def test_real_arithmetic_trains_as_real_ranks_do_and_takes_the_modelled_time():
    train = ["train", "--steps", 3, *QUICK, "--sync", "ps", "--chunk", "64K"]
    real = result(*train, ranks=3)
    computed = simulate(3, "10gbit", *train, "--device", "cpu")
    modelled = simulate(3, "10gbit", *train)
    assert (computed["checksums"], computed["loss"]) == (real["checksums"], real["loss"])
    assert (modelled["checksums"], modelled["loss"]) == ([], [None] * 3)
    assert modelled["step_s"] == pytest.approx(computed["step_s"], rel=1e-9)


def test_many_ranks_need_no_payload_memory():
    (row,) = simulate(128, "h100", "bench", "--sizes", "8G", *ONCE, "--sync", "tree")["rows"]
    assert max(row["bytes_sent"]) == 16 << 30


@pytest.mark.parametrize("launcher", ["mpirun", "shape", "simulate"])
def test_a_table_of_layers_runs_under_every_launcher(launcher):
    Path("layers.csv").write_text(LAYERS)
    summary = launch(
        launcher, 2, "1gbit", "train", "--model", "layers.csv", "--steps", 3, "--batch", 4
    )
    assert (summary["parameters"], summary["bytes_sent_per_step"]) == (1_250_000, 5e6)
    assert summary["compute_s"] >= 2 * 10e-3 * 0.999  # two samples a worker
    assert table(summary, "ports")["bytes"].sum() == pytest.approx(3 * 2 * 2 * 5e6)
    assert np.isfinite(table(summary, "traffic")["contention_s"]).all()
    if launcher == "simulate":
        assert summary["compute_s"] == pytest.approx(20e-3, rel=0.01)


@pytest.mark.parametrize("launcher", ["mpirun", "shape", "simulate"])
def test_a_delayed_rank_is_named_under_every_launcher(launcher):
    bench = ["bench", "--sizes", "64K", "-n", 9, "--delay", "1:20ms"]
    (row,) = launch(launcher, 2, "1gbit", *bench)["rows"]
    assert (row["late_rank"], row["verdict"]["bound"]) == (1, "late-rank")
    if launcher == "simulate":
        (prompt,) = launch(launcher, 2, "1gbit", *bench[:-2])["rows"]
        assert row["skew_s"] == pytest.approx(0.02)
        assert row["transfer_s"] == pytest.approx(prompt["transfer_s"], rel=0.05)


def test_shaped_links_are_no_faster_than_their_rate_and_results_are_right():
    summary = launch("shape", 3, "200mbit", "bench", "--sizes", "1M", "-n", 2, "-w", 1, *ONE_SERVER)
    (row,) = summary["rows"]
    assert (summary["kind"], summary["memory_path"], row["wrong"]) == ("shaped", "messages", 0)
    assert row["time_s"] > 0.95 * 2 * (1 << 20) / RATE
    assert summary["drops"] >= 0 and summary["retransmissions"] >= 0


def test_shaped_sites_are_no_faster_than_their_links():
    tiers = ("--set", "sites=2,site-rate=100mbit,nodes-per-rack=1,spines=2")
    bench = ("bench", "--sizes", "1M", "-n", 2, "-w", 1, "--sync", "ps", "--site-reduce")
    summary = launch("shape", 4, "1gbit", *tiers, *bench)
    (row,) = summary["rows"]
    assert (row["wrong"], row["time_s"] > 0.95 * (1 << 20) / 12.5e6) == (0, True)
    links = table(summary, "links")
    assert list(links["bytes"][links["kind"] == b"site"]) == [1 << 20] * 4


def test_a_fitted_description_can_be_simulated():
    fit = result("calibrate", "--out", "fit.ini", "--ranks-per-node", 1, ranks=2)
    (row,) = simulate(2, "fit.ini", "bench", "--sizes", "64M", *ONCE)["rows"]
    assert row["time_s"] >= (64 << 20) / fit["port_bytes_per_s"]
    assert "already exists" in refusal("calibrate", "--out", "fit.ini", ranks=2)


def test_a_log_made_by_a_formula_gives_back_its_rate():
    ranks = "".join(f"#  Rank {r} Group 0 Pid 1 on host{r} device 0 [0x07] GPU\n" for r in range(4))
    rows = ""
    for size in (4 << shift for shift in range(0, 29, 2)):
        time_us = 6 * (5 + size / 4 / 1e4)
        half = f"{time_us:.2f} {size / time_us / 1e3:.2f} {1.5 * size / time_us / 1e3:.2f} 0"
        rows += f"{size} {size // 4} float sum -1 {half} {half}\n"
    Path("nccl.log").write_text(ranks + rows)
    fit = result("calibrate", "--from", "nccl.log", "--out", "fit.ini")
    assert fit["port_bytes_per_s"] == pytest.approx(1e10, rel=0.01)
    assert fit["points"][0]["predicted_s"] == pytest.approx(30e-6, rel=0.03)


@pytest.mark.parametrize("launcher", ["simulate", "shape"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nport-rte = 1gbit", "line 2"),
        ("port-rate = 100", "line 1"),
        ("port-rate = 0gbit", "line 1"),
        ("port-rate = 1gbit\nnodes = 3", "line 2"),
    ],
)
def test_a_bad_description_is_refused_with_its_line(launcher, text, cause):
    Path("bad.ini").write_text(text)
    assert cause in refusal(launcher, "-np", 4, "--network", "bad.ini", "bench")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("simulate -np 5000 --network 1gbit bench", "from 1 to 4096"),
        ("shape -np 500 --network 1gbit bench", "up to 128 ranks"),
        ("simulate --network 1gbit bench", "-np is missing"),
        ("simulate -np 2 bench", "needs --network"),
        ("simulate -np 2 --network 1gbit bench --sync mpi", "cannot be simulated"),
        ("simulate -np 2 --network 1gbit train --device cuda", "no GPU"),
        ("train --model vgg16 --device cpu", "--device modelled"),
        ("calibrate --out fit.ini", "needs a pair"),
    ],
)
def test_what_cannot_be_launched_is_refused(words, cause):
    assert cause in refusal(*words.split())
