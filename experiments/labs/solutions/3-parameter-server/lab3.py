"""Lab 3. Options are synclab's, without their dashes: {"placement": "hybrid", "shards": 2}."""

import math


def incast() -> dict[str, object]:
    """The `placement`, `shards` and `stagger` under which all gradients meet at one port."""
    return {"placement": "dedicated", "shards": 1}


def cure(faster: int) -> dict[str, object]:
    """Options that are `faster` times as fast as one dedicated server, on the fewest dedicated
    servers, and under which no more than about two flows meet at any port."""
    return {"placement": "dedicated", "shards": faster, "stagger": True}


def servers_to_beat_ring(workers: int) -> int:
    """The fewest dedicated servers that beat the ring on a very large buffer."""
    ring_buffers = 2 * (workers - 1) / workers  # through a port; a server's has workers / servers
    return math.floor(workers / ring_buffers) + 1


def crossover_bytes(workers: int, alpha: float, beta: float) -> float:
    """The size below which one dedicated server beats the ring, when nothing is cut into chunks."""
    # 2 alpha + 2 n M beta = 2 (n - 1) (alpha + M beta / n)
    return (workers - 2) * alpha / ((workers - (workers - 1) / workers) * beta)
