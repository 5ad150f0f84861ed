"""Lab 5."""

import pandas as pd


def hot_expert(experts: pd.DataFrame) -> tuple[int, int]:
    """The layer and the number of the expert with the most tokens, from a run's /experts."""
    layer, expert = experts.groupby(["layer", "expert"])["routed"].mean().idxmax()
    return layer, expert


def place(loads: list[int], ranks: int, slots: int) -> list[int]:
    """The expert in each slot, so that the busiest rank has little more than the mean.

    Rank 0 has the first slots / ranks of them, and so on. Expert e gets loads[e] tokens and needs
    at least one slot; its copies share its tokens evenly.
    """
    copies = [1] * len(loads)

    def share(expert: int) -> float:
        return loads[expert] / copies[expert]

    for _ in range(slots - len(loads)):
        copies[max(range(len(loads)), key=share)] += 1
    held: list[list[int]] = [[] for _ in range(ranks)]
    for expert in sorted(range(len(loads)), key=share, reverse=True):
        for _ in range(copies[expert]):
            with_room = [own for own in held if len(own) < slots // ranks]
            min(with_room, key=lambda own: sum(map(share, own))).append(expert)
    return [expert for own in held for expert in own]
