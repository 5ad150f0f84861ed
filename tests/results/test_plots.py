"""What the plots draw, and what the exports write."""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import synclab
from matplotlib.text import Text
from program import HOSTILE_NAME, ROOT, result
from synclab import export, plots
from synclab.report import write_report


def one_run(training, name):
    study = synclab.load_study(training).query("name == @name and workers == 4")
    return synclab.load(study["file"].iloc[0])


def drawn_texts(ax):
    ax.figure.canvas.draw()
    return [text.get_text().replace(r"\$", "$") for text in ax.figure.findobj(Text)]


def synclab_plot(*arguments):
    words = [sys.executable, "-m", "synclab", *map(str, arguments)]
    return subprocess.run(
        words, env={"PYTHONPATH": ROOT / "results"}, capture_output=True, text=True, check=False
    )


def test_a_curve_draws_the_medians_and_intervals_of_each_series(training):
    study = synclab.load_study(training)
    _, given = plt.subplots()
    ax = plots.curve(study, "workers", ax=given)
    assert ax is given
    assert len(ax.lines) == 4
    times_ms = study.query("name == 'ring' and network == '100mbit'").groupby("workers")["step_s"]
    assert ax.lines[0].get_label() == "ring, 100mbit"
    assert ax.get_ylabel() == "step (ms)"
    assert ax.lines[0].get_ydata() == pytest.approx(times_ms.median() * 1e3)
    bars = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert bars == pytest.approx(times_ms.agg(["min", "max"]).to_numpy() * 1e3)


def test_a_rate_is_not_taken_for_a_time(training):
    study = synclab.load_study(training).query("name == 'ring' and network == '100mbit'")
    ax = plots.curve(study.assign(tokens_per_s=0.5), "workers", "tokens_per_s")
    assert (ax.get_ylabel(), list(ax.lines[0].get_ydata())) == ("tokens a second", [0.5, 0.5])


def test_a_port_rate_that_is_swept_by_set_makes_an_axis_and_no_more_series(training):
    study = synclab.load_study(training).query("name == 'ring' and workers == 2")
    axes = [{"set": f"port-rate={network}"} for network in study["network"]]
    assert len(plots.curve(study.assign(axes=axes), "port_gbps").lines) == 1


def test_scaling_is_against_the_best_series_on_the_fewest_workers(training):
    study = synclab.load_study(training).query("repeat == 0 and network == '100mbit'")
    ring, server = (line.get_ydata() for line in plots.scaling(study).lines)
    times = study.set_index(["name", "workers"])["step_s"]
    assert ring == pytest.approx(times["ring", 2] / times["ring"].to_numpy())
    assert server == pytest.approx(times["ring", 2] / times[HOSTILE_NAME].to_numpy())


def test_kinds_never_look_alike_and_an_unfair_overlay_says_so(benches):
    rows = synclab.measurements(synclab.load_study(benches)).query("sync == 'ring'")
    measured = rows.query("name == 'mapped'").assign(name="ring")
    ax = plots.bandwidth(measured)
    assert "Caution" not in ax.get_title("left")
    with pytest.warns(synclab.ComparisonWarning):
        plots.bandwidth(measured.assign(kind="shaped"), ax)
        plots.bandwidth(rows.query("name == 'model'").assign(name="ring"), ax)
    assert len({line.get_fillstyle() for line in ax.lines}) == 3
    assert len({line.get_linestyle() for line in ax.lines}) == 3
    assert {"ring (measured)", "ring (shaped)", "ring (simulated)"} <= set(drawn_texts(ax))
    assert "memory path" in " ".join(ax.get_title("left").split())


def test_views_of_a_run_show_its_tables(training):
    run = one_run(training, HOSTILE_NAME)
    sent = plots.traffic(run).images[0].get_array()
    gradient_mib = 3 * 4 * run.attrs["parameters"] / 2**20
    assert sent[:4, 4].tolist() == sent[4, :4].tolist() == [gradient_mib] * 4
    assert sent.count() == 8

    in_use = plots.ports(run).images[0].get_array()
    assert in_use[4].max() > 80 > in_use[0].max()
    assert plots.timeline(run, step=1).dataLim.x1 == pytest.approx(
        run.summary["step_s"] * 1e3, rel=0.1
    )
    assert plots.loss([run]).lines[0].get_ydata().tolist() == run.summary["loss"]
    with pytest.raises(synclab.ResultError, match="there is no step 9"):
        plots.timeline(run, step=9)


@pytest.mark.parametrize("name", [HOSTILE_NAME, r"_$\frac{$"])
@pytest.mark.parametrize("plot", [plots.scaling, plots.step_split, plots.winner_map])
def test_a_name_stays_text_in_a_plot(training, plot, name):
    study = synclab.load_study(training).query("network == '10gbit'")
    ax = plot(study.assign(name=study["name"].where(study["name"] == "ring", name)))
    assert any(" ".join(text.split()).startswith(name) for text in drawn_texts(ax))


def test_a_name_stays_text_in_tables():
    table = pd.DataFrame(
        {"name": [HOSTILE_NAME], "t": [-1.5], "t_low": [-2.0], "t_high": [1.23456]}
    )
    export.to_csv(table, "a.csv")
    assert list(csv.reader(Path("a.csv").read_text().splitlines()))[1][:2] == [
        "'" + HOSTILE_NAME,
        "-1.5",
    ]
    row = r"=1+1 \textless{}b\textgreater{}\_50\%\$(x); & -1.5 {[}-2, 1.235{]} \\"
    assert row in export.to_latex(table).splitlines()


def test_a_trace_has_every_step_and_message_and_no_overlap_on_a_thread(training):
    run = one_run(training, "ring")
    assert synclab_plot("trace", run.path, "--out", "a.json").returncode == 0
    slices = [e for e in json.loads(Path("a.json").read_text())["traceEvents"] if e["ph"] == "X"]
    steps = [event["dur"] for event in slices if event["cat"] == "steps"]
    assert sorted(steps) == pytest.approx(sorted(run.steps["step_s"] * 1e6), abs=0.01)
    assert (
        sum(e["args"]["bytes"] for e in slices if e["cat"] == "messages")
        == run.traffic["bytes"].sum()
    )
    activities = [event for event in slices if event["cat"] == "activity"]
    assert {"forward", "backward", "update", "wait: all-reduce"} <= {e["name"] for e in activities}
    assert sum(event["dur"] for event in activities) == pytest.approx(sum(steps), rel=1e-3)
    assert len({event["tid"] for event in activities}) == 4
    threads = defaultdict(list)
    for event in slices:
        threads[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert all(
        a[1] <= b[0] + 1e-6 for spans in threads.values() for a, b in pairwise(sorted(spans))
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.texts.add(data)


def test_one_command_writes_a_page_and_its_pdfs(training):
    done = synclab_plot("report", training, "--out", "report")
    assert done.returncode == 0, done.stderr
    page = Page(Path("report/index.html"))
    assert {HOSTILE_NAME, "<script>alert(1)</script>?", "Speed-ups over ring"} <= page.texts
    assert not page.tags & {"b", "script"}
    assert not [text for text in page.texts if text.startswith("Not drawn")]
    for figure in ("winner-map", "scaling", "step-split", "loss", "traffic", "ports", "timeline"):
        link = next(link for link in page.links if link.startswith(figure))
        assert Path("report", link).read_bytes().startswith(b"%PDF")

    refused = synclab_plot("report", "absent")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)


def test_a_report_says_why_it_has_no_delays_of_pairs_and_points_to_explain():
    launch = ["simulate", "-np", 2, "--network", "h100", "bench", "--sync", "nccl"]
    result(*launch, "--sizes", "1M", "-n", 1, "--out", "runs/a b.h5")
    texts = " ".join(Page(write_report([Path("runs")], Path("report"))[0]).texts)
    assert "Not drawn: coarse flows and the model of NCCL simulate whole operations" in texts
    assert "synclab explain 'runs/a b.h5'" in texts
    assert r"\input{bench-verdicts.tex}" in Path("report/report.tex").read_text()


def test_expert_loads_are_the_routed_and_dropped_tokens_of_a_mean_step():
    options = ["--tokens", 32, "--experts", 4, "--top-k", 1, "--hidden", 8, "--routing", "zipf:3"]
    launch = ["simulate", "-np", 2, "--network", "1gbit", "exchange", "--capacity-factor", 1]
    result(*launch, *options, "-n", 4, "--out", "a.h5")
    computed, dropped = plots.experts(synclab.load("a.h5")).containers
    assert max(bar.get_height() for bar in computed) == 16  # the capacity of both ranks
    assert sum(bar.get_height() for bar in [*computed, *dropped]) == pytest.approx(64)


@pytest.mark.parametrize(
    ("log", "ranks", "busbw"), [("osu-alltoall", 4, 9.21), ("osu-mbw-mr", None, 11.73)]
)
def test_an_osu_log_is_drawn_over_a_study(benches, log, ranks, busbw):
    frame = synclab.load_log(ROOT / f"tests/data/inputs/logs/{log}.log", ranks=ranks)
    with pytest.warns(synclab.ComparisonWarning, match="collective"):
        ax = plots.bandwidth(pd.concat([synclab.measurements(synclab.load_study(benches)), frame]))
    (line,) = (line for line in ax.lines if line.get_label().startswith(log))
    assert line.get_ydata()[-1] == pytest.approx(busbw, abs=0.005)


def test_a_series_that_cannot_be_drawn_is_named_and_the_others_are_drawn(benches):
    log = ROOT / "tests/data/inputs/logs/osu-then-nccl.log"
    done = synclab_plot("report", benches, "--overlay", log, "--out", "report")
    assert done.returncode == 0, done.stderr
    (line,) = (line for line in done.stderr.splitlines() if "not drawn" in line)
    assert "'osu-then-nccl: mpi allreduce latency'" in line
    assert "number of ranks" in line
    assert any(Path("report").glob("bandwidth*.pdf"))


def test_a_log_with_no_bandwidths_to_go_over_is_refused(training):
    with pytest.raises(synclab.ResultError, match="bench runs"):
        write_report([training], Path("report"), logs=[synclab.load_study(training)])


def test_the_links_above_the_nodes_are_named_in_a_plot_and_in_a_trace():
    tiers = "nodes-per-rack=2,spines=2,sites=2,site-rate=100mbit"
    bench = ("bench", "--sizes", "1M", "-n", 1, "-w", 0)
    run = synclab.load(
        result("simulate", "-np", 8, "--network", "1gbit", "--set", tiers, *bench)["file"]
    )
    ax = plots.links(run, most=10)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names[:2] + names[-1:] == ["rack 0 to spine 0", "rack 0 to spine 1", "site 1"]
    site = run.link_loads[run.link_loads["name"] == "site 1's link, outbound"]
    assert ax.images[0].get_array()[-1].tolist() == pytest.approx(list(100 * site["utilisation"]))
    busiest = plots.links(run, most=2).get_yticklabels()
    assert [label.get_text() for label in busiest] == ["site 0", "site 1"]

    export.to_perfetto(run, "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["ph"] == "C"} > set(run.link_loads["name"])
