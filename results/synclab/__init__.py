"""Reads synclab's result files into pandas frames, and plots them.

The figures of a run are the program's own. This package adds only what spans runs: medians over
repeats, their intervals, and ratios.
"""

from .comparability import differences
from .errors import ComparisonWarning, ResultError, StudyWarning
from .logs import load_log
from .run import Run, load
from .statistics import medians, speedups
from .statistics.held_out import losses, time_to_loss
from .statistics.predictions import predictions
from .study import load_study, measurements

__all__ = [
    "ComparisonWarning",
    "ResultError",
    "Run",
    "StudyWarning",
    "differences",
    "load",
    "load_log",
    "load_study",
    "losses",
    "measurements",
    "medians",
    "predictions",
    "speedups",
    "time_to_loss",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # Matplotlib takes longer to import than a study takes to read, so it waits until it is used.
    if name in ("plots", "export"):
        import importlib

        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
