"""Times PyTorch's training step in bf16 with AdamW on one device, and prints JSON."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import pairwise
from statistics import median

import torch
from torch import Tensor
from torch_model import PRESETS, Config, Transformer, causal_attention

WARM_UP = 3


def median_s(work: Callable[[], object], repeats: int, device: str) -> float:
    """On a GPU by events, so that the host may run ahead."""
    events, stamps = [], []
    for _ in range(WARM_UP + repeats):
        work()
        stamps.append(time.perf_counter())
        if device == "cuda":
            events.append(torch.cuda.Event(enable_timing=True))
            events[-1].record()
    if device == "cuda":
        torch.cuda.synchronize()
        stamps = [events[0].elapsed_time(event) / 1e3 for event in events]
    return median(end - start for start, end in pairwise(stamps[WARM_UP - 1 :]))


def best_attention(
    config: Config, batch: int, seq: int, device: str
) -> tuple[str, AbstractContextManager[object]]:
    """Races the backends of attention, forward and backward, on the model's shape."""
    try:
        from torch.nn.attention import SDPBackend, sdpa_kernel
    except ImportError:
        return "default", nullcontext()
    inputs = [
        torch.randn(batch, seq, heads, config.head_size, device=device, dtype=torch.bfloat16)
        .transpose(1, 2)
        .requires_grad_()
        for heads in (config.heads, config.shared_heads, config.shared_heads)
    ]

    def attend() -> None:
        merged = causal_attention(*inputs)
        torch.autograd.grad(merged, inputs, merged.detach())

    backends = {
        "cudnn": SDPBackend.CUDNN_ATTENTION,
        "flash": SDPBackend.FLASH_ATTENTION,
        "efficient": SDPBackend.EFFICIENT_ATTENTION,
    }
    times = {}
    for name, backend in backends.items():
        try:
            with sdpa_kernel(backend):
                times[name] = median_s(attend, 10, device)
        except RuntimeError:  # it does not take this shape or this device
            continue
    if not times:
        return "default", nullcontext()
    best = min(times, key=times.__getitem__)
    return best, sdpa_kernel(backends[best])


def adamw(parameters: list[Tensor]) -> torch.optim.AdamW:
    try:
        return torch.optim.AdamW(parameters, lr=1e-4, fused=True)
    except (TypeError, RuntimeError):  # older versions fuse on no device, or only on GPUs
        return torch.optim.AdamW(parameters, lr=1e-4, foreach=True)


def update_in_place(model: Transformer) -> Callable[[], None]:
    optimizer = adamw(list(model.parameters()))

    def update() -> None:
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)

    return update


def update_through_masters(model: Transformer) -> Callable[[], None]:
    """Leaves the model with bf16 weights. The fp32 gradients live only while activations do not."""
    working = list(model.parameters())
    masters = [tensor.detach() for tensor in working]
    for tensor in working:
        tensor.data = tensor.data.bfloat16()
    optimizer = adamw(masters)

    def update() -> None:
        for master in masters:
            master.grad = torch.empty_like(master)
        copy_all([master.grad for master in masters], [tensor.grad for tensor in working])
        model.zero_grad(set_to_none=True)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        with torch.no_grad():
            copy_all(working, masters)

    return update


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    if hasattr(torch, "_foreach_copy_"):
        torch._foreach_copy_(targets, sources)
        return
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=PRESETS, required=True)
    for name in ("--batch", "--seq", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument(
        "--weights",
        choices=("bf16", "autocast"),
        default="bf16",
        help="bf16 beside fp32 masters, or fp32 under autocast",
    )
    options = parser.parse_args()
    device = options.device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"version {torch.__version__} finds no GPU")
    if options.compile and not hasattr(torch.nn.Module, "compile"):
        sys.exit(f"version {torch.__version__} cannot compile a module")

    torch.manual_seed(1)
    config = PRESETS[options.model]
    config = replace(config, layers=options.layers or config.layers)
    attention, with_attention = best_attention(config, options.batch, options.seq, device)
    with torch.device(device) if device == "cuda" else nullcontext():
        model = Transformer(config)
    autocasts = options.weights == "autocast"
    update = update_in_place(model) if autocasts else update_through_masters(model)
    if options.compile:
        model.compile_blocks()
    shape = (WARM_UP + options.steps, options.batch, options.seq + 1)
    batches = torch.randint(config.vocabulary, shape, device=device)
    losses: list[Tensor] = []

    def step() -> None:
        if device == "cuda" and len(losses) == WARM_UP:
            torch.cuda.reset_peak_memory_stats()  # without what compiling took
        tokens = batches[len(losses)]
        with torch.autocast(device, torch.bfloat16, enabled=autocasts):
            loss = model(tokens[:, :-1], tokens[:, 1:])
        (loss + model.router_loss()).backward()
        update()
        losses.append(loss.detach())

    with with_attention:
        step_s = median_s(step, options.steps, device)
    if not torch.stack(losses).isfinite().all():
        sys.exit("its loss is not finite")
    summary = {
        "step_s": step_s,
        "peak_bytes": torch.cuda.max_memory_allocated() if device == "cuda" else None,
        "parameters": sum(tensor.numel() for tensor in model.parameters()),
        "attention": attention,
        "version": torch.__version__,
        "loss": torch.stack(losses).tolist(),
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
