"""The headers of every release keep their paths, and every name in them its meaning."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from released_names import HEADERS, PRELUDE, install_headers, sources

SOURCES = sources()


class Installation:
    def __init__(self, prefix):
        self.folder, flags = install_headers(prefix)
        self.compiler = [os.environ.get("CXX", "g++"), *flags, "-Wno-invalid-offsetof"]
        # The standard library is read once, since it is most of what each header includes.
        text = "".join(header.read_text() for header in self.folder.rglob("*.h"))
        standard = sorted(set(re.findall(r"^#include <\w+>\n", text, re.MULTILINE)))
        self.prelude = prefix / "prelude.h"
        self.prelude.write_text("".join(standard) + PRELUDE)
        subprocess.run([*self.compiler, "-x", "c++-header", self.prelude], check=True)

    def errors(self, header, folder=None):
        """What the compiler has against one header, as installed or as it is in `folder`."""
        words = [
            word.replace(str(self.folder), str(folder or self.folder)) for word in self.compiler
        ]
        words += ["-include", self.prelude, "-Werror=narrowing", "-fsyntax-only", "-x", "c++", "-"]
        done = subprocess.run(words, input=SOURCES[header], capture_output=True, text=True)
        return f"{header}:\n{done.stderr}" if done.returncode else ""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("prefix"))


def test_every_released_header_is_installed(installed):
    assert set(HEADERS.read_text().split()) >= set(SOURCES)
    assert [path for path in SOURCES if not (installed.folder / path).is_file()] == []


def test_every_released_name_keeps_its_meaning(installed):
    with ThreadPoolExecutor(min(os.cpu_count(), 8)) as pool:
        errors = "".join(pool.map(installed.errors, SOURCES))
    if errors:
        pytest.fail(errors, pytrace=False)


def errors_after(installed, header, old, new):
    """`old` is a regular expression, whose first match is replaced."""
    folder = Path(shutil.copytree(installed.folder, "changed")).resolve()
    text, count = re.subn(old, new, (folder / header).read_text(), count=1, flags=re.DOTALL)
    assert count == 1
    (folder / header).write_text(text)
    return installed.errors(header, folder)


MODEL = "model/model.h"
SEQUENCES, LENGTH = "int64_t sequences = 0;", "int64_t length = 0;"
LOSS = r"virtual double loss_sum\(\) = 0;"
BREAKS = {
    "a member gone": (MODEL, "int64_t first_sample = 0;", ""),
    "two members swapped": (MODEL, f"({SEQUENCES})(.*?)({LENGTH})", r"\3\2\1"),
    "a member between two": (MODEL, LENGTH, r"int64_t width = 0; \g<0>"),
    "a member of another type": (MODEL, SEQUENCES, "int32_t sequences = 0;"),
    "a new pure virtual": (MODEL, LOSS, r"\g<0> virtual void rest() = 0;"),
    "a virtual with one more parameter": (MODEL, LOSS, "virtual double loss_sum(int = 0) = 0;"),
    "a method no longer const": (MODEL, r"tokens\(\) const", "tokens()"),
    "a default gone": ("device/device.h", r"int64_t first = 0\);", "int64_t first);"),
    "an enumerator in front": ("core/error.h", "bad_input,", "none, bad_input,"),
    "another constant": ("device/kernels/gate.h", r"kSilu\{1, 0", "kSilu{2, 0"),
    "an alternative in front": ("device/kernel.h", "std::variant<", r"\g<0>int, "),
    "a header emptied": ("core/range.h", ".*", ""),
}
GROWTH = {
    "a last member": (MODEL, LENGTH, r"\g<0> int64_t width = 0;"),
    "a virtual with a body": (MODEL, LOSS, r"\g<0> virtual void rest() {}"),
    "a last default": (MODEL, r"tokens\(\) const", "tokens(int = 0) const"),
    "an overload": (MODEL, LENGTH, r"\g<0> int tokens(int) const;"),
    "a last enumerator": ("core/error.h", "interrupted }", "interrupted, other }"),
    "a last alternative": ("device/kernel.h", r"(using Kernel = .*?)>;", r"\1, int>;"),
    "a struct made a template": (
        MODEL,
        r"struct Shape (\{.*?\n\};)",
        r"template <class T> struct ShapeAs \1 using Shape = ShapeAs<float>;",
    ),
}


@pytest.mark.parametrize("change", BREAKS)
def test_a_change_that_breaks_a_user_is_found(installed, change):
    assert re.search(
        r"released-names/\d+.txt:\d+:\d+: error", errors_after(installed, *BREAKS[change])
    )


@pytest.mark.parametrize("change", GROWTH)
def test_a_header_may_grow(installed, change):
    assert errors_after(installed, *GROWTH[change]) == ""
