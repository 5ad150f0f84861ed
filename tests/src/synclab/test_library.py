"""Job and Communicator, from programs that use nothing else of ours."""

import re
from pathlib import Path

import h5py
import pandas as pd
import pytest
import synclab
from program import BUILD, OVER_TCP, STANDIN, result, run
from synclab.report import write_report

AGAINST_MPI = BUILD / "tests" / "library-against-mpi"
BACKENDS = ["ps", "ring", "rings", "tree", "binomial", "doubling", "halving", "direct"]
BACKENDS += ["hierarchical", "auto", "mpi"]


def case(name, sync="ring", ranks=2):
    return run(name, sync, ranks=ranks, program=BUILD / "tests" / "library-cases")


def assert_agrees_with_mpi(ranks, *arguments, program=AGAINST_MPI, env=None):
    done = run(*arguments, "run.h5", ranks=ranks, program=program, env=env)
    assert (done.returncode, done.stdout.splitlines()) == (0, ["0 wrong"] * ranks), done.stderr
    assert result("show", "run.h5")["status"] == "complete"


@pytest.mark.parametrize(("seed", "sync"), list(enumerate(BACKENDS)))
def test_every_backend_agrees_with_mpi(seed, sync):
    transport, ranks_per_node = ("ucx", "mpi")[seed % 3 == 2], (0, 2)[seed % 4 == 3]
    assert_agrees_with_mpi(3 + seed % 3, seed, 90, sync, transport, "cpu", ranks_per_node)


@pytest.mark.parametrize(("ranks", "sync"), [(1, "ps"), (1, "auto"), (2, "auto"), (4, "ps")])
def test_so_they_do_alone_and_over_tcp(ranks, sync):
    assert_agrees_with_mpi(ranks, 20 + ranks, 90, sync, "ucx", "cpu", 0, env=OVER_TCP)


@pytest.mark.skipif(not STANDIN.exists(), reason="run `make cuda-toolkit` first")
@pytest.mark.parametrize(("seed", "sync"), [(1, "ps"), (2, "auto"), (3, "nccl"), (4, "mpi")])
def test_so_they_do_on_gpus(seed, sync):
    env = {"STANDIN_GPUS": "3", "STANDIN_NCCL_FOLDER": ".", "STANDIN_SEED": str(seed)}
    env |= {"UCX_NET_DEVICES": "lo", "NCCL_LAUNCH_ORDER_IMPLICIT": "1"}
    program = STANDIN.with_name(AGAINST_MPI.name)
    assert_agrees_with_mpi(3, seed, 45, sync, "ucx", "cuda", 0, program=program, env=env)


@pytest.mark.parametrize("sync", ["ps", "ring", "auto"])
def test_integers_and_bf16_are_summed_and_anything_is_broadcast(sync):
    assert case("types", sync, 3).stdout.splitlines() == [f"{3 * 2**60 + 3} 4040 1.5"] * 3


def test_the_result_file_has_every_call_and_its_traffic():
    case("types", "ring", 3)
    rows = result("show", "run.h5")["rows"]
    assert [(row["operation"], row["bytes"], row["calls"]) for row in rows] == [
        ("all-reduce", 2002, 3),
        ("all-reduce", 800_000, 3),
        ("broadcast", 24, 3),
    ]
    assert all(row["time_s"] > 0 for row in rows)
    with h5py.File("run.h5") as file:
        # A ring of 3 sends a sum 4 times; a broadcast scatters two thirds and gathers twice.
        assert 0 < file["traffic/bytes"][:].sum() - 4 * 802_002 <= 16 + 48
    assert len(synclab.load("run.h5").operations) == 9
    assert "all-reduce" in run("show", "run.h5").stdout
    found = result("explain", "run.h5")
    assert found["step_s"] == max(row["time_s"] for row in rows)
    assert sum(part["time_s"] for part in found["critical_path"]) == pytest.approx(
        found["step_s"], rel=0.01
    )
    write_report([Path()], Path("report"))
    medians = pd.read_csv("report/library-medians.csv")
    assert sorted(medians.time_s) == pytest.approx(sorted(row["time_s"] for row in rows))


def test_a_refusal_names_its_cause_and_leaves_the_job_usable():
    done = case("refusals")
    assert done.returncode == 0, done.stderr
    causes = ["not 'rnig'", "'.'", "needs a GPU", "sums float", "has no GPU", "2 blocks of 12"]
    causes += ["root must be", "more than 3", "sum 2", "is closed"]
    assert [done.stdout.count(cause) for cause in causes] == [2] * len(causes), done.stdout


@pytest.mark.parametrize("name", ["small-sizes", "large-sizes"])
def test_ranks_with_other_sizes_get_an_error(name):
    assert "must use the same sizes" in case(name).stdout


@pytest.mark.parametrize("sync", ["ps", "ring"])
def test_a_rank_that_does_not_come_is_named_and_the_file_says_so(sync):
    error, again = case("absent", sync).stdout.splitlines()[:2]
    assert re.match(r"no progress for 1.00 s in all-reduce: rank 0 waits for rank 1", error)
    shown = result("show", "run.h5")
    assert (again, shown["status"], shown["error"]) == (error, "failed", error)


def test_large_messages_arrive_whole_or_are_refused():
    lines = case("messages").stdout.splitlines()
    sums = [str(n * (n + 1) // 2) for n in (0, 4 << 20, 10_000_001)]
    assert [line for line in lines if line.isdigit()] == sums
    assert any("must use the same sizes" in line for line in lines)


def test_a_job_that_is_open_at_a_successful_exit_is_closed():
    assert case("exits").returncode == 0
    assert result("show", "run.h5")["status"] == "complete"


def test_communicators_that_are_let_go_make_room_for_others():
    printed = case("splits").stdout
    assert (printed.count("kept 9"), printed.count("which is the most")) == (2, 2)


def test_dedicated_servers_sum_for_the_world_and_for_its_parts():
    done = case("servers", "ps", 12)
    total = 45 * 2**40 + 10
    assert done.stdout.splitlines() == [f"{total} {total} 5"] * 10, done.stderr
    pairs = synclab.load("run.h5").traffic
    assert pairs[pairs.dst >= 10]["bytes"].sum() == pairs["bytes"].sum() / 2 == 10 * 800_004


def test_it_takes_no_signal_and_prints_nothing():
    done = case("signals")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
