"""How `make gpu-check` keeps its score and its limits, with scripts in place of the programs."""

import json
import sys
from pathlib import Path

import pytest
from program import MPIRUN, ROOT, run

PEERS = ROOT / "experiments" / "peers"
TRAINED = {"step_s": 0.1, "tokens_per_s": 1000, "mfu": 0.4, "parameters": 7, "loss": [1.0]}
PROFILE = {"peak_bytes": 3 << 30, "shares": {"products": 0.75, "other": 0.25}}


def script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)


def prints(summary):
    return f"echo '{json.dumps(summary)}'"


def refuses(pattern, why):
    return f'case "$*" in {pattern}) echo "synclab: {why}" >&2; exit 2;; esac\n'


@pytest.fixture(autouse=True)
def programs(in_a_scratch_folder):
    script("launcher", 'shift 4; exec "$@"')
    script("synclab", prints(TRAINED))
    script("gpu-profile", prints(PROFILE))
    script("device-tests", "")
    script("same-training", "")


def gpu_check(*parts, launcher="./launcher", **settings):
    env = {f"GPU_CHECK_{name.upper()}": str(value) for name, value in settings.items()}
    program = ROOT / "tests" / "gpu" / "gpu-check"
    done = run(Path.cwd(), launcher, PEERS, *parts, program=program, env=env)
    return done.returncode, done.stdout.splitlines()


def failures(lines):
    return [line for line in lines[lines.index("== Summary") :] if line.startswith("FAILED")]


def test_without_a_gpu_it_says_so_unless_a_check_failed():
    script("synclab", refuses("doctor*", "no driver"))
    assert gpu_check("cpu")[0] == 0
    status, lines = gpu_check()
    assert status == 3
    assert "NOT run: synclab: no driver" in lines[-2]
    script("device-tests", "exit 1")
    status, lines = gpu_check()
    assert (status, lines[-1]) == (1, "6 passed, 1 failed, 1 skipped.")


def test_a_check_that_hangs_is_ended_with_its_ranks():
    hangs = "trap '' TERM; echo $$ >> ranks; kill -STOP $PPID; exec sleep 60"
    script("synclab", f'case "$*" in *"--sync ps"*) {hangs};; esac')
    status, lines = gpu_check("cpu", launcher=MPIRUN, seconds=4, models="tiny")
    assert status == 1
    assert failures(lines) == ["FAILED  -np 4 tiny --device cpu --sync ps"]
    assert "Stopped at its limit of 4 s." in lines
    for rank in Path("ranks").read_text().split():
        status = Path("/proc", rank, "status")
        assert not status.exists() or "zombie" in status.read_text()


def test_another_attention_and_other_bits_are_found():
    script("synclab", """echo '{"attention":"cudnn and tiled","checksums":["'$$'"]}'""")
    found = failures(gpu_check("bf16", models="tiny")[1])
    assert [line.split()[1] for line in found] == ["attention"] * 3 + ["the"] * 2


def test_only_what_the_machine_lacks_is_skipped():
    same_bits = prints({"checksums": ["1"]})
    script("synclab", refuses("*nccl*", "cannot load libnccl.so.2") + same_bits)
    assert gpu_check("nccl")[1][-1] == "0 passed, 0 failed, 2 skipped."
    script("synclab", refuses("*'--zero 2'*", "not with nccl") + same_bits)
    assert ["--zero 2" in line for line in failures(gpu_check("nccl")[1])] == [True] * 4


def table(lines):
    rows = (line.split("|")[1:-1] for line in lines if line.startswith("|"))
    return [[cell.strip() for cell in row] for row in rows]


def test_the_table_takes_the_best_setting_and_tells_what_is_missing():
    def peer(step_s):
        return prints({"step_s": step_s, "peak_bytes": 4 << 30, "parameters": 7})

    script(
        "python",
        'case "$*" in -c*) ;; *--compile*) echo "OutOfMemoryError: full" >&2; exit 1;;'
        f"*autocast) {peer(0.2)};; *) {peer(0.4)};; esac",
    )
    status, lines = gpu_check("table=8b", python=Path("python").resolve())
    assert status == 0
    name = "8b, 4 layers, 1 x 8192"
    assert table(lines)[2:5] == [
        [name, "synclab", "100.0", "", "1,000", "40.0%", "3.00", "-", "3"],
        ["", "eager, autocast", "200.0", "0.50", "500", "20.0%", "4.00", "-", "3"],
        ["", "compiled", *"------", "0"],
    ]
    assert table(lines)[-1] == [name, "75.0%", "25.0%"]
    assert any(line.endswith("OutOfMemoryError: full") for line in lines)


@pytest.mark.parametrize(
    "fault", ["exec sleep 60", "exit 1", prints({**TRAINED, "loss": [float("nan")]})]
)
def test_a_row_that_fails_does_not_hide_the_next(fault):
    script("synclab", f'case "$*" in *1b*) {fault};; *) {prints(TRAINED)};; esac')
    status, lines = gpu_check("table", rows="1b:1x8 small:1x8", python="none", row_seconds=4)
    assert status == 1
    assert [row[2] for row in table(lines) if row[1] == "synclab"] == ["-", "100.0"]


def test_a_peer_with_another_model_fails_the_table():
    script("python", prints({**TRAINED, "parameters": 8}))
    done = run(
        PEERS / "gpu_steps.py", ".", "1b:1x8", "--python", "./python", program=sys.executable
    )
    assert done.returncode == 1
    assert "it has 7 parameters, and PyTorch 8" in done.stdout
