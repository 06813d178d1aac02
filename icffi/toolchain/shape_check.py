"""Fails a build whose shapes are malformed, which a compiler sees only as text."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from icffi.abi.shapes import ShapeError
from icffi.abi.shared_object import open_library
from icffi.errors import BuildError, LoadError
from icffi.paths import PACKAGE
from icffi.toolchain import process
from icffi.toolchain.only import read_code

_SHAPED_TYPE = re.compile(r"\b(?:In|Out|New)Array\b")
_MARK = "icffi shape error: "
_CHILD = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as own; own.print_errors(sys.argv[2])"


def check_shapes(library: Path, user_files: Iterable[str]) -> None:
    """Another process reads the description, since a library that is loaded can never be unloaded."""
    if not any(_SHAPED_TYPE.search(read_code(path)) for path in user_files):
        return
    try:
        printed = process.run([sys.executable, "-I", "-S", "-Xutf8", "-c", _CHILD, PACKAGE.parent, library])
    except BuildError:  # It may be built for a machine with other libraries. Loading it checks again.
        return
    if errors := re.findall(f"{_MARK}(.*)", printed):
        raise BuildError("\n".join(errors))


def print_errors(library: str) -> None:
    description = open_library(library).description
    for name in description.kernel_names:
        try:
            description.signature(name)
        except LoadError as error:
            if isinstance(error.__cause__, ShapeError):
                print(f"{_MARK}{name}, {error.__cause__}", flush=True)
