"""Bounds on a process that runs a student's code, which may never end or take all memory."""

import resource
import signal

MOST_BYTES = 2 << 30


def limit_this_process(cpu_s: int) -> None:
    """The clock is the processor's, so that a busy machine gives the same grade."""
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_s, cpu_s + 1))
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def explain_signal(number: int, cpu_s: int) -> str:
    if number in (signal.SIGXCPU, signal.SIGKILL):
        return f"did not end within {cpu_s} s; look for a loop that never ends"
    return (
        f"crashed ({signal.strsignal(number)}); look for an index out of range, a division by "
        "zero, a recursion without an end, or a lambda that outlives what it captured by reference"
    )
