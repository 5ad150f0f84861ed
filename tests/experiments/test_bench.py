import json

import pytest
from program import BUILD, messages, result, run

BRIEFLY = ("-n", 3, "-w", 1)
M = 3 << 20


def test_bytes_and_bandwidths_follow_the_formulas():
    rows = result("bench", "--sync", "ring,ps,tree,mpi", "--sizes", M, *BRIEFLY, ranks=3)["rows"]
    ring, ps, tree, mpi = rows
    assert ring["bytes_sent"] == ring["bytes_received"] == ps["bytes_sent"] == [2 * M * 2 // 3] * 3
    assert sum(tree["bytes_sent"]) == 2 * 2 * M
    assert mpi["bytes_sent"] is None  # the library's traffic is not seen, so none is claimed
    for row in rows:
        assert row["wrong"] == 0
        assert row["algbw_gbs"] == pytest.approx(M / row["time_s"] / 1e9)
        assert row["busbw_gbs"] == pytest.approx(row["algbw_gbs"] * 2 * 2 / 3)


def test_dedicated_servers_sit_out_the_other_backends():
    options = ["--sync", "ps,ring,mpi", "--placement", "dedicated", "--shards", 2, "--sizes", "3K"]
    summary = result("bench", *options, *BRIEFLY, ranks=5)
    ps, ring, mpi = summary["rows"]
    assert summary["workers"] == 3
    assert ps["bytes_sent"] == [3072] * 3 + [3 * 3072 // 2] * 2
    assert ring["messages_sent"] == [4, 4, 4, 0, 0]
    assert ps["wrong"] == ring["wrong"] == mpi["wrong"] == 0


def test_the_table_has_nccl_tests_columns_and_ranges():
    lines = run("bench", "-b", 8, "-e", "1K", "-f", 8, *BRIEFLY, ranks=2).stdout.splitlines()
    header = next(line for line in lines if "busbw" in line).split()[1:10]
    assert " ".join(header) == "size count type redop root time algbw busbw #wrong"
    rows = [line.split() for line in lines if not line.startswith("#")]
    assert [row[:2] for row in rows] == [["8", "2"], ["64", "16"], ["512", "128"]]


def test_a_delayed_rank_is_named():
    options = ["--sync", "ring,ps,mpi", "--sizes", "1K", "--delay", "1:50ms", "-n", 5, "-w", 0]
    for row in result("bench", *options, ranks=2)["rows"]:
        assert row["late_rank"] == 1
        assert row["skew_s"] > 0.04 > row["transfer_s"]


def test_a_wrong_backend_fails_the_run():
    program = BUILD / "tests" / "faulty-synclab"
    options = ["--sync", "ring,forgetful", "--sizes", 400, *BRIEFLY, "--json"]
    done = run("bench", *options, ranks=2, program=program)
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["status"]) == (1, "failed")
    assert [row["wrong"] for row in summary["rows"]] == [0, 50 * 4]
    assert "wrong" in messages(done.stderr)[0]


@pytest.mark.parametrize("method", ["mpi", "bare"])
def test_the_plain_program_of_make_peers_passes_its_own_check_of_the_sums(method):
    done = run(method, 3, 1, 4, 4100, ranks=2, program=BUILD / "plain-all-reduce")
    assert done.returncode == 0, done.stderr
    assert list(json.loads(done.stdout)) == ["4", "4100"]


@pytest.mark.parametrize("transport", ["ucx", "mpi"])
def test_more_operations_than_an_mpi_tag_can_count(transport):
    options = ["--sync", "ring,ps", "--sizes", 8, "-n", 1, "-w", 33_000, "--mapped", "off"]
    summary = result("bench", *options, "--transport", transport, ranks=2)
    assert [row["wrong"] for row in summary["rows"]] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", [[], ["--mapped", "off"], ["--transport", "mpi", "--mapped", "off"]]
)
def test_more_than_two_gibibytes(path):
    options = ["--sync", "ring,tree,ps,mpi", "--sizes", 4 * (2**29 + 1), "-n", 1, "-w", 0]
    assert [row["wrong"] for row in result("bench", *options, *path, ranks=2)["rows"]] == [0] * 4
