"""The sentence with which a report opens, and the headings of its tables."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import synclab
from program import HOSTILE_NAME, ROOT, result
from synclab import export, plots
from synclab.export.latex import PREAMBLE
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
    assert f'{leads[4]:.2f} times as fast as "{HOSTILE_NAME}", because' in sentence
    assert "That lead is at workers=4." in sentence
    assert "bound by a port" in sentence
    assert list(table["lead"]) == pytest.approx(list(leads))


def test_a_run_that_does_not_fit_never_wins(runs):
    (sentence,), _ = answer(runs.assign(fits=runs["name"] != "ring"))
    assert "that fit in memory" in sentence
    assert "ring" not in sentence
    assert "none wins" in answer(runs.assign(fits=False))[0][0]


def test_a_setting_in_which_one_or_none_fits_is_counted_and_named(runs):
    few = runs["workers"] == 2
    (sentence,), table = answer(runs.assign(fits=few | (runs["name"] != "ring")))
    assert "ring is fastest in 1 of 2 settings" in sentence
    assert sentence.endswith(f'Elsewhere, only "{HOSTILE_NAME}" fits in 1 of 2 settings.')
    assert list(table["too_large"]) == ["", "ring"]
    assert "none fits in 1 of 2" in answer(runs.assign(fits=few))[0][0]


def test_a_run_that_does_not_fit_wins_no_cell_of_a_map_and_is_marked_elsewhere(runs):
    assert list(plots.winners(runs)["winners"]) == [["ring"]] * 2
    runs = runs.assign(fits=(runs["workers"] == 2) & (runs["name"] != "ring"))
    assert list(plots.winners(runs)["winners"]) == [[HOSTILE_NAME], []]
    ax = plots.winner_map(runs)
    assert [text.get_text() for text in ax.texts] == ["alone\N{DAGGER}", "none\N{DAGGER}"]
    assert "only those that fit compete" in " ".join(ax.get_title("left").split())
    assert len(plots.scaling(runs).collections[-1].get_offsets()) == 3
    assert synclab.speedups(runs, "ring")["differs_in"].str.contains("does not fit").all()


def test_bytes_are_given_as_the_cause_only_where_they_explain_the_lead(runs):
    runs = runs.query("workers == 4").assign(bound="port", compute_s=0.0, bubble_s=0.0)
    slow = 1.0 + (runs["name"] != "ring")
    runs = runs.assign(step_s=slow, exposed_s=slow)
    (sentence,), _ = answer(runs.assign(bytes_sent_per_step=1024 * slow))
    assert "because fewer bytes are sent." in sentence
    assert f'sends 1 KiB a step under ring, and 2 KiB under "{HOSTILE_NAME}"' in sentence
    (sentence,), _ = answer(runs.assign(bytes_sent_per_step=10 + slow))
    assert "because less time is spent waiting for communication." in sentence
    assert f'1 s waiting for communication under ring, and 2 s under "{HOSTILE_NAME}"' in sentence


def test_a_backend_far_behind_the_runner_up_is_named_with_its_verdict(runs):
    assert "widest gap" not in answer(runs)[0][0]
    ring = runs.query("name == 'ring'")
    slow = ring.assign(
        name="slow", step_s=ring["step_s"] * ring["workers"] * 5, reason="bound by X"
    )
    (sentence,), _ = answer(pd.concat([runs, slow], ignore_index=True))
    assert "gap is at workers=4, where slow takes 20.00 times as long as the fastest" in sentence
    assert sentence.endswith("It is bound by X.")


def test_a_lead_within_the_tie_is_none(runs):
    (sentence,), _ = answer(runs.assign(step_s=1 + 0.01 * (runs["name"] == "ring")))
    assert sentence.endswith("all tie.")


def test_a_lead_within_the_error_of_coarse_flows_is_none(runs):
    runs = runs.assign(step_s=1 + 0.04 * (runs["name"] != "ring"))
    assert "ring is fastest" in answer(runs)[0][0]
    assert answer(runs.assign(used_coarse_flows=True))[0][0].endswith("all tie.")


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


def long_and_wide(rows):
    names = {"name": [f"{HOSTILE_NAME} {row}" for row in range(rows)]}
    figures = {f"part_{letter}_s": 1.234e-3 for letter in "abcdefghijklmnop"}
    return pd.DataFrame(names | figures | {"verdict": "bound by " + "a/long_path," * 6})


def test_a_wide_table_is_cut_into_parts_that_each_name_their_rows():
    parts = export.to_latex(long_and_wide(50)).split(r"\medskip")
    assert len(parts) > 1
    assert all(r"\endhead" in part and part.count("=1+1") == 50 for part in parts)
    assert "".join(parts).count("1.234") == 50 * 16


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize(("rows", "layout"), [(3, "twocolumn"), (120, "onecolumn")])
def test_latex_sets_a_table_within_its_pages(rows, layout):
    table = export.to_latex(long_and_wide(rows))
    Path("a.tex").write_text(
        rf"\documentclass[{layout}]{{article}}{PREAMBLE}\begin{{document}}{table}\end{{document}}"
    )
    words = ["pdflatex", "-interaction=nonstopmode", "a.tex"]
    log = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log
