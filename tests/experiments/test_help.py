"""--help says what a command is for, has an example that runs, and fits the terminal."""

import fcntl
import os
import pty
import re
import shlex
import struct
import subprocess
import termios
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
from program import QUICK, SYNCLAB, can_shape, environment, help_of, listed_commands, result, run


def width_of(text):
    return max(map(len, text.splitlines()))


def content_of(text):
    return re.sub(r"\\\n|\s", "", text)


def example_of(command):
    lines = re.search(r"^Example:\n((?:  .*\n)+)", help_of(command, columns=40), re.M)[1]
    return shlex.split(lines.replace("\\\n", ""))


def help_on_a_terminal(columns, *, piped=False, env=None):
    """With `piped`, as in `synclab train --help | less`."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    variables = {name: value for name, value in environment().items() if name != "COLUMNS"}
    with subprocess.Popen(
        [SYNCLAB, "train", "--help"],
        env=variables | (env or {}),
        stdout=subprocess.PIPE if piped else theirs,
        stderr=theirs,
    ) as process:
        os.close(theirs)
        text = process.stdout.read() if piped else b""
        with suppress(OSError):  # a terminal has no end of file
            while more := os.read(ours, 1 << 16):
                text += more
    os.close(ours)
    return text.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("columns", [30, 31, 52, 53, 65, 66, 80])
def test_help_fits_the_width_and_loses_no_word(columns):
    for words in [[], *([command] for command in listed_commands())]:
        text = help_of(*words, columns=columns)
        assert width_of(text) <= columns, words
        assert content_of(text) == content_of(help_of(*words)), words


@pytest.mark.parametrize(
    ("given", "used"),
    [(100, 100), (1, 30), (1000, 120), (0, 80), (-5, 80), ("wide", 80), ("", 80), ("9" * 30, 80)],
)
def test_columns_is_held_to_what_can_be_read(given, used):
    assert used - 3 <= width_of(help_of("train", columns=given)) <= used


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(("terminal", "used"), [(44, 44), (101, 101), (300, 120), (0, 80)])
def test_help_takes_the_width_of_the_terminal(terminal, used, piped):
    assert help_on_a_terminal(terminal, piped=piped) == help_of("train", columns=used)


def test_columns_overrides_the_terminal():
    assert help_on_a_terminal(100, env={"COLUMNS": "50"}) == help_of("train", columns=50)


def test_each_help_has_its_purpose_an_example_and_the_common_options_first():
    for command in listed_commands():
        usage, purpose, example, first_options, *_ = (text := help_of(command)).split("\n\n")
        assert usage.startswith("usage: ") and f"synclab {command} " in usage
        assert purpose[0].isupper() and purpose.endswith("."), command
        assert example.startswith("Example:\n") and f"synclab {command}" in example
        assert first_options.startswith("Common options:\n"), command
        names = re.findall(r"^  (?:-\w, )?(--[a-z-]+)", text, re.M)
        assert len(names) == len(set(names)), command


def test_help_under_a_launcher_is_that_of_the_experiment():
    assert help_of("simulate", "-np", 4, "--network", "h100", "train") == help_of("train")
    assert help_of("shape", "bench") == help_of("bench")
    assert help_of("help", "sweep") == help_of("sweep")
    assert help_of("simulate", "-np", 4) == help_of("simulate") != help_of("train")


def test_every_example_runs():
    """In the order of the program's help, so `train` has written runs/ps.h5 for those after it."""
    Path("study.ini").write_text(textwrap.dedent(help_of("sweep").split("study.ini:\n")[1]))
    simulate = ["simulate", "-np", 2, "--network", "1gbit", "train", "--steps", 1, *QUICK]
    result(*simulate, "--out", "runs/ring.h5")
    result(*simulate, "--model", "tiny-moe", "--out", "runs/moe.h5")
    for command in listed_commands():
        words = example_of(command)
        launcher, arguments = words[: words.index("synclab")], words[words.index("synclab") + 1 :]
        if command == "shape" and not can_shape():
            continue
        done = run(*arguments, ranks=launcher[-1] if launcher else None)
        assert done.returncode == 0, done.stderr
        assert done.stdout
