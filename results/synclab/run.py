"""One result file."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import pandas as pd

from .errors import ForeignFile, NewerFormat, ResultError

FORMAT_VERSION = 1
ABOVE_NODES = ["uplink", "site"]  # kinds of link

AnyPath = str | os.PathLike[str]
Facts = dict[str, Any]


@dataclass(repr=False, eq=False)
class Run:
    """A run. Each of its tables is a frame and an attribute: `run.steps`, `run.traffic`."""

    path: Path
    attrs: Facts  # of the file's root
    config: Facts
    environment: Facts
    summary: Facts  # what `synclab show --json` prints; empty for a run that was killed
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    columns: pd.DataFrame = None  # the unit and description of every column

    @property
    def name(self) -> str:
        """Its --name, or else that of its file, without a sweep's key."""
        return str(self.config.get("name") or re.sub(r"-[0-9a-f]{16}$", "", self.path.stem))

    @property
    def kind(self) -> str:
        return str(self.attrs["kind"])

    @property
    def status(self) -> str:
        return str(self.attrs["status"])

    def __getattr__(self, name: str) -> pd.DataFrame:
        tables = self.__dict__.get("tables", {})
        if name not in tables:
            raise AttributeError(f"this run has no table {name!r}; it has {', '.join(tables)}")
        return tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        return (
            f"<Run {self.name!r}: {self.attrs['command']}, {self.kind} on "
            f"{self.attrs['ranks']} ranks, {self.status}>"
        )

    def table(self, name: str, advice: str) -> pd.DataFrame:
        """A table that must have rows."""
        if name not in self.tables or self.tables[name].empty:
            raise ResultError(f"{str(self.path)!r} has no rows in /{name}; {advice}")
        return self.tables[name]


def as_text(value: Any) -> Any:
    """Plain Python values, and text that can be printed whatever bytes a file name had."""
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="replace")
    return value.item() if getattr(value, "shape", None) == () else value


def attributes(group: h5py.Group | None) -> Facts:
    return {} if group is None else {key: as_text(value) for key, value in group.attrs.items()}


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """A result file of a format that this package reads. Damage shows as a ForeignFile."""
    name = repr(str(path))
    if not path.is_file():
        cause = "a folder; use load_study" if path.is_dir() else "not a file; check the path"
        raise ForeignFile(f"{name} is {cause}")
    try:
        with open_for_reading(path) as file:
            if str(file.attrs.get("format")) != "synclab":
                raise ForeignFile(f"{name} is an HDF5 file of another program")
            require_known_version(name, int(file.attrs["format_version"]))
            yield file
    except ResultError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ForeignFile(f"{name} is not a synclab result, or is damaged: {error}") from error


def open_for_reading(path: Path) -> h5py.File:
    # The lock keeps a running job from reusing the file, but some cluster file systems have none.
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if "lock" not in str(error):
            raise
        return h5py.File(path, "r", locking=False)


def require_known_version(name: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{name} has format version {version}, and this package reads up to {FORMAT_VERSION}; "
            "install the package of the synclab that wrote it"
        )


def read_summary(path: Path) -> Facts:
    """The stored summary with the run's config and environment; without one, only those two and
    the root's attributes."""
    with opened(path) as file:
        if "summary" in file.attrs:
            return dict(json.loads(file.attrs["summary"]))
        return attributes(file) | {
            name: attributes(file.get(name)) for name in ("config", "environment")
        }


def read_column(column: h5py.Dataset) -> Any:
    return column.asstr(errors="replace")[:] if column.dtype.kind == "S" else column[:]


def load(path: AnyPath) -> Run:
    """Reads a whole result file, also one whose run failed or still goes on, and closes it."""
    with opened(Path(path)) as file:
        root = attributes(file)
        summary = json.loads(root.pop("summary", "{}"))
        run = Run(
            Path(path),
            root,
            attributes(file.get("config")),
            attributes(file.get("environment")),
            {key: value for key, value in summary.items() if key not in ("config", "environment")},
        )
        described = []
        for name, group in file.items():
            if not isinstance(group, h5py.Group) or len(group) == 0:
                continue
            columns = dict(group.items())
            run.tables[name] = pd.DataFrame({key: read_column(c) for key, c in columns.items()})
            described += [{"table": name, "column": k} | attributes(c) for k, c in columns.items()]
        run.columns = pd.DataFrame(described, columns=["table", "column", "unit", "description"])
    return run
