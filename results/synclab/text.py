"""Users' text files, however they were saved."""

from collections.abc import Sequence
from pathlib import Path

from charset_normalizer import from_bytes


def read_text(path: Path, also: Sequence[str] = ()) -> str | None:
    """With LF line ends. None unless it is UTF-8, has a byte-order mark, or is in one of `also`."""
    encodings = ["utf_8", "utf_16", "utf_32", *also]
    match = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=float("inf")).best()
    return None if match is None else str(match).replace("\r\n", "\n").replace("\r", "\n")
