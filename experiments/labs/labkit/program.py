"""The synclab program with a student's backends in it, as Python calls."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import synclab
from synclab.text import read_text

from .failure import Failure
from .limits import explain_signal, limit_this_process

LABS = Path(__file__).resolve().parents[1]
ROOT = LABS.parents[1]
BUILD = Path(os.environ.get("SYNCLAB_BUILD", "build"))  # from the root, as make names it

Settings = Mapping[str, object]


def as_arguments(options: Settings) -> list[str]:
    """{"top_k": 2, "stagger": True, "sizes": [4, "1K"]} is --top-k=2 --stagger --sizes=4,1K."""
    words = []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if isinstance(value, bool):
            words += [flag] * value
        elif isinstance(value, list | tuple):
            words.append(f"{flag}={','.join(map(str, value))}")
        else:
            words.append(f"{flag}={value}")
    return words


class Program:
    """Builds the program with these C++ files. Results lie in a folder that goes with this object.

    With `cpu_s`, no run takes more processor time than that.
    """

    def __init__(self, *sources: str | Path, cpu_s: int | None = None) -> None:
        self.path = ROOT / BUILD / "synclab"
        if not self.path.exists():
            raise Failure(f"synclab is not built yet; run `make` in {ROOT}")
        self._cpu_s = cpu_s
        self._scratch = tempfile.TemporaryDirectory(prefix="lab-", dir=self.path.parent)
        self._folder = Path(self._scratch.name)
        if sources:
            self._build([Path(source) for source in sources])

    def simulate(
        self, ranks: int, network: str | Settings, command: str, **options: object
    ) -> synclab.Run:
        """`network` is a rate or a preset, or the keys of a description. A key whose value is a
        dict, such as "rank 2", is a section."""
        if not isinstance(network, str):
            network = self.write("lab-cluster.ini", describe(network))
        launcher = [str(self.path), "simulate", "-np", str(ranks), "--network", network]
        return self._experiment([*launcher, command], options, {})

    def measure(
        self, ranks: int, command: str, over_tcp: bool = False, **options: object
    ) -> synclab.Run:
        """On real ranks of this machine, over shared memory or over TCP on loopback."""
        settings = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo", "OMPI_MCA_btl": "tcp,self"}
        launcher = [str(ROOT / "scripts" / "mpirun"), "-np", str(ranks), str(self.path)]
        return self._experiment([*launcher, command], options, settings if over_tcp else {})

    def verify(self, sync: str, ranks: int | str) -> list[dict[str, Any]]:
        """The rows of `verify --json`, all of them proved."""
        words = as_arguments({"sync": sync, "ranks": ranks, "ranks_per_node": 1, "json": True})
        return list(json.loads(self._run([str(self.path), "verify", *words], {}))["rows"])

    def write(self, name: str, text: str) -> str:
        """The path of a new file with this text, for an option that takes a file."""
        path = self._new_path(name)
        path.write_text(text)
        return str(path)

    def _new_path(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder)) / name

    def _build(self, sources: Sequence[Path]) -> None:
        # Make cannot take a path with a space in it, as a student's folder may have.
        folder = BUILD / self._folder.name
        copies = [folder / f"own-{number}.cpp" for number in range(len(sources))]
        for source, copy in zip(sources, copies, strict=True):
            text = f"#line 1 {json.dumps(source.name)}\n{read_source(source)}\n"
            (ROOT / copy).write_text(text, encoding="utf-8")
        self.path = self._folder / "synclab"
        own = [f"OWN={' '.join(map(str, copies))}", f"OWN_PROGRAM={folder}/synclab"]
        make = ["make", "-s", "-C", str(ROOT), f"BUILD={BUILD}", *own, f"{folder}/synclab"]
        done = subprocess.run(make, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode != 0:
            lines = [line for line in done.stderr.splitlines() if not line.startswith("make")]
            raise Failure("the C++ does not build:\n" + "\n".join(lines[:30]))

    def _experiment(
        self, words: list[str], options: Settings, settings: Mapping[str, str]
    ) -> synclab.Run:
        out = self._new_path("run.h5")
        self._run([*words, *as_arguments({**options, "out": out})], settings)
        return synclab.load(out)

    def _run(self, words: list[str], settings: Mapping[str, str]) -> str:
        cpu_s = self._cpu_s
        done = subprocess.run(
            words,
            env={**os.environ, **settings},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            preexec_fn=None if cpu_s is None else lambda: limit_this_process(cpu_s),
            check=False,
        )
        if done.returncode < 0:
            raise Failure(f"the program {explain_signal(-done.returncode, cpu_s or 0)}")
        if done.returncode != 0:
            said = re.findall(r"^synclab: (.*)", done.stderr, re.MULTILINE)
            raise Failure(said[-1] if said else done.stderr[-2000:])
        return done.stdout


def rows(run: synclab.Run) -> pd.DataFrame:
    """The figures of a `bench` or `exchange` run: a row for each size and backend."""
    return pd.DataFrame(run.summary["rows"])


def as_study(*runs: synclab.Run) -> pd.DataFrame:
    """A row for each run, which is what `synclab.time_to_loss` and the plots of a frame take."""
    return synclab.load_study(*(run.path.parent for run in runs))


def read_source(path: Path) -> str:
    """A student's file, however an editor saved it."""
    if not path.is_file():
        raise Failure(f"{path.name} is missing from {path.resolve().parent}")
    return read_text(path, ["latin_1"]) or ""


def describe(network: Settings) -> str:
    keys = [f"{key} = {value}\n" for key, value in network.items() if not isinstance(value, dict)]
    sections = [f"[{key}]\n{describe(v)}" for key, v in network.items() if isinstance(v, dict)]
    return "".join(keys + sections)
