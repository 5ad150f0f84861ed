"""What a result file tells of one step: where its parts lay, and which ranks are alike."""

import numpy as np
import pandas as pd

from ..run import Run

Span = tuple[str, float, float]  # what, from when, until when

ALIKE = 0.02  # of a step


def stage_spans(run: Run, operations: pd.DataFrame, rank: int, start_s: float) -> list[Span]:
    """The forward, backward and idle spans of a pipeline's stage, as far as its sends prove them.

    A file has no times of passes. But a pass cannot begin before its input has come, and ends by
    sending its output. The first stage's backward passes and the last one's forward passes send
    nothing, so what lies around those stays unknown. The last backward pass includes the updates
    of the buckets that finish during it.
    """
    sends = operations[operations["operation"] == "send"]
    if sends.empty or "memory" not in run.tables or "pass" not in sends:
        return []
    places = run.memory.set_index("rank")
    own = places.loc[rank]
    line = places[(places["replica"] == own["replica"]) & (places["slice"] == own["slice"])]
    sends = sends[sends["rank"].isin(line.index)].sort_values("start_s")
    stages = sends["rank"].map(line["stage"])
    stage, last = own["stage"], line["stage"].max()

    def sent(by: int, phase: str) -> list[Span]:
        some = sends[(stages == by) & (sends["pass"] == phase)]
        ends_s = some["start_s"] + some["transfer_s"]
        return [(phase, *times) for times in zip(some["start_s"], ends_s, strict=True)]

    forward, backward = sent(stage, "forward"), sent(stage, "backward")
    from_before, from_after = sent(stage - 1, "forward"), sent(stage + 1, "backward")
    if stage == 0:
        if not forward or not from_after:
            return []
        answered_s = from_after[0][1]
        passes = [(out, ("", start_s, start_s)) for out in forward if out[1] <= answered_s]
        tail = "idle", forward[-1][1], answered_s
    else:
        passes = list(zip(forward, from_before, strict=False))
        passes += zip(backward, from_before if stage == last else from_after, strict=False)
        passes.sort(key=lambda pair: pair[0][1])
        done_s = max([start_s, *(out[1] for out, _ in passes)])
        tail = "idle", done_s, sends["start_s"].max()  # no stage goes on before all are done

    spans, free_s, left_s = [tail], start_s, {"forward": start_s, "backward": start_s}
    for (phase, end_s, gone_s), (_, posted_s, arrived_s) in passes:
        spans.append(("idle", free_s, posted_s))
        begin_s = max(free_s, arrived_s)
        # A send waits for the one before it, and then does not tell when its pass ended.
        is_held_up = left_s[phase] > end_s - 0.1 * (end_s - begin_s)
        if stage < last and not is_held_up:
            spans.append((phase, begin_s, end_s))
        free_s, left_s[phase] = end_s, gone_s
    return [span for span in spans if span[2] > span[1]]


def step_totals(steps: pd.DataFrame) -> pd.DataFrame:
    """For each rank, the seconds of its step by what it did. They add up to `step_s`."""
    columns = ["compute_s", "update_s", "exposed_s", "bubble_s"]
    sums = steps.reindex(columns=columns).astype(float).groupby(steps["rank"]).sum()
    sums["compute_s"] -= sums["update_s"]
    return sums.set_axis(["compute", "update", "exposed", "idle"], axis=1)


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
