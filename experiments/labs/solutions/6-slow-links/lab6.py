"""Lab 6. The methods are "fp32", "int8", "topk" and "powersgd"."""

import math


def step_time(forward_s: float, backward_s: float, sent: float, bits_per_s: float) -> float:
    """The seconds of a step in which each worker sends `sent` bytes, in many small buckets."""
    return forward_s + max(backward_s, 8 * sent / bits_per_s)


def message_bytes(method: str, setting: float, shapes: list[tuple[int, ...]]) -> float:
    """The size of one worker's gradient after encoding.

    `setting` is the share of values that "topk" keeps, or the rank of "powersgd"; for the others it
    is 0. `shapes` has (rows, columns) for each matrix and (length,) for each vector.
    """
    if method == "powersgd":
        return 4 * sum(setting * sum(shape) if len(shape) == 2 else shape[0] for shape in shapes)
    values = sum(math.prod(shape) for shape in shapes)
    if method == "topk":
        return (4 + 4) * setting * values  # a position and a float
    return values * (1 + 4 / 128 if method == "int8" else 4)


def sent_bytes(method: str, sync: str, workers: int, message: float, local_steps: int) -> float:
    """What one worker sends in the mean step, if its encoded gradient has `message` bytes.

    `sync` is "ring", or "ps" with a server on every worker.
    """
    gathers = method == "topk" and sync == "ring"
    messages = workers - 1 if gathers else 2 * (workers - 1) / workers
    return messages * message / local_steps


def choose(network: str) -> dict[str, object]:
    """Options under which the network "slow", "far" or "fast" reaches the handout's loss soon.

    They may be `wire`, `compress`, `local_steps`, `outer_lr` and `outer_momentum`, as in
    {"compress": "powersgd:4"}. An empty dict is plain training.
    """
    diloco: dict[str, object] = {"outer_lr": 0.7, "outer_momentum": 0.6}
    choices: dict[str, dict[str, object]] = {
        "slow": {"wire": "int8", "local_steps": 8, **diloco},
        "far": {"local_steps": 16, **diloco},
        "fast": {},
    }
    return choices[network]
