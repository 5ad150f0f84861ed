"""Llama and Mixtral in plain PyTorch, on tensors under Hugging Face's names; and their files."""

import json
import math
import struct
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

LLAMA = {
    "model_type": "llama",
    "vocab_size": 70,
    "hidden_size": 20,
    "intermediate_size": 14,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "rms_norm_eps": 0.01,
    "rope_theta": 100.0,
    "tie_word_embeddings": False,
}
# Of a head's four pairs this keeps one, blends one and slows two.
SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
MIXTRAL = {**LLAMA, "model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
TYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}


def random_tensors(config, dtype=torch.float32):
    """Large enough that every part of the model shows in the loss."""
    hidden, width, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    layer = {
        "input_layernorm": [hidden],
        "post_attention_layernorm": [hidden],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, queries],
    }
    matrices = [[width, hidden], [width, hidden], [hidden, width]]
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.gate"] = [experts, hidden]
        names = [f"block_sparse_moe.experts.{e}.w{i}" for e in range(experts) for i in (1, 3, 2)]
    else:
        names = [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    layer |= {name: matrices[i % 3] for i, name in enumerate(names)}

    shapes = {"model.embed_tokens": [config["vocab_size"], hidden], "model.norm": [hidden]}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    torch.manual_seed(1)
    return {
        f"{name}.weight": (0.3 * torch.randn(shape) + (len(shape) == 1)).to(dtype)
        for name, shape in shapes.items()
    }


def frequencies(config):
    for i in range(0, config["head_dim"], 2):
        frequency = config["rope_theta"] ** (-i / config["head_dim"])
        if scaling := config.get("rope_scaling"):
            _, factor, low, high, length = (scaling[key] for key in SCALING)
            wavelength = 2 * math.pi / frequency
            if wavelength > length / low:
                frequency /= factor
            elif wavelength >= length / high:
                smooth = (length / wavelength - low) / (high - low)
                frequency = (1 - smooth) * frequency / factor + smooth * frequency
        yield frequency


def loss_of(config, tensors, tokens):
    """Of one sequence, in float64."""

    def weight(name):
        return tensors[f"{name}.weight"].double()

    def norm(x, name):
        return x * (x.square().mean(-1, True) + config["rms_norm_eps"]).rsqrt() * weight(name)

    def gated(x, gate, up, down):
        return (functional.silu(x @ weight(gate).T) * (x @ weight(up).T)) @ weight(down).T

    def heads(x, name, rotated=True):
        x = (x @ weight(name).T).unflatten(1, (-1, config["head_dim"])).transpose(0, 1)
        x = x.repeat_interleave(config["num_attention_heads"] // len(x), 0)
        turned = torch.complex(*x.chunk(2, -1)) * turns
        return torch.cat((turned.real, turned.imag), -1) if rotated else x

    def experts(x, name):
        best = (x @ weight(f"{name}.gate").T).topk(config["num_experts_per_tok"])
        results = [
            gated(x, *(f"{name}.experts.{e}.w{i}" for i in (1, 3, 2)))
            for e in range(config["num_local_experts"])
        ]
        chosen = torch.stack(results, 1)[torch.arange(len(x))[:, None], best.indices]
        return (chosen * best.values.softmax(-1)[..., None]).sum(1)

    x = weight("model.embed_tokens")[tokens[:-1]]
    angles = torch.arange(len(x))[:, None] * torch.tensor([*frequencies(config)], dtype=x.dtype)
    turns = torch.polar(torch.ones_like(angles), angles)
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(h, f"{layer}.self_attn.{name}_proj", name != "v") for name in "qkv")
        scores = q @ k.transpose(1, 2) / math.sqrt(config["head_dim"])
        scores = scores + torch.full_like(scores, -math.inf).triu(1)
        merged = (scores.softmax(-1) @ v).transpose(0, 1).flatten(1)
        x = x + merged @ weight(f"{layer}.self_attn.o_proj").T
        h = norm(x, f"{layer}.post_attention_layernorm")
        if "num_local_experts" in config:
            x = x + experts(h, f"{layer}.block_sparse_moe")
        else:
            x = x + gated(h, *(f"{layer}.mlp.{name}_proj" for name in ("gate", "up", "down")))
    output = weight("model.embed_tokens" if config["tie_word_embeddings"] else "lm_head")
    return functional.cross_entropy(norm(x, "model.norm") @ output.T, tokens[1:])


def pack(tensors, change=lambda header: None):
    """A safetensors file, whose header may be changed first."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        values = tensor.contiguous().view(torch.uint8).numpy().tobytes()
        header[name] = {
            "dtype": TYPES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [len(data), len(data) + len(values)],
        }
        data += values
    change(header)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def unpack(raw):
    """Of fp32 tensors."""
    (length,) = struct.unpack("<Q", raw[:8])
    header, data = json.loads(raw[8 : 8 + length]), raw[8 + length :]
    assert header.pop("__metadata__") == {"format": "pt"}
    return {
        name: torch.tensor(np.frombuffer(data[slice(*entry["data_offsets"])], "<f4")).view(
            entry["shape"]
        )
        for name, entry in header.items()
    }


def write_folder(config, tensors, shards=1):
    folder = Path("model")
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        (folder / "model.safetensors").write_bytes(pack(tensors))
        return folder
    files = {name: f"part-{i % shards}.safetensors" for i, name in enumerate(tensors)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()):
        (folder / file).write_bytes(pack({n: t for n, t in tensors.items() if files[n] == file}))
    return folder
