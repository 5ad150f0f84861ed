"""The figure of the flagship study."""

import matplotlib.pyplot as plt
import pytest
import synclab
from program import ROOT
from synclab.plots import flagship


@pytest.fixture
def study():
    yield synclab.load_study(ROOT / "results/reference/flagship")
    plt.close("all")


def test_each_bar_is_its_runs_step_and_each_label_its_distance_from_the_fastest(study):
    figure = flagship.step_times(study)
    assert figure.texts[0].get_text().startswith("Simulated")
    panel = figure.axes[2]
    assert panel.get_title().startswith("Two sites")
    runs = study[(study["model"] == "8b") & study["network"].str.endswith("two-sites.ini")]
    step_s = runs.pivot(index="workers", columns="name", values="step_s")
    for bars in panel.containers:
        (name,) = (name for name in step_s if flagship.title_of(name) == bars.get_label())
        assert [bar.get_height() for bar in bars] == list(step_s[name])
    behind = step_s.loc[1024, "NCCL"] / step_s.loc[1024].min() - 1
    assert panel.texts[-1].get_text() == f"+{100 * behind:.0f}%"


def test_a_run_that_does_not_fit_is_neither_drawn_nor_the_fastest(study):
    servers = study["name"] == "parameter server"
    study.loc[servers & (study["workers"] == 64), ["fits", "step_s"]] = [False, 0.001]
    panel = flagship.step_times(study).axes[0]
    assert not any(bar.get_height() == 0.001 for bar in panel.patches)
    assert not any(text.get_text() for text in panel.texts)
