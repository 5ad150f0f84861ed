"""The sentence with which a report opens, and the headings of its tables."""

import pandas as pd
import pytest
import synclab
from program import HOSTILE_NAME, ROOT, result
from synclab import export, plots
from synclab.report.answer import answer, verdicts


@pytest.fixture
def runs(training):
    study = synclab.load_study(training).query("network == '100mbit' and repeat == 0")
    return synclab.measurements(study)


def test_the_answer_names_the_winner_its_largest_lead_the_place_and_the_cause(runs):
    times = runs.pivot(index="workers", columns="name", values="step_s")
    leads = times[HOSTILE_NAME] / times["ring"]
    (sentence,), table = answer(runs)
    assert sentence.startswith("In simulated runs, by the time of a step, ring is fastest in all 2")
    assert f'{leads[4]:.2f} times as fast as "{HOSTILE_NAME}" (at workers=4)' in sentence
    assert "bound by a port" in sentence
    assert list(table["lead"]) == pytest.approx(list(leads))


def test_a_run_that_does_not_fit_never_wins(runs):
    (sentence,), _ = answer(runs.assign(fits=runs["name"] != "ring"))
    assert "that fit in memory" in sentence
    assert "ring" not in sentence
    assert "none wins" in answer(runs.assign(fits=False))[0][0]


def test_a_lead_within_the_tie_is_none(runs):
    (sentence,), _ = answer(runs.assign(step_s=1 + 0.01 * (runs["name"] == "ring")))
    assert sentence.endswith("all tie.")


def test_where_methods_learn_differently_the_time_to_a_loss_decides():
    study = synclab.load_study(ROOT / "results/reference/send-less")
    assert "by the time to a held-out loss" in answer(synclab.measurements(study))[0][0]


def test_a_win_by_stale_gradients_comes_with_a_caution():
    study = synclab.load_study(ROOT / "results/reference/mixed-devices")
    assert "differ in --consistency" in answer(synclab.measurements(study))[0][1]


def test_rivals_with_other_batches_are_compared_by_the_time_of_a_sample(runs):
    is_ring = runs["name"] == "ring"
    sentences, table = answer(runs.assign(step_s=1.0 + is_ring, batch=1 + 3 * is_ring))
    assert list(zip(table["fastest"], table["lead"], strict=True)) == [("ring", 2)] * 2
    assert "differ in --batch" in sentences[1]


def test_a_short_cut_is_named_where_it_was_taken_and_not_where_it_was_allowed():
    launch = ["simulate", "-np", 4, "--network", "1gbit", "train", "--model", "resnet50"]
    for choice in ("auto", "on"):
        result(*launch, "--steps", 2, "--coarse-flows", choice, "--out", f"{choice}.h5")
    study = synclab.load_study(".")
    assert list(verdicts(study)["short_cuts"]) == ["", "coarse flows"]
    assert "coarse flows" in plots.step_split(study).get_title("left")


def test_each_point_shows_its_verdict_and_pace(runs):
    table = verdicts(runs)
    assert list(table["verdict"]) == list(runs["reason"])
    assert list(table["tokens_per_s"]) == list(runs["tokens_per_s"])


def test_latex_has_headings_and_units_and_csv_the_frames_names():
    times = {"step_s": [0.0125], "step_s_low": [0.012], "step_s_high": [0.013], "skew_s": [2e-6]}
    table = pd.DataFrame(times | {"memory_bytes": [3 * 2**30], "mfu": [0.4], "fits": [False]})
    lines = export.to_latex(table).splitlines()
    assert lines[2] == r"Step & Skew & Memory a rank & MFU & Fits \\"
    assert lines[3] == r"(ms) & ($\mu$s) & (GiB) & (\%) &  \\"
    assert lines[5] == r"12.5 {[}12, 13{]} & 2 & 3 & 40 & no \\"
    export.to_csv(table, "a.csv")
    assert pd.read_csv("a.csv").equals(table)
