"""What a timeline draws: the blocks of a lane, and which ranks are alike."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..run import Facts

Span = tuple[str, float, float]  # what, from when, until when

ALIKE = 0.02  # of a step
MOST_IN_WINDOW = 3  # more spans could not be told apart in print
MOST_JOINED = 6


class Block(NamedTuple):
    """A rectangle in a lane whose height is 1. Its area is the time spent on `name`."""

    name: str
    start_s: float
    length_s: float
    bottom: float = 0
    height: float = 1


def stacked(seconds: dict[str, float], start_s: float, end_s: float) -> Iterator[Block]:
    """Things that took so long within this time, one above the other."""
    whole_s, bottom = max(end_s - start_s, sum(seconds.values())), 0.0
    for name, own_s in seconds.items():
        if own_s > 0:
            yield Block(name, start_s, end_s - start_s, bottom, own_s / whole_s)
            bottom += own_s / whole_s


def windows_of(spans: Iterable[Span], window_s: float) -> list[list[Span]]:
    """The spans in groups that last at most `window_s`; a longer span is alone."""
    windows: list[list[Span]] = []
    for span in sorted((span for span in spans if span[2] > span[1]), key=lambda span: span[1]):
        if windows and span[2] <= windows[-1][0][1] + window_s:
            windows[-1].append(span)
        else:
            windows.append([span])
    return windows


def joined(windows: list[list[Span]], longest_s: float) -> list[list[Span]]:
    """Crowded neighbours of one pass as one, lest a window's length beat against a layer's."""

    def passes(window: list[Span]) -> set[str]:
        return {name for name, *_ in window} & {"forward", "backward"}

    found = windows[:1]
    for window in windows[1:]:
        last = found[-1]
        are_crowded = min(len(last), len(window)) > MOST_IN_WINDOW
        are_near = window[0][1] - last[-1][2] < window[-1][2] - window[0][1]
        is_short = window[-1][2] - last[0][1] <= longest_s
        if are_crowded and are_near and is_short and passes(last) == passes(window):
            found[-1] = last + window
        else:
            found.append(window)
    return found


def blocks_of(spans: Iterable[Span], window_s: float, order: list[str]) -> Iterator[Block]:
    """A block for each span. Many within `window_s` are stacked in `order` instead, since stripes
    finer than print would show as a false pattern."""
    for window in joined(windows_of(spans, window_s), MOST_JOINED * window_s):
        if len(window) <= MOST_IN_WINDOW:
            yield from (Block(name, start_s, end_s - start_s) for name, start_s, end_s in window)
            continue
        seconds = dict.fromkeys(order, 0.0)
        for name, start_s, end_s in window:
            seconds[name] += end_s - start_s
        yield from stacked(seconds, window[0][1], max(span[2] for span in window))


def blocks_of_totals(step: Facts) -> Iterator[Block]:
    """For a row of /steps where there is no /spans, which says how long each part took but not
    when. Only a PyTorch script knows where forward ended."""
    start_s, forward_s = step["start_s"], np.nan_to_num(step.get("forward_s", 0))
    if forward_s > 0:
        yield Block("forward", start_s, forward_s)
    seconds = {
        "other": step["compute_s"] - step["update_s"] - forward_s,
        "update": step["update_s"],
        "wait": step["exposed_s"],
        "bubble": step.get("bubble_s", 0),
    }
    yield from stacked(seconds, start_s + forward_s, start_s + step["step_s"])


def fold(traits: pd.DataFrame, roles: pd.Series, most: int) -> tuple[pd.Series, float]:
    """For each rank the one that stands for it, and the most by which a trait of theirs differs.

    Each role gets its most ordinary rank. Then the rank that is least like any chosen one is
    added, until there are `most`. So a single straggler among a thousand keeps its own row.
    """
    ranks = traits.index.to_numpy()
    if len(ranks) <= most:
        return pd.Series(ranks, index=ranks), 0.0
    values, role = traits.to_numpy(), roles[ranks].to_numpy()
    stand_in, apart = ranks.copy(), np.full(len(ranks), np.inf)

    def choose(index: int) -> None:
        distance = np.abs(values - values[index]).max(axis=1)
        nearer = (role == role[index]) & (distance < apart)
        stand_in[nearer], apart[nearer] = ranks[index], distance[nearer]

    names = dict.fromkeys(role)
    for name in names:
        members = np.flatnonzero(role == name)
        off_centre = np.abs(values[members] - np.median(values[members], axis=0)).max(axis=1)
        choose(members[off_centre.round(6).argmin()])
    for _ in range(most - len(names)):
        if apart.max() > ALIKE:
            choose(apart.round(6).argmax())
    return pd.Series(stand_in, index=ranks), float(apart.max())
