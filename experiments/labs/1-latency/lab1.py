"""Lab 1. A message of m bytes takes alpha + m * beta seconds."""


def fit(sizes: list[int], times_s: list[float]) -> tuple[float, float]:
    """Alpha in seconds and beta in seconds a byte, from the times of `chain` on 2 ranks."""
    raise NotImplementedError  # TODO


def predict(algorithm: str, ranks: int, size: int, alpha: float, beta: float) -> float:
    """The seconds of an all-reduce of `size` bytes: by "ring", or by "doubling" on 2^k ranks."""
    raise NotImplementedError  # TODO
