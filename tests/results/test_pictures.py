"""The timeline, the network, contention and predictions, against runs with a planted cause."""

import re
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synclab
from matplotlib.text import Text
from program import ROOT, result
from synclab import plots
from synclab.plots.spans import blocks_of, fold
from synclab.plots.timeline import ACTIVITIES


def simulated(ranks, network, settings, *options):
    launch = ["simulate", "-np", ranks, "--network", network, *["--set", settings] * bool(settings)]
    return synclab.load(result(*launch, *options)["file"])


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def title(ax):
    return " ".join(ax.get_title("left").split())


def right_column(ax):
    return labels(ax.child_axes[0])


def drawn(ax, band):
    """By name, the area of what a band of a timeline shows, over the height of its top lane."""
    boxes = [
        (shapes.get_label(), path.get_extents())
        for shapes in ax.collections
        if shapes.get_label() in ACTIVITIES
        for path in shapes.get_paths()
    ]
    boxes = [(name, box) for name, box in boxes if round(box.y0) == band]
    height = max(box.y1 for _, box in boxes) - min(box.y0 for _, box in boxes)
    areas = defaultdict(float)
    for name, box in boxes:
        areas[name] += box.width * box.height / height
    return areas


def pipeline(settings, micro_batches, *options, ranks=4):
    model = ["--model", "8b", "--layers", 4, "--seq", 1024, "--batch", 8, "--precision", "bf16"]
    stages = ["--pipeline-parallel", 4, "--micro-batches", micro_batches, "--steps", 2]
    return simulated(ranks, "h100", settings, "train", *model, *stages, *options)


@pytest.mark.parametrize(
    "settings",
    [
        "ranks-per-node=1",
        "ranks-per-node=1,port-rate=5gbit",
        "ranks-per-node=1,sites=2,site-rate=50gbit,site-latency=30ms",
    ],
)
@pytest.mark.parametrize("micro_batches", [2, 8])
def test_a_stage_is_drawn_with_what_its_step_recorded_with_or_without_spans(
    settings, micro_batches
):
    run = pipeline(settings, micro_batches)
    new = plots.timeline(run)
    del run.tables["spans"]
    old = plots.timeline(run)
    assert {"forward", "backward", "update", "idle: bubble", "pipeline"} <= set(legend(new))
    assert "order is not recorded" in title(old)
    for ax, step in product((new, old), run.steps.query("step == 1").itertuples()):
        scale = {"time (ms)": 1e3, "time (s)": 1}[ax.get_xlabel()]
        areas = drawn(ax, step.rank)
        assert areas["bubble"] == pytest.approx(step.bubble_s * scale, rel=1e-3)
        assert areas["update"] == pytest.approx(step.update_s * scale, rel=1e-3)
        assert sum(areas.values()) == pytest.approx(step.step_s * scale, rel=2e-3)
        idle = (step.bubble_s + step.exposed_s) / step.step_s
        assert right_column(ax)[step.rank] == f"{idle:.0%}"


def test_a_pipelines_passes_are_numbered_in_the_order_of_its_schedule():
    ax = plots.timeline(pipeline("", 2))
    last_stage = [text for text in ax.texts if round(text.get_position()[1]) == 3]
    assert [text.get_text() for text in sorted(last_stage, key=Text.get_position)] == list("0011")


def test_spans_too_fine_to_print_become_few_blocks_of_the_same_area():
    random = np.random.default_rng(1)
    for _ in range(10):
        ends = np.cumsum(
            random.exponential(1, 3000) * random.choice([1, 200], 3000, p=[0.99, 0.01])
        )
        spans = list(zip(random.choice(["a", "b"], 2999), ends[:-1], ends[1:], strict=True))
        blocks = list(blocks_of(spans, ends[-1] / 40, ["a", "b"]))
        assert len(blocks) < 240
        for name in "ab":
            area = sum(block.length_s * block.height for block in blocks if block.name == name)
            assert area == pytest.approx(sum(end - start for n, start, end in spans if n == name))


def test_parameters_that_zero_gathers_have_a_lane_of_their_own():
    options = ["train", "--model", "8b", "--layers", 1, "--seq", 128, "--batch", 2, "--steps", 1]
    assert "parameters" in legend(plots.timeline(simulated(2, "h100", "", *options, "--fsdp")))


def test_a_step_without_traffic_has_a_timeline():
    options = ["train", "--model", "resnet50", "--steps", 4, "--local-steps", 4]
    run = simulated(2, "10gbit", "", *options)
    assert "gradients" not in legend(plots.timeline(run, step=1))
    assert "gradients" in legend(plots.timeline(run))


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
    assert {"delay", "receives", "sends", "server sums"} <= set(legend(ax))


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
    assert labels(plots.links(run, tier="port"))[0] == "rank 0 port"
    assert "by an uplink" in title(plots.ports(run))
    delays = plots.contention(run, by="pair").images[0].get_array()
    assert delays[:4, 4:].min() > delays[:4, :4].max()
    with pytest.raises(synclab.ResultError, match="no tier 'spine'"):
        plots.links(run, tier="spine")


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ("inside-rate=1gbit", "rank 0 in node"),
        ("pcie-rate=1gbit", "node 0 PCIe"),
        ("port-rate=1gbit", "node 0 port"),
        ("nodes-per-rack=2,uplink-rate=1gbit", "rack 0"),
        ("nodes-per-rack=2,uplink-rate=1gbit,spines=2,routing=spray", "rack 0 to spine 0"),
        ("sites=2,site-rate=1gbit", "site 0"),
    ],
)
@pytest.mark.parametrize("backend", ["direct", "nccl"])
def test_a_slow_link_of_any_tier_is_drawn_as_full_under_its_own_name(settings, name, backend):
    nodes = "ranks-per-node=2,inside-rate=100GB/s,"
    options = ["bench", "--sync", backend, "--sizes", "16M", "-n", 1, "-w", 0]
    run = simulated(8, "100gbit", nodes + settings, *options)
    over_time = plots.links(run, most=4)
    assert np.mean(over_time.images[0].get_array()[labels(over_time).index(name)]) > 90

    shared = plots.contention(run)
    busy, load = ([bar.get_width() for bar in bars] for bars in shared.containers)
    assert labels(shared)[0].startswith(name + ",")
    assert 90 < load[0] <= busy[0] * 1.001 < 101
    assert load[-1] < 12.1  # at most, a port has 12 times the bytes at 100 times the rate


def test_contention_at_a_server_is_that_of_equal_shares_of_its_port():
    server = ["--sync", "ps", "--placement", "dedicated", "--shards", 1, "--chunk", "8M"]
    run = simulated(5, "1gbit", "", "bench", *server, "--sizes", "8M", "-n", 3, "-w", 1)
    by_link = plots.contention(run)
    assert labels(by_link)[:3] == ["rank 4 port, out", "rank 4 port, in", "rank 0 port, out +3"]
    assert right_column(by_link)[:3] == ["4.0", "4.0", "1.0"]
    # Each of 4 messages has a quarter of the port, so it takes 3 times its own time longer.
    delays = plots.contention(run, by="pair").images[0].get_array()
    assert delays[:4, 4].tolist() == pytest.approx([3 * 8 * 2**20 / 125e3] * 4, rel=0.01)


def test_a_file_that_has_ranks_rather_than_links_says_so():
    run = simulated(4, "10gbit", "ranks-per-node=2", "bench", "--sizes", "1M", "-n", 1)
    assert "older file" not in title(plots.links(run))
    assert "ranks share ports" in title(plots.ports(run))
    del run.tables["link_loads"]
    assert "each rank's share" in title(plots.links(run))


def test_many_ranks_are_summed_in_blocks_that_lose_no_byte():
    run = simulated(130, "10gbit", "", "bench", "--sync", "binomial", "--sizes", "1M", "-n", 1)
    ax = plots.traffic(run)
    assert ax.images[0].get_array().shape == (44, 44)
    assert ax.images[0].get_array().sum() * 2**20 == pytest.approx(run.traffic["bytes"].sum())


@pytest.mark.parametrize("command", ["train", "bench"])
def test_a_file_without_the_newer_columns_can_be_drawn(command):
    run = synclab.load(ROOT / f"tests/data/format-1-{command}.h5")
    assert labels(plots.network(run))
    assert labels(plots.links(run))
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


@pytest.mark.parametrize("page", ["plots.md", "python.md"])
def test_the_examples_of_the_manual_run(page):
    Path("results").symlink_to(ROOT / "results")
    text, names = (ROOT / "docs" / page).read_text().replace("\\\n", ""), {}
    for line in re.findall(r"^build/synclab (.*)", text, re.M):
        result(*line.split())
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(block, names)
    for image in Path().glob("*.png"):
        assert f'src="images/{image.name}"' in text
        assert (ROOT / "docs/images" / image.name).exists()
    assert any(Path().glob("*.pdf"))
