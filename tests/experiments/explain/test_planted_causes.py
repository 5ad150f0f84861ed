"""`explain` on seeded runs, in each of which one cause of slowness was planted.

SYNCLAB_SEEDS sets which seeds are taken, as in 200 or 100-199.
"""

import random
from collections import Counter
from dataclasses import dataclass

import h5py
import pytest
from program import result
from simulated import seeds, simulate

FAST = "port-rate = 400gbit\nlatency = 1us\n"
BACKENDS = ["ring", "ps", "halving", "tree", "auto", "nccl"]


@dataclass
class Planted:
    kind: str
    ranks: int
    network: str
    options: list
    culprit: str = ""  # what the cause's words must have


def some_backend(draw):
    sync = draw.choice(BACKENDS)
    zero = draw.choice([0, 0, 1, 3]) if sync in ("ring", "auto", "nccl") else 0
    return ["--sync", sync, "--zero", zero]


def slow_device(draw):
    ranks = draw.randint(2, 8)
    slow, factor = draw.randrange(ranks), draw.uniform(2, 4)
    network = f"{FAST}[rank {slow}]\ndevice-flops = {15 / factor}tflops\n"
    network += f"device-memory-rate = {900 / factor}GB/s\n"
    options = [*some_backend(draw), "--batch", 16 * ranks]
    return Planted("slow-rank", ranks, network, options, f"rank {slow},")


def late_rank(draw):
    ranks = draw.randint(2, 8)
    late = draw.randrange(ranks)
    options = [*some_backend(draw), "--delay", f"{late}:{draw.randint(2, 20)}ms"]
    return Planted("delay", ranks, FAST, options, f"rank {late},")


def slow_port(draw):
    ranks = draw.randint(3, 8)
    slow = draw.randrange(ranks)
    network = f"{FAST}[node {slow}]\nport-rate = {draw.choice([1, 2, 5])}gbit\n"
    return Planted("port", ranks, network, some_backend(draw), f"rank {slow}'s port")


def thin_uplink(draw):
    nodes = draw.choice([2, 4])
    network = f"port-rate = 25gbit\nlatency = 1us\nnodes-per-rack = {nodes}\n"
    network += f"oversubscription = {draw.choice([4, 8]) * nodes}\n"
    return Planted("uplink", 2 * nodes, network, some_backend(draw), "uplink")


def thin_site_link(draw):
    ranks = draw.choice([4, 6, 8])
    network = f"{FAST}nodes = {ranks}\nsites = 2\nsite-rate = {draw.choice([1, 2, 5])}gbit\n"
    return Planted("site", ranks, network + "site-latency = 20us\n", some_backend(draw), "site")


def thin_pcie(draw):
    network = f"{FAST}ranks-per-node = 2\npcie-rate = {draw.choice([0.2, 0.5, 1])}GB/s\n"
    return Planted("pcie", draw.choice([4, 6, 8]), network, some_backend(draw), "PCIe")


def thin_links_inside(draw):
    ranks = draw.choice([2, 4])
    network = f"{FAST}ranks-per-node = {ranks}\ninside-rate = {draw.choice([1, 2, 4])}GB/s\n"
    options = ["--tensor-parallel", ranks, "--sync", draw.choice(["ring", "nccl"])]
    return Planted("inside", ranks, network, options, "tensor-parallel")


def high_latency(draw):
    network = f"port-rate = 400gbit\nlatency = {draw.randint(300, 3000)}us\n"
    return Planted("latency", draw.randint(2, 8), network, some_backend(draw))


def single_server(draw):
    ranks = draw.randint(4, 9)
    server = draw.randrange(ranks)
    options = ["--sync", "ps", "--placement", draw.choice(["dedicated", "colocated"])]
    options += ["--server-ranks", server, *draw.choice([[], ["--clip", 1], ["--stagger"]])]
    network = f"port-rate = {draw.choice([5, 10, 25])}gbit\nlatency = 2us\n"
    return Planted("port", ranks, network, options, f"rank {server}'s port")


def pipeline_bubble(draw):
    stages, replicas = draw.choice([2, 4]), draw.choice([1, 2])
    options = ["--pipeline-parallel", stages, "--micro-batches", draw.choice([1, 2])]
    options += ["--sync", draw.choice(["ring", "ps", "nccl"]), "--batch", 32 * replicas]
    return Planted("bubble", stages * replicas, FAST, options)


def hot_expert(draw):
    options = ["--model", "tiny-moe", "--layers", 2, "--experts", 8, "--top-k", 1, "--batch", 64]
    options += ["--routing", f"zipf:{draw.choice([2, 3])}", "--expert-width", 2048]
    options += ["--exchange", draw.choice(["direct", "pairwise", "nccl"])]
    return Planted("hot-expert", draw.choice([4, 8]), FAST, options)


def jitter(draw):
    options = [*some_backend(draw), "--jitter", f"{draw.randint(3, 10)}ms"]
    return Planted("delay", draw.randint(2, 8), FAST, options)


PLANTS = [slow_device, late_rank, slow_port, thin_uplink, thin_site_link, thin_pcie]
PLANTS += [thin_links_inside, high_latency, single_server, pipeline_bubble, hot_expert, jitter]


def config_of(summary):
    with h5py.File(summary["file"]) as file:
        return dict(file["config"].attrs)


@pytest.mark.parametrize("seed", seeds(len(PLANTS)))
def test_it_names_the_cause_and_its_first_change_gains_what_it_says(seed, record_property):
    draw = random.Random(seed)
    planted = PLANTS[seed % len(PLANTS)](draw)
    job = ["train", "--steps", draw.choice([1, 4, 7]), "--seed", seed, *planted.options]
    before = simulate(planted.ranks, planted.network, *job)
    found = result("explain", before["file"])

    path = found["critical_path"]
    assert found["step_s"] == before["step_s"]
    record_property("path_error", sum(part["time_s"] for part in path) / before["step_s"] - 1)
    assert sum(part["time_s"] for part in path) == pytest.approx(before["step_s"], rel=0.01)
    by_kind = Counter()
    for part in path:
        by_kind[part["kind"]] += 0 if part["kind"] == "compute" else part["time_s"]
    assert by_kind.most_common(1)[0][0] == planted.kind
    assert planted.culprit in next(part["what"] for part in path if part["kind"] == planted.kind)
    assert by_kind["other"] < 0.01 * before["step_s"]

    config = config_of(before)
    for change in found["changes"] + found["other_changes"]:
        words = change["arguments"]
        for option, value in zip(words, [*words[1:], "--"], strict=True):
            if option.startswith("--") and option != "--batch":  # which only holds its default
                assert str(config[option[2:]]) != ("1" if value.startswith("--") else value)
    times_s = [change["step_s"] for change in found["changes"]]
    assert times_s == sorted(times_s)
    for best in found["changes"][:1] + found["other_changes"][:1]:
        after = simulate(planted.ranks, planted.network, *job, *best["arguments"])
        which = "other_error" if "also_changes" in best else "change_error"
        record_property(which, best["step_s"] / after["step_s"] - 1)
        assert best["step_s"] == pytest.approx(after["step_s"], rel=0.03)
        assert best["gain"] == pytest.approx(1 - after["step_s"] / before["step_s"], abs=0.03)
        assert after["step_s"] < before["step_s"]
        assert config_of(after)["batch"] == config["batch"]
