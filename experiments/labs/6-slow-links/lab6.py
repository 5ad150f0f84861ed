"""Lab 6. The methods are "fp32", "int8", "topk" and "powersgd"."""


def step_time(forward_s: float, backward_s: float, sent: float, bits_per_s: float) -> float:
    """The seconds of a step in which each worker sends `sent` bytes, in many small buckets."""
    raise NotImplementedError  # TODO


def message_bytes(method: str, setting: float, shapes: list[tuple[int, ...]]) -> float:
    """The size of one worker's gradient after encoding.

    `setting` is the share of values that "topk" keeps, or the rank of "powersgd"; for the others it
    is 0. `shapes` has (rows, columns) for each matrix and (length,) for each vector.
    """
    raise NotImplementedError  # TODO


def sent_bytes(method: str, sync: str, workers: int, message: float, local_steps: int) -> float:
    """What one worker sends in the mean step, if its encoded gradient has `message` bytes.

    `sync` is "ring", or "ps" with a server on every worker.
    """
    raise NotImplementedError  # TODO


def choose(network: str) -> dict[str, object]:
    """Options under which the network "slow", "far" or "fast" reaches the handout's loss soon.

    They may be `wire`, `compress`, `local_steps`, `outer_lr` and `outer_momentum`, as in
    {"compress": "powersgd:4"}. An empty dict is plain training.
    """
    raise NotImplementedError  # TODO
