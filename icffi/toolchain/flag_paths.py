"""The files and folders that flags and the environment name, which compilers do not report as read."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|\S)+""")
_FILE_OPTION = re.compile(
    r"(?:(?:^|(?<=[\n,= ]))@|(?:-optf|-options-file|-specs|-fplugin|-config)[=,\n ])(.+)"
)
_DEEPEST = 16  # files of options that name each other


class NamedPaths(NamedTuple):
    files: set[str]  # response files, GCC's specs and its plugins
    folders: set[str]  # some may be searched for headers or libraries, and some may not exist yet


def split_words(text: str) -> list[str]:
    """The words of a response file, or of a variable such as NVCC_PREPEND_FLAGS."""
    return [re.sub(r"""\\(.)|"([^"]*)"|'([^']*)'""", r"\1\2\3", word) for word in _WORD.findall(text)]


def _paths_in(word: str) -> Iterator[str]:
    """One word may hold a list of paths, or one path with a separator in it."""
    if "/" in word:
        yield word[word.index("/") :]
        yield from re.findall(r"/[^,:]*", word)
        yield from re.findall(r"""/[^,:\s"']*""", word)


def named_paths(words: Iterable[str]) -> NamedPaths:
    named, words = NamedPaths(set(), set()), list(words)
    for _ in range(_DEEPEST):
        paths = {path for word in words for path in _paths_in(word)}
        named.folders.update(path.rstrip("/") for path in paths if not os.path.isfile(path))
        values = _FILE_OPTION.findall("\n".join(words))
        files = {path for value in values for path in _paths_in(value) if os.path.isfile(path)} - named.files
        named.files.update(files)
        words = []
        for path in files:
            with suppress(OSError):  # The compiler reports it.
                if b"\0" not in (text := Path(path).read_bytes()):
                    words += split_words(os.fsdecode(text))
    named.folders.discard("")
    return named
