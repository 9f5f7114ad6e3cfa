"""Reads manifest.txt, and compares it with what the released paths give today."""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from tests.released.make_manifest import instance_attributes, parameters

# The released names that go with an optional feature's folder.
_OPTIONAL = {
    "feed": r"app\.(feed|api\.(posts|runs|watchers)|web\.social"
    r"|executions\.(events|narrator|records|relay|orders:RecordedRunOrder))\b",
    "workspaces": r"app\.((server\.)?workspaces|(api|web)\.workspace|api\.offers:Offers\(\)\.work)",
}
_ENTRY = re.compile(r"(?P<kind>async )?(?P<name>\w+(?:(?:\(\))?\.\w+)?)(?P<parameters>\(.*\))?")


def old(name):
    """A released module, or something in one: `old("chores:Errands")`."""
    return resolve_name(f"app.{name}") if ":" in name else import_module(f"app.{name}")


def entries(feature=None):
    """By module, the lines that belong to an optional feature, or to none."""

    def owner(name):
        return next((each for each, rule in _OPTIONAL.items() if re.match(rule, name)), None)

    found = {}
    for line in Path(__file__).with_name("manifest.txt").read_text().splitlines():
        if not line.startswith(" "):
            module = line
            if owner(module) == feature:
                found[module] = []
        elif owner(f"{module}:{line.split('async ')[-1].strip()}") == feature:
            found.setdefault(module, []).append(line.strip())
    return found


def differences(path, lines):
    """Each line of a module that no longer holds, with the reason."""
    module = import_module(path)
    return {line: reason for line in lines if (reason := _difference(module, line))}


def _difference(module, line):
    entry = _ENTRY.fullmatch(line)
    value, (*classes, name) = module, entry["name"].split(".")
    for each in classes:
        value = getattr(value, each.removesuffix("()"), None)
    if not hasattr(value, name):
        return None if "()" in entry["name"] and name in _set_on_instances(value) else "missing"
    value = getattr(value, name)
    if entry["kind"] and not inspect.iscoroutinefunction(value):
        return "not a coroutine function"
    if entry["parameters"] and not binds_the_same(entry["parameters"], parameters(value)):
        return f"takes {parameters(value)}"
    return None


def _set_on_instances(kind):
    ours = (each for each in inspect.getmro(kind) if each.__module__.startswith("app."))
    trees = (ast.parse(textwrap.dedent(inspect.getsource(each))) for each in ours)
    return {name for tree in trees for name in instance_attributes(tree)}


def binds_the_same(released, now):
    """Whether every call that fits the first parameter list fits the second in the same way."""
    before, after = (list(_signature(each).parameters.values()) for each in (released, now))
    by_name = {each.name: each for each in after}
    for position, each in enumerate(before):
        same = by_name.pop(each.name, None)
        if same is None or same.kind != each.kind or (_is_optional(each) > _is_optional(same)):
            return False
        if each.kind <= each.VAR_POSITIONAL and after.index(same) != position:
            return False
    return all(map(_is_optional, by_name.values()))


def _signature(text):
    return inspect.signature(eval(f"lambda {text[1:-1].replace('=', '=0')}: None"))


def _is_optional(parameter):
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return is_variadic or parameter.default is not parameter.empty
