"""Configs of published models: their shapes under `simulate` and `plan`, and in `exchange`."""

import json
from pathlib import Path

import pytest
from program import ROOT, refusal, result, run
from simulated import simulate

MODELS = ROOT / "tests/data/inputs/models"
EXPERTS = ROOT / "tests/data/inputs/experts"
LAUNCH = ("simulate", "-np", 8, "--network", "h100")

# As `transformers` counts them, with a tied embedding once.
PARAMETERS = {
    "mistral-7b": 7_241_732_096,
    "qwen2-7b": 7_615_616_512,
    "qwen3-8b": 8_190_735_360,
    "qwen3-30b-a3b": 30_532_122_624,
    "olmoe-1b-7b": 6_919_161_856,
    "deepseek-v2-lite": 15_706_484_224,
    "gemma-2b": 2_506_172_416,
    "gemma-2-9b": 9_241_705_984,
    "phi-2": 2_779_683_840,
    "phi-3-mini": 3_821_079_552,
    "gpt2": 124_439_808,
}


def config_of(path, **changes):
    return json.loads(path.read_text()) | changes


def written(config):
    text = config if isinstance(config, str) else json.dumps(config, indent=2)
    Path("config.json").write_bytes(text.encode())
    return "config.json"


def step(model, *options):
    return simulate(8, "h100", "train", "--model", model, "--steps", 1, *options)


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_family_is_simulated_with_its_parameters_and_planned(name):
    model = MODELS / f"{name}.json"
    assert step(model)["parameters"] == PARAMETERS[name]
    # `make test-slow` plans the whole of each.
    plan = result("plan", "--model", model, "--network", "h100", "--ranks", 2, "--layers", 2)
    best = plan["rows"][0]
    again = simulate(2, "h100", "train", *best["arguments"], "--steps", 1)
    assert again["step_s"] == pytest.approx(best["step_s"], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARAMETERS)
def test_a_whole_model_is_planned_on_a_node(name):
    plan = result("plan", "--model", MODELS / f"{name}.json", "--network", "h100", "--ranks", 8)
    again = simulate(8, "h100", "train", *plan["rows"][0]["arguments"], "--steps", 1)
    assert (again["parameters"], again["fits"]) == (PARAMETERS[name], True)


@pytest.mark.parametrize("name", ["qwen3-8b", "qwen3-30b-a3b"])
def test_a_preset_is_its_config(name):
    ours, theirs = (step(model, "--layers", 2) for model in (name, MODELS / f"{name}.json"))
    assert (ours["parameters"], ours["step_s"]) == (theirs["parameters"], theirs["step_s"])
    assert f"{PARAMETERS[name]:,}" in run("list").stdout


@pytest.mark.parametrize("name", ["gemma-2-9b", "phi-2", "gpt2"])
def test_a_family_without_arithmetic_is_cut_in_every_way(name):
    model = (MODELS / f"{name}.json", "--layers", 2)
    whole = step(*model, "--bucket", "tensor", "--sync", "ps", "--priority")
    cuts = ("--tensor-parallel", 2, "--pipeline-parallel", 2, "--fsdp", "--recompute")
    assert step(*model, *cuts, "--micro-batches", 2)["parameters"] == whole["parameters"]
    said = refusal(*LAUNCH, "train", "--model", *model, "--device", "cpu")
    assert "has only its costs" in said
    assert "--device modelled" in said


@pytest.mark.parametrize(
    "keys",
    [
        {"auto_map": {"AutoConfig": "own.Config"}},
        {"rope_scaling": {"type": "yarn", "factor": 4.0}},
        {"quantization_config": {"quant_method": "fp8"}},
        {"attention_dropout": 0.1, "hidden_act": "relu", "partial_rotary_factor": 0.5},
        {"model_type": "a_relative"},
        {"limits": [0.0, float("inf"), float("-inf"), float("nan")], "clip_qkv": 8},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_keys_that_leave_the_shape_alone_stop_only_arithmetic(keys):
    written(config_of(MODELS / "qwen2-7b.json", **keys))
    assert step(".")["parameters"] == PARAMETERS["qwen2-7b"]
    said = refusal("train", "--model", "config.json")
    assert any(key in said for key in keys)


def test_whole_numbers_may_have_a_point():
    config = config_of(MODELS / "qwen3-30b-a3b.json", num_hidden_layers=1)
    floats = {key: float(value) for key, value in config.items() if type(value) is int}
    assert step(written(config | floats))["parameters"] == step(written(config))["parameters"]


@pytest.mark.parametrize(
    ("name", "kind"), [("qwen3-8b", "qwen3_vl"), ("qwen3-30b-a3b", "qwen3_vl_moe")]
)
def test_the_text_of_a_qwen3_vl_is_a_qwen3_tied_as_the_whole_model_says(name, kind):
    text = config_of(MODELS / f"{name}.json", model_type=f"{kind}_text", tie_word_embeddings=True)
    text.pop("architectures", None)
    model = written({"model_type": kind, "text_config": text, "tie_word_embeddings": False})
    assert step(model)["parameters"] == PARAMETERS[name]


def test_a_window_and_a_tower_of_images_are_noted():
    text = config_of(MODELS / "mistral-7b.json", num_hidden_layers=1)
    written({"model_type": "llava", "text_config": text, "vision_config": {"hidden_size": 8}})
    done = run(*LAUNCH, "train", "--model", "config.json", "--steps", 1, "--seq", 8192)
    assert done.returncode == 0, done.stderr
    assert "a window of 4096" in done.stderr
    assert "only the language model" in done.stderr


@pytest.mark.parametrize(
    ("name", "keys", "options", "said"),
    [
        ("qwen3-30b-a3b", {"decoder_sparse_step": 2}, [], "decoder_sparse_step: '2'"),
        ("qwen3-30b-a3b", {"mlp_only_layers": [0, 5]}, [], "mlp_only_layers"),
        ("deepseek-v2-lite", {"kv_lora_rank": None}, [], "has no 'kv_lora_rank'"),
        ("gpt2", {"model_type": "mamba", "architectures": None}, [], "'mamba' is not supported"),
        ("olmoe-1b-7b", {}, ["--tensor-parallel", 2], "a norm over all heads"),
        ("gpt2", {"n_embd": float("nan")}, [], "n_embd: expected a whole number"),
        ("gpt2", {"add_cross_attention": True}, [], "add_cross_attention"),
        ("gpt2", {}, ["--fsdp", "--zero", 1], "--fsdp means --zero 3"),
        ("gpt2", {}, ["--fsdp", "--sync", "ps"], "--fsdp needs a reduce-scatter"),
    ],
)
def test_another_shape_is_refused_by_name(name, keys, options, said):
    model = written(config_of(MODELS / f"{name}.json", **keys))
    assert said in refusal(*LAUNCH, "train", "--model", model, *options)


def test_fsdp_is_the_third_stage_of_zero():
    fsdp, zero = step("small", "--fsdp"), step("small", "--zero", 3)
    assert (fsdp["step_s"], fsdp["memory_bytes"]) == (zero["step_s"], zero["memory_bytes"])
    assert fsdp["memory_bytes"] < step("small", "--zero", 2)["memory_bytes"]
    rows = result("plan", "--model", "tiny", "--network", "h100", "--ranks", 4, "--fsdp")["rows"]
    assert all("--zero 3" in row["command"] for row in rows)


def exchange(model, *options):
    """Width x top-k as its bytes show, and what it says."""
    done = run(*LAUNCH, "exchange", "--model", model, "--tokens", 64, "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["rows"][0]["logical_bytes"] / (8 * 64 * 4), done.stderr


@pytest.mark.parametrize(
    ("name", "width", "experts", "top_k", "said"),
    [
        ("nemotron-3-super", 1024, 512, 22, "from moe_latent_size"),
        ("infinity", 2688, 128, 6, "from hidden_size"),
        ("gemma-4", 2816, 128, 8, "from text_config.top_k_experts"),
        ("kimi-k3", 3584, 896, 16, "from text_config.routed_expert_hidden_size"),
        ("hunyuan-a13b", 4096, 64, 8, "from moe_topk"),
        ("longcat-flash", 6144, 512, 12, "256 identity experts"),
        ("ernie-4.5", 2560, 64, 6, "from moe_k"),
        ("dbrx", 6144, 16, 4, "from ffn_config.moe_num_experts"),
    ],
)
def test_exchange_finds_a_shape_and_says_where(name, width, experts, top_k, said):
    elements, notes = exchange(EXPERTS / f"{name}.json")
    assert elements == width * top_k
    for words in (f"width {width} ", f"experts {experts} ", f"top-k {top_k} ", said):
        assert words in notes


def test_options_fill_in_what_a_config_lacks():
    vision = {"hidden_size": 99, "num_experts": 3}
    model = written({"vision_config": vision, "d_model": 32, "num_experts": 8, "top_k": 50})
    assert "pass --top-k" in refusal(*LAUNCH, "exchange", "--model", model)
    elements, notes = exchange(model, "--top-k", 2)
    assert (elements, "experts 8 from num_experts; top-k 2 from --top-k" in notes) == (64, True)

    assert exchange(written({"dim": 16, "moe": {"n_experts": 8, "top_k": 3}}))[0] == 48
    assert exchange(written({"dim": 16, "moe_hidden_size": 4, "n_experts": 8, "moe_k": 2}))[0] == 8
    assert "pass --experts" in refusal(*LAUNCH, "exchange", "--model", written({}))
    assert exchange(model, "--experts", 4, "--top-k", 1, "--hidden", 10)[0] == 10
    assert (
        "largest of its layers" in exchange(written({"dim": 8, "n_experts": 8, "moe_k": [1, 2]}))[1]
    )


@pytest.mark.parametrize(
    "form",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "").replace(": ", "\t:\t"),
        lambda text: '"'.join(
            part.upper() if i % 2 else part for i, part in enumerate(text.split('"'))
        ),
        lambda text: f"[1] config.json of the {{model}}:\n\n```json\n{text}```\n",
    ],
    ids=["mark and crlf", "one line with tabs", "upper case", "title and fence"],
)
def test_a_config_reads_the_same_however_it_was_saved(form):
    assert exchange(written(form((EXPERTS / "kimi-k3.json").read_text())))[0] == 3584 * 16
    assert (
        step(written(form((MODELS / "gpt2.json").read_text())))["parameters"] == PARAMETERS["gpt2"]
    )
