import os
from pathlib import Path

import h5py
import pytest
from program import QUICK, SYNCLAB, refusal, result, run

BAD_INPUT = [
    (["train", "--syncs", "ring"], "unknown option '--syncs'; did you mean --sync?"),
    (["train", "--ste", "5"], "unknown option '--ste'"),
    (["bench", "--steps", "5"], "unknown option '--steps'"),
    (["train", "ring"], "unexpected word 'ring'"),
    (["train", "--steps"], "steps"),
    (["train", "--out", "--json"], "out"),
    (["train", "--sync", "rnig"], "unknown backend 'rnig'; choose ps, ring, rings"),
    (["train", "--sync", "ring,ps"], "train takes one backend"),
    (["train", "--model", "huge"], "unknown model 'huge'; choose tiny, small, 1b"),
    (["train", "--steps", "-1"], "--steps: expected a whole number from 1"),
    (["train", "--batch=-4"], "--batch: expected a whole number from 1"),
    (["train", "--lr", "nan"], "--lr: expected a number"),
    (["train", "--bucket", "0"], "--bucket: expected at least"),
    (["train", "--timeout", "5"], "--timeout: expected a time with its unit"),
    (["train", "--delay", "7:1ms"], "--delay: expected a whole number from 0 to 0"),
    (["train", "--data", "missing.txt"], "'missing.txt': No such file"),
    (["train", "--data", "empty.txt"], "'empty.txt' is empty"),
    (["train", "--data", ""], "--data: expected FILE|DIR"),
    (["train", "--data", "text.txt", "--out", "text.txt", "--overwrite"], "also the --data file"),
    (["train", "--sync", "ps", "--shards", "2"], "more shards than the 1 rank"),
    (["train", "--sync", "ps", "--placement", "dedicated"], "no rank to be a worker"),
    (["train", "--out", "empty.txt/run.h5"], "cannot write in the folder 'empty.txt'"),
    (["train", "--out", "/proc/run.h5"], "cannot write in the folder '/proc'"),
    (["train", "--out", ".", "--overwrite"], "not a regular file"),
    (["train", "--seq", "1000000"], "of memory"),
    (["train", "--config", "missing.ini"], "cannot read the config file"),
    (["bench", "-n", "-3"], "--iterations: expected a whole number"),
    (["bench", "--sizes", "6"], "4-byte floats"),
    (["bench", "--sizes", "4T"], "of memory"),
    (["bench", "-b", "1M", "-e", "1K"], "--max-bytes: expected at least 1.00 MiB"),
    (["bench", "-f", "1"], "factor"),
    (["simulate", "-np", 2, "--network", "1gbit", "train", "--server-device", "cpu"], "nothing"),
    (["shape", "-np", 2, "--network", "1gbit", "plan"], "the command is missing"),
    (["show"], "needs a result file"),
    (["show", "empty.txt"], "cannot read 'empty.txt' as a result"),
    (["trian"], "unknown command 'trian'"),
    ([], "no command given"),
]


@pytest.mark.parametrize(("arguments", "cause"), BAD_INPUT, ids=lambda value: str(value)[:40])
def test_bad_input_gives_one_line_and_leaves_nothing(arguments, cause):
    Path("empty.txt").touch()
    Path("text.txt").write_text("text " * 99)
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert sorted(os.listdir()) == ["empty.txt", "text.txt"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--nonsense"], "unknown option"),
        (["train", "--sync", "ps", "--shards", 4], "more shards than the 3 ranks"),
        (["train", "--out", "/proc/run.h5"], "cannot write"),
        (["nonsense"], "unknown command"),
    ],
)
def test_many_ranks_say_it_once(arguments, cause):
    assert cause in refusal(*arguments, ranks=3)


def test_bad_input_on_one_rank_alone_is_reported():
    others = [":", "-np", 1, SYNCLAB, "train", "--data", "missing.txt"]
    assert "missing.txt" in refusal("train", *others, ranks=2)


def test_ranks_that_disagree_are_told_so():
    others = [":", "-np", 2, SYNCLAB, "bench", "--sizes", 4 * 409_598]
    line = refusal("bench", "--sizes", 4 * 409_600, *others, ranks=1)
    assert "disagree on --sizes: rank 0 has 1638400, ranks 1-2 have 1638392" in line


def test_another_mpis_launcher_is_recognised():
    assert "believes that it is alone" in refusal("train", env={"PMI_SIZE": "4", "PMI_RANK": "0"})
    quiet = run("train", env={"PMI_SIZE": "4", "PMI_RANK": "1"})
    assert (quiet.returncode, quiet.stderr) == (2, "")


def config_of(text, *arguments, encoding="utf-8"):
    Path("run.ini").write_bytes(text.encode(encoding))
    with h5py.File(result("train", "--config", "run.ini", *QUICK, *arguments)["file"]) as file:
        return dict(file["config"].attrs)


def test_the_command_line_wins_over_the_config_file():
    config = config_of("sync = tree\nsteps = 9\nsizes = 1K\n[bench]\nseed = 4\n", "--steps", 1)
    assert (config["sync"], config["steps"], config["seed"]) == ("tree", 1, 1)


def test_a_config_file_from_windows_reads_the_same():
    text = '; mine\r\n[Train]\r\nSync = "PS"  # why\r\nSTEPS: 2\r\nweight_decay = 0.5\r\n'
    config = config_of(text, encoding="utf-16")
    assert (config["sync"], config["steps"], config["weight-decay"]) == ("ps", 2, 0.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nstpes = 3", "'run.ini' line 2: unknown key 'stpes'; did you mean --steps?"),
        ("steps = -3", "'run.ini' line 1 (steps): expected a whole number"),
        ("steps = 3\nsteps = 4", "already set to '3'"),
        ("overwrite =", "expected on or off"),
    ],
)
def test_a_bad_config_line_is_named(text, cause):
    Path("run.ini").write_text(text)
    assert cause in refusal("train", "--config", "run.ini")


def test_list_names_what_the_options_take():
    catalogue = result("list")
    assert {"ps", "ring", "tree", "mpi"} <= {entry["name"] for entry in catalogue["sync"]}
    assert "194,482,944" in run("list").stdout
    assert run("--version").stdout.startswith("synclab 0.")
