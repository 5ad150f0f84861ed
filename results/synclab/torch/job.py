"""This process's part in the job: its options, its servers, and how it ends."""

import atexit
import contextlib
import ctypes
import itertools
import os
import sys
import warnings
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from .. import library
from ..library import LibraryError
from ..library.server import ServerProcess
from .buckets import Buckets
from .launchers import MPICH, OPEN_MPI, launcher
from .steps import StepClock
from .work import OpenWorks

LAST_WORDS_S = 10  # for the other ranks to be done with a store that rank 0 holds
NUMBERS = itertools.count()


class Store:
    """PyTorch's store may outlive a job, so each has keys of its own."""

    def __init__(self, store: Any) -> None:
        self.store = store
        self.prefix = f"{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}-{next(NUMBERS)}-"
        self.servers: list[ServerProcess] = []

    def set(self, key: str, value: bytes) -> None:
        self.store.set(self.prefix + key, value)

    def get(self, key: str) -> bytes | None:
        if self.store.check([self.prefix + key]):
            return bytes(self.store.get(self.prefix + key))
        for server in self.servers:
            server.require_running()
        return None

    def leave(self, rank: int, size: int) -> None:
        with contextlib.suppress(RuntimeError):
            self.set(f"left-{rank}", b"")
            if rank == 0:
                keys = [f"{self.prefix}left-{other}" for other in range(size)]
                self.store.wait(keys, timedelta(seconds=LAST_WORDS_S))


def read_options(timeout: timedelta, device: Any) -> dict[str, str]:
    options = {"timeout": f"{timeout.total_seconds()}s", "model": Path(sys.argv[0]).name or "-"}
    options["device"] = "cuda" if torch.cuda.is_available() else "cpu"
    for name in library.OPTIONS:
        if value := os.environ.get(library.variable_of(name), "").strip():
            options[name] = value if name in ("out", "name") else value.lower()
    if not options.setdefault("servers", "0").isdecimal():
        raise LibraryError(f"synclab: SYNCLAB_SERVERS is a count, not {options['servers']!r}")
    if int(options["servers"]) > 0:
        options.setdefault("sync", "ps")
    if "out" in options:
        options["out"] = os.path.abspath(options["out"])  # the script may change its folder
    if options["device"] == "cuda" and torch.cuda.is_available():
        options["gpu"] = str(gpu_of(device))
    return options


def gpu_of(device: Any) -> int:
    """A script may choose its GPU only after init_process_group."""
    if device is not None and device.type == "cuda":
        return int(device.index)
    if "LOCAL_RANK" in os.environ and not torch.cuda.is_initialized():
        return int(os.environ["LOCAL_RANK"]) % int(torch.cuda.device_count())
    return int(torch.cuda.current_device())


class Job:
    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta, device: Any) -> None:
        self.calls = library.load()
        self.rank, self.size = rank, size
        self.process = os.getpid()
        self.store = Store(store)
        options = read_options(timeout, device)
        self.gpu = int(options["gpu"]) if "gpu" in options else None
        ranks = size + int(options["servers"])
        needs_mpi = "mpi" in (options.get("sync"), options.get("transport"))
        by_mpi = needs_mpi and ranks == size and launcher() in (OPEN_MPI, MPICH)
        try:
            for server in range(size, ranks if rank == 0 else size):
                its = {name: value for name, value in options.items() if name != "gpu"}
                self.store.servers.append(ServerProcess(its, server, size, ranks, self.store))
            self.native = library.Job(options, rank, ranks, None if by_mpi else self.store)
        except BaseException:
            self.end_servers(0)
            raise
        self.is_open = True
        self.works = OpenWorks()
        self.compresses = options.get("compress", "none") != "none"
        has_residuals = self.compresses or options.get("wire") in ("fp8", "int8")
        self.buckets = Buckets() if has_residuals else None
        self.clock = StepClock(self.end_step, self.buckets)
        self.groups: dict[int | None, int] = {}  # their handles, by their number; see group()
        atexit.register(self.close_at_exit)
        for note in self.calls.notes(self.native.handle).decode().splitlines():
            warnings.warn(library.with_variables(note), stacklevel=1)

    def group(self, ranks: list[int]) -> int:
        """No ranks stand for the world. Groups of this rank alone need only one communicator."""
        if len(ranks) == 1 and None in self.groups:
            return self.groups[None]
        members = (ctypes.c_int * len(ranks))(*ranks)
        handle: int = self.calls.group(self.native.handle, members, len(ranks))
        self.groups[None if len(ranks) == 1 else handle] = handle
        return handle

    def free_group(self, handle: int) -> None:
        if self.groups.pop(handle, None):
            self.calls.free_group(handle)

    def end_step(self, samples: int, forward_s: float, update_s: float, optimizer: str) -> None:
        self.calls.end_step(self.native.handle, samples, forward_s, update_s, optimizer.encode())
        self.works.let_go()
        if self.compresses and self.buckets is not None and not self.buckets.were_found:
            message = "synclab: SYNCLAB_COMPRESS applies to DDP's buckets of float32, and saw none"
            warnings.warn(message, stacklevel=1)

    def close(self, error: BaseException | None) -> None:
        """With an error of the script's, it tells the other ranks and does not wait for them."""
        if not self.is_open or os.getpid() != self.process:
            return
        self.is_open = False
        atexit.unregister(self.close_at_exit)
        self.clock.stop()
        if isinstance(error, SystemExit) and not error.code:
            error = None
        try:
            if error is None:
                self.calls.close(self.native.handle)
                self.store.leave(self.rank, self.size)
            else:
                why = f"{type(error).__name__}: {error}".splitlines()[0]
                self.calls.abort(self.native.handle, why.encode(errors="replace"))
        except LibraryError:
            if not self.works.has_raised:
                raise
        finally:
            self.works.close()
            self.end_servers(LAST_WORDS_S)
            for handle in self.groups.values():
                self.calls.free_group(handle)
            self.groups.clear()
            self.calls.free_job(self.native.handle)

    def close_at_exit(self) -> None:
        try:
            self.close(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
        except LibraryError as error:
            print(error, file=sys.stderr)

    def end_servers(self, patience_s: float) -> None:
        for server in self.store.servers:
            server.end(patience_s)
