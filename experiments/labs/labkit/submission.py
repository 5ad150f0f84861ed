"""A student's folder: Python functions to call, and C++ files to build into the program."""

import json
import multiprocessing
import os
import random
import sys
import traceback
import types
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from .failure import Failure, expect
from .limits import explain_signal, limit_this_process
from .program import Program, read_source

FUNCTION_CPU_S = 3
FUNCTION_WAIT_S = 12  # for one that sleeps
PROGRAM_CPU_S = 8


class Submission:
    def __init__(self, folder: Path, answers: str) -> None:
        self._folder = folder
        self._answers = folder / answers
        self._programs: dict[tuple[str, ...], Program | Failure] = {}

    def program(self, *sources: str) -> Program:
        """Built once, with only these files, so that an error in one spares the other tasks."""
        if sources not in self._programs:
            paths = [self._folder / source for source in sources]
            try:
                self._programs[sources] = Program(*paths, cpu_s=PROGRAM_CPU_S)
            except Failure as failure:
                self._programs[sources] = failure
        built = self._programs[sources]
        if isinstance(built, Failure):
            raise built
        return built

    def call(self, function: str, *arguments: object) -> Any:
        """What the function returns, as JSON has it. It runs in a process of its own."""
        source = read_source(self._answers)
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=self._answer, args=(theirs, source, function, arguments))
        child.start()
        theirs.close()
        try:
            expect(ours.poll(FUNCTION_WAIT_S), f"{function} waits for something and never returns")
            reply = json.loads(ours.recv_bytes())
        except EOFError:
            child.join()
            cause = explain_signal(abs(child.exitcode or 0), FUNCTION_CPU_S)
            raise Failure(f"{function} {cause}") from None
        finally:
            child.kill()
            child.join()
            ours.close()
        expect("error" not in reply, reply.get("error"))
        return reply["value"]

    def number(self, function: str, *arguments: object) -> float:
        value = self.call(function, *arguments)
        expect(is_number(value), f"{function} must return a number, not {value!r}")
        return float(value)

    def options(self, function: str, *arguments: object, allowed: list[str]) -> dict[str, object]:
        """Options of synclab, without their dashes."""
        chosen = self.call(function, *arguments)
        expect(
            isinstance(chosen, dict), f"{function} must return a dict of options, not {chosen!r}"
        )
        for key in chosen:
            expect(key in allowed, f"{function} may set {', '.join(allowed)}, but not {key!r}")
        return dict(chosen)

    def _answer(
        self, pipe: Connection, source: str, function: str, arguments: tuple[object, ...]
    ) -> None:
        limit_this_process(FUNCTION_CPU_S)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        random.seed(0)
        np.random.seed(0)
        name = self._answers.name
        try:
            module = sys.modules[self._answers.stem] = types.ModuleType(self._answers.stem)
            module.__file__ = str(self._answers)
            exec(compile(source, name, "exec"), vars(module))
            value = getattr(module, function)(*arguments)
            reply = json.dumps({"value": value}, default=plain)
        except NotImplementedError:
            reply = json.dumps({"error": f"{function} in {name} is not written yet"})
        except BaseException as error:
            lines = [
                f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == name
            ]
            place = f"{name}, line {lines[-1]}" if lines else name
            reply = json.dumps({"error": f"{place}: {type(error).__name__}: {error}"})
        sys.stdout.flush()
        pipe.send_bytes(reply.encode())


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def plain(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"an answer is made of numbers, text, lists and dicts, not {value!r}")
    return value.tolist()
