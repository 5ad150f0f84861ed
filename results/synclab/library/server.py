"""A dedicated parameter server, as a process that rank 0 of a PyTorch job starts.

It talks to rank 0 on its standard input and output, which passes through ssh and srun. So it needs
neither PyTorch nor the address of the job's store.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path

from .. import library
from . import LibraryError, Store


class ServerProcess:
    """Rank 0's side: it starts the server, and reads and writes the store for it."""

    def __init__(
        self, options: Mapping[str, str], rank: int, workers: int, size: int, store: Store
    ) -> None:
        launcher = os.environ.get("SYNCLAB_SERVER_LAUNCHER", "")
        self.rank = rank
        (from_server, its_output), (its_input, to_server) = os.pipe(), os.pipe()
        self.questions = Connection(from_server, writable=False)
        self.answers = Connection(to_server, readable=False)
        try:
            prefix = [
                word.replace("{rank}", str(rank)).replace("{server}", str(rank - workers))
                for word in shlex.split(launcher)
            ]
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", __name__],
                stdin=its_input,
                stdout=its_output,
                cwd=Path(__file__).parents[2],  # where Python finds this very package
            )
        except (OSError, ValueError) as error:
            raise LibraryError(
                f"synclab: cannot start a server ({error}); check SYNCLAB_SERVER_LAUNCHER"
            ) from None
        finally:
            os.close(its_input)
            os.close(its_output)
        variables = {k: v for k, v in os.environ.items() if k.startswith(("UCX_", "SYNCLAB_"))}
        variables["SYNCLAB_LIBRARY"] = library.find() if os.sep in library.find() else ""
        start = variables, dict(options), rank, size
        threading.Thread(target=self.answer, args=(start, store), daemon=True).start()

    def answer(self, start: object, store: Store) -> None:
        with contextlib.suppress(EOFError, OSError, RuntimeError), self.questions, self.answers:
            self.answers.send(start)
            while True:
                key, value = self.questions.recv()
                if value is not None:
                    store.set(key, value)
                self.answers.send(store.get(key) if value is None else None)

    def require_running(self) -> None:
        if self.process.poll():
            raise LibraryError(
                f"synclab: the server that is rank {self.rank} ended with status "
                f"{self.process.returncode}; see its message, and check SYNCLAB_SERVER_LAUNCHER"
            )

    def end(self, patience_s: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience_s)
        self.process.kill()
        self.process.wait()


class StoreOfRank0:
    def __init__(self) -> None:
        self.questions = Connection(os.dup(1), readable=False)
        self.answers = Connection(0, writable=False)
        os.dup2(2, 1)  # UCX prints its warnings on the standard output

    def set(self, key: str, value: bytes) -> None:
        self.questions.send((key, value))
        self.answers.recv()

    def get(self, key: str) -> bytes | None:
        self.questions.send((key, None))
        value: bytes | None = self.answers.recv()
        return value


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    store = StoreOfRank0()
    variables, options, rank, size = store.answers.recv()
    os.environ.update(variables)
    try:
        calls = library.load()
    except LibraryError as error:
        print(error, file=sys.stderr)
        return 1
    with contextlib.suppress(LibraryError):  # the workers raise the job's errors
        job = library.Job(options, rank, size, store)
        calls.serve(job.handle)
    return 0


if __name__ == "__main__":
    sys.exit(main())
