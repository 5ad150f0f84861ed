"""Against `transformers` itself, and a model from the hub. `make transformers-check` runs this."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError
from program import ROOT, environment, result
from torch_llama import LLAMA, MIXTRAL, SCALING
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


@pytest.mark.parametrize(
    ("config", "dtype", "shard"),
    [
        (MIXTRAL, torch.float32, "1GB"),
        (MIXTRAL | {"num_experts_per_tok": 3}, torch.bfloat16, "8KB"),
        (LLAMA | {"rope_scaling": SCALING}, torch.float16, "8KB"),
        (LLAMA | {"hidden_act": "gelu_new", "tie_word_embeddings": True}, torch.float32, "1GB"),
    ],
)
def test_so_are_random_models_that_transformers_saved(config, dtype, shard):
    torch.manual_seed(1)
    sizes = {"hidden_size": 24, "intermediate_size": 16, "initializer_range": 0.3}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config | sizes))
    model.to(dtype).save_pretrained("model", max_shard_size=shard)
    tokens = np.random.default_rng(1).integers(0, 70, 40)
    assert_same_training("model", tokens, 0.05, (2, "ps"))


def test_transformers_loads_tiny():
    np.save("sample.npy", np.arange(40))
    train = ("train", "--data", "sample.npy", "--seq", 39, "--batch", 1)
    result(*train, "--steps", 5, "--save", "saved")
    ours = result(*train, "--steps", 6)["loss"][-1:]
    assert their_losses("saved", np.arange(40), 1) == pytest.approx(ours, abs=1e-4)
