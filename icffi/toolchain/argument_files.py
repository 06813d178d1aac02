"""Hands the user's paths to a compiler driver in files, where its shell cannot see them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from icffi.errors import BuildError
from icffi.toolchain.compiler import Settings


def write_response_file(path: Path, arguments: Iterable[str | Path]) -> None:
    lines = (re.sub(r"""[\s'"\\]""", r"\\\g<0>", str(argument)) for argument in arguments)
    path.write_bytes(os.fsencode("\n".join(lines)))


def unit_text(source: Path, settings: Settings) -> bytes:
    """What is compiled in the source's place."""
    return os.fsencode(settings.before) + _include_line(source) + os.fsencode(settings.after)


def _include_line(source: Path) -> bytes:
    for opening, closing in ('""', "<>"):
        if closing not in str(source):
            return os.fsencode(f"#include {opening}{source}{closing}\n")
    raise BuildError(f'{source} has both " and > in its path, which no #include can spell; rename it')
