"""The loss that top-k and PowerSGD reach in plain PyTorch, with no code of synclab's in the step.

One process plays all workers. The model, the optimiser and the batch are `synclab train`'s
defaults, but the random numbers are PyTorch's.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as powersgd
from torch_model import PRESETS, Transformer

WORKERS, BATCH = 4, 16
METHODS = "none, powersgd:RANK:FIRST_STEP or topk:SHARE:span|tensor|model"

Backward = Callable[[Tensor], float]  # leaves a batch's gradient in the model, and gives its loss


def loss_of(model: nn.Module, batch: Tensor) -> Tensor:
    loss: Tensor = model(batch[:, :-1], batch[:, 1:])
    return loss


def plain(model: nn.Module) -> Backward:
    def backward(batch: Tensor) -> float:
        model.zero_grad()
        loss = loss_of(model, batch)
        torch.autograd.backward(loss)
        return float(loss.item())

    return backward


def with_powersgd(model: nn.Module, rank: int, start: int) -> Backward:
    """PowerSGD is linear, so one worker with the whole batch does what several do."""
    wrapped = nn.parallel.DistributedDataParallel(model)
    state = powersgd.PowerSGDState(None, rank, start_powerSGD_iter=start)
    wrapped.register_comm_hook(state, powersgd.powerSGD_hook)
    return plain(wrapped)


def largest(values: Tensor, share: float) -> Tensor:
    """That share of each row, and zeros in place of the others."""
    left = values.shape[-1] - max(1, round(share * values.shape[-1]))
    sizes = values.abs().numpy()
    return values * torch.from_numpy(sizes >= np.partition(sizes, left)[..., [left]])


def with_top_k(model: nn.Module, share: float, among: str) -> Backward:
    """With error feedback. The largest are chosen among the values of a span, tensor or model."""
    parameters = list(model.parameters())
    sizes = [parameter.numel() for parameter in parameters]
    count, span = sum(sizes), round(64 / share)
    padded = torch.zeros(WORKERS, count + -count % span)
    residuals = padded[:, :count]
    pieces = {
        "span": [padded.view(WORKERS, -1, span)],
        "tensor": list(residuals.split(sizes, 1)),
        "model": [residuals],
    }[among]

    def backward(batch: Tensor) -> float:
        losses, sums = [], []
        for residual, part in zip(residuals, batch.chunk(WORKERS), strict=True):
            losses.append(loss_of(model, part))
            gradients = torch.autograd.grad(losses[-1] / WORKERS, parameters)
            residual += nn.utils.parameters_to_vector(gradients)
        for piece in pieces:
            sent = largest(piece, share)
            piece -= sent
            sums.append(sent.sum(0).flatten())
        for parameter, total in zip(parameters, torch.cat(sums)[:count].split(sizes), strict=True):
            parameter.grad = total.view_as(parameter)
        return mean(float(loss.item()) for loss in losses)

    return backward


def batches(text: Tensor, length: int, seed: int) -> Iterator[Tensor]:
    samples, random = text.unfold(0, length + 1, 1), torch.Generator().manual_seed(seed)
    while True:
        yield samples[torch.randint(len(samples), [BATCH], generator=random)]


def train(method: str, options: argparse.Namespace) -> tuple[float, float]:
    """The mean loss of the last 50 steps, and the held-out loss."""
    torch.manual_seed(options.seed)
    model = Transformer(PRESETS["tiny"])
    match method.split(":"):
        case ["none"]:
            backward = plain(model)
        case ["powersgd", rank, start]:
            backward = with_powersgd(model, int(rank), int(start))
        case ["topk", share, "span" | "tensor" | "model" as among]:
            backward = with_top_k(model, float(share), among)
        case _:
            raise SystemExit(f"expected {METHODS}, not {method}")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    text = torch.tensor(list(options.data.read_bytes()))
    cut = len(text) - len(text) // 20
    training = batches(text[:cut], options.seq, options.seed)
    held_out = batches(text[cut:], options.seq, 0)
    losses = []
    for _ in range(options.steps):
        losses.append(backward(next(training)))
        optimizer.step()
    with torch.no_grad():
        return mean(losses[-50:]), mean(loss_of(model, next(held_out)).item() for _ in range(8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a file of text")
    parser.add_argument("methods", nargs="+", help=METHODS)
    for name, default in {"steps": 1000, "seq": 128, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if not options.data.is_file() or options.data.stat().st_size < 20 * (options.seq + 1):
        parser.error(f"{options.data} must be a file of at least {20 * (options.seq + 1)} bytes")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for method in options.methods:
        print("{:<20} training {:.3f}  held out {:.3f}".format(method, *train(method, options)))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
