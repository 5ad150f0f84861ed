"""The model of NCCL, the all-to-all of `bench`, and `calibrate` through that model."""

import re
from pathlib import Path
from statistics import median

import published
import pytest
from program import QUICK, STANDIN, SYNCLAB, refusal, result, run
from simulated import assert_no_link_is_above_its_rate, simulate, table

ONCE = ("-n", 1, "-w", 0)
GIB = 1 << 30


def nccl(ranks, network, sizes, *options):
    return simulate(ranks, network, "bench", "--sync", "nccl", "--sizes", sizes, *ONCE, *options)


@pytest.fixture(scope="module")
def cases():
    return published.run_cases(SYNCLAB)


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("band", ["to 64 KiB", "1 to 32 MiB", "from 128 MiB"])
def test_collectives_are_near_the_published_times(cases, band, is_fitted):
    errors = [abs(c.error) for c in cases if (c.group, c.is_fitted) == (f"NCCL {band}", is_fitted)]
    assert len(errors) >= 15 and median(errors) < 0.15


def test_training_and_exchanges_are_near_the_published_times(cases):
    mpt = [case for case in cases if case.name.startswith("MPT")]
    assert len(mpt) == 4 and all(case.fits and abs(case.error) < 0.1 for case in mpt)
    assert all(abs(case.error) < 0.35 for case in cases if case.group.startswith("Training"))
    assert all(abs(case.error) < 0.2 for case in cases if case.group.startswith("DeepEP"))


@pytest.mark.parametrize(
    "name",
    [*(f"low-latency on {8 << i}" for i in range(6)), *(f"normal on {8 << i}" for i in range(4))],
)
def test_a_dispatch_in_fp8_is_near_deepeps(cases, name):
    (case,) = (case for case in cases if (case.group, case.name) == ("Dispatch in fp8", name))
    assert abs(case.error) < 0.2


def test_servers_and_rings_come_in_the_published_order(cases):
    slow = [case for case in cases if "10GbE" in case.name]
    pairs = [
        (a, b)
        for a in slow
        for b in slow
        if a.name.split()[0] == b.name.split()[0] and a.published_s > 1.1 * b.published_s
    ]
    assert len(pairs) == 4 and all(a.predicted_s > 1.1 * b.predicted_s for a, b in pairs)


@pytest.mark.parametrize(
    ("ranks", "network", "options", "chosen"),
    [
        (8, "a100", "", ["ring LL", "ring Simple"]),
        (8, "h100", "", ["ring LL", "NVLS"]),
        (2, "h100", "", ["ring LL", "ring Simple"]),
        (128, "a100", "", ["tree LL", "ring Simple"]),
        (80, "h100", "", ["tree LL", "NVLSTree"]),
        (80, "h100", "--collective all-gather", ["ring LL", "ring Simple"]),
    ],
)
def test_the_choice_follows_the_size_and_the_machine(ranks, network, options, chosen):
    summary = nccl(ranks, network, "1K,2G", *options.split())
    assert [row["algorithm"] for row in summary["rows"]] == chosen
    assert summary["nccl_model"] and "a model of NCCL" in run("show", summary["file"]).stdout
    assert_no_link_is_above_its_rate(summary)


def test_rings_load_every_rail_and_meet_a_thin_uplink():
    summary = nccl(32, "a100", "4G")
    links = table(summary, "links")
    assert links["bytes"][links["kind"] == b"port"] == pytest.approx(2 * 31 / 32 * 4 * GIB / 8)
    assert summary["rows"][0]["bytes_sent"] == [2 * 31 * 4 * GIB // 32] * 32

    (thin,) = nccl(32, "a100", "4G", "--set", "nodes-per-rack=2,uplink-rate=10GB/s")["rows"]
    assert thin["time_s"] == pytest.approx(2 * 31 / 32 * 4 * GIB / 10e9, rel=0.01)
    assert thin["verdict"]["bound"] == "uplink"


@pytest.mark.parametrize("collective", ["all-reduce", "reduce-scatter", "all-gather", "all-to-all"])
@pytest.mark.parametrize("ranks", [1, 3, 11])
def test_with_arithmetic_it_gives_right_results_in_the_same_time(collective, ranks):
    job = (ranks, "h100", "1000,70000", "--collective", collective)
    computed, modelled = nccl(*job, "--device", "cpu")["rows"], nccl(*job)["rows"]
    assert [row["wrong"] for row in computed] == [0, 0]
    assert [row["time_s"] for row in computed] == pytest.approx([row["time_s"] for row in modelled])


@pytest.mark.parametrize(
    "layout",
    [
        "--zero 3 --clip 1",
        "--tensor-parallel 2 --pipeline-parallel 2",
        "--model tiny-moe --exchange nccl",
    ],
)
def test_it_trains_as_one_rank_does(layout):
    job = ("train", "--steps", 3, *QUICK, "--optimizer", "sgd")
    alone = result(*job, *re.sub(r"--(zero|\w+-parallel|exchange) \w+", "", layout).split())
    many = simulate(4, "h100", *job, "--sync", "nccl", "--device", "cpu", *layout.split())
    assert many["loss"] == pytest.approx(alone["loss"], rel=1e-4)
    assert many["bytes_sent_per_step"] > 0


@pytest.mark.parametrize(
    ("program", "syncs"), [(SYNCLAB, "direct,ring,auto,mpi"), (STANDIN, "direct,mpi,nccl")]
)
def test_an_all_to_all_is_sized_and_checked_as_nccl_tests_does(program, syncs):
    if not program.exists():
        pytest.skip("built without CUDA")
    bench = f"bench --collective all-to-all --sync {syncs} --sizes 32,100,1M -n 2".split()
    device = ("--device", "cuda" if program == STANDIN else "cpu")
    env = {"STANDIN_GPUS": "3", "STANDIN_NCCL_FOLDER": str(Path.cwd())}
    rows = result(*bench, *device, ranks=3, program=program, env=env)["rows"]
    assert {(row["bytes"], row["wrong"]) for row in rows} == {(96, 0), (1048560, 0)}
    assert all(row["busbw_gbs"] == pytest.approx(row["algbw_gbs"] * 2 / 3) for row in rows)
    assert rows[0]["bytes_sent"] == [64] * 3


def test_what_has_no_all_to_all_is_refused():
    assert "has no all-to-all" in refusal("bench", "--collective", "all-to-all", "--sync", "ps")
    assert "no schedule" in refusal("verify", "--collective", "all-to-all")


def write_log(ranks, rows, faster=1):
    lines = ["# Collective test starting: all_reduce_perf"]
    lines += [
        f"# Rank {r} Group 0 Pid 1 on n{r // 8} device {r % 8} [0x07] NVIDIA A100-SXM4-40GB"
        for r in range(ranks)
    ]
    for row in rows:
        figures = (
            row["time_s"] * 1e6 / faster,
            row["algbw_gbs"] * faster,
            row["busbw_gbs"] * faster,
        )
        half = "{:.2f} {:.2f} {:.2f} 0".format(*figures)
        lines.append(f"{row['bytes']} {row['bytes'] // 4} float sum -1 {half} {half}")
    Path(f"{ranks}.log").write_text("\n".join(lines))
    return "--from", f"{ranks}.log"


SIZES = ",".join(str(8 << shift) for shift in range(0, 29, 2))


def test_logs_give_back_the_network_that_made_them():
    settings = ("--set", "port-rate=80gbit,inside-rate=150GB/s,latency=11us")
    one, two, eight = (nccl(ranks, "a100", SIZES, *settings)["rows"] for ranks in (8, 16, 64))
    fit = result("calibrate", *write_log(8, one), *write_log(16, two), "--out", "fit.ini")
    assert (fit["port_bytes_per_s"], fit["latency_s"]) == pytest.approx((10e9, 11e-6), rel=0.03)
    assert {"port-rate", "inside-rate", "latency"}.isdisjoint(fit["undecided"])
    assert len(fit["points"]) == 30 and "device-memory = 40960M" in Path("fit.ini").read_text()
    predicted = nccl(64, "fit.ini", SIZES)["rows"]
    assert [row["time_s"] for row in predicted] == pytest.approx(
        [row["time_s"] for row in eight], rel=0.05
    )


def test_a_fit_says_what_it_cannot_decide_and_stays_within_hardware():
    log = write_log(8, nccl(8, "a100", SIZES)["rows"], faster=10)
    fit = result("calibrate", *log, "--out", "fit.ini")
    assert {"port-rate", "latency"} <= set(fit["undecided"])
    text = Path("fit.ini").read_text()
    assert "inside-rate = 300GB/s" in text and "inside-rate is held to the most" in text


def test_a_measured_profile_can_be_simulated():
    fit = result("calibrate", "--device-profile", "--threads", 1, "--out", "cpu.ini")
    assert {point["operation"].split()[0] for point in fit["points"]} == {
        "copy",
        "product",
        "attention",
    }
    assert simulate(1, "1gbit", "train", "--steps", 1, "--set", "device=cpu.ini")["step_s"] > 0
    assert "one rank" in refusal("calibrate", "--device-profile", "--out", "two.ini", ranks=2)
