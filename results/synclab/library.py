"""The C++ library, through ctypes. src/synclab/c_interface.cpp is the other side."""

import ctypes
import functools
import os
import re
import shutil
import sys
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any, Protocol

INTERFACE_VERSION = 2
FILE_NAME = "libsynclab.so"

# Those that a variable can set: SYNCLAB_SYNC, SYNCLAB_RANKS_PER_NODE and so on.
OPTIONS = (
    *("sync", "servers", "shards", "wire", "chunk", "transport", "mapped", "ranks-per-node"),
    *("device", "threads", "timeout", "out", "overwrite", "trace", "name", "compress"),
)


class LibraryError(RuntimeError):
    """A call was refused, or the job has failed. The message names the cause and the way out."""


class Array(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("count", c_int64),
        ("type", c_int32),
        ("on_gpu", c_int32),
        ("stream", c_void_p),
    )


class Store(Protocol):
    def set(self, key: str, value: bytes) -> None: ...
    def get(self, key: str) -> bytes | None: ...


STORE_CALL = ctypes.CFUNCTYPE(c_int64, c_char_p, c_void_p, c_int64)
ARRAY, COUNTS, HANDLE = POINTER(Array), POINTER(c_int64), c_void_p

# The result, and then the arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "mpi_broadcast": (c_char_p, c_char_p),
    "open": (HANDLE, POINTER(c_char_p), c_int, c_int, STORE_CALL, STORE_CALL),
    "notes": (c_char_p, HANDLE),
    "serve": (c_int, HANDLE),
    "close": (c_int, HANDLE),
    "abort": (c_int, HANDLE, c_char_p),
    "free_job": (None, HANDLE),
    "end_step": (c_int, HANDLE, c_int64, c_double, c_double, c_char_p),
    "group": (HANDLE, HANDLE, POINTER(c_int), c_int),
    "free_group": (None, HANDLE),
    "all_reduce": (HANDLE, HANDLE, ARRAY, c_int),
    "all_reduce_compressed": (HANDLE, HANDLE, ARRAY, c_int, COUNTS, c_int),
    "reduce_scatter": (HANDLE, HANDLE, ARRAY, ARRAY),
    "all_gather": (HANDLE, HANDLE, ARRAY, ARRAY),
    "broadcast": (HANDLE, HANDLE, ARRAY, c_int),
    "all_to_all": (HANDLE, HANDLE, ARRAY, COUNTS, ARRAY, COUNTS),
    "send": (HANDLE, HANDLE, ARRAY, c_int, c_int),
    "receive": (HANDLE, HANDLE, ARRAY, c_int, c_int),
    "barrier": (HANDLE, HANDLE),
    "is_completed": (c_int, HANDLE),
    "wait_for": (c_int, HANDLE, c_double),
    "sleep_for": (c_int, HANDLE, c_double),
    "mark_awaited": (None, HANDLE),
    "free_work": (None, HANDLE),
}


def variable_of(option: str) -> str:
    return "SYNCLAB_" + option.upper().replace("-", "_")


def with_variables(message: str) -> str:
    """The library spells an option as the program's flag, or begins a message with its name."""
    names = "|".join(OPTIONS)
    message = message.replace("pass --overwrite", "set --overwrite=1")
    flag = rf"--({names})\b|^({names})(?=:)"
    return "synclab: " + re.sub(flag, lambda found: variable_of(found[1] or found[2]), message)


def find() -> str:
    """In this environment, in the checkout, beside the program, or wherever the loader looks."""
    if named := os.environ.get("SYNCLAB_LIBRARY"):
        return os.path.abspath(named)
    folders = [Path(sys.prefix) / "lib", Path(__file__).resolve().parents[2] / "build"]
    if program := shutil.which("synclab"):
        folders += [Path(program).resolve().parent / place for place in (".", "../lib")]
    paths = (folder / FILE_NAME for folder in folders)
    return next((str(path) for path in paths if path.is_file()), FILE_NAME)


class Library:
    """Has each function as an attribute, without its prefix. One that fails raises."""

    def __init__(self, path: str) -> None:
        advice = "run `make torch` in synclab's source, or set SYNCLAB_LIBRARY to its " + FILE_NAME
        try:
            loaded = ctypes.CDLL(path)
            version = loaded.synclab_version()
        except (OSError, AttributeError) as error:
            raise LibraryError(f"synclab: cannot load the library ({error}); {advice}") from None
        if version != INTERFACE_VERSION:
            raise LibraryError(f"synclab: {path!r} is not of this package's release; {advice}")
        loaded.synclab_error.restype = c_char_p

        def check(result: Any, *_: Any) -> Any:
            if result is None or result == -1:
                raise LibraryError(with_variables(loaded.synclab_error().decode(errors="replace")))
            return result

        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(loaded, "synclab_" + name)
            function.restype, function.argtypes = result, arguments
            if result is not None:
                function.errcheck = check
            setattr(self, name, function)


@functools.cache
def load() -> Any:
    return Library(find())


class Job:
    """This rank's part in a job. Without a store, the ranks are MPI's."""

    def __init__(
        self, options: Mapping[str, str], rank: int, size: int, store: Store | None
    ) -> None:
        self.store_error: BaseException | None = None

        def set_key(key: bytes, value: int, size: int) -> int:
            assert store is not None
            store.set(key.decode(), ctypes.string_at(value, size))
            return 0

        def get_key(key: bytes, room: int, room_size: int) -> int:
            assert store is not None
            value = store.get(key.decode())
            if value is None:
                return -2
            ctypes.memmove(room, value, min(len(value), room_size))
            return len(value)

        def guarded(call: Any) -> Any:
            def run(*arguments: Any) -> Any:
                try:
                    return call(*arguments)
                except BaseException as error:  # it cannot pass through the library
                    self.store_error = error
                    return -1

            return STORE_CALL(run) if store is not None else STORE_CALL()

        self.store_calls = guarded(set_key), guarded(get_key)  # they must outlive the job
        words = [os.fsencode(word) for pair in options.items() for word in pair]
        try:
            self.handle = load().open(
                (c_char_p * (len(words) + 1))(*words), rank, size, *self.store_calls
            )
        except LibraryError as error:
            if isinstance(self.store_error, LibraryError | KeyboardInterrupt):
                raise self.store_error from None
            raise error from self.store_error
