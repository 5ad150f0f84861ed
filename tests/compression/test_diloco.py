"""DiLoCo against its definition in PyTorch, with every parallelism inside an island."""

import json
from pathlib import Path

import pytest
import torch
from program import refusal, run
from simulated import simulate, table
from small_llama import CONFIG, assert_resumes, command, sample, train
from torch.nn.utils import parameters_to_vector
from torch_llama import loss_of, random_tensors, unpack, write_folder

OUTER = "--outer-lr 0.7 --outer-momentum 0.9"
DEDICATED = "--sync ps --placement dedicated --shards 2"
STREAMING = f"--local-steps 4 --islands 2 --fragments 2 --fragment-delay 2 {OUTER}"

LAYER = ["input_layernorm", *(f"self_attn.{x}_proj" for x in "qkvo"), "post_attention_layernorm"]
LAYER += [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
IN_ORDER = [f"model.layers.{i}.{name}" for i in range(2) for name in LAYER]
IN_ORDER = [f"{name}.weight" for name in ("model.embed_tokens", *IN_ORDER, "model.norm", "lm_head")]


def in_pytorch(tensors, steps, period, fragments, delay):
    """Two islands. Returns the losses and the final model."""
    shared = parameters_to_vector(tensors[name] for name in IN_ORDER).double()
    parts = list(shared.chunk(fragments))
    outer = [torch.optim.SGD([part], lr=0.7, momentum=0.9, nesterov=True) for part in parts]
    islands = [shared.clone().requires_grad_() for _ in range(2)]
    inner = [torch.optim.AdamW([island], lr=0.01, weight_decay=0.01) for island in islands]

    def loss(island, step, number):
        flat = island.split([tensors[name].numel() for name in IN_ORDER])
        named = {n: values.view(tensors[n].shape) for n, values in zip(IN_ORDER, flat, strict=True)}
        return loss_of(CONFIG, named, torch.tensor(sample(step, number)))

    def own(f):
        return [island.data.chunk(fragments)[f] for island in islands]

    def send(f):
        parts[f].grad = parts[f] - sum(own(f)) / 2
        outer[f].step()

    def merge(f, kept):
        for values in own(f):
            values.lerp_(parts[f], 1 - kept)

    def is_due(f, done):
        return done > 0 and done % period == f * period // fragments

    losses = []
    for step in range(steps):
        means = [
            (loss(x, step, 2 * i) + loss(x, step, 2 * i + 1)) / 2 for i, x in enumerate(islands)
        ]
        losses.append(sum(means).item() / 2)
        for mean, optimizer in zip(means, inner, strict=True):
            optimizer.zero_grad()
            mean.backward()
            optimizer.step()
        for f in range(fragments):
            if is_due(f, step + 1):
                send(f)
            if is_due(f, step + 1 - delay):
                merge(f, 0.5 if delay else 0)
    for f in range(fragments):
        send(f)
    return losses, shared


@pytest.mark.parametrize(("fragments", "delay"), [(1, 0), (2, 0), (2, 1)])
def test_it_follows_pytorch_on_any_backend_and_with_any_parallelism(fragments, delay):
    tensors = random_tensors(CONFIG)
    write_folder(CONFIG, tensors)
    losses, model = in_pytorch(tensors, 11, 4, fragments, delay)
    job = f"--steps 11 --local-steps 4 --islands 2 {OUTER} --save saved --overwrite"
    job += f" --fragments {fragments} --fragment-delay {delay}"
    ways = [("--sync tree", 2), ("--sync ps", 4), (DEDICATED + " --fsdp", 6), ("--zero 1", 4)]
    if fragments == 1:  # else the fragments are those of each part of the model
        ways += [("--tensor-parallel 2 --sync nccl", 8), ("--pipeline-parallel 2 --zero 2", 4)]
    for way, ranks in ways:
        assert train(f"{job} {way}", ranks, "model")["loss"] == pytest.approx(losses, rel=1e-4), way
        saved = unpack(Path("saved/model.safetensors").read_bytes())
        error = parameters_to_vector(saved[name] for name in IN_ORDER) - model
        assert error.norm() < 1e-4 * model.norm(), way


@pytest.mark.parametrize("options", ["--sync ring", "--sync ps --clip 0.5", "--compress topk:1"])
def test_an_outer_rate_of_1_with_no_momentum_is_local_sgd(options):
    local, islands = (
        train(f"--steps 9 --local-steps 3 {options} {o}") for o in ("", "--islands 4")
    )
    assert islands["loss"] == pytest.approx(local["loss"], rel=1e-5)


def test_an_island_clips_by_its_own_norm():
    job = "--steps 6 --local-steps 3 --islands 2 --clip 0.1 --optimizer sgd --lr 1"
    alone = train(job, 2)["loss"]
    for way in ("--tensor-parallel 2", "--fsdp"):
        assert train(f"{job} {way}")["loss"] == pytest.approx(alone, rel=1e-5)


def test_an_island_shares_its_own_experts():
    experts = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    Path("experts.json").write_text(json.dumps(CONFIG | experts))
    job = f"--steps 6 --local-steps 2 --islands 2 --aux-loss 0 --optimizer sgd --lr 0.3 {OUTER}"
    alone, shared = (train(job, ranks, "experts.json") for ranks in (2, 4))
    assert shared["expert_parallel"] == 2
    assert shared["loss"] == pytest.approx(alone["loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ("--precision bf16 --wire bf16 --zero 1", 4),
        ("--fsdp --compress powersgd:2 --wire int8", 4),
        (DEDICATED + " --wire bf16", 6),
        (DEDICATED + " --compress topk:0.1", 6),
    ],
)
def test_a_resumed_run_repeats_the_unbroken_one_even_from_amid_a_sync(options, ranks):
    assert_resumes(f"{STREAMING} {options}", ranks, stops=(4, 7), steps=12)


def on_two_sites(*options):
    sites = "sites=2,site-rate=1gbit,site-latency=1ms"
    return simulate(4, "100gbit", "--set", sites, "train", "--model", "resnet50", *options)


def test_sites_are_islands_and_only_compressed_changes_cross_between_them():
    summary = on_two_sites(
        "--steps", 9, "--local-steps", 4, "--wire", "bf16", "--compress", "topk:0.01"
    )
    traffic = table(summary, "traffic")
    crosses = traffic["src"] // 2 != traffic["dst"] // 2
    count = summary["parameters"]
    assert traffic["bytes"][crosses].sum() == pytest.approx(2 * 2 * 0.08 * count, rel=1e-3)
    inside = 2 * (9 * 2 * 2 + 2 * 2 * 4) * count  # gradients in bf16, and new parameters in fp32
    assert traffic["bytes"][~crosses].sum() == pytest.approx(inside, rel=1e-3)


def test_a_delay_hides_a_fragment_and_the_closing_sync_is_in_no_step():
    job = ["--batch", 2048, "--local-steps", 8, "--wire", "bf16", "--steps"]
    at_once, delayed = (
        on_two_sites(*job, 17, "--fragments", 2, "--fragment-delay", d) for d in (0, 4)
    )
    assert delayed["exposed_s"] < 0.2 * at_once["exposed_s"]
    traffic = table(on_two_sites(*job, 3), "traffic")
    assert (traffic["src"] // 2 == traffic["dst"] // 2).all()


@pytest.mark.parametrize("options", ["", "--islands 4", DEDICATED])
def test_the_pace_is_that_of_whole_rounds_wherever_a_run_ends(options):
    job = ["train", "--model", "resnet50", "--local-steps", 4, *options.split(), "--steps"]
    whole, longer = (simulate(4, "1gbit", *job, steps) for steps in (8, 11))
    for key in ("step_s", "exposed_s", "samples_per_s"):
        assert longer[key] == pytest.approx(whole[key], rel=1e-6)
    assert table(longer, "traffic")["bytes"].sum() == table(whole, "traffic")["bytes"].sum()


@pytest.mark.parametrize(
    "options",
    ["--local-steps 5", "--local-steps 5 --islands 2", "--local-steps 4 --fragment-delay 1"],
)
def test_a_run_too_short_for_its_pace_says_so(options):
    assert "lack some or all syncs" in run(*command(f"{options} --steps 4")).stderr


@pytest.mark.parametrize(
    ("network", "options", "backend"),
    [
        ("h100", "--local-steps 2 --islands 2", "rings"),
        ("h100", "--local-steps 2 --set sites=2,site-rate=1gbit", "rings"),
        ("h100", "--local-steps 2 --islands 2 --sync ring", "ring"),
        ("h100", "--local-steps 2", "ring"),
        ("h100", "--set sites=2,site-rate=1gbit", "ring"),
        ("1gbit", "--local-steps 2 --islands 2", "ring"),
    ],
)
def test_islands_use_all_ports_unless_told_otherwise(network, options, backend):
    summary = simulate(16, network, "train", "--layers", 1, "--steps", 2, *options.split())
    assert summary["sync"] == backend


@pytest.mark.slow
def test_streaming_hides_10_gbit_between_two_sites_of_64_h100s():
    job = "train --model 8b --seq 4096 --batch 256 --fsdp --precision bf16 --wire bf16 --steps 200"
    job += " --local-steps 100 --fragments 16 --fragment-delay 5"
    job += " --set sites=2,site-rate=10gbit,site-latency=20ms"
    summary = simulate(128, "h100", *job.split())
    assert summary["fits"] and summary["exposed_s"] < 0.05 * summary["step_s"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--outer-lr 0.7", "--local-steps"),
        ("--local-steps 4 --islands 3", "does not divide the 4 workers"),
        ("--local-steps 4 --fragments 5", "--local-steps is 4"),
        ("--local-steps 4 --fragments 2 --fragment-delay 3", "after 2 steps"),
        ("--local-steps 4 --outer-momentum 1", "below 1"),
        ("--local-steps 4 --outer-lr 0", "--outer-lr"),
        ("--local-steps 4 --islands 2 --sync ps --consistency ssp", "in step"),
    ],
)
def test_what_makes_no_sense_is_refused(options, reason):
    assert reason in refusal(*command(options))


def test_sites_of_different_sizes_are_not_taken_for_islands():
    assert "give --islands" in refusal(*command("--local-steps 2 --set sites=2,site-rate=1gbit", 3))
