"""Writes down, at a release, what tests/experiments/test_released_headers.py holds later code to.

From the headers that this tree installs, it writes tests/data/released-names/NUMBER.txt and
scripts/released-headers.txt. It needs clang++ and libclang's Python package:

    pip install libclang && python3 tests/support/list_released_names.py NUMBER
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from clang.cindex import AccessSpecifier, Diagnostic, Index, TypeKind
from clang.cindex import CursorKind as Kind
from released_names import HEADERS, NAMES, install_headers

# A class template is pinned by one instance, with these for its parameters.
ARGUMENTS = {"T": "float", "From": "float", "To": "float", "Format": "Bf16", "kSize": "16"}
ARGUMENTS |= {"kIsConst": "false"}
# No installed header has a type for this one's parameter, so only its name is pinned.
BY_NAME = {"BlockValues"}
# Lists that may get more entries at their end, and counts of such entries.
GROWING = {"Kernel", "kStreams", "kChannels"}
CLASSES = {Kind.STRUCT_DECL, Kind.CLASS_DECL, Kind.CLASS_TEMPLATE}
FUNCTIONS = {Kind.FUNCTION_DECL, Kind.CXX_METHOD, Kind.CONVERSION_FUNCTION, Kind.CONSTRUCTOR}
NAMED = {*CLASSES, Kind.ENUM_DECL, Kind.TYPE_ALIAS_DECL, Kind.VAR_DECL}


def children(cursor, *kinds):
    return [child for child in cursor.get_children() if child.kind in kinds]


def words(cursor):
    return [token.spelling for token in cursor.get_tokens()]


def is_private(cursor):
    return cursor.access_specifier == AccessSpecifier.PRIVATE


def constructor_templates(cursor):
    templates = children(cursor, Kind.FUNCTION_TEMPLATE)
    return [each for each in templates if each.spelling.split("<")[0] == cursor.spelling]


def bases(cursor):
    return [base for base in children(cursor, Kind.CXX_BASE_SPECIFIER) if not is_private(base)]


class Scope:
    """A namespace or a class. Spells what is written inside it so that it is valid outside."""

    def __init__(self, cursor=None, outer=None):
        self.name, self.short = "", {}
        if cursor is None:
            return
        self.name, self.short = outer.qualified(cursor), dict(outer.short)
        parameters = children(
            cursor, Kind.TEMPLATE_TYPE_PARAMETER, Kind.TEMPLATE_NON_TYPE_PARAMETER
        )
        if parameters:
            arguments = {each.spelling: ARGUMENTS[each.spelling] for each in parameters}
            self.name += f"<{', '.join(arguments.values())}>"
            self.short |= arguments
        for owner in [*(base.referenced for base in bases(cursor)), cursor]:
            own = [each for each in children(owner, *NAMED) if each.semantic_parent == owner]
            self.short |= {each.spelling: self.qualified(each) for each in own}

    def qualified(self, cursor):
        return f"{self.name}::{cursor.spelling}" if self.name else cursor.spelling

    def spell(self, text):
        return re.sub(r"(?<![:\w])\w+", lambda word: self.short.get(word[0], word[0]), text)

    def signature(self, function):
        """The result, then the parameters; one with a default ends in =."""
        parameters = [
            self.spell(each.type.spelling) + "=" * ("=" in words(each))
            for each in children(function, Kind.PARM_DECL)
        ]
        result = function.result_type
        if result.kind == TypeKind.AUTO:
            result = result.get_canonical()
        return [self.spell(result.spelling), *parameters]


def virtuals(cursor, scope):
    """Those that a class derived from this one can override."""
    found = {}
    for base in bases(cursor):
        if not base.type.spelling.startswith("std::"):
            found |= virtuals(base.referenced, scope)
    for method in children(cursor, Kind.CXX_METHOD):
        if method.is_virtual_method():
            pure = "pure " * method.is_pure_virtual_method()
            traits = pure + "const" * method.is_const_method()
            found[method.displayname] = [method.spelling, traits.strip(), *scope.signature(method)]
            if children(method, Kind.CXX_FINAL_ATTR):
                del found[method.displayname]
    return found


def describe_class(cursor, outer):
    scope = Scope(cursor, outer)
    members = list(cursor.get_children())
    fields = children(cursor, Kind.FIELD_DECL)
    constructors = children(cursor, Kind.CONSTRUCTOR) + constructor_templates(cursor)
    overridable = virtuals(cursor, scope)
    inherits = [scope.spell(base.type.spelling) for base in bases(cursor)]
    is_open = all(field.access_specifier == AccessSpecifier.PUBLIC for field in fields)
    has_constructors = constructors or children(cursor, Kind.USING_DECLARATION)
    traits = {
        "final": children(cursor, Kind.CXX_FINAL_ATTR),
        "aggregate": is_open and not (has_constructors or overridable or "Interface" in inherits),
    }
    yield ["class", scope.name, " ".join(name for name in traits if traits[name]), *inherits]
    if not traits["final"]:
        yield from (["virtual", *each] for each in overridable.values())
    if not has_constructors and not traits["aggregate"]:
        yield ["constructor", "explicit"]
    nameless = constructor_templates(cursor)
    visible = [member for member in members if not is_private(member) and member not in nameless]
    for member in visible:
        if member.kind not in CLASSES:
            yield from describe(member, scope)
    yield ["end"]
    for member in visible:
        if member.kind in CLASSES:
            yield from describe(member, scope)


def describe_function(cursor, scope):
    result, *parameters = scope.signature(cursor)
    traits = ["protected"] * (cursor.access_specifier == AccessSpecifier.PROTECTED)
    if cursor.kind == Kind.CONSTRUCTOR:
        traits += ["explicit"] * cursor.is_explicit_method()
        return ["constructor", " ".join(traits), *parameters]
    if cursor.kind == Kind.FUNCTION_DECL or cursor.is_static_method():
        count = max(cursor.get_num_template_arguments(), 0)
        arguments = ", ".join(cursor.get_template_argument_type(i).spelling for i in range(count))
        name = scope.qualified(cursor) + (f"<{arguments}>" if arguments else "")
        return ["function", name, result, *parameters]
    traits += ["const"] * cursor.is_const_method()
    name = f"operator {result}" if cursor.kind == Kind.CONVERSION_FUNCTION else cursor.spelling
    return ["method", name, " ".join(traits), result, *parameters]


def describe(cursor, scope):
    """The records of one declaration; released_names.py tells what each asks."""
    name, kind = scope.qualified(cursor), cursor.kind
    if kind in (Kind.FUNCTION_TEMPLATE, Kind.TYPE_ALIAS_TEMPLATE_DECL) or name in BY_NAME:
        yield ["template", cursor.spelling]
    elif kind in CLASSES and cursor.is_definition():
        yield from describe_class(cursor, scope)
    elif kind in FUNCTIONS and not cursor.is_deleted_method():
        yield describe_function(cursor, scope)
    elif kind == Kind.FIELD_DECL:
        yield ["field", cursor.spelling, scope.spell(cursor.type.spelling)]
    elif kind == Kind.TYPE_ALIAS_DECL:
        target = scope.spell(cursor.underlying_typedef_type.spelling)
        yield ["growing" if name in GROWING else "alias", name, target]
    elif kind == Kind.ENUM_DECL and cursor.is_definition():
        values = children(cursor, Kind.ENUM_CONSTANT_DECL)
        listed = (f"{each.spelling}={each.enum_value}" for each in values)
        yield ["enum", name, cursor.enum_type.spelling, *listed]
    elif kind == Kind.VAR_DECL:
        text = words(cursor)
        value = "".join(text[text.index(cursor.spelling) + 1 :]).removeprefix("=")
        value = value.replace("HUGE_VAL", "std::numeric_limits<double>::infinity()")
        record = "count" if name in GROWING else "constant"
        yield [record, name, scope.spell(cursor.type.spelling), scope.spell(value)]
    elif kind == Kind.USING_DECLARATION and cursor.type.kind == TypeKind.INVALID:
        for base in bases(cursor.semantic_parent):
            for constructor in children(base.referenced, Kind.CONSTRUCTOR):
                yield describe_function(constructor, scope)


def walk(cursor, namespace, records):
    """Adds to the records of each header, given by its absolute path."""
    for child in cursor.get_children():
        own = records.get(str(child.location.file))
        if own is None:
            continue
        if child.kind == Kind.MACRO_DEFINITION:
            own.append(["macro", child.spelling])
        elif child.kind == Kind.NAMESPACE:
            inner = [*namespace, child.spelling]
            if own and own[-1][0] == "namespace":
                own.pop()
            own.append(["namespace", "::".join(inner)])
            walk(child, inner, records)
            own += [["namespace", "::".join(namespace)]] * bool(namespace)
        elif namespace and child.semantic_parent == child.lexical_parent:
            own.extend(describe(child, Scope()))


def main(number):
    with tempfile.TemporaryDirectory() as prefix:
        folder, flags = install_headers(Path(prefix))
        headers = sorted(folder.rglob("*.h"))
        builtins = subprocess.check_output(["clang++", "-print-resource-dir"], text=True).strip()
        source = "".join(f'#include "{header}"\n' for header in headers)
        unit = Index.create().parse(
            "all.cpp", [*flags, f"-resource-dir={builtins}"], [("all.cpp", source)], options=1
        )
        errors = [str(each) for each in unit.diagnostics if each.severity >= Diagnostic.Error]
        assert not errors, errors
        records = {str(header): [] for header in headers}
        walk(unit.cursor, [], records)
    paths = [str(header.relative_to(folder)) for header in headers]
    written = NAMES / f"{number}.txt"
    earlier = "".join(each.read_text() for each in NAMES.glob("*.txt") if each != written)
    text = "# Written by tests/support/list_released_names.py.\n"
    for path, own in zip(paths, records.values(), strict=True):
        lines = "".join("|".join(record) + "\n" for record in [["header", path], *own])
        if own and lines not in earlier:
            text += lines
    written.write_text(text)
    HEADERS.write_text("\n".join(sorted(paths)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
