"""Real runs beside their simulations."""

import pandas as pd

from ..errors import ResultError
from ..study import WORKLOAD, measurements
from . import heading_columns, interval_columns, main_figure, points_of, table_of

SAME_JOB = ["name", "command", "ranks", "workers", "sync", "exchange", "bytes", "tokens", *WORKLOAD]


def simulates(model: pd.Series, real: pd.Series) -> bool:
    # A measured run has the network that it ran on, whatever describes that to the simulator.
    free = {"kind", "launcher"} | ({"network", "set"} if real["kind"] == "measured" else set())
    shared = (model["axes"].keys() & real["axes"].keys()) - free
    return all(model["axes"][key] == real["axes"][key] for key in shared) and all(
        str(model.get(key)) == str(real.get(key)) for key in SAME_JOB if key not in free
    )


def predictions(frame: pd.DataFrame, confidence: float = 0.95) -> pd.DataFrame:
    """A row for each measured or shaped point that was also simulated, under the same name.

    It has the medians `real_s` and `predicted_s`, and `error_share`, which is 0.1 where the
    simulated time is 10% longer.
    """
    runs = measurements(frame)
    figure, heading = main_figure(runs), heading_columns(runs)
    models = points_of(runs[runs["kind"] == "simulated"])
    records = []
    for repeats in points_of(runs[runs["kind"] != "simulated"]):
        real = repeats.iloc[0]
        found = [model for model in models if simulates(model.iloc[0], real)]
        if len(found) > 1:
            files = " and ".join(repr(model["file"].iloc[0]) for model in found[:2])
            raise ResultError(f"{files} both simulate {real['file']!r}; select one")
        if found:
            record = real[heading].to_dict() | {"repeats": len(repeats)}
            record |= interval_columns("real_s", repeats[figure], confidence)
            predicted_s = found[0][figure].median()
            error = predicted_s / record["real_s"] - 1
            records.append(record | {"predicted_s": predicted_s, "error_share": error})
    return table_of(records)
