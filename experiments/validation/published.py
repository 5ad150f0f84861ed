"""Sets the simulator, on its presets, beside the published figures of published.csv."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

AT_ONCE = 2  # simulations; a few of them take most of the time, so more would gain little

# What the arguments of all cases of a group have in common.
NCCL = "--sync nccl -n 1 -w 0"
DEEPEP = "--network h100 --set inside-rate=160GB/s --hidden 7168 --top-k 8 --wire bf16 -n 1"
COMMON = {
    "NCCL to 64 KiB": NCCL,
    "NCCL 1 to 32 MiB": NCCL,
    "NCCL from 128 MiB": NCCL,
    "Training in 16 bits": "--sync nccl --precision bf16 --wire bf16 --steps 2",
    "DeepEP's combine": DEEPEP,
    "Dispatch in fp8": DEEPEP + " --dispatch-wire fp8",
    "Server or all-reduce": "--set ranks-per-node=4,pcie-rate=12GB/s --batch 2048 --optimizer sgd "
    "--steps 2 --coarse-flows off",
}

# The samples a second that ddl-benchmarks measured on one of its GPUs, which give that GPU's speed.
ALONE = {"resnet50": 253.1, "bert-base.csv": 212.8}

# Llamas with as many parameters as these: width, layers, heads, inner width and vocabulary.
LLAMAS = {
    "mpt-7b": (4096, 32, 32, 10920, 50368),
    "gpt-22b": (6144, 48, 64, 16384, 51200),
    "gpt-175b": (12288, 96, 96, 32768, 51200),
}


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    is_fitted: bool
    published_s: float
    predicted_s: float
    fits: bool
    remark: str

    @property
    def error(self) -> float:
        return self.predicted_s / self.published_s - 1


def write_models(folder: Path) -> None:
    keys = [
        "hidden_size",
        "num_hidden_layers",
        "num_attention_heads",
        "intermediate_size",
        "vocab_size",
    ]
    for name, shape in LLAMAS.items():
        config = dict(zip(keys, shape, strict=True)) | {"model_type": "llama"}
        (folder / f"{name}.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))

    # BERT-base on 64 tokens. Its output layer is the embedding again.
    width, inner, vocabulary, tokens = 768, 3072, 30522, 64
    layers = [("embedding", (vocabulary + 514) * width, 0)]
    for block in range(12):
        for i, weights in enumerate([width * width] * 4 + [width * inner] * 2):
            layers.append((f"block{block}.{i}", weights + width, weights))
    layers.append(("output", 2 * width * width + vocabulary, (width + vocabulary) * width))
    lines = [
        f"{name},{size},{2 * tokens * used},{4 * tokens * used}" for name, size, used in layers
    ]
    table = ["name,parameters,forward_flops,backward_flops", *lines]
    (folder / "bert-base.csv").write_text("\n".join(table))


def simulate(synclab: Path, folder: Path, arguments: str) -> tuple[float, bool]:
    """The time, and whether the run fits."""
    words = [str(synclab), "simulate", *arguments.split(), "--json", "--overwrite"]
    words += ["--out", f"run-{threading.get_ident()}.h5"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"simulate {arguments}\n{done.stderr}")
    run = json.loads(done.stdout)
    row = run["rows"][0] if "rows" in run else run
    half = "dispatch_s" if "--dispatch-wire" in words else "combine_s"  # DeepEP times no counts
    key = {"train": "step_s", "bench": "time_s", "exchange": half}[run["command"]]
    return row[key], run["fits"] is not False


def device_for(synclab: Path, folder: Path, model: str) -> str:
    """A setting for a device that is as fast on `model` as the published one."""
    (folder / "gpu.ini").write_text("device-flops = 1tflops")
    alone = f"-np 1 --network 1gbit --set device=gpu.ini train --model {model} --batch 64 --steps 1"
    step_s, _ = simulate(synclab, folder, alone + " --optimizer sgd")
    return f"--set device=gpu.ini,device-flops={step_s / 64 * ALONE[model]}tflops"


def run_case(synclab: Path, folder: Path, devices: dict[str, str], row: dict[str, str]) -> Case:
    device = next((devices[word] for word in row["arguments"].split() if word in ALONE), "")
    arguments = f"{row['arguments']} {COMMON[row['group']]} {device}"
    published_s = float(row["published"].replace("us", "e-6").removesuffix("s"))
    predicted_s, fits = simulate(synclab, folder, arguments)
    is_fitted = row["fitted"] == "yes"
    return Case(row["group"], row["case"], is_fitted, published_s, predicted_s, fits, row["remark"])


def run_cases(synclab: Path) -> list[Case]:
    lines = Path(__file__).with_suffix(".csv").read_text().splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(AT_ONCE) as pool:
        folder = Path(name)
        write_models(folder)
        devices = {model: device_for(synclab, folder, model) for model in ALONE}
        return list(pool.map(lambda row: run_case(synclab, folder, devices, row), rows))


def summary(cases: list[Case]) -> str:
    if not cases:
        return "0 | |"
    worst = max(cases, key=lambda case: abs(case.error))
    typical = median(abs(case.error) for case in cases)
    return f"{len(cases)} | {typical:.0%} | {worst.error:+.0%}, {worst.name}"


def print_tables(cases: list[Case]) -> None:
    print("| Case | Published (ms) | Simulated (ms) | Error | |\n|---|--:|--:|--:|---|")
    for case in cases:
        if not case.group.startswith("NCCL"):
            remarks = ["does not fit"] * (not case.fits) + [case.remark] * bool(case.remark)
            times = f"{case.published_s * 1e3:.5g} | {case.predicted_s * 1e3:.5g}"
            print(f"| {case.name} | {times} | {case.error:+.0%} | {'; '.join(remarks)} |")

    print("\n| Against | Held out | Median | Worst | Fitted | Median | Worst |")
    print("|---|--:|--:|---|--:|--:|---|")
    for group in [*COMMON, "All"]:
        some = [case for case in cases if group in (case.group, "All")]
        halves = [[case for case in some if case.is_fitted == side] for side in (False, True)]
        print(f"| {group} | {' | '.join(map(summary, halves))} |")


def draw(cases: list[Case], path: Path) -> None:
    import matplotlib.pyplot as plt  # the tables need none

    figure, (times, errors) = plt.subplots(
        2,
        sharex=True,
        figsize=(5.2, 6.4),
        layout="constrained",
        gridspec_kw={"height_ratios": [2, 1]},
    )
    ends = (3e-6, 60.0)
    times.plot(ends, ends, color="0.6", linewidth=0.8)
    errors.axhline(0, color="0.6", linewidth=0.8)
    looks = [
        ("NCCL", "#0072B2", "o"),
        ("Training", "#D55E00", "s"),
        ("DeepEP", "#009E73", "^"),
        ("Dispatch", "#E69F00", "v"),
        ("Server", "#CC79A7", "D"),
    ]
    names = {"NCCL": "NCCL's collectives", "Dispatch": "DeepEP's dispatch"}
    for word, colour, marker in looks:
        group = [case for case in cases if case.group.startswith(word)]
        for is_fitted in (True, False):
            some = [case for case in group if case.is_fitted == is_fitted]
            published_s = [case.published_s for case in some]
            look = {"color": colour, "markersize": 4, "fillstyle": "none" if is_fitted else "full"}
            label = None if is_fitted else names.get(word, group[0].group)
            times.plot(
                published_s, [case.predicted_s for case in some], marker, label=label, **look
            )
            errors.plot(published_s, [100 * case.error for case in some], marker, **look)
    times.set(xscale="log", yscale="log", xlim=ends, ylim=ends, ylabel="simulated time (s)")
    errors.set(xlabel="published time (s)", ylabel="error (%)")
    times.set_title("Simulated on the presets; hollow marks were fitted", fontsize=10)
    times.legend(frameon=False, fontsize=9)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("synclab", type=Path)
    parser.add_argument("--plot", type=Path, help="draw predicted against published there")
    options = parser.parse_args()
    cases = run_cases(options.synclab.resolve())
    print_tables(cases)
    if options.plot:
        draw(cases, options.plot)
        print(f"\nDrew {options.plot}\n")


if __name__ == "__main__":
    main()
