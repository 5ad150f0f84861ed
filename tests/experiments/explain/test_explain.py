"""`explain`: its figures against closed formulas, the kinds of file, and bad input."""

import json
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import h5py
import pytest
from program import (
    HOSTILE_NAME,
    QUICK,
    ROOT,
    command,
    environment,
    messages,
    refusal,
    result,
    run,
    wait_until,
)
from simulated import simulate

LAYERS = "name,parameters,forward_ms,backward_ms\na,2500000,1,20\nb,2500000,2,4\n"
TABLE = ["train", "--model", "layers.csv", "--steps", 3, "--bucket", "tensor"]
SLOW = "port-rate = 1gbit\nlatency = 0\n"


@pytest.fixture(autouse=True)
def _layers(in_a_scratch_folder):
    Path("layers.csv").write_text(LAYERS)


def explain(summary, *options):
    found = result("explain", summary["file"], *options)
    assert sum(by_kind(found).values()) == pytest.approx(found["step_s"], rel=1e-4)
    return found


def by_kind(found):
    times_s = Counter()
    for part in found["critical_path"]:
        times_s[part["kind"]] += part["time_s"]
    return times_s


def proposed(found):
    return [" ".join(change["arguments"]) for change in found["changes"]]


def test_computation_that_a_transfer_hides_is_not_on_the_path():
    """The second layer's bucket leaves after 7 ms, and the port is busy from then on."""
    times_s = by_kind(explain(simulate(4, SLOW, *TABLE, "--batch", 4)))
    assert times_s["compute"] == pytest.approx(7e-3, rel=0.01)
    assert times_s["port"] == pytest.approx(2 * 3 / 4 * 20e6 / 125e6, rel=0.01)


def test_a_transfer_that_computation_hides_is_not_on_the_path():
    times_s = by_kind(explain(simulate(4, SLOW.replace("1gbit", "10gbit"), *TABLE, "--batch", 4)))
    assert times_s["compute"] == pytest.approx(27e-3, rel=0.01)
    assert times_s["port"] == pytest.approx(2 * 3 / 4 * 10e6 / 1250e6, rel=0.01)


def test_the_path_moves_to_the_rank_that_is_waited_for():
    network = SLOW + "[rank 2]\ndevice-flops = 5tflops\n"
    found = explain(simulate(4, network, *TABLE, "--batch", 4, "--delay", "1:10ms"))
    assert by_kind(found)["slow-rank"] == pytest.approx(14e-3, rel=0.01)  # more than rank 1's delay
    assert by_kind(found)["delay"] == 0
    assert {p["ranks"][0] for p in found["critical_path"] if p["kind"] == "compute"} == {2}


def test_a_rings_time_is_its_hops_and_its_bytes():
    network = "port-rate = 1gbit\nlatency = 1ms\n"
    times_s = by_kind(explain(simulate(8, network, "bench", "--sizes", "4K,256K", "-n", 2)))
    assert times_s["latency"] == pytest.approx(14e-3, rel=0.01)
    assert times_s["port"] == pytest.approx(14 / 8 * 2**18 / 125e6, rel=0.01)


def test_a_pipelines_bubble_is_what_the_busiest_stage_idles():
    job = ["train", "--pipeline-parallel", 4, "--micro-batches", 4, "--steps", 1]
    summary = simulate(4, "port-rate = 10000gbit\nlatency = 0\n", *job)
    with h5py.File(summary["file"]) as file:
        idle_s = file["steps/bubble_s"][:].min()
    assert by_kind(explain(summary))["bubble"] == pytest.approx(idle_s, rel=0.02)


@pytest.mark.parametrize(
    "job",
    [
        "train --steps 8 --sync ps --consistency async --placement dedicated --jitter 1ms",
        "train --steps 8 --sync ps --backup-workers 1 --jitter 1ms",
        "train --steps 5 --sync ps --priority",
        "train --steps 6 --local-steps 2 --islands 2",
        "train --steps 2 --coarse-flows on --tensor-parallel 2 --reuse-times on",
        "bench --sync ring,tree --sizes 4,1M -n 3 --jitter 1ms",
        "exchange --exchange direct,pairwise --tokens 16 --routing zipf:1 --delay 1:1ms",
    ],
)
def test_the_path_adds_up_and_the_simulation_repeats_the_run(job):
    summary = simulate(4, "10gbit", *job.split())
    found = explain(summary)
    stated_s = summary.get("step_s") or min(row["time_s"] for row in summary["rows"][-2:])
    assert found["step_s"] == stated_s
    assert found["simulated_step_s"] == pytest.approx(stated_s, rel=0.01)
    assert by_kind(found)["port"] > 0
    assert by_kind(found)["other"] < 0.01 * stated_s


def test_appended_options_override_those_of_the_command_line_and_of_a_config_file():
    Path("run.ini").write_text("set = latency=300us\nshards = 1\nwire = fp32\n")
    job = ["train", "--config", "run.ini", "--sync", "ps", "--steps", 2, "--bucket", "256K"]
    found = explain(simulate(4, "10gbit", *job))
    changes = found["changes"] + found["other_changes"]
    assert {"--shards", "--set", "--wire", "--sync"} <= {c["arguments"][0] for c in changes}
    for change in changes:
        again = simulate(4, "10gbit", *job, *change["arguments"])
        assert again["step_s"] == pytest.approx(change["step_s"], rel=0.01), change


def test_a_change_of_workers_keeps_the_batch():
    job = ["train", "--model", "layers.csv", "--steps", 1, "--sync", "ps"]
    found = explain(simulate(4, SLOW, *job, "--placement", "dedicated"))
    assert "--sync ring --batch 96" in proposed(found)


def test_what_would_not_fit_is_not_proposed():
    job = ["train", "--zero", 3, "--micro-batches", 2, "--steps", 1, "--seq", 8]
    roomy = simulate(4, SLOW, *job)
    assert "--zero 1" in proposed(explain(roomy))
    with h5py.File(roomy["file"]) as file:
        parts = ("parameters", "gradients", "optimizer", "activations", "buffers")
        needed = sum(file["memory"][part][:] for part in parts).max()
    tight = simulate(4, f"{SLOW}device-memory = {needed + 1024}\n", *job)
    assert not any("--zero" in change for change in proposed(explain(tight)))


def test_a_measured_run_begins_with_how_well_it_is_simulated():
    summary = result("train", "--steps", 4, *QUICK, ranks=2)
    text = run("explain", summary["file"]).stdout
    assert text.index("that was measured") < text.index("GFLOP/s") < text.index("critical path")
    found = explain(summary, "--network", "100mbit")
    assert "100 Mbit/s" in found["assumptions"][0]
    assert found["simulated_step_s"] > 4 * 885_888 / 12.5e6
    assert not any("nccl" in change for change in proposed(found))


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "data").glob("format-*.h5")), ids=str)
def test_files_of_every_released_format_are_explained(path):
    found = explain({"file": path})
    assert found["simulated_step_s"] == pytest.approx(found["step_s"], rel=0.01)
    assert by_kind(found).most_common(1)[0][0] in ("port", "latency")


def test_a_file_without_spans_and_arguments_gets_the_same_answer():
    job = ["train", "--steps", 2, "--sync", "ps", "--shards", 2, "--jitter", "1us", "--clip", 1]
    summary = simulate(4, "10gbit", *job, "--tensor-parallel", 2, "--node-reduce")
    new = explain(summary)
    with h5py.File(summary["file"], "r+") as file:
        del file["spans"], file["arguments"]
    old = explain(summary)
    assert old["simulated_step_s"] == pytest.approx(new["simulated_step_s"])
    assert by_kind(old)["port"] == pytest.approx(by_kind(new)["port"], rel=0.05)


def test_a_network_whose_file_is_gone_is_taken_from_the_result():
    summary = simulate(2, SLOW, *TABLE)
    Path("network.ini").unlink()
    assert explain(summary)["simulated_step_s"] == pytest.approx(summary["step_s"], rel=0.01)


def test_without_its_model_a_run_gets_its_path_and_an_error():
    summary = simulate(2, SLOW, *TABLE)
    Path("layers.csv").unlink()
    done = run("explain", summary["file"], "--json")
    assert done.returncode == 2
    assert "'layers.csv'" in messages(done.stderr)[0]
    assert json.loads(done.stdout)["critical_path"]


def test_a_summary_points_to_explain_and_a_name_stays_text():
    done = run("simulate", "-np", 2, "--network", "1gbit", *TABLE, "--out", HOSTILE_NAME)
    assert f"synclab explain '{HOSTILE_NAME}'" in done.stdout
    assert result("explain", HOSTILE_NAME)["file"] == HOSTILE_NAME


def test_bad_input_is_refused():
    good = simulate(2, SLOW, *TABLE)["file"]
    Path("cut.h5").write_bytes(Path(good).read_bytes()[:5000])
    h5py.File("foreign.h5", "w").close()
    for name, column, value in [
        ("stray.h5", "operations/rank", 9),
        ("none.h5", "steps/reported", 0),
    ]:
        with h5py.File(shutil.copy(good, name), "r+") as file:
            file[column][:] = value
    for name in ("missing.h5", "layers.csv", "cut.h5", "foreign.h5", "stray.h5", "."):
        assert f"cannot read '{name}'" in refusal("explain", name)
    assert "no completed step" in refusal("explain", "none.h5")
    assert "one result file" in refusal("explain")
    assert "one result file" in refusal("explain", good, good)
    assert "no preset" in refusal("explain", good, "--network", "nowhere")


def test_ctrl_c_ends_the_simulations_and_removes_their_files():
    job = simulate(32, "10gbit", "train", "--model", "resnet50", "--steps", 3)
    scratch = Path.cwd() / "scratch"
    scratch.mkdir()
    words, env = command("explain", job["file"]), environment({"TMPDIR": str(scratch)})
    with subprocess.Popen(words, env=env, stderr=subprocess.PIPE, text=True) as explaining:
        wait_until(lambda: len(list(scratch.glob("*/*.log"))) >= 3)
        explaining.send_signal(signal.SIGINT)
        assert messages(explaining.communicate(timeout=60)[1]) == ["synclab: interrupted"]
    assert explaining.returncode == 1
    assert subprocess.run(["pgrep", "-f", scratch], check=False).returncode == 1
    assert not list(scratch.iterdir())
