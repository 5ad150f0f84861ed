"""synclab's mixture of experts in PyTorch, written densely: every expert sees every token."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch_model import PRESETS, Transformer, at_least_fp32, gated, weight


@dataclass(frozen=True)
class Router:
    """The defaults are tiny-moe's."""

    top_k: int = 2
    scoring: str = "softmax"
    groups: int = 1
    top_groups: int = 1
    normalise: bool = True
    route_scale: float = 1
    aux_loss: float = 0.01
    z_loss: float = 0.001
    bias_rate: float = 0
    capacity_factor: float = 0

    def options(self):
        pairs = ((f"--{name.replace('_', '-')}", value) for name, value in vars(self).items())
        return [word for pair in pairs for word in pair]


class Mixture(nn.Module):
    def __init__(self, router, hidden=128, experts=8, width=128):
        super().__init__()
        self.router = router
        self.gate = weight(experts, hidden)
        shapes = [(2 * width, hidden), (hidden, width)] * (experts + 1)  # the last is shared
        self.matrices = nn.ParameterList(weight(*shape) for shape in shapes)
        self.bias = torch.zeros(experts, dtype=torch.float64)
        self.losses = (0, 0)

    def choose(self, scores):
        """1 where a token takes an expert."""
        merits = scores.detach() + self.bias
        if self.router.groups > 1:
            grouped = merits.unflatten(-1, (self.router.groups, -1))
            best = grouped.topk(2).values.sum(-1).topk(self.router.top_groups).indices
            shut = torch.ones_like(grouped[..., 0], dtype=torch.bool).scatter(-1, best, False)
            merits = grouped.masked_fill(shut[..., None], -math.inf).flatten(-2)
        return torch.zeros_like(scores).scatter(-1, merits.topk(self.router.top_k).indices, 1)

    def within_capacity(self, weights):
        flat = weights.detach().flatten(0, 1)
        tokens, experts = flat.shape
        capacity = math.ceil(tokens * self.router.top_k * self.router.capacity_factor / experts)
        return torch.zeros_like(flat).scatter(0, flat.topk(capacity, 0).indices, 1).view_as(weights)

    def forward(self, x):
        router = self.router
        logits = at_least_fp32(functional.linear(x, self.gate))
        scores = logits.softmax(-1) if router.scoring == "softmax" else logits.sigmoid()
        chosen = self.choose(scores)
        weights = scores * chosen
        if router.normalise:
            weights = weights / weights.sum(-1, keepdim=True)
        if router.capacity_factor:
            weights = weights * self.within_capacity(weights)

        shares = chosen.mean(1) / router.top_k
        probabilities = (scores / scores.sum(-1, keepdim=True)).mean(1)
        self.losses = (
            router.aux_loss * len(self.bias) * (shares * probabilities).sum(-1).mean(),
            router.z_loss * logits.logsumexp(-1).square().mean(),
        )
        loads = chosen.sum((0, 1))
        self.bias = self.bias + router.bias_rate * (loads.mean() - loads).sign()

        pairs = zip(self.matrices[::2], self.matrices[1::2], strict=True)
        *routed, shared = (gated(x, gate_up, down) for gate_up, down in pairs)
        return shared + router.route_scale * (torch.stack(routed, -1) * weights[..., None, :]).sum(
            -1
        )


def tiny_moe(router):
    model = Transformer(PRESETS["tiny"])
    for layer in model.layers[1:]:
        layer.feed_forward = Mixture(router)
    return model


def router_losses(model):
    """The auxiliary loss and the z-loss of the latest forward pass."""
    return [sum(layer.feed_forward.losses[i] for layer in model.layers[1:]) for i in (0, 1)]
