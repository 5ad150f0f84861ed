"""synclab-tokenize: makes a token file for `synclab train --data` with a model's own tokenizer."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from . import text as text_files


class InputError(ValueError):
    """The message names the cause and the way out."""


def read_text(path: Path) -> str:
    """With LF line ends and no byte-order mark, as the program reads text."""
    if not path.is_file():
        raise InputError(f"{str(path)!r} is not a file; name text files")
    text = text_files.read_text(path)
    if text is None or "\0" in text:
        raise InputError(f"{str(path)!r} is not valid text; save it as UTF-8")
    return text


def load_tokenizer(model: Path) -> Any:
    path = model / "tokenizer.json" if model.is_dir() else model
    if not path.is_file():
        raise InputError(f"there is no {str(path)!r}; give --model a folder with a tokenizer.json")
    try:
        from tokenizers import Tokenizer
    except ImportError:
        Tokenizer = None
    if not hasattr(Tokenizer, "no_truncation"):
        raise InputError("this needs tokenizers below version 1; run pip install 'tokenizers<1'")
    try:
        tokenizer = Tokenizer.from_str(read_text(path))
    except Exception as error:  # it raises nothing narrower
        raise InputError(f"{str(path)!r} is no tokenizer that can be read: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def tokenize(model: Path, texts: list[Path], out: Path, overwrite: bool = False) -> int:
    """Each text is one document, with the special tokens that the tokenizer adds to one."""
    if out.suffix != ".npy":
        raise InputError(f"--out {str(out)!r} must end in .npy")
    if out.exists() and not overwrite:
        raise InputError(f"{str(out)!r} exists; choose another --out, or pass --overwrite")
    documents = [read_text(path) for path in texts]
    if not any(documents):
        raise InputError("the files are empty; name some with text in them")
    tokenizer = load_tokenizer(model)
    tokens = np.concatenate([np.array(tokenizer.encode(text).ids, "<u4") for text in documents])
    out.parent.mkdir(parents=True, exist_ok=True)
    np.save(out, tokens.astype("<u2") if tokens.max(initial=0) < 1 << 16 else tokens)
    return len(tokens)


def main() -> int:
    parser = argparse.ArgumentParser("synclab-tokenize", description=__doc__, allow_abbrev=False)
    parser.add_argument("texts", nargs="+", type=Path, metavar="TEXT")
    parser.add_argument("--model", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npy")
    parser.add_argument("--overwrite", action="store_true")
    given = parser.parse_args()
    try:
        count = tokenize(given.model, given.texts, given.out, given.overwrite)
    except (InputError, OSError) as error:
        print(f"synclab-tokenize: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    print(f"{given.out}: {count:,} tokens")
    return 0


if __name__ == "__main__":
    sys.exit(main())
