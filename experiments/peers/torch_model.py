"""synclab's transformer in PyTorch: the tests' reference, and the model that DDP trains."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

NORM_EPSILON = 1e-5
ROPE_BASE = 10_000.0


@dataclass(frozen=True)
class Config:
    vocabulary: int
    hidden: int
    layers: int
    heads: int
    feed_forward: int


PRESETS = {"tiny": Config(256, 128, 4, 4, 384), "small": Config(32_000, 768, 24, 12, 2048)}


def weight(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * 0.02)


# PyTorch's fused operators are used where it has them, which version 1.13 does not.
def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    if hasattr(functional, "rms_norm"):
        return functional.rms_norm(x, gain.shape, gain, NORM_EPSILON)
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + NORM_EPSILON) * gain


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if hasattr(functional, "scaled_dot_product_attention"):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


def rope(length: int, size: int, like: Tensor) -> Callable[[Tensor], Tensor]:
    frequencies = ROPE_BASE ** (-torch.arange(0, size, 2, dtype=torch.float64) / size)
    angles = torch.outer(torch.arange(length, dtype=torch.float64), frequencies).repeat(1, 2)
    cosine, sine = angles.cos().to(like), angles.sin().to(like)

    def rotate(x: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return x * cosine + torch.cat((-high, low), -1) * sine

    return rotate


def gated(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    gate, up = functional.linear(x, gate_up).chunk(2, -1)
    return functional.linear(functional.gelu(gate, approximate="tanh") * up, down)


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_up = weight(2 * config.feed_forward, config.hidden)
        self.down = weight(config.hidden, config.feed_forward)

    def forward(self, x: Tensor) -> Tensor:
        return gated(x, self.gate_up, self.down)


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.attention_norm = nn.Parameter(torch.ones(config.hidden))
        self.qkv = weight(3 * config.hidden, config.hidden)
        self.output = weight(config.hidden, config.hidden)
        self.feed_forward_norm = nn.Parameter(torch.ones(config.hidden))
        self.feed_forward = FeedForward(config)

    def forward(self, x: Tensor, rotate: Callable[[Tensor], Tensor]) -> Tensor:
        packed = functional.linear(rms_norm(x, self.attention_norm), self.qkv)
        q, k, v = packed.view(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()
        merged = causal_attention(rotate(q), rotate(k), v).transpose(1, 2).flatten(2)
        x = x + functional.linear(merged, self.output)
        return x + self.feed_forward(rms_norm(x, self.feed_forward_norm))


class Transformer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_size = config.hidden // config.heads
        self.embedding = weight(config.vocabulary, config.hidden)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.final_norm = nn.Parameter(torch.ones(config.hidden))

    def in_layout_order(self) -> list[nn.Parameter]:
        """The parameters as they lie in synclab's flat array."""
        return [self.embedding, *self.layers.parameters(), self.final_norm]

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss."""
        x = functional.embedding(inputs, self.embedding)
        rotate = rope(inputs.shape[1], self.head_size, x)
        for layer in self.layers:
            x = layer(x, rotate)
        logits = functional.linear(rms_norm(x, self.final_norm), self.embedding)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
