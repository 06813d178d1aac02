"""A preprocessor's output, cut at its line markers."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE_MARKER = re.compile(r'^# (\d+) "(.*)"([ \d]*)\n', re.MULTILINE)


class Chunk(NamedTuple):
    """The text from one line marker to the next."""

    file: str
    line: int
    flags: list[str]  # 1 enters a file, 2 returns to one, 3 is a system header
    text: str


def marked_file(quoted: bytes) -> str:
    """The path that stands between a line marker's quotes."""
    return os.fsdecode(quoted.decode("unicode_escape").encode("latin-1"))


def chunks_of(text: str) -> Iterator[Chunk]:
    markers = list(_LINE_MARKER.finditer(text))
    for marker, end in zip(markers, [*(m.start() for m in markers[1:]), len(text)], strict=False):
        file = marked_file(os.fsencode(marker[2]))
        yield Chunk(file, int(marker[1]), marker[3].split(), text[marker.start() : end])
