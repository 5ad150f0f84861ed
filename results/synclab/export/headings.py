"""What a paper calls the columns of a table, and the units in which it gives them."""

import pandas as pd

from ..plots.labels import size_unit, time_unit

NAMES = {
    "algbw_gbs": "Algorithm bandwidth",
    "bound": "Bound by",
    "busbw_gbs": "Bus bandwidth",
    "bytes": "Size",
    "bytes_sent": "Sent",
    "bytes_sent_per_step": "Sent a step",
    "cross_node_bytes": "Across nodes",
    "exposed_s": "Exposed communication",
    "held_out_loss": "Held-out loss",
    "memory_bytes": "Memory a rank",
    "mfu": "MFU",
    "port_gbps": "Port rate",
    "runner_up": "Runner-up",
    "runner_up_bound": "Runner-up bound by",
    "samples_per_s": "Samples/s",
    "set": "Network settings",
    "speedup": "Speed-up",
    "step_p95_s": "Step, 95th percentile",
    "step_p99_s": "Step, 99th percentile",
    "sync": "Backend",
    "too_large": "Does not fit",
    "tokens_per_s": "Tokens/s",
}
UNITS = {"_gbs": "GB/s", "_gbps": "Gbit/s", "loss": "nats"}
UNITS |= dict.fromkeys(["speedup", "lead"], "\N{MULTIPLICATION SIGN}")


def heading_and_scale(column: str, values: pd.Series) -> tuple[str, float]:
    """Such as ("Step (ms)", 1000) for `step_s`."""
    unit, scale = "", 1.0
    if pd.api.types.is_numeric_dtype(values):
        finite = values[(values.abs() < float("inf")) & (values != 0)].abs()
        typical = finite.median() if len(finite) else 1
        if (column.endswith("_s") and not column.endswith("_per_s")) or column == "jitter":
            unit, scale = time_unit(typical)
        elif column.endswith("_per_s"):
            unit = "B/s" * ("bytes" in column)
        elif "bytes" in column or column in ("bucket", "chunk"):
            unit, scale = size_unit(finite.min() if column == "bytes" and len(finite) else typical)
        elif column in ("mfu", "confidence") or column.endswith("_share"):
            unit, scale = "%", 100
        else:
            unit = next((text for end, text in UNITS.items() if column.endswith(end)), "")
    words = column
    for end in ("_per_s", "_s", "_gbs", "_bytes", "_share") if unit else ():
        words = words.removesuffix(end)
    words = words.replace("_", " ")
    name = NAMES.get(column, words[:1].upper() + words[1:])
    return f"{name} ({unit})" if unit else name, scale
