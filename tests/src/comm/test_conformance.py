"""The transport conformance suite of transport_test.cpp, on real ranks."""

import pytest
from program import BUILD, OVER_TCP, result, run


@pytest.mark.parametrize(
    ("fabric", "env"), [("ucx", {}), ("ucx", OVER_TCP), ("mpi", {})], ids=["shm", "tcp", "mpi"]
)
def test_the_suite_passes(fabric, env):
    program = BUILD / "tests" / "unit"
    done = run(f"--fabric={fabric}", "--gtest_brief=1", ranks=4, program=program, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("[  PASSED  ]") == 4
    assert "] 0 tests" not in done.stdout


@pytest.mark.parametrize(
    ("options", "env", "path"),
    [
        ([], {}, "mapped"),
        (["--transport", "mpi"], {}, "mapped"),
        (["--mapped", "off"], {}, "messages"),
        (["--ranks-per-node", 2], {}, "mapped and messages"),
        ([], OVER_TCP, "messages"),
    ],
)
def test_every_backend_is_right_on_the_path_that_was_asked_for(options, env, path):
    bench = [
        "bench",
        "--sync",
        "ring,tree,doubling,halving,auto,ps",
        "--sizes",
        "0,4,12,20,6M",
        "-n",
        2,
        "-w",
        1,
    ]
    summary = result(*bench, *options, ranks=4, env=env)
    assert summary["memory_path"] == path
    assert [row["wrong"] for row in summary["rows"]] == [0] * 30
