"""Medians, intervals, speed-ups and winners."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synclab
from program import HOSTILE_NAME, result
from synclab.figures import study_figures
from synclab.statistics import median_interval


def runs_of(times):
    """{(name, workers): [step_s of each repeat]} as a study."""
    return pd.DataFrame(
        {"name": name, "workers": workers, "step_s": step_s, "repeat": repeat, "port_gbps": 1}
        | {"axes": {"workers": str(workers)}, "point": f"{name} {workers}"}
        | {"status": "complete", "kind": "simulated", "command": "train"}
        for (name, workers), repeats in times.items()
        for repeat, step_s in enumerate(repeats)
    )


@pytest.mark.parametrize("repeats", [1, 3, 6, 9, 40])
def test_an_interval_holds_the_true_median_as_often_as_it_says(repeats):
    samples = np.random.default_rng(repeats).lognormal(0, 2, (4000, repeats))
    _, low, high, confidence = np.transpose([median_interval(row, 0.95) for row in samples])
    assert np.mean((low <= 1) & (high >= 1)) == pytest.approx(confidence[0], abs=0.02)
    assert (confidence[0] >= 0.95) == (repeats >= 6)


def test_an_interval_is_the_narrowest_that_has_the_confidence():
    assert median_interval(range(1, 21), 0.95)[:3] == (10.5, 6, 15)  # as in tables of the sign test
    assert np.isnan(median_interval([1, np.nan, 3], 0.95)).all()


def test_a_speed_up_pairs_each_repeat_with_the_baselines_at_the_same_place():
    drifting = {
        ("a", 2): [1, 2, 9],
        ("b", 2): [0.5, 1, 3],
        ("a", 4): [8],
        ("b", 4): [2],
        ("b", 8): [1],
    }
    table = synclab.speedups(runs_of(drifting), "a").set_index(["name", "workers"])
    assert table.loc[("b", 2), ["speedup", "speedup_low", "speedup_high"]].tolist() == [2, 2, 3]
    assert table.loc[("b", 4), "speedup"] == 4
    assert np.isnan(table.loc[("b", 8), "speedup"])
    with pytest.raises(synclab.ResultError, match="the names are 'a', 'b'"):
        synclab.speedups(runs_of(drifting), "c")


def test_a_baseline_can_be_a_value_of_an_axis(training):
    study = synclab.load_study(training).query("repeat == 0")
    table = synclab.speedups(study, {"network": "100mbit"}).query("network == '10gbit'")
    times = study.set_index(["name", "workers", "network"])["step_s"]
    assert len(table) == 4
    for row in table.itertuples():
        slow, fast = (times[row.name, row.workers, rate] for rate in ("100mbit", "10gbit"))
        assert row.speedup == slow / fast


def test_a_comparison_across_memory_paths_or_kinds_is_flagged(benches, training):
    with pytest.warns(synclab.ComparisonWarning, match="memory path"):
        table = synclab.speedups(synclab.load_study(benches), "mapped")
    said = table.groupby("name")["differs_in"].first()
    assert (said["mapped"], said["messages"]) == ("", "memory path (messages, mapped)")
    assert said["model"].startswith("kind (simulated, measured); transport (sim, ucx)")
    assert set(synclab.speedups(synclab.load_study(training), HOSTILE_NAME)["differs_in"]) == {""}


def test_a_winner_must_lead_by_more_than_noise():
    clear = {("a", 2): [2, 2.1, 2.2], ("b", 2): [1, 1.05, 1.1]}
    noisy = {("a", 4): [1, 1.5, 3], ("b", 4): [1.2, 1.3, 1.4]}
    close = {("a", 8): [1], ("b", 8): [1.01], ("c", 8): [3]}
    cells = synclab.plots.winners(runs_of(clear | noisy | close))
    assert cells["winners"].tolist() == [["b"], ["a", "b"], ["a", "b"]]
    assert cells["lead"].tolist() == pytest.approx([2, np.nan, 3], nan_ok=True)


def test_studies_of_different_models_do_not_compete():
    for model, syncs in (("resnet50", "ring, ps"), ("vgg16", "tree")):
        lines = f"launcher = simulate\nnetwork = 1gbit, 10gbit\nworkers = 2, 3\nmodel = {model}\n"
        Path(f"{model}.ini").write_text(f"{lines}steps = 1\nrepeats = 1\nsync = {syncs}\n")
        result("sweep", f"{model}.ini", "--out", model)
    study = synclab.load_study("resnet50", "vgg16")
    table = synclab.speedups(study, "ring")
    assert table["speedup"].isna().tolist() == (table["model"] == "vgg16").tolist()
    maps = [figure for figure in study_figures(study, []) if figure.name == "winner-map"]
    assert maps and all("resnet50" in figure.scene or "vgg16" in figure.scene for figure in maps)
