"""--precision under `simulate` and `plan`, memory, and the figures of throughput."""

import json
from pathlib import Path

import h5py
import pytest
from program import refusal, result, run

GIB = 1 << 30
BF16 = ("--precision", "bf16")

# A Llama with as many parameters as MPT-7B, which mosaicml/llm-foundry trains on 8 H100s of 80 GB.
AS_MPT_7B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 10920,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 50368,
    "tie_word_embeddings": True,
}


def simulated(ranks, *options, network="h100"):
    return result("simulate", "-np", ranks, "--network", network, "train", "--steps", 2, *options)


def test_a_model_of_7b_fits_where_it_really_does():
    Path("config.json").write_text(json.dumps(AS_MPT_7B))
    job = ("--model", "config.json", "--batch", 48, "--seq", 2048, "--zero", 3)
    mixed = simulated(8, *job, *BF16)
    assert mixed["fits"] is True
    assert 12 * mixed["parameters"] / 8 < mixed["memory_bytes"] < 80 * GIB
    assert simulated(8, *job)["fits"] is False


def test_tokens_a_second_and_mfu_follow_megatrons_formula():
    batch, seq, layers, hidden, inner, words = 16, 512, 24, 768, 2048, 32_000
    weights = layers * (4 * hidden**2 + 3 * hidden * inner) + hidden * words
    flops_a_token = 6 * weights + 6 * layers * hidden * seq
    job = ("--model", "small", "--batch", batch, "--seq", seq)
    for options, peak in [((), 67e12), (BF16, 989e12), ((*BF16, "--tensor-parallel", 2), 989e12)]:
        run = simulated(4, *job, *options)
        assert run["tokens_per_s"] == pytest.approx(batch * seq / run["step_s"])
        assert run["mfu"] == pytest.approx(run["tokens_per_s"] * flops_a_token / 4 / peak, rel=1e-3)
        assert 0 < run["mfu"] < 1
        assert run["attention"] == "modelled"


def test_mfu_counts_the_experts_that_a_token_visits_and_no_recomputing():
    hidden, seq = 128, 128
    sparse = 3 * (8 * hidden + (2 + 1) * 3 * hidden * 128)
    weights = 4 * 4 * hidden**2 + 3 * hidden * 384 + sparse + hidden * 256
    run = simulated(2, "--model", "tiny-moe", "--recompute", "--tensor-parallel", 2)
    flops_a_token = 6 * weights + 6 * 4 * hidden * seq
    assert run["mfu"] == pytest.approx(run["tokens_per_s"] * flops_a_token / 2 / 67e12)


def test_what_is_not_known_is_null():
    on_cpu = result("train", "--steps", 2, "--batch", 2, "--seq", 8)
    assert on_cpu["tokens_per_s"] == pytest.approx(16 / on_cpu["step_s"])
    assert (on_cpu["mfu"], on_cpu["fits"], on_cpu["attention"]) == (None, None, "tiled")
    table = simulated(2, "--model", "resnet50", network="10gbit")
    assert (table["tokens_per_s"], table["fits"], table["attention"]) == (None, None, None)


@pytest.mark.parametrize("options", [("--sync", "ps"), ("--zero", 3, "--tensor-parallel", 2)])
def test_a_simulation_takes_the_same_time_with_and_without_arithmetic(options):
    job = ("--batch", 4, "--seq", 16, *BF16, *options)
    real, modelled = (simulated(4, *job, "--device", device) for device in ("cpu", "modelled"))
    assert real["step_s"] == pytest.approx(modelled["step_s"], rel=1e-9)
    assert real["loss"][1] < real["loss"][0]


def test_the_deterministic_form_of_attention_has_its_square_counted():
    def buffers(*options):
        run = simulated(1, "--model", "8b", "--layers", 1, "--batch", 1, "--seq", 8192, *options)
        with h5py.File(run["file"]) as file:
            return file["memory/buffers"][0] - 8 * run["parameters"] * ("fixed64" in options)

    square = 32 * 8192**2 * 2
    assert buffers(*BF16, "--wire", "fixed64") == pytest.approx(square, rel=0.05)
    assert buffers(*BF16) < square / 10


def test_plan_hands_the_precision_to_every_row():
    question = ("plan", "--model", "1b", "--layers", 2, "--network", "h100", "--ranks", 2)
    exact, mixed = (result(*question, "--seq", 2048, *more)["rows"] for more in ((), BF16))
    assert all("--precision bf16" in row["command"] for row in mixed)
    assert mixed[0]["step_s"] < exact[0]["step_s"] / 4
    assert "tf32 needs a GPU" in refusal(*question, "--precision", "tf32")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_real_memory_is_linear_in_the_sequence_and_as_predicted(precision):
    job = ("train", "--layers", 2, "--batch", 1, "--steps", 1, "--precision", precision)
    runs = [result(*job, "--seq", seq) for seq in (2048, 4096, 8192)]
    real, predicted = ([run[key] for run in runs] for key in ("pss_bytes", "memory_bytes"))
    assert (real[2] - real[1]) / (real[1] - real[0]) == pytest.approx(2, abs=0.5)
    assert real[2] - real[0] == pytest.approx(predicted[2] - predicted[0], rel=0.15)


@pytest.mark.parametrize(("network", "notes"), [("ethernet-10g", 1), ("mixed", 0)])
def test_bf16_on_devices_without_a_rate_for_it_is_noted(network, notes):
    done = run("simulate", "-np", 2, "--network", network, "train", "--steps", 1, *BF16)
    assert (done.returncode, done.stderr.count("device-bf16-speedup")) == (0, notes)
