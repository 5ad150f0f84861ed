"""The standard figures of a study: those that its axes and its runs allow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from . import plots
from .comparability import is_misfit
from .plots.labels import axis_word, series_labels
from .run import Run, load
from .study import axis_names

MOST_PANELS = 8  # of one figure
MOST_SERIES = 8
MOST_RUNS = 4  # that get views of their own

# Axes whose values compete with each other, rather than set the scene.
RIVALS = {"sync", "exchange", "launcher", "kind", "command"}


@dataclass
class Figure:
    name: str
    scene: str  # the values of the axes that it holds fixed
    draw: Callable[[], Axes]
    left_out: int = 0  # panels like it that are not drawn
    is_optional: bool = False  # whether a sound run may lack what it needs


def scene_axes(runs: pd.DataFrame) -> list[str]:
    """The axes that vary and that every point has."""
    return [
        key
        for key in axis_names(runs)
        if key not in RIVALS
        and all(key in axes for axes in runs["axes"])
        and len({axes[key] for axes in runs["axes"]}) > 1
    ]


def panels(
    name: str, runs: pd.DataFrame, fixed: list[str], draw: Callable[[pd.DataFrame], Axes]
) -> Iterator[Figure]:
    scenes = [", ".join(axis_word(key, axes[key]) for key in fixed) for axes in runs["axes"]]
    groups = list(runs.groupby(pd.Series(scenes, index=runs.index), sort=False))
    for scene, some in groups[-MOST_PANELS:]:
        yield Figure(name, scene, partial(draw, some), max(0, len(groups) - MOST_PANELS))


def maps(runs: pd.DataFrame, scene: list[str], ranks: str | None) -> Iterator[Figure]:
    wiring = next((key for key in ("network", "set") if key in scene), None)
    if ranks is None or wiring is None:
        return
    fixed = [key for key in scene if key not in (ranks, wiring)]
    for kind, some in runs.groupby("kind", sort=False):
        by_rate = kind != "measured" and some["port_gbps"].nunique() == some[wiring].nunique()
        draw = partial(plots.winner_map, x=ranks, y="port_gbps" if by_rate else wiring)
        if series_labels(some, *scene).nunique() > 1:
            yield from panels("winner-map", some, fixed, draw)


def study_figures(runs: pd.DataFrame, logs: list[pd.DataFrame]) -> Iterator[Figure]:
    """For measurements of one command."""
    scene = scene_axes(runs)
    command = runs["command"].iloc[0]
    ranks = next((key for key in ("workers", "ranks") if key in scene), None)
    yield from maps(runs, scene, ranks)

    def others(along: str) -> list[str]:
        """The axes that need panels of their own, where they would make too many lines."""
        few = series_labels(runs, along).nunique() <= MOST_SERIES
        return [] if few else [key for key in scene if key != along]

    if command == "bench" and ("bytes" in scene or logs):
        yield from panels(
            "bandwidth",
            runs,
            others("bytes"),
            lambda some: plots.bandwidth(pd.concat([some, *logs])),
        )
    if "held_out" in runs:
        fixed = scene if runs["point"].nunique() > MOST_SERIES else []
        for name, x in (
            ("held-out-loss-by-time", "time_s"),
            ("held-out-loss-by-bytes", "bytes_sent"),
        ):
            yield from panels(name, runs, fixed, partial(plots.held_out_loss, x=x))
    if command == "train" and ranks is not None:
        yield from panels("scaling", runs, others(ranks), plots.scaling)
    for along in [key for key in scene if key != "network" or ranks is None][:2]:
        yield from panels(f"time-by-{along}", runs, others(along), partial(plots.curve, x=along))
    if command == "train":
        fixed = scene if runs["point"].nunique() > 2 * MOST_SERIES else []
        fixed = [key for key in fixed if runs["name"].nunique() > 1 or key != scene[-1]]
        yield from panels("step-split", runs, fixed, plots.step_split)
    elif not scene:
        yield from panels("time", runs, [], partial(plots.curve, x="name"))


def last_scene(runs: pd.DataFrame) -> dict[str, Run]:
    """The first repeats at the last values of the axes, of those that fit and have their file."""
    firsts = runs[runs["file"].map(lambda file: Path(file).is_file())]
    firsts = firsts if is_misfit(firsts).all() else firsts[~is_misfit(firsts)]
    firsts = firsts.sort_values("repeat", kind="stable").drop_duplicates(["name", "point"])
    if firsts.empty:
        return {}
    firsts = firsts.assign(label=series_labels(firsts)).tail(MOST_SERIES)
    several = firsts["kind"].nunique() > 1
    return {
        row["label"] + f" ({row['kind']})" * several: load(row["file"])
        for row in firsts.to_dict("records")
    }


def run_figures(runs: pd.DataFrame) -> Iterator[Figure]:
    """For complete rows of `load_study`."""
    loaded = last_scene(runs)
    learning = {
        label: run
        for label, run in loaded.items()
        if "steps" in run.tables and run.steps["batch_loss"].notna().any()
    }
    if learning:
        yield Figure("loss", "", partial(plots.loss, learning))
    views: dict[str, tuple[str, Callable[[Run], Axes]]] = {
        "timeline": ("operations", plots.timeline),
        "network": ("links", plots.network),
        "links": ("link_loads", partial(plots.links, tier="all", direction="both")),
        "ports": ("ports", plots.ports),
        "contention-by-link": ("links", plots.contention),
        "contention-by-pair": ("traffic", partial(plots.contention, by="pair")),
        "traffic": ("traffic", plots.traffic),
        "experts": ("experts", plots.experts),
    }
    for view, (table, draw) in views.items():
        for label, run in list(loaded.items())[-MOST_RUNS:]:
            # The network's place is where the page says why a run has no pictures of traffic.
            if len(run.tables.get(table, ())) > 0 or view == "network":
                run.config["name"] = label
                yield Figure(view, label, partial(draw, run), is_optional=True)
