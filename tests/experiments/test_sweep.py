"""`synclab sweep`: from a study file to a folder with each run exactly once."""

import fcntl
import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import h5py
import pytest
from program import HOSTILE_NAME, SYNCLAB, command, environment, refusal, result, run, wait_until

SIMULATED = "command = bench\nlauncher = simulate\nnetwork = 1gbit\nsizes = 4K\nn = 1\nw = 0\n"
ENDLESS = "[case endless]\nn = 100000000\n"


def study(text, name="study.ini"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def planned(text, *more):
    done = run("sweep", study(text), "--dry-run", *more)
    assert done.returncode == 0, done.stderr
    return [shlex.split(line) for line in done.stdout.splitlines()]


def values(commands, option):
    return [words[words.index(option) + 1] if option in words else None for words in commands]


def stamps(folder="out"):
    return {p.name: (p.stat().st_ino, p.stat().st_mtime_ns) for p in Path(folder).glob("*.h5")}


def configs(*keys):
    found = []
    for path in Path("out").glob("*.h5"):
        with h5py.File(path) as file:
            assert file.attrs["status"] == "complete"
            found.append(tuple({**file["config"].attrs, **file.attrs}[key] for key in keys))
    return sorted(found)


def start(*arguments):
    words = command("sweep", *arguments, "--out", "out")
    return subprocess.Popen(words, env=environment(), stderr=subprocess.PIPE, text=True)


def runs_under_way():
    return subprocess.run(["pgrep", "-f", f"{Path.cwd()}/out/running"], check=False).returncode == 0


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("steps = 1, 3..5, 8..32 x2", "1 3 4 5 8 16 32"),
        ("steps = 2:4", "2 3 4"),
        ("lr = 0.1..0.3 +0.1", "0.1 0.2 0.3"),
        ("bucket = tensor, 256K..4M*4", "tensor 256K 1M 4M"),
        ("jitter = 0..1s +500ms", "0us 500ms 1s"),
        ("network = 100mbit..10gbit x10", "100mbit 1gbit 10gbit"),
        ("delay = 0:1ms..4ms x2", "0:1ms 0:2ms 0:4ms"),
        ("delay = 0:1ms,1:2ms | 1:5ms", "0:1ms,1:2ms 1:5ms"),
        ('SYNC: "ring , tree,"  # as typed', "ring tree"),
    ],
)
def test_a_line_stands_for_its_list_and_ranges(line, expected):
    option = "--" + line.replace(":", " ").split()[0].lower()
    assert values(planned(f"ranks = 2\n{line}\n"), option) == expected.split()


def test_dedicated_servers_come_on_top_of_the_workers():
    text = SIMULATED + "workers = 2, 5\n[case ring]\n[case Servers]\nsync = ps\n"
    text += "placement = dedicated\nshards = 1, workers/2\n[exclude]\nworkers = 2\nshards = 1\n"
    assert result("sweep", study(text), "--out", "out")["completed"] == 5
    assert configs("name", "workers", "ranks") == [
        ("Servers", 2, 3),
        ("Servers", 5, 6),
        ("Servers", 5, 8),
        ("ring", 2, 2),
        ("ring", 5, 5),
    ]


def test_repeats_take_turns_and_have_their_own_seeds():
    commands = planned("sync = ring, tree, ps\nrepeats = 3\n")
    assert " ".join(values(commands, "--sync")) == "ring tree ps ps tree ring ring tree ps"
    assert "".join(values(commands, "--seed")) == "111222333"
    assert values(planned("seed = 7\nrepeats = 2\n"), "--seed") == ["7", "7"]
    assert os.listdir() == ["study.ini"]


def test_a_key_goes_to_the_commands_that_take_it():
    commands = planned("command = train, bench\nsteps = 1, 2\nsizes = 4,8\n")
    assert values(commands, "--steps") == ["1", "2", None]
    assert values(commands, "--sizes") == [None, None, "4,8"]


@pytest.mark.parametrize(
    ("launcher", "head"),
    [
        ("mpirun", ["mpirun", "-np", "3", "--hostfile", "{}/hosts"]),
        ("srun", ["srun", "--ntasks", "3", "--nodelist", "localhost"]),
    ],
)
def test_a_hostfile_and_further_arguments_reach_the_launcher(launcher, head):
    Path("hosts").write_text("localhost slots=4\n")
    text = "ranks = 3\nhostfile = hosts\nlauncher-args = -x 'A=b c,d'\n"
    (words,) = planned(text, "--launcher", launcher, "--", "--bind-to", "none")
    assert words[:5] == [word.format(Path.cwd()) for word in head]
    end = words.index("train")
    assert words[end - 5 : end] == ["-x", "A=b c,d", "--bind-to", "none", str(SYNCLAB.resolve())]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "sets nothing"),
        ("sinc = ring", "line 1: unknown key 'sinc'; did you mean sync?"),
        ("sync = ring, rang", "line 1 (sync): unknown backend 'rang'"),
        ("ranks = 2\ntransport = ucx, tcp", "line 2 (transport): expected ucx or mpi"),
        ("ranks = 4, 2\nsync = ps\nshards = 3", "at the point 'ranks=2'"),
        ("ranks = 2\nworkers = 2", "workers or ranks, not both"),
        ("launcher = simulate\nnetwork = 1gbit\nsync = ring, mpi", "cannot be simulated"),
        ("launcher = shape", "needs a line such as 'network"),
        ("launcher = qsub", "expected mpirun, srun, shape or simulate"),
        ("sizes = 4", "an option of 'bench'"),
        ("data = absent.txt", "absent.txt"),
        ("hostfile = absent", "absent"),
        ("steps = 8..2", "never gets from"),
        ("steps = 1..9 x1", "never gets from"),
        ("bucket = 1K..1M", "needs a factor or a step"),
        ("steps = 1..99999999999", "up to 10000 values"),
        ("steps = 1..999\nseq = 1..999\nbatch = 1..999", "more than 10000 points"),
        ("steps = 2, 2", "listed twice"),
        ("steps = 1\nsteps = 2", "already set"),
        ("ranks = 2\ndelay = 1:5ms, 1:9ms", "separate its values with |"),
        ("sync = ps\nshards = workers/2", "needs a line that sets workers"),
        ("steps = 1, 2\n[exclude]\nsteps = 3", "line 2: no point has"),
        ("steps = 1\n[exclude]\nseq = 128", "leaves no point"),
        ("steps = 1\n[exlude]\nsteps = 1", "unknown section"),
        ("[case a]\nrepeats = 2", "whole study"),
        ("out = a.h5", "cannot set out"),
    ],
)
def test_a_bad_point_is_refused_before_any_starts(text, said):
    assert said in refusal("sweep", study(text + "\n"), "--out", "out")
    assert not Path("out").exists()


def test_a_second_call_runs_only_what_is_missing_or_changed():
    network = Path(study("port-rate = 1gbit\n", "in/net.ini"))
    text = SIMULATED.replace("1gbit", "net.ini, 2gbit") + "ranks = 2\nsync = ring, tree\n"

    def new_runs(text):
        return result("sweep", study(text, "in/study.ini"), "--out", "out")["completed"]

    assert new_runs(text) == 4
    before = stamps()
    assert new_runs(text.replace("4K", "4096").replace("ring, tree", "TREE,ring")) == 0
    assert stamps() == before

    network.write_text("port-rate = 3gbit\n")
    assert new_runs(text) == 2
    assert (len(stamps()), len(stamps("out/superseded"))) == (4, 2)
    network.write_text("port-rate = 1gbit\n")
    assert new_runs(text) == 0
    assert stamps() == before

    os.truncate(Path("out", min(before)), 1000)
    assert new_runs(text + "repeats = 2\n") == 5
    assert len(configs("seed")) == 8


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_sweep_that_is_killed_goes_on_where_it_was(stop):
    name = study(SIMULATED + "ranks = 2..6\nsync = ring, ps\nrepeats = 2\n")
    with start(name) as sweep:
        wait_until(lambda: len(stamps()) >= 6)
        sweep.send_signal(stop)
        assert sweep.wait() != 0
    before = stamps()
    assert len(before) < 20

    tally = result("sweep", name, "--out", "out")
    assert (tally["kept"], tally["completed"]) == (len(before), 20 - len(before))
    assert stamps().items() >= before.items()
    expected = [(r, sync, seed) for r in range(2, 7) for sync in ("ps", "ring") for seed in (1, 2)]
    assert configs("ranks", "sync", "seed") == expected


def test_the_ranks_do_not_outlive_a_killed_sweep():
    name = study("command = bench\nranks = 2\nsizes = 4\n" + ENDLESS)
    words = command("sweep", name, "--out", Path.cwd() / "out")
    with subprocess.Popen(words, env=environment()) as sweep:
        wait_until(lambda: list(Path("out").glob("running/*.h5")))
        assert runs_under_way()
        sweep.kill()
    wait_until(lambda: not runs_under_way())


def test_a_folder_serves_one_sweep_and_one_study():
    name = study(SIMULATED + "ranks = 2\n[case quick]\n" + ENDLESS)
    with start(name) as first:
        wait_until(lambda: stamps() and list(Path("out").glob("running/endless*.h5")))
        before = stamps()
        assert "another sweep is running" in refusal("sweep", name, "--out", "out")
        assert list(Path("out").glob("running/endless*.h5"))
        first.terminate()
        assert "1 of 2 runs complete" in first.stderr.read()
    other = study(SIMULATED, "other.ini")
    assert "holds the results of 'study.ini'" in refusal("sweep", other, "--out", "out")
    assert stamps() == before
    with open("out/.sweep.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_failed_or_timed_out_run_is_recorded_and_the_sweep_goes_on():
    text = SIMULATED + "ranks = 2\ntime-limit = 2s\n" + ENDLESS
    text += "[case stuck]\ndelay = 1:5s\ntimeout = 1s\n[case fine]\n"
    done = run("sweep", study(text), "--out", "out", "--json", "--jobs", 1)
    assert done.returncode == 1
    assert "[3/3] fine (about 0:00:0" in done.stderr
    endless, stuck = (Path(log).read_text() for log in json.loads(done.stdout)["failure_logs"])
    assert endless.startswith("timed out: ")
    assert stuck.startswith("failed: no progress")
    assert configs("name") == [("fine",)]


@pytest.mark.parametrize(
    ("second", "jobs", "together"),
    [
        ("", 2, True),
        ("", 1, False),
        ("launcher = mpirun\n", 2, False),
        ("device = cpu\nthreads = 2\n", 2, False),
    ],
)
def test_only_simulated_runs_go_side_by_side_and_only_on_free_cores(second, jobs, together):
    text = SIMULATED + "ranks = 2\n" + ENDLESS + "[case second]\n" + second
    with start(study(text), "--jobs", jobs) as sweep:
        wait_until(lambda: list(Path("out").glob("running/endless*.h5")))
        if together:
            wait_until(stamps)
        sweep.terminate()
        said = sweep.stderr.read()
    assert ("[2/2] second" in said) == together
    assert f"{int(together)} of 2 runs complete" in said


def test_runs_side_by_side_give_the_same_results_and_all_end_with_the_sweep():
    name = study(SIMULATED + "ranks = 2..5\nsync = ring, ps\n")
    times = []
    for jobs in (1, 3):
        assert result("sweep", name, "--out", jobs, "--jobs", jobs)["completed"] == 8
        files = sorted(Path(str(jobs)).glob("*.h5"))
        times.append([result("show", file)["rows"][0]["time_s"] for file in files])
    assert times[0] == times[1] and len(set(times[0])) > 3

    name = study(SIMULATED + "ranks = 2, 3\n" + ENDLESS)
    words = command("sweep", name, "--out", Path.cwd() / "out", "--jobs", 2)
    with subprocess.Popen(words, env=environment()) as sweep:
        wait_until(lambda: len(list(Path("out").glob("running/*.h5"))) == 2)
        sweep.terminate()
    assert not runs_under_way()
    assert "--jobs" in refusal("sweep", name, "--jobs", 0)


def test_a_case_that_takes_one_value_of_an_axis_stays_on_that_axis():
    text = SIMULATED + "ranks = 2, 3\n[case a]\nranks = 2\n[case a]\nranks = 3\nsync = tree\n"
    names = [Path(out).name.rpartition("-")[0] for out in values(planned(text), "--out")]
    assert names == ["a_ranks=2_r0", "a_ranks=3_r0"]


def test_a_name_stays_text_in_commands_and_in_the_slurm_script():
    name = f"{HOSTILE_NAME} '\"`touch x`"
    text = f"command = bench\nranks = 2\nsizes = 4\nname = {name}\n"
    text += "[slurm]\ntime = 0:10:00\nexclusive = yes\ncomment = a b\n"
    line = run("sweep", study(text, f"{HOSTILE_NAME}.ini"), "--dry-run").stdout
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], text=True)
    assert values([words.splitlines()], "--name") == [name]

    run("sweep", f"{HOSTILE_NAME}.ini", "--slurm", "job.sh", "--out", "out")
    directives = {"--ntasks=2", "--time=0:10:00", "--exclusive", '--comment="a b"'}
    assert {f"#SBATCH {line}" for line in directives} <= {*Path("job.sh").read_text().splitlines()}
    subprocess.run([Path("job.sh").resolve()], cwd="/", env=environment(), check=True)
    assert configs("name", "kind") == [(name, "measured")]
    assert sorted(os.listdir()) == [f"{HOSTILE_NAME}.ini", "job.sh", "out"]
    assert "is not a sweep's script" in refusal("sweep", study(text), "--slurm", "study.ini")


@pytest.mark.parametrize("folder", ["tiny-moe", "a100", "1gbit", "balanced"])
def test_a_folder_that_is_named_after_a_preset_keeps_its_runs(folder):
    lines = "launcher = simulate\nnetwork = a100, 1gbit\nmodel = tiny-moe\nrouting = balanced\n"
    study(lines + "steps = 1\nlayers = 1\nseq = 8\n")
    assert [result("sweep", "study.ini", "--out", folder)["kept"] for _ in range(2)] == [0, 2]


def test_a_flag_that_the_config_file_would_turn_on_again_is_refused():
    Path("base.ini").write_text("sync = ps\nstagger = on\n")
    study(SIMULATED + "config = base.ini\nstagger = off, on\n")
    assert "cannot turn off stagger" in refusal("sweep", "study.ini", "--dry-run")


@pytest.mark.parametrize("more", ["sync = ring, tree\n", "repeats = 2\n"])
def test_runs_that_would_resume_from_each_other_are_refused(more):
    text = "checkpoint = saved\nresume = on\n"
    assert run("sweep", study(text), "--dry-run").returncode == 0
    assert "several runs would have checkpoint = 'saved'" in refusal("sweep", study(text + more))


def test_untried_runs_come_before_one_that_failed():
    text = SIMULATED + "ranks = 2\n[case stuck]\ndelay = 1:5s\ntimeout = 1s\n"
    run("sweep", study(text), "--out", "out")
    done = run("sweep", study(text + "[case new]\n"), "--out", "out")
    assert "[1/2] new" in done.stderr and "[2/2] stuck" in done.stderr


def test_srun_is_told_the_nodes_and_cores_of_each_point(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "4")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    text = "launcher = srun\nranks = 2, 4, 5, 8\n"
    assert values(planned(text), "--nodes") == ["1", "1", "2", "2"]
    assert values(planned(text), "--cpus-per-task") == ["8"] * 4

    Path("hosts").write_bytes(b"\xef\xbb\xbfa slots=3 # first\r\n\r\nb\tslots = 3\r\nc\nc\nc")
    commands = planned(text, "--hostfile", "hosts")
    assert values(commands, "--nodelist") == ["a", "a,b", "a,b", "a,b,c"]
    assert values(commands, "--ntasks-per-node") == ["2", "3", "3", "3"]
    too_many = study("launcher = srun\nranks = 10\nhostfile = hosts\n")
    assert "10 slots" in refusal("sweep", too_many, "--dry-run")
