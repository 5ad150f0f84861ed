"""A small copy of a study, to commit or to publish beside a paper."""

import json
import shutil
from pathlib import Path

import h5py

from .errors import ResultError
from .run import AnyPath, opened
from .study import MANIFEST, SUMMARIES, read_summaries


def compress(source: Path, target: Path) -> None:
    """The same tables without the room to grow, which is most of a short run's file."""
    with opened(source) as old, h5py.File(target, "w", libver=("v108", "v110")) as new:
        new.attrs.update(old.attrs)
        for name, group in old.items():
            copy = new.create_group(name)
            copy.attrs.update(group.attrs)
            for key, column in group.items():
                filters = {"compression": 9, "shuffle": True, "chunks": column.shape}
                worth_it = column.size * column.dtype.itemsize > 256
                made = copy.create_dataset(key, data=column[:], **(filters if worth_it else {}))
                made.attrs.update(column.attrs)


def pack(folder: AnyPath, out: AnyPath, keep: list[str]) -> None:
    """Every run's summary, which is all that `load_study` reads, and the whole files of the runs
    whose names match a pattern of `keep`. An earlier pack in `out` is replaced."""
    folder, out = Path(folder), Path(out)
    if out.exists() and any(out.iterdir()) and not (out / SUMMARIES).exists():
        raise ResultError(f"{str(out)!r} is neither empty nor a packed study; choose another --out")
    if out.resolve() == folder.resolve():
        raise ResultError("a study cannot be packed into its own folder; choose another --out")
    summaries = read_summaries(folder)
    for summary in summaries.values():
        if isinstance(summary, ResultError):
            raise ResultError(f"{summary}; move it out of the study")
    whole = set()
    for pattern in keep:
        matches = {name for name in summaries if Path(name).match(pattern)}
        if not matches:
            raise ResultError(f"no run in {str(folder)!r} matches --keep {pattern!r}")
        whole |= matches

    for stale in [*out.glob("*.h5"), *out.glob("failed/*.log"), *out.glob(MANIFEST)]:
        stale.unlink()
    out.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps({"file": name, "summary": summary}) for name, summary in summaries.items()]
    (out / SUMMARIES).write_text("".join(line + "\n" for line in lines))
    for name in whole:
        compress(folder / name, out / name)
    for note in [*folder.glob(MANIFEST), *folder.glob("failed/*.log")]:
        (out / note.relative_to(folder)).parent.mkdir(exist_ok=True)
        shutil.copyfile(note, out / note.relative_to(folder))
