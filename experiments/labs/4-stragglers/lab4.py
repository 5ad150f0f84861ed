"""Lab 4. The causes are "slow rank", "jitter", "slow links" and "no overlap"."""

import pandas as pd


def diagnose(steps: pd.DataFrame, operations: pd.DataFrame) -> tuple[str, int | None]:
    """The cause and, if that is "slow rank", the rank; otherwise None.

    The frames are a run's /steps and /operations, whose columns are in docs/reference/columns.md.
    """
    raise NotImplementedError  # TODO


def cure(cause: str) -> dict[str, object]:
    """One option of synclab, without its dashes: `bucket`, `wire`, or `consistency`, which may come
    with `staleness`. The handout says what each cure must gain, and may cost."""
    raise NotImplementedError  # TODO
