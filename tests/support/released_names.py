"""Turns tests/data/released-names into C++ that compiles while each name keeps its meaning.

That folder has a file for each release. A line of it is a record: a method of `Checks` and its
arguments, with | between them.
"""

import os
import subprocess
from dataclasses import dataclass, field

from program import BUILD, ROOT

HEADERS = ROOT / "scripts" / "released-headers.txt"
NAMES = ROOT / "tests" / "data" / "released-names"

PRELUDE = """
#include <cstddef>
#include <limits>
#include <type_traits>
#include <variant>
namespace released {
template <class T> using Type = T;
template <class T> T make();
template <auto> struct Value;
template <class Old, class New> constexpr bool kStarts = false;
template <class A, class... Old, class... New>
constexpr bool kStarts<std::variant<A, Old...>, std::variant<A, New...>> =
    kStarts<std::variant<Old...>, std::variant<New...>>;
template <class... New> constexpr bool kStarts<std::variant<>, std::variant<New...>> = true;
}
"""


def install_headers(prefix):
    """The folder of the headers, and the flags that a user compiles with."""
    build = f"BUILD={os.path.relpath(BUILD, ROOT)}"
    subprocess.run(["make", "-C", ROOT, build, f"PREFIX={prefix}", "install-headers"], check=True)
    query = ["pkg-config", "--cflags", prefix / "lib/pkgconfig/synclab.pc"]
    flags = subprocess.check_output(query, text=True).split()
    folder = prefix / "include/synclab"
    return folder, [f"-I{folder}" if flag.endswith("include/synclab") else flag for flag in flags]


def same(a, b):
    return f"static_assert(std::is_same_v<{a}, {b}>);"


def argument_lists(parameters):
    """With all arguments, and with each defaulted one fewer."""
    values = [f"released::make<{each.removesuffix('=')}>()" for each in parameters]
    required = sum(not each.endswith("=") for each in parameters)
    return [", ".join(values[:count]) for count in range(required, len(values) + 1)]


@dataclass
class Class:
    name: str
    traits: str
    bases: tuple
    fields: dict = field(default_factory=dict)
    overrides: list = field(default_factory=list)
    pure: list = field(default_factory=list)


class Checks:
    """Each method gives the C++ for one kind of record."""

    def __init__(self):
        self.current = None
        self.made = 0
        self.scope = None

    def fresh(self):
        self.made += 1
        return f"Released{self.made}"

    def derived(self, body):
        """A user's class, in whose body `Self` is itself."""
        name = self.fresh()
        return f"struct {name} : {self.current.name} {{ {body.replace('Self', name)} }};"

    def header(self, path):
        """A later release's names follow in the namespace that is open."""
        return "" if self.scope else f'#include "{path}"'

    def namespace(self, name):
        closing, self.scope = "}" * bool(self.scope), name
        return f"{closing} namespace {name} {{"

    def macro(self, name):
        return f"#ifndef {name}\n#error {name} is gone\n#endif"

    def alias(self, name, target):
        return same(name, target)

    def growing(self, name, variant):
        return f"static_assert(released::kStarts<{variant}, {name}>);"

    def enum(self, name, underlying, *values):
        pairs = (value.split("=") for value in values)
        checks = (f"static_assert(static_cast<long>({name}::{a}) == {b});" for a, b in pairs)
        return same(f"std::underlying_type_t<{name}>", underlying) + "".join(checks)

    def constant(self, name, kind, value):
        # As arguments of a template, structs without == can be compared, and so can NaN.
        value = f"released::Type<{kind}>" + (value if value[0] == "{" else f"({value})")
        values = (f"released::Value<{each}>" for each in (name, value))
        return same(f"decltype({name})", kind) + same(*values)

    def count(self, name, kind, value):
        return same(f"decltype({name})", kind) + f"static_assert({name} >= {value});"

    def template(self, name):
        if self.current is None:
            return f"namespace {self.fresh()} {{ using {self.scope}::{name}; }}"
        if "final" in self.current.traits:
            return ""  # only a derived class can name it without calling it
        return self.derived(f"using {self.current.name}::{name};")

    def function(self, name, result, *parameters):
        calls = (f"{name}({each})" for each in argument_lists(parameters))
        return "".join(same(f"decltype({call})", result) for call in calls)

    def class_(self, name, traits, *bases):
        self.current = Class(name, traits, bases)
        checks = [f"sizeof({name}) > 0", *(f"std::is_convertible_v<{name}*, {b}*>" for b in bases)]
        checks += [f"!std::is_final_v<{name}>"] * ("final" not in traits)
        return "".join(f"static_assert({check});" for check in checks)

    def virtual(self, name, traits, result, *parameters):
        listed = ", ".join(each.removesuffix("=") for each in parameters)
        text = f"{result} {name}({listed}) {traits.replace('pure', '')} override;"
        self.current.overrides.append(text)
        self.current.pure += [text] * ("pure" in traits)
        return ""

    def field(self, name, kind):
        owner = self.current
        owner.fields[name] = kind
        if "aggregate" in owner.traits or "final" in owner.traits:
            return same(f"decltype({owner.name}::{name})", kind)
        return self.derived(same(f"decltype({name})", kind))

    def method(self, name, traits, result, *parameters):
        owner = "Self" if "protected" in traits else self.current.name
        owner = f"released::make<{'const' * ('const' in traits)} {owner}&>()"
        checks = self.function(f"{owner}.{name}", result, *parameters)
        return self.derived(f"void check() {{ {checks} }}") if "protected" in traits else checks

    def constructor(self, traits, *parameters):
        name, checks = self.current.name, ""
        for arguments in argument_lists(parameters):
            if "protected" in traits or self.current.pure:
                checks += self.derived(f"Self() : {name}({arguments}) {{}}")
            else:
                value = f"{{{arguments}}}" if "explicit" not in traits else f"{name}({arguments})"
                checks += f"void {self.fresh()}() {{ {name} made = {value}; }}"
        return checks

    def end(self):
        owner, checks = self.current, ""
        if "final" not in owner.traits:
            checks += self.derived("".join(owner.overrides))
            checks += self.derived("".join(owner.pure))
            checks += f"static_assert(!std::is_abstract_v<Released{self.made}>);"
        if "aggregate" in owner.traits:
            checks += self.initialisers()
        self.current = None
        return checks

    def initialisers(self):
        """Members lie where they did, so that values given in order reach the same ones."""
        name, bases, fields = self.current.name, self.current.bases, self.current.fields
        values = {
            member: "{}" if kind.endswith("]") else f"released::make<{kind}>()"
            for member, kind in fields.items()
        }
        in_order = ", ".join([*(f"released::make<{base}>()" for base in bases), *values.values()])
        by_name = ", ".join(f".{member} = {value}" for member, value in values.items())
        checks = f"void {self.fresh()}() {{ {name} a{{{in_order}}}; "
        checks += "}" if bases else f"{name} b{{{by_name}}}; }}"
        old = self.fresh()
        members = "".join(f"released::Type<{kind}> {member};" for member, kind in fields.items())
        checks += f"struct {old} {':' * bool(bases)} {', '.join(bases)} {{ {members} }};"
        for member, kind in fields.items():
            if not kind.endswith("&"):
                offsets = (f"__builtin_offsetof({each}, {member})" for each in (name, old))
                checks += f"static_assert({' == '.join(offsets)});"
        return checks


def sources():
    """For each released header, a source that includes it alone. Errors point at the records."""
    found = {}
    for release in sorted(NAMES.glob("*.txt")):
        for number, line in enumerate(release.read_text().splitlines()[1:], 2):
            kind, *arguments = line.split("|")
            if kind == "header":
                checks, lines = found.setdefault(arguments[0], (Checks(), []))
            text = getattr(checks, "class_" if kind == "class" else kind)(*arguments)
            lines.append(f'#line {number} "{release}"\n{text}\n')
    return {path: "".join(lines) + "}" for path, (_, lines) in found.items()}
