"""The timeline, the network, contention and predictions, against runs with a planted cause."""

import numpy as np
import pandas as pd
import pytest
import synclab
from program import ROOT, result
from synclab import plots
from synclab.plots.spans import fold, stage_spans


def simulated(ranks, network, settings, *options):
    launch = ["simulate", "-np", ranks, "--network", network, *["--set", settings] * bool(settings)]
    return synclab.load(result(*launch, *options)["file"])


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(
    "settings",
    [
        "ranks-per-node=1",
        "ranks-per-node=1,port-rate=5gbit",
        "ranks-per-node=1,sites=2,site-rate=50gbit,site-latency=30ms",
    ],
)
@pytest.mark.parametrize("micro_batches", [2, 8])
def test_a_stage_is_never_drawn_with_more_than_its_step_recorded(settings, micro_batches):
    model = ["--model", "8b", "--layers", 4, "--seq", 1024, "--batch", 8, "--precision", "bf16"]
    pipeline = ["--pipeline-parallel", 4, "--micro-batches", micro_batches, "--steps", 2]
    run = simulated(4, "h100", settings, "train", *model, *pipeline)
    operations = run.operations.query("step == 1")
    for step in run.steps.query("step == 1").itertuples():
        spans = stage_spans(run, operations, step.rank, step.start_s)
        idle_s = sum(end - begin for name, begin, end in spans if name == "idle")
        passes_s = sum(end - begin for name, begin, end in spans if name != "idle")
        assert idle_s <= step.bubble_s * 1.001
        assert passes_s <= (step.compute_s + step.exposed_s) * 1.001
        if settings == "ranks-per-node=1" and step.rank in (1, 2):
            assert idle_s > 0.8 * step.bubble_s
            assert passes_s > 0.9 * (step.compute_s - step.update_s)


def test_folding_keeps_an_outlier_and_says_how_far_the_rest_are_apart():
    random = np.random.default_rng(1)
    for _ in range(20):
        traits = pd.DataFrame(random.uniform(0, 0.1, (1024, 3)))
        roles = pd.Series(random.choice(["a", "b"], 1024))
        outlier = random.integers(1024)
        traits.loc[outlier, 1] += 0.3
        stand_ins, apart = fold(traits, roles, 8)
        assert stand_ins.nunique() <= 8
        assert list(stand_ins.index[stand_ins == outlier]) == [outlier]
        assert (roles[stand_ins].to_numpy() == roles.to_numpy()).all()
        assert np.abs(traits.loc[stand_ins].to_numpy() - traits.to_numpy()).max() == apart


def test_a_timeline_has_a_band_for_the_straggler_the_others_and_the_servers():
    servers = ["--sync", "ps", "--placement", "dedicated", "--shards", 2]
    options = ["train", "--model", "resnet50", "--steps", 2, "--delay", "7:200ms", *servers]
    ax = plots.timeline(simulated(14, "100gbit", "", *options))
    assert [text.partition("+")[2] for text in labels(ax)] == ["10", "", "1"]
    assert labels(ax)[1] == "rank 7"
    assert labels(ax)[2].startswith("server")


def test_a_thin_uplink_shows_in_every_picture_of_links():
    options = ["bench", "--sync", "ps", "--sizes", "8M", "-n", 1, "-w", 0]
    run = simulated(8, "10gbit", "nodes-per-rack=4,uplink-rate=1gbit", *options)
    # Each way, an uplink carries half of each of its 4 workers' pushes, and as much in pulls.
    load = 100 * (4 * 8 * 2**20 / 125e6) / run.summary["rows"][0]["time_s"]
    drawing = plots.network(run)
    assert labels(drawing) == ["ports\nup to 4%", f"uplinks\nup to {load:.0f}%"]
    assert [len(tier.get_segments()) for tier in drawing.collections] == [8, 2]
    assert labels(plots.contention(run))[0].startswith("rack")
    assert labels(plots.links(run, tier="all", most=2)) == ["rack 0", "rack 1"]
    assert labels(plots.links(run, tier="port"))[0] == "rank 0"
    assert "by an uplink" in " ".join(plots.ports(run).get_title("left").split())
    delays = plots.contention(run, by="pair").images[0].get_array()
    assert delays[:4, 4:].min() > delays[:4, :4].max()
    with pytest.raises(synclab.ResultError, match="no tier 'spine'"):
        plots.links(run, tier="spine")


def test_many_ranks_are_summed_in_blocks_that_lose_no_byte():
    run = simulated(130, "10gbit", "", "bench", "--sync", "binomial", "--sizes", "1M", "-n", 1)
    ax = plots.traffic(run)
    assert ax.images[0].get_array().shape == (44, 44)
    assert ax.images[0].get_array().sum() * 2**20 == pytest.approx(run.traffic["bytes"].sum())


@pytest.mark.parametrize("command", ["train", "bench"])
def test_a_file_without_the_newer_columns_can_be_drawn(command):
    run = synclab.load(ROOT / f"tests/data/format-1-{command}.h5")
    assert labels(plots.network(run))
    assert labels(plots.contention(run))[0].startswith("rank")
    assert len(labels(plots.timeline(run))) == run.attrs["ranks"]


def test_a_real_run_is_set_against_the_simulation_of_its_own_point(training):
    model = synclab.load_study(training).query("repeat == 0")
    real = model.assign(kind="shaped", step_s=model["step_s"] * 1.25, point=model["point"] + "'")
    both = pd.concat([model, real])
    assert list(synclab.predictions(both)["error_share"]) == pytest.approx([-0.2] * 8)
    ax = plots.predicted(both)
    assert ax.lines[1].get_xdata() == pytest.approx(ax.lines[1].get_ydata() * 1.25)
    with pytest.raises(synclab.ResultError, match="no real run"):
        plots.predicted(model)
