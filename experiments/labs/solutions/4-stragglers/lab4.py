"""Lab 4. The causes are "slow rank", "jitter", "slow links" and "no overlap"."""

import pandas as pd


def diagnose(steps: pd.DataFrame, operations: pd.DataFrame) -> tuple[str, int | None]:
    """The cause and, if that is "slow rank", the rank; otherwise None.

    The frames are a run's /steps and /operations, whose columns are in docs/reference/columns.md.
    """
    compute = steps.pivot(index="step", columns="rank", values="compute_s")
    if (compute.max(axis=1) / compute.min(axis=1)).median() > 1.2:
        last = compute.idxmax(axis=1)
        return ("slow rank", int(last.iloc[0])) if last.nunique() == 1 else ("jitter", None)
    transfer_s = operations.groupby(["step", "rank"])["transfer_s"].sum().median()
    return ("slow links" if transfer_s > steps["compute_s"].median() else "no overlap"), None


def cure(cause: str) -> dict[str, object]:
    """One option of synclab, without its dashes: `bucket`, `wire`, or `consistency`, which may come
    with `staleness`. The handout says what each cure must gain, and may cost."""
    cures: dict[str, dict[str, object]] = {
        "slow rank": {"consistency": "async"},
        "jitter": {"consistency": "ssp", "staleness": 4},
        "slow links": {"wire": "bf16"},
        "no overlap": {"bucket": "1M"},
    }
    return cures[cause]
