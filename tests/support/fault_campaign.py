"""Breaks runs on purpose, each as its seed decides, and checks how they end.

Every trial has its own processes, network, /dev/shm and System V memory, so it can reach nothing
else, and whatever is there afterwards was left by its job.
"""

import argparse
import collections
import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
from program import OVER_TCP, STANDIN, SYNCLAB, command, environment, messages

HANG_S = (
    45  # from the fault to the end; a start-up has 10 s at least, and ranks take turns to speak
)
SANDBOX = ["unshare", "--user", "--map-root-user", "--mount", "--ipc", "--net", "--pid", "--fork"]
SANDBOX += ["--mount-proc", "--kill-child"]

TRAIN = "train --layers 1 --batch 4 --seq 4"
ALGORITHMS = "ring rings tree binomial doubling halving direct hierarchical auto mpi"
EXCHANGES = ["direct", "pairwise", "padded --capacity-factor 2", "allgather", "hierarchical"]
EXCHANGES += ["low-latency", "mpi"]
WORKLOADS = [
    *(f"{TRAIN} --sync {name}" for name in ALGORITHMS.split()),
    f"{TRAIN} --sync mpi --mpi-call nonblocking",
    f"{TRAIN} --local-steps 4",
    f"{TRAIN} --sync ps",
    f"{TRAIN} --sync ps --priority",
    f"{TRAIN} --sync ps --consistency async",
    f"{TRAIN} --sync ps --placement hybrid",
    f"{TRAIN} --sync ps --placement dedicated --shards 2",
    f"{TRAIN} --sync ps --placement dedicated --server-ranks 0 --clip 1",
    f"{TRAIN} --sync ps --placement dedicated --consistency ssp",
    f"{TRAIN} --sync ps --placement dedicated --consistency async",
    *(f"{TRAIN} --model tiny-moe --exchange {name}" for name in EXCHANGES),
    *(f"exchange --tokens 8 --hidden 64 --exchange {name}" for name in EXCHANGES),
    "bench --sizes 64K --sync ps,ring,mpi",
]
NCCL = [
    f"{TRAIN} --sync nccl",
    f"{TRAIN} --sync nccl --zero 3",
    f"{TRAIN} --sync nccl --tensor-parallel 2",
    f"{TRAIN} --sync nccl --model tiny-moe --layers 2 --expert-width 8 --exchange nccl",
    "exchange --tokens 8 --hidden 64 --exchange nccl",
]
SIGNALS = {"kill": signal.SIGKILL, "stop": signal.SIGSTOP, "terminate": signal.SIGTERM}
TABLES = {"train": "steps", "bench": "bench", "exchange": "exchange"}


@dataclass(frozen=True)
class Fault:
    workload: str
    kind: str  # one of SIGNALS, "cut" or "fill"
    victim: int  # a rank, or -1 for the launcher
    moment: str = "running"  # or "start-up", "flushed" or "shut-down"
    delay_s: float = 0.2  # after that moment begins
    ranks: int = 3
    path: str = "ucx"  # or "mpi" or "tcp"

    @staticmethod
    def of_seed(seed: int) -> "Fault":
        dice = random.Random(seed)
        workloads = WORKLOADS + (NCCL if STANDIN.exists() else [])
        workload = workloads[seed % len(workloads)]
        has_links = "nccl" not in workload  # the stand-in's NCCL uses no network
        kind = dice.choices([*SIGNALS, "cut", "fill"], [3, 3, 3, has_links, 1])[0]
        moments = {"start-up": 0.5, "running": 0.5, "flushed": 0.3, "shut-down": 0.1}
        moment = dice.choices(list(moments), [2, 4, 2, 2 * (kind in SIGNALS)])[0]
        ranks = 4 if re.search("(shards|parallel) 2", workload) else dice.choice([2, 3, 3, 4])
        victim = dice.choice([0, ranks - 1, dice.randrange(ranks)])  # servers are mostly the last
        if kind == "terminate" and moment == "running" and dice.random() < 0.4:
            victim = -1
        path = dice.choices(["ucx", "mpi", "tcp"], [3, 1, 1])[0]
        return Fault(workload, kind, victim, moment, dice.uniform(0, moments[moment]), ranks, path)

    def __str__(self) -> str:
        target = f"rank {self.victim} of {self.ranks}" if self.victim >= 0 else "the launcher"
        when = f"{self.delay_s:.3f} s into {self.moment}"
        return f"{self.kind} {target}, {when}, over {self.path}: {self.workload}"

    def command(self, out: Path) -> list[str]:
        # With a long timeout, only a job that notices the fault itself ends in time.
        timeout = "1s" if self.kind in ("stop", "cut") else "5min"
        words = [*self.workload.split(), "--out", out, "--timeout", timeout, "--jitter", "15ms"]
        words += ["--steps" if words[0] == "train" else "-n"]
        words += [3 if self.moment == "shut-down" else 10**7]
        words += ["--transport", "mpi" if self.path == "mpi" else "ucx", "--threads", 1]
        words += ["--device", "cuda"] if "nccl" in self.workload else []
        program = STANDIN if "nccl" in self.workload else SYNCLAB
        if self.kind == "cut":
            return command("shape", "-np", self.ranks, "--network", "1gbit", *words)
        if "hierarchical" in self.workload:
            words += ["--ranks-per-node", 2]
        return command(*words, ranks=self.ranks, program=program)

    def statuses(self) -> set[str]:
        """What the file may say afterwards."""
        if self.kind == "terminate":
            return {"interrupted"}
        if self.victim == 0 and self.kind == "kill":
            return {"running"}
        if self.victim == 0 and self.kind == "stop":  # the launcher wakes it before it kills it
            return {"running", "failed"}
        return {"failed"}

    def message(self) -> str:
        """A pattern for the one line."""
        waits = (
            rf"no progress for .* in .*: ranks? .* waits? for rank {self.victim}, which does not"
        )
        if self.kind == "cut" and self.ranks == 2:  # either side is as good as the other
            waits = r"no progress for .* in .*: rank 0 waits for rank 1, which does not"
        return {
            "kill": rf"rank {self.victim} died",
            "stop": waits,
            "cut": waits,
            "terminate": r"interrupted.* got SIGTERM",
            "fill": r"cannot write .*No space left",
        }[self.kind]


def processes() -> Iterator[tuple[int, str]]:
    """The sandbox's others that are alive, each with its state."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state = (folder / "stat").read_text().rpartition(")")[2].split()[0]
            if int(folder.name) != os.getpid() and state not in "ZX":
                yield int(folder.name), state


def shared_memory() -> list[str]:
    return os.listdir("/dev/shm") + Path("/proc/sysvipc/shm").read_text().splitlines()[1:]


def pid_of(rank: int) -> int | None:
    for pid, _ in processes():
        with contextlib.suppress(OSError):
            if b"OMPI_COMM_WORLD_RANK=%d\0" % rank in Path(f"/proc/{pid}/environ").read_bytes():
                return pid
    return None


def wait_for(condition: Callable[[], object], seconds: float, pause_s: float = 0.01) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause_s)
    return True


def read_result(path: Path) -> tuple[str, list[list[object]]]:
    """The status and the main table's rows, after reading all that the file holds."""
    with h5py.File(path) as file:
        for name, group in file.items():
            dict(group.attrs)
            if len({len(column[:]) for column in group.values()}) > 1:
                raise OSError(f"the columns of /{name} differ in length")
        table = file[TABLES[file.attrs["command"]]]
        columns = [table[name][:].tolist() for name in ("rank", "start_s")]
        return file.attrs["status"], [list(row) for row in zip(*columns, strict=True)]


class Trial:
    """One job with one fault, inside the sandbox."""

    def __init__(self, fault: Fault, folder: Path) -> None:
        self.fault = fault
        self.out = folder / "disk" / "run.h5"
        self.log = folder / "log"
        self.out.unlink(missing_ok=True)
        self.had_file = False
        self.rows_before: list[list[object]] = []
        with self.log.open("w") as log:
            self.job = subprocess.Popen(
                fault.command(self.out),
                env=environment(OVER_TCP if fault.path == "tcp" else None),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )

    def await_moment(self) -> int | None:
        """Returns the victim's process, unless the job is over too early."""

        def until(condition: Callable[[], object], pause_s: float = 0.01) -> None:
            wait_for(lambda: condition() or self.job.poll() is not None, 60, pause_s)

        found = [None]  # looking again could miss it, since an exec hides its environment
        until(lambda: found.append(pid_of(max(self.fault.victim, 0))) or found[-1])
        pid = found[-1] if self.fault.victim >= 0 else self.job.pid
        if self.fault.moment != "start-up":
            until(self.out.exists, 0.002)
        if self.fault.moment in ("flushed", "shut-down") and self.out.exists():
            first = self.out.stat().st_mtime_ns
            until(lambda: self.out.stat().st_mtime_ns != first, 0.002)
        if self.fault.moment == "flushed" and self.out.exists():
            self.rows_before = read_result(self.out)[1]
        time.sleep(self.fault.delay_s)
        self.had_file = self.out.exists()
        return pid if self.job.poll() is None else None

    def strike(self, pid: int) -> bool:
        """False if the victim had already left."""
        if self.fault.kind == "fill":
            with contextlib.suppress(OSError), (self.out.parent / "filler").open("wb", 0) as filler:
                while True:
                    filler.write(bytes(1 << 16))
        elif self.fault.kind == "cut":
            switch = re.search(r"PPid:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
            unplug = ["ip", "link", "set", f"port{self.fault.victim}", "nomaster"]
            subprocess.run(["nsenter", "--net", "--target", switch[1], *unplug], check=True)
        else:
            # A process that can still be stopped is sure to get the signal.
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
            wait_for(lambda: dict(processes()).get(pid, "T") == "T", 10, 0.001)
            if pid not in dict(processes()):
                return False
            os.kill(pid, SIGNALS[self.fault.kind])
            if self.fault.kind == "terminate":
                os.kill(pid, signal.SIGCONT)
        return True

    def complaints(self) -> Iterator[str]:
        if not wait_for(lambda: self.job.poll() is not None, HANG_S):
            yield f"it hangs, with the processes {list(processes())}"
            return
        if self.job.returncode == 0:
            yield "it exits with 0"
        if not wait_for(lambda: not any(processes()), 2):
            yield f"it leaves the processes {list(processes())}"
        # A process can count as dead while its last thread still holds its memory.
        if not wait_for(lambda: not shared_memory(), 2):
            yield f"it leaves the shared memory {shared_memory()}"

        # While MPI starts or ends, a signal kills at once, and only the launcher can say so.
        said = messages(self.log.read_text(errors="replace"))
        is_running = self.had_file and self.fault.moment != "shut-down"
        if len(said) > 1 or (is_running and not re.search(self.fault.message(), "".join(said))):
            yield f"it does not say just {self.fault.message()!r}"
        if self.had_file or self.out.exists():
            yield from self.complaints_about_file()

    def complaints_about_file(self) -> Iterator[str]:
        try:
            status, rows = read_result(self.out)
        except (OSError, KeyError) as error:
            yield f"its file is unreadable: {error}"
            return
        finished = {"complete"} if self.fault.moment == "shut-down" else set()
        if status not in self.fault.statuses() | finished:
            yield f"its file says {status!r}"
        if rows[: len(self.rows_before)] != self.rows_before:
            yield "its file has lost rows"
        if self.fault.moment == "flushed" and not rows:
            yield "its file has no rows"


def try_inside(fault: Fault, folder: Path) -> int:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.environ |= {"TMPDIR": str(folder), "STANDIN_NCCL_FOLDER": str(folder), "STANDIN_GPUS": "8"}
    (folder / "disk").mkdir()
    for place, size in (("/dev/shm", "1G"), (folder / "disk", "8M")):
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", place], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    for _ in range(8):
        trial = Trial(fault, folder)
        if (pid := trial.await_moment()) is not None and trial.strike(pid):
            complaints = list(trial.complaints())
            break
        complaints = ["it ended before the fault"]
        if trial.job.wait(HANG_S) != 0:
            break
        fault = replace(fault, delay_s=fault.delay_s / 4)
    said = trial.log.read_text(errors="replace")
    print("\n".join([*complaints, said] if complaints else messages(said)))
    return 1 if complaints else 0


def can_run() -> bool:
    with contextlib.suppress(OSError):
        return subprocess.run([*SANDBOX, "true"], capture_output=True, check=False).returncode == 0
    return False


def attempt(fault: Fault) -> tuple[bool, str]:
    """Whether the job ended as it should, and what it said or what was wrong."""
    with tempfile.TemporaryDirectory() as folder:
        fields = [str(value) for value in vars(fault).values()]
        inside = [*SANDBOX, sys.executable, __file__, "--inside", folder, *fields]
        done = subprocess.run(inside, capture_output=True, text=True, check=False)
    return done.returncode == 0, (done.stdout + done.stderr).strip()


def parse_seeds(text: str) -> list[int]:
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    return [seed for ends in ranges for seed in range(ends[0], ends[-1] + 1)]


def main() -> int:
    if sys.argv[1:2] == ["--inside"]:
        folder, workload, kind, victim, moment, delay_s, ranks, path = sys.argv[2:]
        fault = Fault(workload, kind, int(victim), moment, float(delay_s), int(ranks), path)
        return try_inside(fault, Path(folder))

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="?", type=parse_seeds, default="0-199", help="as in 0-9,42")
    parser.add_argument("--jobs", type=int, default=6, help="trials at a time")
    options = parser.parse_args()
    if not can_run():
        sys.exit("The trials need unprivileged user namespaces.")
    faults = [Fault.of_seed(seed) for seed in options.seeds]
    failed = []
    with ThreadPoolExecutor(options.jobs) as pool:
        endings = pool.map(attempt, faults)
        for seed, fault, (passed, said) in zip(options.seeds, faults, endings, strict=True):
            print(f"{seed:4} {'ok' if passed else 'FAILED'}: {fault}", flush=True)
            print("".join(f"       {line}\n" for line in said.splitlines()), end="")
            failed += [] if passed else [str(seed)]
    kinds = collections.Counter(fault.kind for fault in faults)
    print(
        f"{len(faults)} faults ({', '.join(f'{n} {kind}' for kind, n in kinds.items())}): ", end=""
    )
    print(f"these ended badly: SEEDS={','.join(failed)}" if failed else "all ended as they should")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
