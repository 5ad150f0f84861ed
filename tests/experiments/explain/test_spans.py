"""/spans: what each rank did when within a step."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from program import QUICK, result
from simulated import simulate, table

PASSES = ["forward", "backward", "recompute"]
MOE = "--model tiny-moe --routing zipf:1"
LAYERS = "name,parameters,forward_ms,backward_ms\na,250000,1,2\nb,250000,3,4\n"


def frame(summary, name):
    columns = table(summary, name)
    return pd.DataFrame(
        {k: v.astype(str) if v.dtype.kind == "S" else v for k, v in columns.items()}
    )


def assert_spans_fill_the_steps(summary):
    steps = frame(summary, "steps").set_index(["step", "rank"]).sort_index()
    spans = frame(summary, "spans").query("activity != 'serve'")
    spans = spans[spans["rank"].isin(steps.index.unique("rank"))]
    assert (spans["duration_s"] > 0).all()
    sums = spans.pivot_table("duration_s", ["step", "rank"], "activity", "sum", fill_value=0)
    assert sums.index.equals(steps.index)

    def total(*activities):
        return pytest.approx(sums.reindex(columns=activities).sum(axis=1).to_numpy(), abs=1e-9)

    assert steps["exposed_s"].to_numpy() == total("wait")
    assert steps["bubble_s"].to_numpy() == total("bubble")
    assert steps["update_s"].to_numpy() == total("update")
    assert steps["encode_s"].to_numpy() == total("encode")
    assert steps["compute_s"].to_numpy() == total(*PASSES, "update", "encode", "delay", "other")
    for key, rows in spans.groupby(["step", "rank"]):
        edges_s = steps.loc[key, "start_s"] + np.cumsum([0, *rows["duration_s"][:-1]])
        assert rows["start_s"].to_numpy() == pytest.approx(edges_s, abs=1e-9)
    return spans


@pytest.mark.parametrize(
    ("options", "activities"),
    [
        ("--recompute --delay 1:1ms --clip 1", {"recompute", "delay", "update"}),
        ("--sync ps --placement dedicated --clip 1", {"wait"}),
        ("--sync ps --priority", {"wait"}),
        ("--sync ps --consistency ssp --jitter 1ms", {"delay"}),
        ("--sync ps --consistency async --wire bf16", {"wait"}),
        ("--sync nccl --zero 3 --tensor-parallel 2 --clip 1", {"update", "wait"}),
        ("--zero 2 --wire int8 --micro-batches 2", {"encode"}),
        ("--compress powersgd:2", {"encode"}),
        ("--local-steps 2 --islands 2 --fragments 2 --fragment-delay 0", {"update", "wait"}),
        ("--pipeline-parallel 2 --micro-batches 4 --clip 1", {"bubble"}),
        ("--tensor-parallel 4 --reuse-times on", {"wait"}),
        (f"{MOE} --exchange-parts 2 --recompute", {"recompute", "wait"}),
    ],
)
def test_a_simulated_workers_spans_add_up_to_its_steps(options, activities):
    summary = simulate(4, "10gbit", "train", "--steps", 4, "--seq", 16, *options.split())
    assert {"forward", "backward"} | activities <= set(
        assert_spans_fill_the_steps(summary)["activity"]
    )


@pytest.mark.parametrize("options", ["--sync ps", "--pipeline-parallel 2 --micro-batches 2"])
def test_a_real_workers_spans_add_up_and_are_few(options):
    summary = result("train", "--steps", 3, *QUICK, *options.split(), ranks=2)
    assert assert_spans_fill_the_steps(summary).groupby(["step", "rank"]).size().max() <= 60


def test_passes_and_a_delay_last_as_long_as_they_were_told_to():
    Path("layers.csv").write_text(LAYERS)
    job = ["--model", "layers.csv", "--batch", 4, "--micro-batches", 2, "--delay", "1:5ms"]
    summary = simulate(2, "1gbit", "train", "--steps", 1, "--bucket", "1G", *job)
    late = frame(summary, "spans").query("rank == 1")
    assert list(late["activity"]) == ["delay", *["forward", "backward"] * 2, "wait", "update"]
    assert list(late["micro_batch"]) == [-1, 0, 0, 1, 1, -1, -1]
    assert list(late["duration_s"][:5]) == pytest.approx([5e-3, 4e-3, 6e-3, 4e-3, 6e-3], rel=1e-3)
    assert late.iloc[5][["operation", "bucket"]].tolist() == ["all-reduce", 0]


def test_a_bubble_names_the_stage_that_it_waits_for():
    job = ["--pipeline-parallel", 4, "--micro-batches", 4, "--steps", 1]
    bubbles = frame(simulate(4, "100gbit", "train", *job), "spans").query("operation == 'receive'")
    assert set(bubbles["pass"]) == {"forward", "backward"}
    assert (
        bubbles["peer"] - bubbles["rank"] == np.where(bubbles["pass"] == "forward", -1, 1)
    ).all()


@pytest.mark.parametrize("options", ["", "--wire bf16", "--consistency ssp"])
def test_only_servers_serve(options):
    job = ["--sync", "ps", "--placement", "dedicated", "--shards", 2, *options.split()]
    spans = frame(simulate(6, "10gbit", "train", "--steps", 2, *job), "spans")
    assert set(spans.query("activity == 'serve'")["rank"]) == {4, 5}
    assert set(spans.query("rank >= 4")["activity"]) == {"serve"}


def test_many_ranks_have_few_spans_each_with_the_same_sums():
    Path("layers.csv").write_text(LAYERS + "c,2500000,0.001,0.001\n" * 200)
    job = ["--model", "layers.csv", "--bucket", "tensor", "--coarse-flows", "on", "--steps", 1]
    summary = simulate(512, "100gbit", "train", *job)
    rows = assert_spans_fill_the_steps(summary).groupby("rank").size()
    assert 100 < rows.max() <= 2**17 / 512 + 6  # a wait and an update for each tensor would be 404
