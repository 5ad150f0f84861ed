"""What, besides the choice under study, differs between compared runs."""

import warnings
from collections.abc import Iterable

import pandas as pd

from .errors import ComparisonWarning

# Columns that a fair comparison holds fixed, and what a reader would call them.
HELD_FIXED = {
    "kind": "kind",
    "transport": "transport",
    "ucx_transports": "UCX transports",
    "memory_path": "memory path",
    "oversubscribed": "oversubscription",
    "device": "device",
    "collective": "collective",
    "commit": "commit",
    "slurm_job": "allocation",
}

# Columns that say where the simulator did not follow every message.
SHORT_CUTS = {
    "used_coarse_flows": "coarse flows",
    "reused_times": "reused times",
    "nccl_model": "a model of NCCL",
}


def known_values(frame: pd.DataFrame, column: str) -> list[str]:
    values = frame[column].dropna() if column in frame else []
    return [text for text in dict.fromkeys(map(str, values)) if text]


def is_misfit(runs: pd.DataFrame) -> pd.Series:
    """Whether each needs more memory than its devices have."""
    return runs.reindex(columns=["fits"])["fits"].map(str) == "False"


def misfits(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[is_misfit(runs)]


def differences(frame: pd.DataFrame) -> list[str]:
    """Such as ["memory path (mapped, messages)"]; empty where the runs can be compared."""
    return [
        f"{name} ({', '.join(values[:3])}{', ...' * (len(values) > 3)})"
        for column, name in HELD_FIXED.items()
        if len(values := known_values(frame, column)) > 1
    ]


def flag(comparisons: Iterable[pd.DataFrame]) -> list[str]:
    """Warns of the differences within each group of compared runs, and returns them."""
    groups = list(comparisons)
    found = []
    for column in HELD_FIXED:
        mixed = [runs[[column]] for runs in groups if len(known_values(runs, column)) > 1]
        found += differences(pd.concat(mixed)) if mixed else []
    if found:
        warnings.warn(
            f"compared runs differ in {'; '.join(found)}", ComparisonWarning, stacklevel=3
        )
    return found
