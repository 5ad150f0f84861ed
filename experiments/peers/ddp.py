"""One rank of PyTorch DDP over Gloo, started by mpirun. Rank 0 prints the step times as JSON."""

import argparse
import json
import os
import time

import torch
from torch import distributed
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch_model import PRESETS, Transformer


def multiply_with_onednn() -> None:
    """PyTorch gives dense tensors to MKL, which runs at half oneDNN's speed on some AMD cores."""
    linear = functional.linear
    functional.linear = lambda x, weight: linear(x.to_mkldnn(), weight).to_dense()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", required=True, help="a new file through which the ranks meet")
    parser.add_argument("--model", choices=PRESETS, required=True)
    for name in ("--seq", "--steps", "--bucket-mib"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--products", choices=("MKL", "oneDNN"), required=True)
    options = parser.parse_args()

    if options.products == "oneDNN":
        multiply_with_onednn()
    torch.set_num_threads(1)
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    store = distributed.FileStore(options.store, ranks)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    config = PRESETS[options.model]
    model = DistributedDataParallel(
        Transformer(config),
        bucket_cap_mb=options.bucket_mib,
        gradient_as_bucket_view=True,
        static_graph=True,
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, foreach=True)

    times = torch.zeros(options.steps)
    for step in range(options.steps):
        start = time.perf_counter()
        tokens = torch.randint(config.vocabulary, (1, options.seq + 1))
        optimizer.zero_grad()
        model(tokens[:, :-1], tokens[:, 1:]).backward()
        optimizer.step()
        times[step] = time.perf_counter() - start
    distributed.all_reduce(times, distributed.ReduceOp.MAX)
    if rank == 0:
        parameters = sum(tensor.numel() for tensor in model.parameters())
        print(json.dumps({"step_s": times.tolist(), "parameters": parameters}), flush=True)
    distributed.barrier()
    os._exit(0)  # Gloo's threads sometimes abort an orderly exit


if __name__ == "__main__":
    main()
