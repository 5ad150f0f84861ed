"""The held-out loss, and the time to reach one."""

import math
from pathlib import Path

import matplotlib
import pytest
import synclab
import torch
from draws import HELD_OUT, key_of, run_of
from program import refusal
from simulated import table
from small_llama import CONFIG, SEQ, TOKENS, command, train
from synclab.statistics.held_out import cost_of_reaching
from torch_llama import loss_of, unpack

matplotlib.use("agg")

EVERY = "--steps 5 --eval-every 2 --eval-batches 2"


@pytest.mark.parametrize(
    "options",
    [
        "--micro-batches 2",
        "--fsdp --tensor-parallel 2",
        "--pipeline-parallel 2 --micro-batches 2",
        "--sync ps --priority",
        "--local-steps 2 --islands 2 --fragment-delay 1",
    ],
)
def test_it_is_the_saved_models_loss_on_the_end_of_the_data_and_costs_the_run_nothing(options):
    summary = train(f"{EVERY} {options} --save saved")
    tensors = unpack(Path("saved/model.safetensors").read_bytes())
    samples = [run_of(TOKENS[380:], SEQ, key_of(0, HELD_OUT, number)) for number in range(8)]
    expected = sum(loss_of(CONFIG, tensors, torch.tensor(s)).item() for s in samples) / 8
    *_, last = summary["held_out"]
    assert [row["step"] for row in summary["held_out"]] == [0, 2, 4, 5]
    assert last["loss"] == pytest.approx(expected, rel=1e-5)
    assert last["bytes_sent"] == table(summary, "traffic")["bytes"].sum()

    rarely = train(f"{EVERY} {options} --eval-every 100")
    assert rarely["loss"] == summary["loss"]
    assert rarely["held_out"][-1] == pytest.approx(last, rel=0.01)


def test_workers_that_are_out_of_step_meet_for_it():
    for policy in ("--consistency async", "--backup-workers 1"):
        summary = train(f"{EVERY} --sync ps {policy} --jitter 20ms")
        assert [row["step"] for row in summary["held_out"]] == [0, 2, 4, 5]


def test_it_waits_until_no_fragment_is_under_way():
    summary = train("--steps 10 --eval-every 5 --local-steps 4 --fragment-delay 3")
    assert [row["step"] for row in summary["held_out"]] == [0, 7, 10]


def test_it_needs_arithmetic_and_enough_data():
    assert "use --device cpu" in refusal(*command(EVERY + " --device modelled"))
    assert "a twentieth" in refusal(*command(EVERY + " --seq 20"))


def test_the_cost_of_a_loss_lies_between_two_evaluations_or_is_infinite():
    rows = [{"loss": loss, "time_s": time_s} for loss, time_s in [(5, 0), (3, 2), (4, 3), (1, 6)]]
    costs = [cost_of_reaching(rows, loss, "time_s") for loss in (6, 4, 3, 2, 0.5)]
    assert costs == [0, 1, 2, 5, math.inf]


def test_tables_and_plots_take_the_seeds_together():
    Path("runs").mkdir()
    runs = [train(f"{EVERY} --seed {seed} --out runs/{seed}.h5")["held_out"] for seed in (1, 2, 3)]
    study = synclab.load_study("runs")
    last = synclab.losses(study).iloc[-1]
    assert [last.loss_low, last.loss, last.loss_high] == sorted(rows[-1]["loss"] for rows in runs)

    low, middle, _ = sorted(min(row["loss"] for row in rows) for rows in runs)
    (most,) = synclab.time_to_loss(study, middle).itertuples()
    assert most.reached == 2 and most.time_s < most.time_s_high == math.inf
    assert synclab.time_to_loss(study, low)["time_s"][0] == math.inf

    (line,) = synclab.plots.held_out_loss(study, "bytes_sent").lines
    assert list(line.get_xdata()) == [row["bytes_sent"] for row in runs[0][1:]]
    with pytest.raises(synclab.ResultError, match="no point reaches"):
        synclab.plots.time_to_loss(study, middle)
