"""Prints the public names of the `app` package that it can import, one a line.

manifest.txt is its output for the first release. In a checkout of commit 2000c8c:

    .venv/bin/python PATH/TO/make_manifest.py > PATH/TO/manifest.txt

Each module's path is followed by its names, indented. A callable has its parameters, where `=`
marks one with a default. `async` marks a coroutine function, and `Class().name` an attribute that
only instances have.
"""

import ast
import inspect
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import app

# What is in these runs as a script or as a migration, and is never imported.
_SCRIPTS = {"inside", "recipe", "migrations", "__main__"}


def parameters(function) -> str:
    """As in `(a, b=, *, c)`. A method's `self` is left out."""
    found = inspect.signature(function).parameters.values()
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in found
        if each.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("=0", "=")


def defined(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt]]:
    """The public names that these statements define, other than by importing them."""
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names = [node.name]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = [each.id for each in _stored(node) if isinstance(each, ast.Name)]
        else:
            continue
        yield from ((name, node) for name in names if name == "__call__" or name[0] != "_")


def instance_attributes(node: ast.AST) -> set[str]:
    """The public names that are assigned to `self` anywhere below `node`."""
    attributes = (each for each in _stored(node) if isinstance(each, ast.Attribute))
    own = {each.attr for each in attributes if ast.unparse(each.value) == "self"}
    return {name for name in own if name[0] != "_"}


def _stored(node: ast.AST) -> list[ast.AST]:
    targets = getattr(node, "targets", None) or [getattr(node, "target", node)]
    below = (each for target in targets for each in ast.walk(target))
    return [each for each in below if isinstance(getattr(each, "ctx", None), ast.Store)]


def _entries(owner: object, body: list[ast.stmt], prefix: str = "") -> Iterator[str]:
    for name, node in dict(defined(body)).items():
        value = getattr(owner, name, None)
        if isinstance(node, ast.ClassDef):
            is_plain_error = issubclass(value, Exception) and not inspect.isfunction(value.__init__)
            yield name + ("" if is_plain_error else parameters(value))
            yield from _entries(value, node.body, f"{name}.")
            on_instances = instance_attributes(node) - set(dir(value))
            yield from (f"{name}().{each}" for each in sorted(on_instances))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and inspect.isroutine(value):
            kind = "async " if inspect.iscoroutinefunction(value) else ""
            yield f"{kind}{prefix}{name}{parameters(value)}"
        elif hasattr(owner, name):
            yield prefix + name


def main() -> None:
    root = Path(app.__file__).parent
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root.parent).with_suffix("").parts
        if _SCRIPTS.isdisjoint(parts):
            print(path := ".".join(parts).removesuffix(".__init__"))
            for entry in _entries(import_module(path), ast.parse(file.read_text()).body):
                print(" ", entry)


if __name__ == "__main__":
    main()
