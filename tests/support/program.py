"""Runs the built programs as a user would."""

import functools
import json
import os
import re
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("SYNCLAB_BUILD", "build")
SYNCLAB = BUILD / "synclab"
STANDIN = BUILD / "tests" / "standin" / "synclab"
MPIRUN = ROOT / "scripts" / "mpirun"

OVER_TCP = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
HOSTILE_NAME = "=1+1 <b>_50%$(x);"
QUICK = ["--batch", 4, "--seq", 16]


def command(*arguments, ranks=None, program=SYNCLAB):
    launcher = [] if ranks is None else [MPIRUN, "-np", ranks]
    return [str(word) for word in [*launcher, program, *arguments]]


def environment(more=None):
    return {
        **os.environ,
        "OMPI_MCA_btl": "^tcp,openib,uct,ofi",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_WAIT_POLICY": "passive",  # on models this small, threads would mostly spin
        "PYTHONDONTWRITEBYTECODE": "",  # or every process would compile PyTorch anew
        **(more or {}),
    }


def run(*arguments, env=None, timeout=120, **how):
    return subprocess.run(
        command(*arguments, **how),
        env=environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
    )


def result(*arguments, **how):
    """The JSON of a run that must succeed."""
    done = run(*arguments, "--json", **how)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@functools.cache
def can_shape():
    return run("shape", "-np", 1, "--network", "1gbit", "doctor").returncode == 0


def help_of(*words, columns=120):
    done = run(*words, "--help", env={"COLUMNS": str(columns)})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def listed_commands():
    return re.findall(r"^  ([a-z]+)  ", help_of(), re.M)


def messages(stderr):
    """The program's own lines, without the launcher's."""
    return [line for line in stderr.splitlines() if line.startswith("synclab: ")]


def refusal(*arguments, status=2, **how):
    """The one line of a run that must fail."""
    done = run(*arguments, **how)
    assert done.returncode == status, done.stderr
    (line,) = messages(done.stderr)
    return line
