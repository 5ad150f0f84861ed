"""The PyTorch peer of `make gpu-check` does the work that we do."""

import copy
import json
import sys
from dataclasses import replace

import pytest
import torch
import torch_llama
import torch_model
import torch_step
from program import result, run
from torch_model import PRESETS, Config, Mixture, Transformer
from torch_moe import Mixture as DenseMixture
from torch_moe import Router


def distance(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("name", PRESETS)
def test_it_has_as_many_parameters(name, monkeypatch):
    def hollow(*shape):
        return torch.nn.Parameter(torch.empty(shape, device="meta"))

    monkeypatch.setattr(torch_model, "weight", hollow)
    theirs = sum(tensor.numel() for tensor in Transformer(PRESETS[name]).parameters())
    simulate = ("simulate", "-np", 1, "--network", "ethernet-10g")
    assert theirs == result(*simulate, "train", "--model", name, "--steps", 1)["parameters"]


def test_its_llama_is_the_reference():
    scaling = {**torch_llama.SCALING, "original_max_position_embeddings": 8192}
    llama = {**torch_llama.LLAMA, "hidden_size": 48, "rms_norm_eps": 1e-5, "rope_theta": 40_000.0}
    llama["rope_scaling"] = scaling  # it keeps two pairs of a head, blends one and slows one
    tensors = torch_llama.random_tensors(llama)
    names = ["model.embed_tokens"]
    for i in range(2):
        names += [
            f"model.layers.{i}.{name}"
            for name in (
                *("input_layernorm", *(f"self_attn.{letter}_proj" for letter in "qkvo")),
                *("post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"),
            )
        ]
    flat = [tensors[f"{name}.weight"].flatten() for name in [*names, "model.norm", "lm_head"]]
    model = Transformer(Config(70, 48, 2, 6, 14, 2, PRESETS["8b"].activation, False, 40_000, 8))
    torch.nn.utils.vector_to_parameters(torch.cat(flat).double(), model.double().in_layout_order())
    tokens = torch.randint(70, (1, 65))
    expected = torch_llama.loss_of(llama, tensors, tokens[0]).item()
    assert model(tokens[:, :-1], tokens[:, 1:]).item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", ["tiny-moe", "small-moe"])
def test_its_experts_agree_with_the_dense_reference(name):
    torch.manual_seed(1)
    experts = replace(PRESETS[name].experts, width=24)
    peer = Mixture(replace(PRESETS[name], hidden=32), experts).double()
    shared = ("top_k", "scoring", "groups", "top_groups", "aux_loss", "z_loss", "bias_rate")
    router = Router(route_scale=experts.scale, **{key: getattr(experts, key) for key in shared})
    dense = DenseMixture(router, 32, experts.count, 24).double()

    def in_dense_order(router, gate_up, down, *shared):
        return [router, *(m for pair in zip(gate_up, down, strict=True) for m in pair), *shared]

    for tensor, values in zip(dense.parameters(), in_dense_order(*peer.parameters()), strict=True):
        tensor.data = values.detach()
    for _ in range(3):  # the biases move
        x = torch.randn(2, 9, 32, dtype=torch.float64, requires_grad=True)
        y, expected = peer(x), dense(x)
        assert distance(y, expected) < 1e-12
        assert peer.loss.item() == pytest.approx(sum(dense.losses).item(), rel=1e-12)
        dx, *gradients = torch.autograd.grad(y.square().sum() + peer.loss, [x, *peer.parameters()])
        loss = expected.square().sum() + sum(dense.losses)
        wanted = torch.autograd.grad(loss, [x, *dense.parameters()])
        for mine, theirs in zip([dx, *in_dense_order(*gradients)], wanted, strict=True):
            assert torch.allclose(mine, theirs, rtol=1e-9, atol=1e-15)


def test_its_grouped_products_in_bf16_are_those_in_float64():
    torch.manual_seed(1)
    rows, matrices = torch.randn(10, 16).bfloat16(), torch.randn(3, 24, 16).bfloat16()
    expected = torch.einsum("ri,roi->ro", rows.double(), matrices.double()[[0] * 3 + [2] * 7])
    actual = torch_model.grouped_linear(rows, matrices, torch.tensor([3, 0, 7]))
    assert distance(actual, expected) < 2**-8


def test_its_master_weights_gather_steps_that_bf16_would_lose():
    plain = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(plain.weight)
    mixed = copy.deepcopy(plain)
    updates = torch_step.update_in_place(plain), torch_step.update_through_masters(mixed)
    for model, update in zip((plain, mixed), updates, strict=True):
        for _ in range(100):
            model.weight.sum().backward()
            update()
    assert mixed.weight.dtype == torch.bfloat16
    assert mixed.weight.item() == plain.weight.bfloat16().item() < 1


def test_both_forms_of_its_weights_give_the_same_losses():
    sizes = ("--model", "tiny-moe", "--layers", 2, "--batch", 2, "--seq", 8, "--steps", 1)
    losses = []
    for weights in ("bf16", "autocast"):
        words = (*sizes, "--device", "cpu", "--weights", weights)
        done = run(torch_step.__file__, *words, program=sys.executable)
        assert done.returncode == 0, done.stderr
        losses.append(json.loads(done.stdout)["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=5e-3)
