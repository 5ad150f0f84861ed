"""Lab 6."""

import json
import math
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import synclab

from ..failure import expect, is_near
from ..grading import Task
from ..program import Program, Settings, as_study
from ..submission import Submission

SLOW_DEVICES = ["device-flops=5gflops", "device-memory-rate=5GB/s"]
BASELINE_STEPS = 64  # the loss to reach is that of plain training after these
MOST_STEPS = 160
ALLOWED = ["wire", "compress", "local_steps", "outer_lr", "outer_momentum"]


@dataclass(frozen=True)
class Network:
    rate: str
    latency: str
    speedup: float  # over plain training, that a choice must give
    hint: str


NETWORKS = {
    "slow": Network(
        "100mbit",
        "10us",
        4,
        "Send too much, and a step waits for the link. Send too little, and it learns too little",
    ),
    "far": Network(
        "10gbit",
        "50ms",
        4,
        "A small message takes as long to arrive as a large one: how often must a step wait?",
    ),
    "fast": Network(
        "100gbit",
        "10us",
        0.9,
        "A step hardly waits on this network, so what is there to gain by sending less?",
    ),
}


def train(
    program: Program, network: str = "slow", workers: int = 4, **options: object
) -> synclab.Run:
    """A transformer of 246,144 parameters on invented, slow devices. With device="cpu" the workers
    really compute, so that there is a loss, and the clock is still the simulator's."""
    links = NETWORKS[network]
    job = {"layers": 1, "seq": 16, "batch": 2 * workers, "lr": 0.003, "steps": 16, "threads": 1}
    overrides = [f"latency={links.latency}", *SLOW_DEVICES]
    return program.simulate(workers, links.rate, "train", set=overrides, **(job | options))


def learn(program: Program, network: str, steps: int, **options: Any) -> synclab.Run:
    """With a held-out loss about every 8 steps, and only where all workers have the same model."""
    local_steps = options.get("local_steps", 1)
    every = local_steps * math.ceil(8 / local_steps)
    held_out = {"steps": every * math.ceil(steps / every), "eval_every": every, "eval_batches": 4}
    return train(program, network, device="cpu", **held_out, **options)


def tensor_shapes(hidden: int, inner: int, vocabulary: int) -> list[tuple[int, ...]]:
    """Of a Llama with one layer, whose output layer is its embedding."""
    attention = [(hidden, hidden)] * 4
    feed_forward = [(inner, hidden), (inner, hidden), (hidden, inner)]
    return [(vocabulary, hidden), *attention, *feed_forward, *[(hidden,)] * 3]


def method_options(method: str, setting: float) -> Settings:
    return {"wire": method} if setting == 0 else {"compress": f"{method}:{setting}"}


def bytes_a_step(program: Program, workers: int, **options: Any) -> float:
    """Between 2 workers that is one message, whether it is summed or gathered."""
    return float(train(program, "fast", workers, **options).summary["bytes_sent_per_step"])


def message(work: Submission, draw: Random) -> str:
    hidden, inner, vocabulary = (64 * draw.randint(2, 6) for _ in range(3))
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "vocab_size": vocabulary}
    llama = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 4}
    config = json.dumps(llama | sizes | {"tie_word_embeddings": True})
    job = {"model": work.program().write("config.json", config), "steps": 2}
    shapes = tensor_shapes(hidden, inner, vocabulary)
    # Top-k keeps a whole number of values of each part of the gradient, so its count is rounded.
    cases: list[tuple[str, float, float, str]] = [
        ("fp32", 0, 0.01, "Count every value of every tensor, in bytes"),
        ("int8", 0, 0.01, "Does the scale of each block travel too?"),
        ("topk", draw.randint(3, 9) / 100, 0.15, "How does the receiver know where a value goes?"),
        ("powersgd", draw.randint(2, 3), 0.01, "Count both P and Q, and what is no matrix"),
    ]
    for method, setting, tolerance, hint in cases:
        yours = work.number("message_bytes", method, setting, shapes)
        options = method_options(method, setting)
        truth = bytes_a_step(work.program(), 2, **job, **options)
        expect(
            is_near(yours, truth, tolerance),
            f"with {options}, the message for the shapes {shapes} has {truth:,.0f} bytes, and you "
            f"predict {yours:,.0f}. {hint}",
        )
    return "right for fp32, int8, top-k and PowerSGD"


def traffic(work: Submission, draw: Random) -> str:
    halves = "A worker sends in both halves of the sum, but nothing to itself"
    cases: list[tuple[str, float, str, int, str]] = [
        ("int8", 0, "ring", 1, halves),
        ("int8", 0, "ps", 1, "Each worker is also a server, and answers the others' pushes"),
        ("powersgd", 4, "ring", 1, "P and Q are dense, so a ring can sum them on the way"),
        ("powersgd", 4, "ps", 1, halves),
        ("topk", 0.05, "ring", 1, "Workers keep different positions: can a ring sum on the way?"),
        ("topk", 0.05, "ps", 1, "A server sums sparse pushes, and its answer is as short as one"),
        ("fp32", 0, "ring", draw.randint(2, 4), "Only one of every local_steps steps sends"),
    ]
    for method, setting, sync, local_steps, hint in cases:
        workers, options = draw.randint(4, 8), method_options(method, setting)
        size = bytes_a_step(work.program(), 2, steps=2, **options)
        yours = work.number("sent_bytes", method, sync, workers, size, local_steps)
        job = {"sync": sync, "local_steps": local_steps, "steps": 2 * local_steps}
        truth = bytes_a_step(work.program(), workers, **job, **options)
        expect(
            is_near(yours, truth, 0.08),
            f"with {method} under {sync}, {workers} workers, a message of {size:,.0f} bytes and "
            f"local_steps = {local_steps}, a worker sends {truth:,.0f} bytes a step, and you "
            f"predict {yours:,.0f}. {hint}",
        )
    return "within 8% under a ring and under servers, and with local steps"


def train_layers(program: Program, forward_s: float, backward_s: float, mbit: int) -> synclab.Run:
    """A model of 4 MiB in 32 equal layers, each a bucket, on a ring of 4 workers."""
    count = 32
    costs = f"32768,{forward_s / count:.9f},{backward_s / count:.9f}"
    layers = [f"layer{number},{costs}\n" for number in range(count)]
    table = program.write(
        "layers.csv", "".join(["name,parameters,forward_s,backward_s\n", *layers])
    )
    return program.simulate(4, f"{mbit}mbit", "train", model=table, batch=4, steps=3, bucket="128K")


def step(work: Submission, draw: Random) -> str:
    # The backward pass, as a share of the time that the link needs.
    cases = {
        0.01: "The link decides here. Its rate is in bits a second",
        0.9: "Buckets travel during the backward pass. Can any travel during the forward pass?",
        4: "The computation decides here: how much of the transfer is left when it ends?",
    }
    for share, hint in cases.items():
        mbit = draw.choice([20, 50, 100, 200])
        backward_s = share * 50 / mbit
        forward_s = backward_s * draw.uniform(0.4, 0.7)
        summary = train_layers(work.program(), forward_s, backward_s, mbit).summary
        sent = summary["bytes_sent_per_step"]
        yours = work.number("step_time", forward_s, backward_s, sent, mbit * 1e6)
        expect(
            is_near(yours, summary["step_s"], 0.05),
            f"with {forward_s:.3f} s of forward, {backward_s:.3f} s of backward and {sent:,.0f} "
            f"bytes at {mbit} Mbit/s, a step takes {summary['step_s']:.3f} s, and you predict "
            f"{yours:.3f} s. {hint}",
        )
    return "within 5% of the simulator, whether the link or the computation decides"


def choose(name: str, work: Submission, draw: Random) -> str:
    network, seed = NETWORKS[name], draw.randrange(1000)
    options = work.options("choose", name, allowed=ALLOWED)
    local_steps = options.get("local_steps", 1)
    expect(
        type(local_steps) is int and 1 <= local_steps <= MOST_STEPS,
        f"local_steps must be a whole number from 1 to {MOST_STEPS}, not {local_steps!r}",
    )
    yours = learn(work.program(), name, MOST_STEPS, seed=seed, **options)
    plain = learn(work.program(), name, BASELINE_STEPS, seed=seed)
    loss = plain.held_out["loss"].iloc[-1]
    plain_s, yours_s = (
        synclab.time_to_loss(as_study(run), loss)["time_s"].item() for run in (plain, yours)
    )
    pace = yours.summary["samples_per_s"] / plain.summary["samples_per_s"]
    seen = f"{options} gives {pace:.1f} times the steps a second of plain training"
    expect(
        math.isfinite(yours_s),
        f"{seen}, but after {yours.held_out['step'].max()} steps its held-out loss is "
        f"{yours.held_out['loss'].iloc[-1]:.2f}, and plain training has {loss:.2f} after "
        f"{BASELINE_STEPS}. A fast step is no use if it learns too little",
    )
    seen += f", and reaches a held-out loss of {loss:.2f} {plain_s / yours_s:.2f} times as fast"
    expect(plain_s / yours_s >= network.speedup, f"{seen}, not {network.speedup}. {network.hint}")
    return seen


TASKS = [
    Task("step", 15, step),
    Task("message", 25, message),
    Task("traffic", 25, traffic),
    Task("choose-slow", 15, partial(choose, "slow")),
    Task("choose-far", 15, partial(choose, "far")),
    Task("choose-fast", 5, partial(choose, "fast")),
]
