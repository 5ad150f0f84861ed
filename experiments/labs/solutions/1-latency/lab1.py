"""Lab 1. A message of m bytes takes alpha + m * beta seconds."""

import numpy as np


def fit(sizes: list[int], times_s: list[float]) -> tuple[float, float]:
    """Alpha in seconds and beta in seconds a byte, from the times of `chain` on 2 ranks."""
    one_way_s = np.array(times_s) / 2
    beta, alpha = np.polyfit(sizes, one_way_s, 1, w=1 / one_way_s)  # least relative error
    return alpha, beta


def predict(algorithm: str, ranks: int, size: int, alpha: float, beta: float) -> float:
    """The seconds of an all-reduce of `size` bytes: by "ring", or by "doubling" on 2^k ranks."""
    if algorithm == "ring":
        return 2 * (ranks - 1) * (alpha + size / ranks * beta)
    return (ranks.bit_length() - 1) * (alpha + size * beta)
