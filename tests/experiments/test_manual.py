"""--help, the documentation and the result file agree on every option."""

import re
from contextlib import suppress

import h5py
import pytest
from labs import make
from program import ROOT, help_of, listed_commands, result
from synclab.__main__ import make_parser

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("experiments/**/*.md")]
OPTIONS = (ROOT / "docs/reference/options.md").read_text()
PLOT_COMMANDS = ["report", "trace", "pack"]
UNITS = {"K": 1 << 10, "M": 1 << 20, "s": 1}

# Options of mpirun, Slurm, Docker, WSL, hf, torchrun and convnet.py, which the pages also show.
FOREIGN = {
    "cflags",
    "libs",
    "bind-to",
    "map-by",
    "cpus-per-task",
    "kill-on-bad-exit",
    "mpi",
    "ntasks-per-node",
}
FOREIGN |= {"ipc", "shm-size", "ulimit", "include", "local-dir", "rm", "build-arg", "install"}
FOREIGN |= {"standalone", "nproc-per-node", "backend"}


def options_in(text):
    """Of a help text: each option as it is written there, with its values, and its default."""
    found = {}
    for entry in re.findall(r"^  ((?:-\w, )?--.*(?:\n {4,}.*)*)", text, re.M):
        head = re.match(r"(-\w, )?--[a-z-]+( [^ \n]+( \[\w+ \.\.\.\])?)?", entry)[0]
        default = re.search(r"\(default: (.*)\)$", " ".join(entry.split()))
        found[head] = default[1] if default else ""
    found.pop("-h, --help", None)
    return found


def name_of(head):
    return re.search(r"--([a-z-]+)", head)[1]


@pytest.fixture
def helps(capsys):
    texts = {command: help_of(command) for command in listed_commands()}
    for command in PLOT_COMMANDS:
        with suppress(SystemExit):
            make_parser().parse_args([command, "--help"])
        texts[command] = capsys.readouterr().out
    return {command: options for command, text in texts.items() if (options := options_in(text))}


def options_in_the_manual(text):
    """For each command, what options_in gives for its help."""
    manual = {}
    for line in re.findall(r"^\| `-.*", text, re.M):
        plain = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", line).replace("`", "")
        _, head, commands, default, *_ = (cell.strip() for cell in re.split(r"(?<!\\)\|", plain))
        for command in commands.replace("experiments", "train, bench, exchange").split(", "):
            manual.setdefault(command, {})[head.replace("\\", "")] = default
    return manual


def test_the_manual_has_each_commands_options_with_their_values_and_defaults(helps):
    assert options_in_the_manual(OPTIONS) == helps


def test_the_manual_has_every_command_and_the_groups_of_help():
    sections = dict(re.findall(r"^## ([^\n]*)(.*?)(?=^## |\Z)", OPTIONS, re.M | re.S))
    for command in listed_commands():
        assert re.search(rf"^\| `{command}\b", sections["Commands"], re.M), command
        groups = dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", help_of(command), re.M))
        for heading in groups.keys() - {"Example", "Common options"}:
            in_the_manual = options_in_the_manual(sections[heading])[command]
            assert options_in(groups[heading]).keys() <= in_the_manual.keys(), heading


def test_no_page_names_an_option_that_the_programs_lack(helps):
    known = {name_of(head) for options in helps.values() for head in options}
    known |= {"help", "version", *FOREIGN}
    known |= set(re.findall(r"--([a-z]+)", make("lab-1", "CHECK_FLAGS=--help").stdout))
    for page in PAGES:
        assert set(re.findall(r"(?<![\w-])--([a-z][a-z0-9-]*)", page.read_text())) <= known, page


@pytest.mark.parametrize(
    "line",
    [
        "train --steps 1 --layers 1",
        "train --batch 1 --seq 4 --layers 1 --sync ps --consistency ssp --checkpoint saved",
        "bench --max-bytes 16",
        "exchange --hidden 8",
    ],
)
def test_a_run_records_every_option_and_has_the_defaults_that_help_states(line):
    command, *given = line.split()
    stated = {name_of(k): v for k, v in options_in(help_of(command)).items()}
    with h5py.File(result(command, *given)["file"]) as file:
        config = dict(file["config"].attrs)
    assert set(config) == set(stated)
    for name, default in stated.items():
        usual = re.split("[,;]", default)[0]
        if f"--{name}" in given or " " in usual or usual in ("", "auto") or config[name] == "":
            continue
        if number := re.fullmatch(r"([\d.]+)([KMs]?)", usual):
            assert float(config[name]) == float(number[1]) * UNITS.get(number[2], 1), name
        else:
            assert config[name] == {"on": 1, "off": 0}.get(usual, usual), name


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def names_on(page):
    return set(re.findall(r"`/?(\w+)(?:\[\])?`", (ROOT / "docs/reference" / page).read_text()))


SIMULATED = "simulate -np 2 --network h100"


@pytest.mark.parametrize(
    "line",
    [
        "train --steps 2 --seq 4 --layers 1 --eval-every 1",
        f"{SIMULATED} train --steps 2 --model tiny-moe --trace --trace-routes --reuse-times on",
        f"{SIMULATED} train --steps 2 --model resnet50 --sync ps --consistency async",
        f"{SIMULATED} bench --sizes 1K --coarse-flows on",
        f"{SIMULATED} exchange --tokens 8",
        "plan --model tiny --layers 1 --network h100 --ranks 1",
        "verify --sync ring --ranks 2",
    ],
)
def test_the_manual_has_every_key_of_the_json_and_every_table_and_attribute_of_the_file(line):
    printed = result(*line.split())
    assert keys_in(printed) - names_on("json.md") == set()
    if "file" in printed:
        with h5py.File(printed["file"]) as file:
            names = {*file, *file.attrs, *file["environment"].attrs}
        assert names - names_on("results.md") == set()


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        prose = re.sub(r"```cpp.*?```", "", page.read_text(), flags=re.S)  # a lambda is no link
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), f"{page}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                anchors = {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings}
                assert anchor in anchors, f"{page}: {target}#{anchor}"


def test_the_architecture_page_names_only_files_that_exist():
    for line in (ROOT / "docs" / "architecture.md").read_text().splitlines():
        folder = None  # a bare name lies beside the one before it
        for name in re.findall(r"`([\w/]+\.(?:cpp|h))`", line):
            folder = (ROOT / name).parent if "/" in name else folder
            assert folder is None or (folder / name.split("/")[-1]).exists(), name
