"""synclab's transformer in PyTorch: the tests' reference, and the model that the peers train."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

NORM_EPSILON = 1e-5

Function = Callable[[Tensor], Tensor]
GELU: Function = partial(functional.gelu, approximate="tanh")

# PyTorch's fused operators are used where it has them, which version 1.13 does not.
FUSED_ATTENTION = getattr(functional, "scaled_dot_product_attention", None)
ATTENTION_SHARES_KEYS = "enable_gqa" in (FUSED_ATTENTION.__doc__ or "")
GROUPED_PRODUCT = getattr(functional, "grouped_mm", getattr(torch, "_grouped_mm", None))


@dataclass(frozen=True)
class Experts:
    """Of every layer but the first. Each has one shared expert too."""

    count: int
    top_k: int
    width: int
    scoring: str = "softmax"
    groups: int = 1
    top_groups: int = 1
    scale: float = 1
    aux_loss: float = 0
    z_loss: float = 0
    bias_rate: float = 0


@dataclass(frozen=True)
class Config:
    vocabulary: int
    hidden: int
    layers: int
    heads: int
    feed_forward: int
    key_value_heads: int = 0  # 0 for as many as `heads`
    activation: Function = GELU
    ties_embeddings: bool = True
    rope_base: float = 10_000
    rope_factor: float = 1  # of Llama 3's scaling
    experts: Experts | None = None

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    @property
    def shared_heads(self) -> int:
        return self.key_value_heads or self.heads


PRESETS = {
    "tiny": Config(256, 128, 4, 4, 384),
    "small": Config(32_000, 768, 24, 12, 2048),
    "1b": Config(128_256, 2048, 16, 32, 8192, 8, functional.silu, True, 500_000, 32),
    "8b": Config(128_256, 4096, 32, 32, 14_336, 8, functional.silu, False, 500_000, 8),
    "tiny-moe": Config(256, 128, 4, 4, 384, experts=Experts(8, 2, 128, aux_loss=0.01, z_loss=1e-3)),
    "small-moe": Config(
        *(32_000, 768, 12, 12, 2048),
        experts=Experts(32, 4, 384, "sigmoid", 4, 2, 2.5, aux_loss=1e-4, bias_rate=1e-3),
    ),
}


def weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * 0.02)


def at_least_fp32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    if hasattr(functional, "rms_norm"):
        return functional.rms_norm(x, gain.shape, gain, NORM_EPSILON)
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + NORM_EPSILON) * gain


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Of [sequences, heads, length, size]; a head of keys serves a run of heads of queries."""
    run = q.shape[1] // k.shape[1]
    if FUSED_ATTENTION and ATTENTION_SHARES_KEYS:
        return FUSED_ATTENTION(q, k, v, is_causal=True, enable_gqa=run > 1)
    if run > 1:
        k, v = k.repeat_interleave(run, 1), v.repeat_interleave(run, 1)
    if FUSED_ATTENTION:
        return FUSED_ATTENTION(q, k, v, is_causal=True)
    scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


@cache
def rope_table(config: Config, length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[2, length, 1, size]: the cosines, and the sines with their signs."""
    pairs = torch.arange(0, config.head_size, 2, dtype=torch.float64)
    frequencies = config.rope_base ** (-pairs / config.head_size)
    # A pair that turns less than once in 8,192 positions is slowed; from 4 turns on, it is not.
    kept = ((frequencies * 8192 / math.tau - 1) / 3).clamp(0, 1)
    frequencies = torch.lerp(frequencies / config.rope_factor, frequencies, kept)
    angles = torch.outer(torch.arange(length, dtype=torch.float64), frequencies)
    angles = torch.cat((-angles, angles), -1)[:, None]
    return torch.stack((angles.cos(), angles.sin())).to(device, dtype)


def rotate(x: Tensor, table: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.addcmul(x * table[0], torch.cat((high, low), -1), table[1])


def gate(gate_up: Tensor, activation: Function) -> Tensor:
    gates, ups = gate_up.chunk(2, -1)
    return activation(gates) * ups


def gated(x: Tensor, gate_up: Tensor, down: Tensor, activation: Function = GELU) -> Tensor:
    return functional.linear(gate(functional.linear(x, gate_up), activation), down)


def grouped_linear(rows: Tensor, matrices: Tensor, counts: Tensor) -> Tensor:
    """Each run of `counts` rows by its own matrix."""
    matrices = matrices.to(rows.dtype)  # autocast passes over grouped products
    if GROUPED_PRODUCT and rows.dtype == torch.bfloat16:
        ends = counts.cumsum(0, dtype=torch.int32)
        return GROUPED_PRODUCT(rows, matrices.transpose(1, 2), offs=ends)
    runs = zip(rows.split(counts.tolist()), matrices.unbind(), strict=True)
    return torch.cat([functional.linear(run, matrix) for run, matrix in runs])


class FeedForward(nn.Module):
    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        self.activation = config.activation
        self.gate_up = weight(2 * width, config.hidden)
        self.down = weight(config.hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return gated(x, self.gate_up, self.down, self.activation)


class Mixture(nn.Module):
    """Sorts the routes by expert, so that each expert multiplies only its own tokens."""

    def __init__(self, config: Config, experts: Experts) -> None:
        super().__init__()
        self.experts = experts
        self.activation = config.activation
        self.router = weight(experts.count, config.hidden)
        self.gate_up = weight(experts.count, 2 * experts.width, config.hidden)
        self.down = weight(experts.count, config.hidden, experts.width)
        self.shared = FeedForward(config, experts.width)
        self.register_buffer("bias", torch.zeros(experts.count))
        self.loss = torch.zeros(())  # the router's, in the latest forward pass

    def choose(self, scores: Tensor) -> Tensor:
        experts = self.experts
        merits = scores.detach() + self.bias
        if experts.top_groups < experts.groups:
            grouped = merits.unflatten(-1, (experts.groups, -1))
            best = grouped.topk(2).values.sum(-1).topk(experts.top_groups, sorted=False).indices
            shut = torch.ones_like(grouped[..., 0], dtype=torch.bool).scatter(-1, best, False)
            merits = grouped.masked_fill(shut[..., None], -math.inf).flatten(-2)
        return merits.topk(experts.top_k, sorted=False).indices

    def forward(self, x: Tensor) -> Tensor:
        experts = self.experts
        narrow = functional.linear(x, self.router)  # in the type of all products
        logits = at_least_fp32(narrow)
        scores = logits.softmax(-1) if experts.scoring == "softmax" else logits.sigmoid()
        choices = self.choose(scores)
        weights = scores.gather(-1, choices)
        weights = weights * (experts.scale / weights.sum(-1, keepdim=True))

        by_sequence = torch.zeros_like(scores).scatter(-1, choices, 1).sum(1)
        shares = by_sequence / (x.shape[1] * experts.top_k)
        probabilities = (scores / scores.sum(-1, keepdim=True)).mean(1)
        loss = experts.aux_loss * experts.count * (shares * probabilities).sum(-1).mean()
        if experts.z_loss:
            loss = loss + experts.z_loss * logits.logsumexp(-1).square().mean()
        self.loss = loss
        loads = by_sequence.sum(0)
        self.bias.add_((loads.mean() - loads).sign(), alpha=experts.bias_rate)

        order = choices.flatten().argsort()
        tokens, counts = order.div(experts.top_k, rounding_mode="floor"), loads.long()
        rows = x.flatten(0, 1).to(narrow.dtype).index_select(0, tokens)
        inner = gate(grouped_linear(rows, self.gate_up, counts), self.activation)
        inner = inner * weights.flatten().index_select(0, order).to(inner.dtype)[:, None]
        routed = grouped_linear(inner, self.down, counts)
        return self.shared(x).flatten(0, 1).index_add(0, tokens, routed).view_as(x)


class Layer(nn.Module):
    def __init__(self, config: Config, experts: Experts | None) -> None:
        super().__init__()
        self.heads = [config.heads, config.shared_heads, config.shared_heads]
        self.attention_norm = nn.Parameter(torch.ones(config.hidden))
        self.qkv = weight(sum(self.heads) * config.head_size, config.hidden)
        self.output = weight(config.hidden, config.hidden)
        self.feed_forward_norm = nn.Parameter(torch.ones(config.hidden))
        self.feed_forward = (
            Mixture(config, experts) if experts else FeedForward(config, config.feed_forward)
        )

    def forward(self, x: Tensor, table: Tensor) -> Tensor:
        packed = functional.linear(rms_norm(x, self.attention_norm), self.qkv)
        q, k, v = packed.unflatten(-1, (sum(self.heads), -1)).split(self.heads, 2)
        q, k, v = (each.transpose(1, 2) for each in (rotate(q, table), rotate(k, table), v))
        merged = causal_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + functional.linear(merged, self.output)
        return x + self.feed_forward(rms_norm(x, self.feed_forward_norm))


def mean_loss(x: Tensor, gain: Tensor, output: Tensor, targets: Tensor) -> Tensor:
    logits = functional.linear(rms_norm(x, gain), output)
    return functional.cross_entropy(at_least_fp32(logits.flatten(0, 1)), targets.flatten())


class Transformer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embedding = weight(config.vocabulary, config.hidden)
        self.layers = nn.ModuleList(
            Layer(config, config.experts if i > 0 else None) for i in range(config.layers)
        )
        self.final_norm = nn.Parameter(torch.ones(config.hidden))
        self.output = None if config.ties_embeddings else weight(config.vocabulary, config.hidden)
        self.mean_loss = mean_loss

    def in_layout_order(self) -> list[nn.Parameter]:
        """The parameters as they lie in synclab's flat array, but for a `Mixture`'s."""
        untied = [] if self.output is None else [self.output]
        return [self.embedding, *self.layers.parameters(), self.final_norm, *untied]

    def compile_blocks(self) -> None:
        """Layers of one kind share their code, so the time to compile does not grow with them."""
        for layer in self.layers:
            layer.compile(dynamic=False)
        self.mean_loss = torch.compile(mean_loss, dynamic=False)

    def router_loss(self) -> Tensor:
        """Of the latest forward pass."""
        return sum(module.loss for module in self.modules() if isinstance(module, Mixture))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss."""
        x = functional.embedding(inputs, self.embedding)
        table = rope_table(self.config, inputs.shape[1], x.dtype, x.device)
        for layer in self.layers:
            x = layer(x, table)
        output = self.embedding if self.output is None else self.output
        return self.mean_loss(x, self.final_norm, output, targets)
