"""`tiny` and `tiny-moe` against PyTorch in float64 and autocast, on the same weights and data."""

import numpy as np
import pytest
import torch
from program import BUILD, ROOT, result, run
from torch_model import PRESETS, Transformer
from torch_moe import Router, router_losses, tiny_moe

STEPS, BATCH, SEQ = 8, 3, 21


ROUTERS = {
    "tiny-moe": Router(),
    "deepseek": Router(3, "sigmoid", 4, 2, True, 2.5, aux_loss=0.5, z_loss=0.1, bias_rate=0.01),
    "dropping": Router(normalise=False, aux_loss=0.5, z_loss=0.1, capacity_factor=0.9),
}


def twin_of(model, *options, shape=(STEPS, BATCH, SEQ)):
    """The model with our first weights, and our batches."""
    dumped = run(".", *shape, *options, program=BUILD / "tests" / "dump-model")
    assert dumped.returncode == 0, dumped.stderr
    model = model.double()
    weights = torch.from_numpy(np.fromfile("parameters", np.float32)).double()
    torch.nn.utils.vector_to_parameters(weights, model.in_layout_order())
    inputs, targets = (
        torch.from_numpy(np.fromfile(name, np.int32)).long().view(shape)
        for name in ("inputs", "targets")
    )
    return model, list(zip(inputs, targets, strict=True))


@pytest.fixture
def twin():
    return twin_of(Transformer(PRESETS["tiny"]))


def assert_same_gradients(model):
    tensors = model.in_layout_order()
    ours = torch.from_numpy(np.fromfile("gradients", np.float32))
    for tensor, mine in zip(tensors, ours.split([t.numel() for t in tensors]), strict=True):
        theirs = tensor.grad.flatten()
        assert (mine - theirs).abs().max() <= 1e-5 * theirs.abs().max()


def test_every_gradient_agrees(twin):
    model, batches = twin
    model(*batches[0]).backward()
    assert_same_gradients(model)


@pytest.mark.parametrize("name", ROUTERS)
def test_so_do_the_gradients_and_the_training_of_experts(name):
    options = ["--model", "tiny-moe", *([] if name == "tiny-moe" else ROUTERS[name].options())]
    model, batches = twin_of(tiny_moe(ROUTERS[name]), *options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    theirs = []
    for batch in batches:
        optimizer.zero_grad()
        losses = [model(*batch), *router_losses(model)]
        sum(losses).backward()
        if not theirs:
            assert_same_gradients(model)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1e9)
        theirs.append([value.item() for value in (*losses, norm)])
        optimizer.step()

    # A capacity is for each rank, so only one rank drops as PyTorch does here.
    ours = result(
        *("train", *options, "--steps", STEPS, "--batch", BATCH, "--seq", SEQ),
        *("--optimizer", "sgd"),
        ranks=None if name == "dropping" else 2,
    )
    for key, values in zip(
        ("loss", "aux_loss", "z_loss", "grad_norm"), zip(*theirs, strict=True), strict=True
    ):
        assert ours[key] == pytest.approx(values, rel=1e-4), key
    assert (min(ours["dropped"]) > 0) == (name == "dropping")


@pytest.mark.parametrize("sync", ["ring", "ps"])
@pytest.mark.parametrize(
    ("name", "lr", "clip"),
    [("sgd", 0.05, 0), ("sgd", 0.2, 1), ("adamw", 1e-3, 0), ("adamw", 1e-3, 1)],
)
def test_training_follows_pytorchs_optimisers(twin, sync, name, lr, clip):
    model, batches = twin
    kind = torch.optim.SGD if name == "sgd" else torch.optim.AdamW
    optimizer = kind(model.parameters(), lr=lr, weight_decay=0 if name == "sgd" else 0.5)
    losses, norms = [], []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), clip or 1e9).item())
        optimizer.step()

    ours = result(
        *("train", "--sync", sync, "--steps", STEPS, "--batch", BATCH, "--seq", SEQ),
        *("--optimizer", name, "--lr", lr, "--clip", clip),
        *("--weight-decay", 0 if name == "sgd" else 0.5),
        ranks=2,
    )
    assert ours["loss"] == pytest.approx(losses, rel=1e-5)
    assert ours["grad_norm"] == pytest.approx(norms, rel=1e-4)


def losses_under_autocast(name, text, shape):
    model = Transformer(PRESETS["tiny"]) if name == "tiny" else tiny_moe(Router())
    model, batches = twin_of(model, "--model", name, "--data", text, shape=shape)
    optimizer = torch.optim.AdamW(model.float().parameters(), lr=1e-3, weight_decay=0.01)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(*batch)
        (loss + (0 if name == "tiny" else sum(router_losses(model)))).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("name", ["tiny", "tiny-moe"])
def test_training_in_bf16_follows_pytorchs_autocast(name):
    text, (steps, batch, seq) = ROOT / "LICENSE", (40, 4, 24)
    theirs = losses_under_autocast(name, text, (steps, batch, seq))
    assert theirs[-1] < 0.6 * theirs[0]
    for sync in ("ps", "ring", "tree"):
        ours = result(
            *("train", "--model", name, "--precision", "bf16", "--sync", sync, "--data", text),
            *("--steps", steps, "--batch", batch, "--seq", seq),
            ranks=2,
        )
        assert ours["loss"] == pytest.approx(theirs, rel=0.02), sync
        assert len(set(ours["checksums"])) == 1
