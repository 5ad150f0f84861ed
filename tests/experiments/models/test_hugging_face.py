"""The trained families in Hugging Face's files, against plain PyTorch; and token files."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from program import refusal, result, run
from torch_llama import (
    LLAMA,
    MIXTRAL,
    OLMOE,
    QWEN2,
    QWEN3,
    QWEN3_MOE,
    SCALING,
    loss_of,
    pack,
    random_tensors,
    unpack,
    write_folder,
)

TOKENS = np.random.default_rng(1).integers(0, 70, 18)

# The file is as long as a sample, so every sample is all of it.
OPTIONS = ("train", "--model", "model", "--data", "tokens.npy", "--seq", 17, "--batch", 2)

# One simulated rank starts much sooner than one under MPI.
ALONE = ("simulate", "-np", 1, "--network", "1gbit")
ON_A_CORE = ("--device", "cpu", "--threads", 1)
TRAIN = (*ALONE, *OPTIONS, *ON_A_CORE)
SGD = ("--steps", 3, "--optimizer", "sgd", "--lr", 0.1)


@pytest.fixture(autouse=True)
def tokens():
    np.save("tokens.npy", TOKENS)


def saved_tensors():
    return unpack(Path("saved/model.safetensors").read_bytes())


def assert_trains_as_pytorch(config, tensors, *options, ranks=None):
    ours = result(*(OPTIONS if ranks else TRAIN), *SGD, "--save", "saved", *options, ranks=ranks)
    tensors = {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}
    optimizer = torch.optim.SGD(tensors.values(), lr=0.1)
    for loss, norm in zip(ours["loss"], ours["grad_norm"], strict=True):
        optimizer.zero_grad()
        theirs = loss_of(config, tensors, torch.tensor(TOKENS))
        theirs.backward()
        assert loss == pytest.approx(theirs.item(), rel=1e-5)
        assert norm == pytest.approx(
            torch.nn.utils.clip_grad_norm_(tensors.values(), 1e9).item(), rel=1e-4
        )
        optimizer.step()
    assert sorted(os.listdir("saved")) == ["config.json", "model.safetensors"]
    used = {name: tensor for name, tensor in tensors.items() if tensor.grad is not None}
    torch.testing.assert_close(saved_tensors(), used, rtol=0, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize(
    ("config", "dtype", "shards", "ranks", "options"),
    [
        (LLAMA, torch.float16, 1, None, ["--micro-batches", 2]),
        (LLAMA, torch.float16, 2, 4, ["--tensor-parallel", 2, "--pipeline-parallel", 2]),
        ({**LLAMA, "tie_word_embeddings": True}, torch.float32, 1, 2, ["--sync", "ring"]),
        (
            {**LLAMA, "rope_scaling": SCALING},
            *(torch.bfloat16, 3, 3),
            ["--sync", "ps", "--placement", "dedicated", "--shards", 2, "--chunk", 1000],
        ),
        (MIXTRAL, torch.bfloat16, 2, 2, ["--sync", "ps"]),
        ({**MIXTRAL, "num_experts_per_tok": 1}, torch.float32, 1, None, []),
        ({**LLAMA, "model_type": "mistral"}, torch.float32, 1, None, []),
        (
            {**LLAMA, "attention_bias": True, "mlp_bias": True, "vocab_size": 71},
            torch.float32,
            1,
            2,
            ["--tensor-parallel", 2],
        ),
        (QWEN2, torch.bfloat16, 2, None, ["--micro-batches", 2, "--recompute"]),
        (
            {**QWEN3, "tie_word_embeddings": True, "vocab_size": 71},
            torch.float32,
            1,
            4,
            ["--tensor-parallel", 2, "--fsdp"],
        ),
        (
            {**QWEN3_MOE, "norm_topk_prob": True, "mlp_only_layers": [0]},
            torch.float32,
            1,
            2,
            ["--sync", "ps"],
        ),
        (OLMOE, torch.bfloat16, 1, None, []),
    ],
)
def test_a_folder_trains_as_in_pytorch_and_is_saved(config, dtype, shards, ranks, options):
    tensors = random_tensors(config, dtype)
    write_folder(config, tensors, shards)
    assert_trains_as_pytorch(config, tensors, *options, ranks=ranks)


def test_newer_names_spare_tensors_and_further_layers_change_nothing():
    config = {**LLAMA, "rope_scaling": SCALING, "tie_word_embeddings": True}
    tensors = random_tensors(config)
    spare = {
        "lm_head.weight": tensors["model.embed_tokens.weight"],
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4),
    }
    newer = {"rope_theta": None, "rope_scaling": None}
    newer["rope_parameters"] = {**SCALING, "rope_theta": config["rope_theta"]}
    write_folder(config | newer, tensors | spare)
    assert_trains_as_pytorch(config | {"num_hidden_layers": 1}, tensors, "--layers", 1)


def test_stacked_experts_train_as_separate_ones_do():
    tensors = random_tensors(MIXTRAL, torch.bfloat16)
    stacked = {name: tensor for name, tensor in tensors.items() if "block_sparse_moe" not in name}
    for layer in range(MIXTRAL["num_hidden_layers"]):
        old, new = (f"model.layers.{layer}.{block}." for block in ("block_sparse_moe", "mlp"))
        experts = range(MIXTRAL["num_local_experts"])
        w1, w2, w3 = (
            torch.stack([tensors[f"{old}experts.{expert}.w{i}.weight"] for expert in experts])
            for i in (1, 2, 3)
        )
        stacked[new + "gate.weight"] = tensors[old + "gate.weight"]
        stacked[new + "experts.gate_up_proj"] = torch.cat([w1, w3], dim=1)
        stacked[new + "experts.down_proj"] = w2
    write_folder(MIXTRAL, stacked, 2)
    assert_trains_as_pytorch(MIXTRAL, tensors)


def test_a_config_alone_starts_from_random_weights():
    tensors = random_tensors(MIXTRAL)
    folder = write_folder(MIXTRAL, tensors)
    (folder / "model.safetensors").unlink()
    summary = result("train", "--model", folder / "config.json", "--steps", 1, "--seq", 16)
    assert summary["parameters"] == sum(tensor.numel() for tensor in tensors.values())
    assert summary["loss"][0] == pytest.approx(np.log(70), rel=0.01)
    assert "name its config.json" in refusal(*TRAIN)


@pytest.mark.parametrize(
    "config", [{**LLAMA, "rope_scaling": SCALING}, MIXTRAL, QWEN2, QWEN3_MOE, OLMOE]
)
def test_what_is_saved_is_what_was_read(config):
    tensors = random_tensors(config, torch.float16)
    tensors["model.norm.weight"][:4] = torch.tensor([6e-8, -3e-5, 65504, -0.0])
    folder = write_folder(config | {"eos_token_id": 7, "torch_dtype": "float16"}, tensors, 2)
    (folder / "tokenizer.json").write_text("a tokenizer")
    result(*TRAIN, "--steps", 1, "--lr", 0, "--save", "saved")
    saved = saved_tensors()
    assert saved.keys() == tensors.keys()
    assert all(torch.equal(saved[name], tensor.float()) for name, tensor in tensors.items())
    wanted = config | {"eos_token_id": 7, "torch_dtype": "float32", "hidden_act": "silu"}
    written = json.loads(Path("saved/config.json").read_text())
    assert {key: written[key] for key in wanted} == wanted
    assert Path("saved/tokenizer.json").read_text() == "a tokenizer"


def test_a_preset_is_saved_as_its_own_family():
    small = ("--layers", 1, "--experts", 2, "--top-k", 1, "--expert-width", 2, "--dense-layers", 0)
    said = refusal(
        *ALONE, "train", "--model", "qwen3-30b-a3b", *small, "--route-scale", 2, "--save", "a"
    )
    assert "saved as a qwen3_moe, which has --route-scale 1" in said


def test_a_preset_can_be_saved_and_read_again():
    train = (*ALONE, "train", *ON_A_CORE, "--batch", 1, "--seq", 8, "--optimizer", "sgd")
    train += ("--data", "tokens.npy")
    np.save("tokens.npy", TOKENS[:9])
    result(*train, "--steps", 1, "--save", "saved", "--checkpoint", "kept")
    whole, again = result(*train, "--steps", 2), result(*train, "--steps", 1, "--model", "saved")
    assert (again["loss"], again["checksums"]) == (whole["loss"][1:], whole["checksums"])
    assert any(Path("kept").glob("step-*"))

    assert "already holds a config.json" in refusal(*train, "--save", "saved")
    assert "model comes from" in refusal(*train, "--save", "saved/", "--model", "saved")
    assert "no folder that you can write" in refusal(*train, "--save", "tokens.npy/a")
    assert "--shared-experts 0" in refusal(*train, "--save", "other", "--model", "tiny-moe")
    assert "no weights" in refusal(*ALONE, "train", "--save", "other", "--model", "vgg16")


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"model_type": "gpt2"}, "model_type: 'gpt2'"),
        ({"architectures": ["MixtralForTokenClassification"]}, "'MixtralForTokenClassification'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"attention_dropout": 0.1}, "attention_dropout"),
        ({"hidden_act": "gelu"}, "hidden_act: 'gelu'"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_scaling, type: 'yarn'"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"output_router_logits": True}, "output_router_logits"),
        ({"sliding_window": 16}, "sliding_window"),
        ({"num_key_value_heads": 4}, "num_key_value_heads"),
        ({"head_dim": 7}, "head_dim"),
        ({"vocab_size": None}, "vocab_size"),
        ({"intermediate_size": 13}, "w1.weight' in the weights file 'model/model.safetensors' has"),
        ({"num_hidden_layers": 3}, "no tensor 'model.layers.2."),
        ({"num_hidden_layers": 1}, "'model.layers.1."),
        ({"tie_word_embeddings": True}, "'lm_head.weight'"),
    ],
)
def test_a_setting_that_is_unsupported_or_belies_the_weights_is_refused_by_name(setting, named):
    write_folder(MIXTRAL | setting, random_tensors(MIXTRAL))
    assert named in refusal(*TRAIN)


def norm_with(**fields):
    return lambda tensors: pack(tensors, lambda header: header["model.norm.weight"].update(fields))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda t: pack(t)[:5], "truncated: it has only 5 bytes"),
        (lambda t: pack(t)[:100], "truncated: its header ends at byte"),
        (lambda t: pack(t)[:-1], "truncated: 'model.layers.1.mlp.down_proj.weight' ends at byte"),
        (lambda t: pack(t) + b"\0", "its tensors end at byte"),
        (lambda t: pack(t).replace(b"{", b"[", 1), "not valid JSON; see column"),
        (lambda t: b"version https://", "Git LFS"),
        (lambda t: b"\xff" * 99, "header length"),
        (norm_with(dtype="I8"), "model.norm.weight, dtype: 'I8'"),
        (norm_with(shape=[21]), "model.norm.weight, data_offsets span 80 bytes"),
        (norm_with(shape=[2**40, 2**40]), "model.norm.weight, shape[1]"),
        (norm_with(data_offsets=[4, 84]), "'model.norm.weight' in the weights file"),
        (lambda t: pack(t | {"model.norm.weight": torch.ones(20).cumsum(0) / 0}), "element 0 of"),
    ],
)
def test_a_broken_safetensors_file_is_refused_with_its_place(spoil, said):
    tensors = random_tensors(LLAMA)
    (write_folder(LLAMA, tensors) / "model.safetensors").write_bytes(spoil(tensors))
    line = refusal(*TRAIN)
    assert said in line
    assert "'model/model.safetensors'" in line


def test_shards_that_belie_their_index_are_refused_once():
    tensors = random_tensors(LLAMA)
    part = write_folder(LLAMA, tensors, 2) / "part-1.safetensors"
    part.write_bytes(pack({}))
    assert "'part-1.safetensors' has no such tensor" in refusal(*OPTIONS, ranks=2)
    part.write_bytes(pack(tensors))
    assert "is also in" in refusal(*TRAIN)
    part.unlink()
    assert "cannot read the weights file 'model/part-1.safetensors'" in refusal(*TRAIN)


def test_tokens_may_be_integers_of_any_width():
    write_folder(LLAMA, random_tensors(LLAMA))
    losses = set()
    for dtype in ("u1", "u2", "i4", "i8"):
        np.save("tokens.npy", TOKENS.astype(dtype))
        losses.add(result(*TRAIN, "--steps", 1)["loss"][0])
    assert len(losses) == 1


@pytest.mark.parametrize(
    ("array", "cut", "said"),
    [
        (
            np.append(TOKENS, 70).astype("u2"),
            0,
            "token 70 at index 18, but the model's are 0 to 69",
        ),
        (np.append(-100, TOKENS).astype("i1"), 0, "token -100 at index 0"),
        (TOKENS[:17], 0, "has 17 tokens, but --seq 17 needs 18"),
        (TOKENS.astype("f4"), 0, "type '<f4'"),
        (TOKENS.astype(">u2"), 0, "type '>u2'"),
        (TOKENS.reshape(2, 9), 0, "shape '2, 9'"),
        (TOKENS, 3, "should hold 18 tokens of 8 bytes, but has 141"),
        (TOKENS, 200, "truncated in its header"),
    ],
)
def test_a_bad_token_file_is_refused_with_its_place(array, cut, said):
    write_folder(LLAMA, random_tensors(LLAMA))
    np.save("tokens.npy", array)
    Path("tokens.npy").write_bytes(Path("tokens.npy").read_bytes()[: -cut or None])
    assert said in refusal(*TRAIN)


def test_text_is_no_token_file_and_raw_tokens_are_no_text():
    train = (*ALONE, "train", "--model", write_folder(LLAMA, random_tensors(LLAMA)), "--seq", 4)
    Path("text").write_text("12345F")
    assert "byte 70 at offset 5" in refusal(*train, "--data", "text")
    Path("text").write_text("12345")
    assert "a byte a token" in run(*train, "--steps", 1, "--data", "text").stderr
    TOKENS.astype("u2").tofile("train.bin")
    assert "not in NumPy's .npy format" in refusal(*train, "--data", "train.bin")


# DeepSeek's files also have 58 x 256 biases of the routers, and a module for a second token.
@pytest.mark.parametrize(
    ("model", "parameters"), [("mixtral", 46_702_792_704), ("deepseek-v3", 671_026_404_352)]
)
def test_presets_with_experts_have_the_published_parameters(model, parameters):
    (line,) = (line for line in run("list").stdout.splitlines() if f" {model} " in line)
    assert f"{parameters:,}" in line


def test_deepseek_trains_on_a_modelled_device_alone():
    train = ("train", "--model", "deepseek-v3", "--layers", 2, "--experts", 16, "--steps", 1)
    assert result("simulate", "-np", 2, "--network", "h100", *train)["first_step_s"] > 0
    assert "--device modelled" in refusal(*train, "--device", "cpu")
