"""A program written against a release must keep working. A new public name or flag is added to surface.txt."""

import contextlib
import inspect
import io
import re
from importlib import import_module

from support import PAGES, ROOT

from a2a_receipts.cli import main
from tools.reference.api import METHODS, NOT_FOR_CONSTRUCTING, SECTIONS

PUBLIC = {
    ("a2a_receipts" + suffix, name)
    for _, modules in SECTIONS.values()
    for suffix, names in modules.items()
    for name in names.split()
}


def arguments(label, function):
    for position, each in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        place = "by name" if each.kind is each.KEYWORD_ONLY else f"at {position}"
        yield f"{label}({each.name}) {place}{', required' if each.default is each.empty else ''}"


def python_surface():
    for module, name in PUBLIC:
        label, value = f"{module}.{name}", getattr(import_module(module), name)
        yield label
        if callable(value) and name not in NOT_FOR_CONSTRUCTING:
            yield from arguments(label, value)
        for method in METHODS.get(name, ()):
            yield f"{label}.{method}"
            yield from arguments(f"{label}.{method}", getattr(value, method))


def command_surface(*words):
    with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.suppress(SystemExit):
        main([*words, "--help"])
    command, usage = " ".join(["a2a-receipts", *words]), printed.getvalue().partition("\n\n")[0]
    yield command
    yield from (f"{command} {flag}" for flag in re.findall(r"--[a-z][a-z-]*", usage))
    for subcommand in re.findall(r"^    ([a-z][a-z-]*)(?:  +\S|$)", printed.getvalue(), re.M):
        yield from command_surface(*words, subcommand)


def test_the_surface_is_the_one_that_was_promised():
    promised = set((ROOT / "tests/surface.txt").read_text().splitlines())
    assert {*python_surface(), *command_surface()} == promised


def test_the_manual_and_the_examples_import_only_public_names():
    text = "".join(path.read_text() for path in (*PAGES, *(ROOT / "examples").rglob("*.py")))
    imports = re.findall(r"^ *from (a2a_receipts[\w.]*) import ([\w, ]+)", text, re.M)
    assert imports and {(module, name) for module, names in imports for name in re.findall(r"\w+", names)} <= PUBLIC
