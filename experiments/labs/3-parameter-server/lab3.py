"""Lab 3. Options are synclab's, without their dashes: {"placement": "hybrid", "shards": 2}."""


def incast() -> dict[str, object]:
    """The `placement`, `shards` and `stagger` under which all gradients meet at one port."""
    raise NotImplementedError  # TODO


def cure(faster: int) -> dict[str, object]:
    """Options that are `faster` times as fast as one dedicated server, on the fewest dedicated
    servers, and under which no more than about two flows meet at any port."""
    raise NotImplementedError  # TODO


def servers_to_beat_ring(workers: int) -> int:
    """The fewest dedicated servers that beat the ring on a very large buffer."""
    raise NotImplementedError  # TODO


def crossover_bytes(workers: int, alpha: float, beta: float) -> float:
    """The size below which one dedicated server beats the ring, when nothing is cut into chunks."""
    raise NotImplementedError  # TODO
