"""Runs that end badly: promptly, with one message, and with a file that opens."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fault_campaign
import pytest
from fault_campaign import NCCL, TRAIN, Fault
from program import (
    BUILD,
    OVER_TCP,
    QUICK,
    ROOT,
    STANDIN,
    SYNCLAB,
    command,
    environment,
    messages,
    refusal,
    result,
    run,
    wait_until,
)

sandboxed = pytest.mark.skipif(not fault_campaign.can_run(), reason="needs user namespaces")
SERVERS = f"{TRAIN} --sync ps --placement dedicated"


@sandboxed
def test_a_few_faults_of_the_campaign():
    faults = [
        Fault(f"{SERVERS} --shards 3", "kill", 3, ranks=5),
        Fault(TRAIN, "kill", 0, "flushed"),
        Fault(f"{TRAIN} --sync mpi", "stop", 0),
        Fault(f"{SERVERS} --consistency async", "stop", 1),
        Fault(f"{TRAIN} --sync mpi", "terminate", 1, ranks=2),
        Fault(f"{TRAIN} --model tiny-moe", "cut", 0),
        Fault(TRAIN, "fill", 0, "flushed", ranks=2),
    ]
    if STANDIN.exists():
        faults += [Fault(NCCL[0], "kill", 1), Fault(NCCL[2], "stop", 3, ranks=4)]
    with ThreadPoolExecutor(4) as pool:
        endings = list(pool.map(fault_campaign.attempt, faults))
    pairs = zip(faults, endings, strict=True)
    assert not [f"{fault}\n{said}" for fault, (passed, said) in pairs if not passed]


@pytest.mark.parametrize(
    ("options", "late", "waiters", "place"),
    [
        ("--sync ring", 2, "ranks 0-1, 3", r"bucket 0 \(.*\)"),
        ("--sync mpi", 0, "ranks 1-3", "MPI_Allreduce"),
    ],
)
def test_a_chain_of_waits_is_blamed_on_the_rank_at_its_end(options, late, waiters, place):
    words = [*f"{TRAIN} {options}".split(), "--delay", f"{late}:1h", "--timeout", "1s"]
    line = refusal(*words, "--out", "run.h5", status=1, ranks=4)
    assert re.search(rf"1.00 s in step 0, {place}: {waiters} wait for rank {late}, last seen", line)
    shown = result("show", "run.h5")
    assert (shown["status"], f"synclab: {shown['error']}") == ("failed", line)


def test_a_lost_link_is_named_at_once_by_a_rank_that_only_listens():
    words = ["bench", "--sync", "unplugged", "--sizes", 4, "--delay", "1:1h", "--timeout", "1h"]
    env = OVER_TCP | {"UCX_TCP_PORT_RANGE": "27000-27099"}
    program = BUILD / "tests" / "faulty-synclab"
    line = refusal(*words, status=1, ranks=2, program=program, env=env, timeout=30)
    assert "rank 0 lost its connection to rank 1" in line


def test_every_communicator_is_freed_before_mpi_ends():
    words = [*TRAIN.split(), "--steps", 1, "--model", "tiny-moe", "--layers", 2]
    words += ["--sync", "mpi", "--exchange", "mpi", "--transport", "mpi"]
    done = run(*words, ranks=2, program=BUILD / "tests" / "faulty-synclab")
    assert re.findall(r"(\S+) communicators are left", done.stderr) == ["0", "0"]


def is_open_mpi_4():
    return ") 4." in subprocess.check_output(["mpirun", "--version"], text=True)


@pytest.mark.skipif(not is_open_mpi_4(), reason="a fault of Open MPI 4")
def test_one_host_skips_the_fence_in_which_mpirun_can_deadlock():
    words = command("bench", "--sizes", 4, "-n", 1, "--out", "run.h5", ranks=2)
    settings = environment({"OMPI_MCA_mpi_show_mca_params": "enviro"})
    done = subprocess.run(words, env=settings, capture_output=True, text=True, check=True)
    assert "async_mpi_finalize=true" in done.stderr


@sandboxed
@pytest.mark.skipif(not is_open_mpi_4(), reason="a fault of Open MPI 4")
def test_a_failed_job_removes_its_own_window_files_and_no_others():
    Path("rank").write_text(
        "touch /dev/shm/osc_sm.host.$(printf %x $OMPI_MCA_ess_base_jobid).0.9\n"
        f"exec {SYNCLAB} train --steps 0\n"
    )
    job = f"""mount -t tmpfs none /dev/shm && ip link set lo up && touch /dev/shm/osc_sm.host.1.0.9
              {ROOT}/scripts/mpirun -np 2 sh rank; ls /dev/shm"""
    settings = environment({"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin", "TMPDIR": os.getcwd()})
    words = [*fault_campaign.SANDBOX, "sh", "-c", job]
    done = subprocess.run(words, env=settings, capture_output=True, text=True, check=True)
    assert "--steps" in messages(done.stderr)[0]
    assert done.stdout.split() == ["osc_sm.host.1.0.9"]


@sandboxed
def test_a_simulation_that_fills_its_disk_says_so_and_does_not_crash():
    job = f"""mkdir disk && mount -t tmpfs -o size=1M none disk &&
              exec {SYNCLAB} simulate -np 8 --network 10gbit train --steps 100000 --out disk/a.h5"""
    words = [*fault_campaign.SANDBOX, "sh", "-c", job]
    done = subprocess.run(words, env=environment(), capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.splitlines()
    assert "free some space" in line


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_file_marked_interrupted(stop):
    words = command(*TRAIN.split(), "--steps", 10**8, "--out", "run.h5")
    with subprocess.Popen(words, env=environment(), text=True, stderr=subprocess.PIPE) as job:
        wait_until(lambda: Path("run.h5").exists() or job.poll() is not None)
        job.send_signal(stop)
        (line,) = messages(job.communicate(timeout=60)[1])
    assert (job.returncode, line.endswith(stop.name)) == (1, True)
    assert result("show", "run.h5")["status"] == "interrupted"
    assert os.listdir() == ["run.h5"]


@pytest.mark.parametrize(
    ("option", "text", "subject"),
    [
        ("--data", "{}" * 200, "the data"),
        ("--network", "port-rate = {}0gbit\n", "--network"),
        ("--model", "name,parameters,forward_ms,backward_ms\nonly,{}00,1,1\n", "--model"),
    ],
)
def test_ranks_compare_what_files_hold_and_not_their_names(option, text, subject):
    for name, digit in (("a", "1"), ("b", "1"), ("c", "2")):
        Path(name).write_text(text.replace("{}", digit))
    words = [word for name in "abc" for word in [":", "-np", 1, SYNCLAB, "train", option, name]]
    line = refusal(*words[4:], ranks=1)
    assert re.search(rf"disagree on {subject}: ranks 0-1 have .* checksum .*, rank 2 has ", line)


def test_divergence_fails_the_run_and_says_what_to_do():
    done = run("train", *QUICK, "--optimizer", "sgd", "--lr", "1e30", "--json", ranks=2)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "failed")
    (line,) = messages(done.stderr)
    assert "lower --lr" in line


def test_a_ucx_that_cannot_start_is_reported_once():
    assert "--transport mpi" in refusal("bench", status=1, ranks=2, env={"UCX_TLS": "nonsense"})
