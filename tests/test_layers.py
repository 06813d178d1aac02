"""Imports point one way, and a class's name says which class it is."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in ROOT.glob("icffi/*/*.py")
}
# A package may import only those of earlier layers.
LAYERS = [{"abi"}, {"runtime", "toolchain"}, {"launch"}, {"interop"}, {"ops"}, {"cli"}]
# Stream's public methods return a Device and an Event, each of which is made of streams.
BACKWARD = {("icffi.runtime.stream", "icffi.runtime.device"), ("icffi.runtime.stream", "icffi.runtime.event")}


def imported_names(node):
    """Those inside functions too, but not those that only a type checker reads."""
    if isinstance(node, ast.ImportFrom):
        module = node.module.removeprefix("cython.cimports.")
        yield from (module, *(f"{module}.{each.name}" for each in node.names))
    elif isinstance(node, ast.Import):
        yield from (each.name for each in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_names(child)


IMPORTS = {(name, other) for name, tree in TREES.items() for other in imported_names(tree) if other in TREES}


def test_a_package_imports_only_the_layers_below_it():
    depth = {package: at for at, layer in enumerate(LAYERS) for package in layer}
    for edge in IMPORTS:
        own, other = (name.split(".")[1] for name in edge)
        assert own == other or depth[own] > depth[other], edge


def test_modules_import_each_other_one_way():
    assert BACKWARD <= IMPORTS
    order = TopologicalSorter()
    for name, other in IMPORTS - BACKWARD:
        if name != other:  # A Cython module takes its own C types from its .pxd.
            order.add(name, other)
    order.prepare()  # raises CycleError with the cycle


def test_no_two_classes_share_a_name():
    names = Counter(
        each.name for tree in TREES.values() for each in tree.body if isinstance(each, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
