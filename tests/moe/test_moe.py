"""Experts as users meet them: exchange, balance, and train on real ranks."""

import functools
import json
from collections import Counter
from pathlib import Path
from statistics import mean

import h5py
import pytest
from program import BUILD, OVER_TCP, ROOT, refusal, result, run

OURS = ["direct", "pairwise", "padded", "allgather", "hierarchical", "low-latency"]
ALL = ",".join([*OURS, "mpi"])
SMALL = ("--hidden", 24, "-n", 2, "-w", 1)
SGD = (
    "train",
    "--model",
    "tiny-moe",
    "--optimizer",
    "sgd",
    "--steps",
    10,
    "--batch",
    4,
    "--seq",
    12,
)
LOADS = "layer,expert,tokens\n" + "".join(f"3,{e},{900 if e == 5 else 100}\n" for e in range(8))


def table(summary, name):
    with h5py.File(summary["file"]) as file:
        return {column: values[:] for column, values in file[name].items()}


def simulated(ranks, network, *arguments):
    return result("simulate", "-np", ranks, "--network", network, *arguments)


@pytest.mark.parametrize(("dense", "shared", "width"), [(0, 0, 8), (1, 3, 24), (3, 1, 128)])
def test_the_options_of_the_layers_give_their_parameters(dense, shared, width):
    def parameters(*options):
        return simulated(1, "1gbit", "train", "--steps", 1, *options)["parameters"]

    hidden, inner, experts, layers = 128, 384, 8, 4
    a_mixture = experts * hidden + (experts + shared) * 3 * hidden * width
    shape = ["--dense-layers", dense, "--shared-experts", shared, "--expert-width", width]
    more = parameters("--model", "tiny-moe", *shape) - parameters("--model", "tiny")
    assert more == (layers - dense) * (a_mixture - 3 * hidden * inner)


def trace_line(rank, tokens, **more):
    line = {"step": 7, "stage": "pre_dispatch", "block": "decoder", "layer": 2, "rank": rank}
    line |= {"num_tokens": len(tokens), "topk": 2, "top_indices": tokens}
    return json.dumps(line | more) + "\n"


@pytest.mark.parametrize(
    ("options", "env"),
    [
        ([], {}),
        (["--ranks-per-node", 2, "--wire", "bf16", "--transport", "mpi"], {}),
        (["--ranks-per-node", 3, "--mapped", "off", "--mpi-call", "nonblocking"], OVER_TCP),
    ],
)
def test_every_exchange_brings_every_token_back(options, env):
    shape = ["--experts", 30, "--top-k", 6, "--tokens", "0,40,33,1", "--routing", "zipf:1"]
    summary = result("exchange", "--exchange", ALL, *SMALL, *shape, *options, ranks=4, env=env)
    rows = summary["rows"]
    assert [(row["exchange"], row["wrong"]) for row in rows] == [
        (name, 0) for name in ALL.split(",")
    ]
    assert all(row["routes_received"] == rows[0]["routes_received"] for row in rows)
    assert sum(rows[0]["routes_received"]) == 74 * 6
    assert result("show", summary["file"]) == summary

    # What the transport saw is what the rows claim: there and back, in three rounds.
    traffic = table(summary, "traffic")
    claimed = sum(row["inside_node_bytes"] + row["cross_node_bytes"] for row in rows[:-1])
    assert set(traffic["purpose"]) == {b"tokens"}
    assert traffic["bytes"].sum() == 2 * 3 * claimed


def test_a_trace_is_replayed_rank_by_rank_and_its_routes_are_recorded():
    Path("trace").mkdir()
    Path("trace/rank0.jsonl").write_text(trace_line(0, [[0, -1], [-1, -1]]))
    Path("trace/rank1.jsonl").write_text(trace_line(1, [[3, 0], [0, 1], [2, 0]]))
    options = ["--routing", "trace", "--capacity-factor", 1, "--drop", "position", "--trace-routes"]
    summary = result("exchange", "--exchange", "direct,padded", *SMALL, *options, ranks=2)
    direct, padded = summary["rows"]
    assert (direct["routes_received"], direct["dropped"], direct["padding"]) == ([4, 2], 1, 0)
    assert (padded["routes_received"], padded["padding"]) == ([4, 2], 2 * 4 * 2 - 6)

    routes, experts = table(summary, "routes"), table(summary, "experts")
    rows = zip(
        *(routes[key][routes["step"] == 0] for key in ("rank", "token", "expert", "expert_rank")),
        strict=True,
    )
    assert sorted(rows) == [
        (0, 0, 0, 0), (1, 2, 0, 0), (1, 2, 3, 1), (1, 3, 0, 0),
        (1, 3, 1, 0), (1, 4, 0, -1), (1, 4, 2, 1),
    ]  # fmt: skip
    assert list(experts["routed"][:4]) == [4, 1, 1, 1]
    assert list(experts["dropped"][:4]) == [1, 0, 0, 0]
    assert set(experts["layer"]) == {2}


@pytest.mark.parametrize(
    ("experts", "choices", "options", "routes"),
    [
        (8, [[[0]] * 5] * 4, [], [20, 0, 0, 0]),
        (24, [[]] + [[list(range(6))] * 4] * 3, [], [72, 0, 0, 0]),
        (2, [[], [[0, -1], [-1, -1]]], [], [1, 0]),
        (2, [[[0]] * 6 + [[1]] * 2, [[0]] * 5 + [[1]]], ["--capacity-factor", 1], [8, 3]),
        (30, [[[e] for e in range(rank, 30, 8)] for rank in range(8)], [], [4] * 6 + [3] * 2),
    ],
)
def test_mpi_takes_awkward_routings(experts, choices, options, routes):
    top_k = len(choices[-1][0])
    lines = [trace_line(rank, tokens, topk=top_k) for rank, tokens in enumerate(choices)]
    Path("t.jsonl").write_text("".join(lines))
    shape = ["--experts", experts, "--top-k", top_k, "--routing", "t.jsonl", *options]
    (row,) = result("exchange", "--exchange", "mpi", *SMALL, *shape, ranks=len(choices))["rows"]
    assert (row["wrong"], row["routes_received"]) == (0, routes)


@pytest.mark.parametrize(
    ("recorded", "tokens"),
    [([1, 2, 3], [0, 2, 3, 4]), ([0, 1], [1, 2, 1, 2]), ([8, 9], [9, 10, 9, 10])],
)
def test_ranks_that_a_trace_lacks_are_idle_or_repeat_the_others(recorded, tokens):
    Path("t.jsonl").write_text(
        "".join(trace_line(rank, [[0, 1]] * (rank + 1)) for rank in recorded)
    )
    summary = simulated(4, "1gbit", "exchange", "--routing", "t.jsonl")
    assert list(table(summary, "exchange")["tokens"]) == tokens


CONFIGS = {
    "deepseek-v3": dict(
        hidden_size=7168, n_routed_experts=256, num_experts_per_tok=8, n_group=8, topk_group=4
    ),
    "mixtral": dict(hidden_size=4096, num_local_experts=8, num_experts_per_tok=2),
    "qwen3": dict(hidden_size=2048, num_experts=128, num_experts_per_tok=8, norm_topk_prob=True),
    "olmoe": dict(hidden_size=2048, num_experts=64, num_experts_per_tok=8, rope_scaling=None),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_hugging_face_config_gives_the_exchange_of_its_preset(name):
    Path("config.json").write_text(json.dumps(CONFIGS[name], indent=2), encoding="utf-8-sig")
    rows = [
        simulated(8, "100gbit", "exchange", "--tokens", 64, "--model", model)["rows"]
        for model in (name, "config.json", ".")
    ]
    assert rows[0] == rows[1] == rows[2]
    config = CONFIGS[name]
    assert (
        rows[0][0]["logical_bytes"]
        == 8 * 64 * config["num_experts_per_tok"] * config["hidden_size"] * 4
    )


def test_simulated_times_follow_the_bytes_on_the_ports():
    shape = [
        "--experts",
        4,
        "--top-k",
        1,
        "--hidden",
        1000,
        "--tokens",
        4000,
        "--routing",
        "balanced",
    ]
    rows = simulated(4, "1gbit", "exchange", "--exchange", ",".join(OURS), *shape)["rows"]
    for row in rows:
        sent = 3 * 4000 * (4000 if row["exchange"] in ("padded", "allgather") else 1000)
        assert row["cross_node_bytes"] == 4 * sent
        assert row["dispatch_s"] == pytest.approx(sent / 125e6, rel=0.05)
        assert row["combine_s"] == pytest.approx(sent / 125e6, rel=0.05)
        assert (row["counts_s"] == 0) == (row["exchange"] in ("padded", "low-latency"))
        assert row["verdict"]["bound"] == "port"


def test_rounds_keep_senders_apart_and_reserved_room_saves_the_counts():
    summary = simulated(
        8, "10gbit", "exchange", "--exchange", "direct,pairwise", "--routing", "balanced"
    )
    links = table(summary, "links")
    assert links["flows"][links["row"] == 0].max() > 6
    assert links["flows"][links["row"] == 1].max() < 1.05
    few = simulated(
        8, "100gbit", "exchange", "--exchange", "direct,low-latency", "--tokens", 1, "--hidden", 64
    )
    direct, low_latency = (row["transfer_s"] for row in few["rows"])
    assert low_latency < 0.75 * direct


def test_hierarchical_crosses_nodes_about_half_as_often_with_deepseeks_routing():
    options = ["--exchange", "direct,hierarchical", "--model", "deepseek-v3", "--tokens", 512]
    direct, hierarchical = simulated(64, "h100", "exchange", *options)["rows"]
    assert hierarchical["cross_node_bytes"] <= 0.6 * direct["cross_node_bytes"]
    # Each token goes to 4 of the 8 nodes, and one in eight of those is its own.
    assert hierarchical["cross_node_bytes"] == pytest.approx(64 * 512 * 3.5 * 7168 * 4, rel=0.01)


@pytest.mark.slow
def test_256_ranks_simulate():
    options = ["--exchange", "direct,hierarchical", "--model", "deepseek-v3", "--tokens", 4096]
    rows = simulated(256, "h100", "exchange", *options)["rows"]
    assert [sum(row["routes_received"]) for row in rows] == [256 * 4096 * 8] * 2


def test_a_late_rank_is_skew_and_makes_no_transfer_longer():
    options = ["exchange", "--exchange", ",".join(OURS), "--tokens", 256, "--routing", "balanced"]
    prompt, late = (
        simulated(16, "h100", *options, *more)["rows"] for more in ([], ["--delay", "5:8ms"])
    )
    for before, after in zip(prompt, late, strict=True):
        assert (before["late_rank"], after["late_rank"]) == (None, 5)
        assert after["skew_s"] == pytest.approx(8e-3, rel=0.01)
        assert after["combine_s"] == pytest.approx(before["combine_s"], rel=0.1)
        # With no counts to wait for, the others' rows travel while the rank is still away.
        least = 0.99 if before["counts_s"] > 0 else 0
        assert least < after["dispatch_s"] / before["dispatch_s"] < 1.01


def test_the_study_of_a_late_rank_explains_its_puzzle():
    done = run("sweep", ROOT / "experiments" / "studies" / "late-rank.ini", "--out", "study")
    assert done.returncode == 0, done.stderr
    runs = {}
    for path in Path("study").rglob("*.h5"):
        with h5py.File(path) as file:
            runs[file["config"].attrs["name"]] = result("show", path)
    (loop,) = runs["in a loop"]["rows"]
    prompt, late = (runs[name]["exchanges"][0] for name in ("in training", "with a late rank"))
    assert (loop["time_s"], prompt["time_s"]) == pytest.approx((2e-3, 2e-3), rel=0.05)
    assert (late["time_s"], late["skew_s"]) == pytest.approx((10e-3, 8e-3), rel=0.02)
    assert late["transfer_s"] == pytest.approx(loop["transfer_s"], rel=0.05)
    assert (loop["late_rank"], prompt["late_rank"], late["late_rank"]) == (None, None, 2)
    assert "rank 2" in runs["with a late rank"]["verdict"]["reason"]


def test_the_verdict_names_a_hot_expert_and_balance_cools_it():
    Path("loads.csv").write_text(LOADS)
    options = ["exchange", "--routing", "loads.csv", "--top-k", 1]
    hot = simulated(4, "10gbit", *options)
    (row,) = hot["rows"]
    assert (row["verdict"]["bound"], row["hot_expert"], row["late_rank"]) == ("hot-expert", 5, None)
    assert row["imbalance"] == pytest.approx(1000 / 400, rel=0.05)

    placed = result(
        "balance", "--loads", hot["file"], "--ranks", 4, "--slots", 12, "--out", "p.json"
    )
    assert json.loads(Path("p.json").read_text()) == placed
    (layer,) = placed["layers"]
    assert Counter(layer["slots"])[5] == 4
    (cool,) = simulated(4, "10gbit", *options, "--expert-placement", "p.json")["rows"]
    assert cool["routes_received"] == pytest.approx(layer["rank_loads"], rel=0.01)
    assert cool["hot_expert"] is None
    assert cool["time_s"] < 0.6 * row["time_s"]


def test_loads_read_the_same_as_a_spreadsheet_saves_them():
    Path("clean.csv").write_text(LOADS.replace("900", "1900"))
    saved = "Loads of run 4\n\n" + LOADS.replace(",", ";").replace("900", "1.900").title()
    Path("saved.csv").write_text(saved, encoding="utf-16", newline="\r\n")
    clean, same = (
        result("balance", "--loads", name, "--ranks", 2) for name in ("clean.csv", "saved.csv")
    )
    assert clean == same
    assert sorted(clean["layers"][0]["rank_loads"]) == [400, 2200]


GOOD = trace_line(0, [[0, 1]])


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        (["--experts", 4, "--top-k", 5], "", "--top-k: a token cannot choose 5 of 4 experts"),
        (["--config", "in"], "experts = 4\ntop-k = 5", "'in' line 2 (top-k): a token cannot"),
        (
            ["--model", "in"],
            '{"hidden_size": 8, "num_experts": 4, "num_experts_per_tok": 5}',
            "'in', num_experts_per_tok: expected a whole number from 1 to 4",
        ),
        (["--model", "in"], '{"hidden_size": 8}', "does not state a number of experts"),
        (["--model", "deepseek-v3", "--top-k", 100, "--top-groups", 2], "", "100 of the 64"),
        (["--routing", "in", "--experts", 4], LOADS, "'in' line 6: expert 4 is out of range"),
        (["--routing", "in"], LOADS.replace("900", "-9"), "'in' line 7 (tokens): "),
        (["--routing", "in"], LOADS + "3,0,1\n", "'in' line 10: expert 0 of layer 3 was already"),
        (["--routing", "in"], LOADS + "#REF!,0,1\n", "'in' line 10 (layer): "),
        (["--routing", "in"], GOOD + GOOD[:40], "'in' line 2 is not valid JSON"),
        (
            ["--routing", "in", "--experts", 4],
            GOOD + trace_line(0, [[1, 2], [4, 0]]),
            "'in' line 2, top_indices[1]: expert 4 is out of range",
        ),
        (["--routing", "in"], trace_line(0, [[1, 1]]), "lists expert 1 twice"),
        (["--routing", "in"], trace_line(0, [[1]]), "lists 1 experts, but topk is 2"),
        (["--routing", "in"], trace_line(0, [[1, "x"]]), "top_indices[0][1]: expected a whole"),
        (["--routing", "in"], trace_line(0, [[0, 1]], num_tokens=2), "has num_tokens 2, but"),
        (
            ["--routing", "in"],
            GOOD + trace_line(1, [], step=8),
            "line 1 has no partner: rank 1 lacks step 7",
        ),
        (["--expert-placement", "in"], '{"layers": [{"slots": [0, 64]}]}', "layers[0], slots[1]: "),
        (["--expert-placement", "in"], '{"layers": [{"slots": [0, 2]}]}', "no slot for expert 1"),
        (["--tokens", "1,2"], "", "one for each of the 1 ranks"),
        (["--tokens", 100_000, "--hidden", 1_000_000], "", " TiB of memory, but"),
        (["--tokens", 2_000_000_000], "", " GiB; lower it"),
    ],
)
def test_bad_input_is_refused_with_its_place(options, text, expected):
    Path("in").write_text(text)
    assert expected in refusal(
        "simulate", "-np", 1, "--network", "1gbit", "exchange", "--device", "cpu", *options
    )


def test_what_cannot_work_is_refused_once():
    assert "TiB of memory" in refusal(
        "exchange", "--tokens", 100_000, "--hidden", 1_000_000, ranks=2
    )
    assert "cannot be simulated" in refusal(
        "simulate", "-np", 2, "--network", "1gbit", "exchange", "--exchange", "mpi"
    )
    assert "3 workers do not divide" in refusal(*SGD, "--expert-parallel", 2, ranks=3)
    assert "keep in step" in refusal(*SGD, "--expert-parallel", 2, "--local-steps", 2, ranks=2)
    assert "needs a model with experts" in refusal("train", "--top-k", 2)
    Path("loads.csv").write_text(LOADS)
    assert "try 12" in refusal("balance", "--loads", "loads.csv", "--ranks", 4, "--slots", 9)


@functools.cache
def on_one_rank():
    return result(*SGD)


TRAININGS = [
    (2, ["--exchange", "mpi", "--sync", "ps"]),
    (4, ["--exchange", "mpi", "--sync", "mpi", "--expert-parallel", 2, "--exchange-parts", 2]),
    (4, ["--exchange", "hierarchical", "--ranks-per-node", 2]),
    (5, ["--exchange", "low-latency", "--sync", "ps", "--placement", "dedicated"]),
    *(
        pytest.param(ranks, ["--exchange", name, "--sync", sync], marks=pytest.mark.slow)
        for ranks in (1, 2, 4)
        for name in ALL.split(",")
        for sync in ("ps", "ring")
    ),
]


@pytest.mark.parametrize(("ranks", "options"), TRAININGS)
def test_real_ranks_train_experts_as_one_does(ranks, options):
    summary = result(*SGD, *options, ranks=ranks)
    for key in ("loss", "grad_norm", "aux_loss", "imbalance"):
        assert summary[key] == pytest.approx(on_one_rank()[key], rel=1e-4), key
    assert len(set(summary["checksums"])) == 1


def test_both_ways_of_balancing_lower_the_imbalance():
    def imbalance(*options):
        data = ["--data", ROOT / "LICENSE", "--steps", 120, "--batch", 4, "--seq", 32]
        summary = result("train", "--model", "tiny-moe", "--layers", 2, *data, *options)
        assert summary["loss"][-1] < 3  # its bytes' frequencies alone give 3.4
        return mean(summary["imbalance"][-30:])

    without = imbalance("--aux-loss", 0)
    assert imbalance("--aux-loss", 0.05) < 0.8 * without
    assert imbalance("--aux-loss", 0, "--bias-rate", 0.003) < 0.8 * without


def test_parts_hide_the_exchange_behind_the_experts():
    def train(parts):
        options = ["--model", "small-moe", "--layers", 3, "--steps", 2, "--batch", 64]
        return simulated(4, "100gbit", "train", *options, "--exchange-parts", parts)

    whole, parts = train(1), train(4)
    assert parts["step_s"] < whole["step_s"] - 0.3 * sum(
        row["transfer_s"] for row in whole["exchanges"]
    )
    assert parts["exposed_s"] < whole["exposed_s"]


def test_training_names_a_forced_hot_expert():
    options = ["--model", "tiny-moe", "--steps", 3, "--batch", 64, "--routing", "zipf:2"]
    verdict = simulated(8, "10gbit", "train", *options)["verdict"]
    assert verdict["bound"] == "hot-expert"
    assert "expert 0 " in verdict["reason"]


def test_the_exchange_of_the_docs_works_and_is_bound_by_the_rank_that_forwards():
    launch = ("simulate", "-np", 4, "--network", "10gbit")
    options = ("--device", "cpu", "--threads", 1, "--model", "tiny-moe", "--exchange", "relay")
    (row,) = result(*launch, "exchange", *options, program=BUILD / "tests" / "star-synclab")["rows"]
    assert row["wrong"] == 0
    assert "bound by rank 0's port" in row["verdict"]["reason"]
