"""Lab 5."""

import pandas as pd


def hot_expert(experts: pd.DataFrame) -> tuple[int, int]:
    """The layer and the number of the expert with the most tokens, from a run's /experts."""
    raise NotImplementedError  # TODO


def place(loads: list[int], ranks: int, slots: int) -> list[int]:
    """The expert in each slot, so that the busiest rank has little more than the mean.

    Rank 0 has the first slots / ranks of them, and so on. Expert e gets loads[e] tokens and needs
    at least one slot; its copies share its tokens evenly.
    """
    raise NotImplementedError  # TODO
