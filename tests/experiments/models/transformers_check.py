"""Against `transformers` itself, and a model from the hub. `make transformers-check` runs this."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError
from program import ROOT, environment, result
from torch_llama import LLAMA, MIXTRAL, OLMOE, QWEN2, QWEN3, QWEN3_MOE, SCALING
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


@pytest.fixture(scope="module")
def smol():
    files = ["*.json", "model.safetensors"]
    try:
        return snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=files)
    except (HfHubHTTPError, OSError):
        return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)


def their_losses(folder, tokens, steps, lr=0.0):
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(loading.values()), loading
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    ids = torch.tensor(tokens.astype(np.int64))[None]
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = model(ids, labels=ids).loss
        losses.append(loss.item())
        if step + 1 < steps:
            loss.backward()
            optimizer.step()
    return losses


def assert_same_training(folder, tokens, lr, *launches):
    """Three steps, and then the loss of what is saved. Every sample is the whole token file."""
    np.save("sample.npy", tokens)
    theirs = their_losses(folder, tokens, 4, lr)
    print(f"\n{folder}\ntransformers: {theirs}")
    assert theirs[3] < theirs[0]
    for ranks, sync in launches:
        ours = result(
            *("train", "--model", folder, "--data", "sample.npy", "--seq", len(tokens) - 1),
            *("--batch", ranks, "--sync", sync, "--steps", 3, "--optimizer", "sgd", "--lr", lr),
            *("--save", "saved", "--overwrite"),
            ranks=ranks,
            timeout=600,
        )
        losses = ours["loss"] + their_losses("saved", tokens, 1)
        print(f"{sync} on {ranks}: {losses}")
        assert losses == pytest.approx(theirs, abs=1e-4)
        assert len(set(ours["checksums"])) == 1


def test_smollm2_is_tokenized_fine_tuned_and_saved(smol):
    text = ROOT / "LICENSE"
    subprocess.run(
        [sys.executable, "-m", "synclab.tokens", "--model", smol, "--out", "tokens.npy", text],
        env=environment({"PYTHONPATH": str(ROOT / "results")}),
        check=True,
    )
    tokens = np.load("tokens.npy")
    assert list(tokens) == AutoTokenizer.from_pretrained(smol)(text.read_text())["input_ids"]
    assert_same_training(smol, tokens[:65], 1e-3, (2, "ring"), (2, "ps"))
    assert list(tokens) == AutoTokenizer.from_pretrained("saved")(text.read_text())["input_ids"]


def test_a_qwen_from_the_hub_is_fine_tuned_and_saved():
    for name in ("Qwen/Qwen3-0.6B", "Qwen/Qwen2.5-0.5B", "Qwen/Qwen2.5-0.5B-Instruct"):
        with suppress(HfHubHTTPError, OSError):
            folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
            break
    else:
        pytest.skip("the hub has given no small Qwen")
    tokens = AutoTokenizer.from_pretrained(folder)((ROOT / "LICENSE").read_text())["input_ids"]
    assert_same_training(folder, np.array(tokens[:33]), 1e-4, (1, "ring"))


@pytest.mark.parametrize(
    ("config", "dtype", "shard"),
    [
        (MIXTRAL, torch.float32, "1GB"),
        (MIXTRAL | {"num_experts_per_tok": 3}, torch.bfloat16, "8KB"),
        (LLAMA | {"rope_scaling": SCALING}, torch.float16, "8KB"),
        (LLAMA | {"hidden_act": "gelu_new", "tie_word_embeddings": True}, torch.float32, "1GB"),
        (LLAMA | {"attention_bias": True, "mlp_bias": True}, torch.float32, "1GB"),
        (LLAMA | {"model_type": "mistral"}, torch.float32, "1GB"),
        (QWEN2, torch.bfloat16, "8KB"),
        (QWEN3 | {"tie_word_embeddings": True}, torch.float32, "1GB"),
        (QWEN3 | {"attention_bias": True}, torch.float32, "1GB"),
        (QWEN3_MOE, torch.float32, "1GB"),
        (QWEN3_MOE | {"norm_topk_prob": True, "mlp_only_layers": [0]}, torch.bfloat16, "8KB"),
        (OLMOE | {"head_dim": 4, "pad_token_id": None, "eos_token_id": 1}, torch.float32, "1GB"),
    ],
)
def test_so_are_random_models_that_transformers_saved(config, dtype, shard):
    torch.manual_seed(1)
    sizes = {"hidden_size": 24, "intermediate_size": 16, "initializer_range": 0.3}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config | sizes))
    for name, values in model.named_parameters():
        if "norm" in name or "bias" in name:  # they begin as ones and zeros, which hide mistakes
            values.data += 0.3 * torch.randn_like(values)
    model.to(dtype).save_pretrained("model", max_shard_size=shard)
    tokens = np.random.default_rng(1).integers(0, 70, 40)
    assert_same_training("model", tokens, 0.05, (2, "ps"))


def test_transformers_loads_tiny():
    np.save("sample.npy", np.arange(40))
    train = ("train", "--data", "sample.npy", "--seq", 39, "--batch", 1)
    result(*train, "--steps", 5, "--save", "saved")
    ours = result(*train, "--steps", 6)["loss"][-1:]
    assert their_losses("saved", np.arange(40), 1) == pytest.approx(ours, abs=1e-4)


MODELS = sorted((ROOT / "tests/data/inputs/models").iterdir())
SMALL = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 40, "num_hidden_layers": 5}
SMALL |= {"num_attention_heads": 32, "pad_token_id": 0}
LATENT = SMALL | {"num_key_value_heads": 32, "n_routed_experts": 16, "num_experts_per_tok": 2}
LATENT |= {"moe_intermediate_size": 6, "n_shared_experts": 2, "kv_lora_rank": 10}
LATENT |= {"qk_nope_head_dim": 4, "qk_rope_head_dim": 2, "v_head_dim": 6}
SPARSE = SMALL | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 6}


@pytest.mark.parametrize(
    "config",
    [
        *(json.loads(path.read_text()) for path in MODELS),
        # These leave out all that they can, so that the defaults count.
        *(SMALL | {"model_type": name} for name in ("llama", "mistral", "qwen2", "qwen3")),
        *(SMALL | {"model_type": name} for name in ("gemma", "gemma2", "gemma3_text", "phi3")),
        *(SPARSE | {"model_type": name} for name in ("qwen3_moe", "olmoe")),
        *(LATENT | {"model_type": name} for name in ("deepseek_v2", "deepseek_v3")),
        LATENT | {"model_type": "deepseek_v3", "attention_bias": True, "q_lora_rank": 7},
        LATENT | {"model_type": "deepseek_v2", "attention_bias": True, "q_lora_rank": None},
        {key: value for key, value in LATENT.items() if key != "n_shared_experts"}
        | {"model_type": "deepseek_v2", "mlp_bias": True, "first_k_dense_replace": 1},
        SMALL | {"model_type": "phi", "qk_layernorm": True, "tie_word_embeddings": True},
        SMALL | {"model_type": "gemma2", "attention_bias": True, "tie_word_embeddings": False},
        {"model_type": "gpt2", "n_embd": 30, "n_head": 2, "n_layer": 2, "n_inner": 50},
    ],
    ids=lambda config: config["model_type"],
)
def test_every_family_has_their_number_of_parameters(config):
    Path("config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("."))
    ours = result(
        "simulate", "-np", 1, "--network", "h100", "train", "--model", "config.json", "--steps", 1
    )
    assert ours["parameters"] == sum(values.numel() for values in model.parameters())
