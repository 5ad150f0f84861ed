"""synclab.torch under today's PyTorch. Each script in scripts/ runs once, for many tests."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import synclab
from nbclient import NotebookClient
from program import BUILD, MPIRUN, ROOT, environment, result, run
from synclab.importer.__main__ import main as synclab_import
from synclab.report import write_report
from torch_ranks import EXAMPLE, ON_LOOPBACK, PYTHON, TORCH_BIN, report_of

PARAMETERS = 65 * 700 + 701 * 501 + 502  # of the model in training.py


def run_once(script, folders):
    folder = folders.mktemp(script)
    with contextlib.chdir(folder):
        return {"folder": folder} | report_of(script + ".py")


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    return run_once("training", tmp_path_factory)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return run_once("faults", tmp_path_factory)


def values(outcomes):
    assert all(outcome and "value" in outcome for outcome in outcomes), outcomes
    return [outcome["value"] for outcome in outcomes]


def test_every_call_gives_what_each_rank_can_work_out():
    for set_up, outcomes in report_of("calls.py").items():
        trials = [trial for of_rank in values(outcomes) for trial in of_rank]
        assert len(trials) >= len(outcomes) + 2
        assert all(trial["checks"] > 90 for trial in trials)
        assert [trial["wrong"] for trial in trials] == [[]] * len(trials), set_up


@pytest.mark.parametrize(
    ("ranks", "sync"),
    [(n, sync) for n in "23" for sync in ("ps", "ring", "auto")] + [("4", "auto")],
)
def test_ddp_fsdp_and_meshes_give_the_losses_of_gloo(training, ranks, sync):
    pairs = zip(values(training[ranks][sync]), values(training[ranks]["gloo"]), strict=True)
    for ours, gloos in pairs:
        assert len(gloos) == 2
        for kind, losses in gloos.items():
            assert losses[-1] < losses[0]
            np.testing.assert_allclose(ours[kind], losses, rtol=0, atol=1e-5, equal_nan=False)


def test_a_sum_advances_while_python_sleeps(training):
    (_, sums), (waited_s, others) = values(training["asleep"])
    assert sums == others == [2]
    assert waited_s < 3  # for which the other rank sleeps


def test_the_result_has_steps_traffic_and_the_late_rank(training):
    values(training["recorded"][0])
    path = training["folder"] / "late.h5"
    shown = result("show", path)
    assert (shown["status"], shown["parameters"]) == ("complete", PARAMETERS)
    assert (shown["late_rank"], shown["verdict"]["bound"]) == (1, "late-rank")
    assert "--" not in shown["verdict"]["advice"]
    assert shown["bytes_sent_per_step"] == pytest.approx(4 * PARAMETERS * 4 / 3, rel=1e-4)
    assert shown["fallbacks"] == []

    steps = synclab.load(path).steps
    assert (len(steps), set(steps["samples"])) == (18, {8})
    np.testing.assert_allclose(steps.compute_s + steps.exposed_s, steps.step_s, equal_nan=False)
    by_rank = steps[steps.step >= 2].groupby("rank").median()
    assert by_rank.forward_s[1] > 0.1 > by_rank.forward_s[0]
    assert by_rank.exposed_s[0] > 0.05


def test_a_dedicated_server_gets_each_gradient_in_the_wire_format(training):
    losses = values(training["recorded"][1])[0]
    exact = values(training["2"]["gloo"])[0]["under_ddp"]
    assert losses != exact
    np.testing.assert_allclose(losses, exact, rtol=0.02, equal_nan=False)
    served = synclab.load(training["folder"] / "served.h5")
    assert (served.attrs["ranks"], served.attrs["workers"]) == (3, 2)
    pairs = served.traffic.groupby(["src", "dst"])["bytes"].sum()
    assert [pairs[pair] for pair in ((0, 2), (1, 2), (2, 0), (2, 1))] == [6 * 2 * PARAMETERS] * 4


def test_the_result_says_what_the_backend_lacked_and_can_be_plotted(training):
    path = training["folder"] / "fsdp.h5"
    assert result("show", path)["fallbacks"] == ["all-gather", "reduce-scatter"]
    assert "ps has no all-gather or reduce-scatter, so auto" in run("show", path).stdout
    Path("runs").mkdir()
    shutil.copy(path, "runs")
    names = " ".join(file.name for file in write_report([Path("runs")], Path("report")))
    assert all(view in names for view in ("step-split", "traffic", "ports", "timeline")), names


@pytest.mark.parametrize("recording", ["late.h5", "trace.json"])
def test_what_it_records_is_imported(training, recording):
    assert synclab_import([str(training["folder"] / recording), "--out", "model.csv"]) == 0
    assert pd.read_csv("model.csv").parameters.sum() == PARAMETERS


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("dies", "rank 2 died"),
        ("hangs", "for rank 2, last seen in step 3, its own code; .* raise SYNCLAB_TIMEOUT"),
        ("hangs, with a server", "for rank 2, last seen in step 3"),
        ("is stopped", "for rank 2, which does not answer"),
        ("raises", "rank 2 failed: ZeroDivisionError"),
        ("ends", "rank 2 has ended, but rank 0 waits for it in step 3"),
        ("server", "rank 2 died"),
        ("sizes", "must use the same sizes"),
        ("overflow", "too large for SYNCLAB_WIRE fixed64"),
    ],
)
def test_the_other_ranks_get_an_error_that_names_the_cause(faults, fault, message):
    for outcome in faults[fault][:2]:
        assert re.search(message, outcome["error"]), outcome


@pytest.mark.parametrize("fault", ["dies", "hangs", "raises"])
def test_the_result_of_a_failed_job_says_why(faults, fault):
    shown = result("show", faults["folder"] / (fault + ".h5"))
    assert shown["status"] == "failed"
    assert "rank 2" in shown["error"]


def test_a_call_is_refused_by_name_and_the_job_goes_on(faults):
    names = [
        "recv from any rank",
        "sparse_coo",
        "ReduceOp.BXOR",
        "tag must be",
        "all_to_all_single",
    ]
    names += ["all_gather", "reduce_scatter"]
    for messages, goes_on in values(faults["refusals"]):
        assert goes_on
        assert all(name in message for name, message in zip(names, messages, strict=True))


def test_a_wrong_variable_is_named(faults):
    causes = ["SYNCLAB_SYNC: expected", "SYNCLAB_SERVERS is a count", "SYNCLAB_SERVERS: only"]
    causes += ["SYNCLAB_CHUNK: ", "SYNCLAB_OVERWRITE=1", "not started by MPI", "SYNCLAB_LIBRARY"]
    causes += ["SYNCLAB_SERVER_LAUNCHER"]
    for cause, outcome in zip(causes, faults["options"], strict=True):
        assert cause in outcome["error"]


def start_example(*launcher, **variables):
    variables = ON_LOOPBACK | {"SYNCLAB_OUT": "run.h5"} | variables
    command = [*map(str, launcher), EXAMPLE, "--steps", "4"]
    return subprocess.Popen(command, env=environment(variables), stdout=subprocess.PIPE)


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun", "srun"])
def test_the_example_starts_under_each_launcher(launcher):
    if launcher == "torchrun":
        options = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
        processes = [start_example(TORCH_BIN / "torchrun", *options, SYNCLAB_SYNC="tree")]
    elif launcher == "mpirun":
        processes = [start_example(MPIRUN, "-np", 2, PYTHON, SYNCLAB_SYNC="mpi")]
    else:  # only its variables
        step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1", "SLURM_STEP_ID": "0"}
        step["SLURM_JOB_ID"] = str(os.getpid())
        processes = [start_example(PYTHON, **step, SLURM_PROCID=r, SLURM_LOCALID=r) for r in "01"]
    printed = b"".join(process.communicate(timeout=120)[0] for process in processes)
    assert [process.returncode for process in processes] == [0] * len(processes)
    assert printed.startswith(b"loss 2.298 > ")
    shown = result("show", "run.h5")
    assert (shown["status"], shown["workers"], len(shown["loss"])) == ("complete", 2, 4)
    found = result("explain", "run.h5")
    assert sum(part["time_s"] for part in found["critical_path"]) == pytest.approx(
        shown["step_s"], rel=0.01
    )
    assert (found["changes"], "synclab-import" in found["notes"][-1]) == ([], True)


def test_the_manuals_script_sums_its_gradients_through_the_server():
    page = (ROOT / "docs" / "pytorch.md").read_text()
    Path("train.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    variables = ON_LOOPBACK | {"SYNCLAB_SYNC": "ps", "SYNCLAB_OUT": "ps.h5"}
    done = run("-np", 2, PYTHON, "train.py", program=MPIRUN, env=variables, timeout=120)
    assert done.returncode == 0, done.stderr
    shown = " ".join(run("show", "ps.h5").stdout.split())
    for promised in ("ps (2 colocated) 20", "all-reduce ps 2 1.01 MiB 40", "so auto did that"):
        assert promised in shown
        assert promised in " ".join(page.split())


@pytest.mark.slow
def test_the_notebook_goes_from_a_script_to_a_prediction(monkeypatch):
    for name, value in (ON_LOOPBACK | {"SYNCLAB_BUILD": str(BUILD)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "results"))
    notebook = nbformat.read(EXAMPLE.with_name("pytorch.ipynb"), as_version=4)
    NotebookClient(notebook, timeout=300).execute(cwd=EXAMPLE.parent)
