"""The files that a linker says it read, or looked for. LINK_FLAGS make it say so."""

import os
import re
from collections.abc import Iterable, Iterator

from icffi.toolchain import process

_REPORT_LINE = re.compile(
    r"""^(?: (?:\S+:\ )?[Aa]ttempt\ to\ open\ (.*)\ (?:succeeded|failed)
           | (?:opened|cannot\ find)\ script\ file\ (.*)
           | (?:\S*lld:\ |trace:\ )?(/(?:(?!:\ ).)*?)(?:\([^/\n]*\))?
        )$\n?""",
    re.MULTILINE | re.VERBOSE,
)
_DEFAULT_SCRIPT = re.compile(r"^={50}$.*?^={50}$", re.MULTILINE | re.DOTALL)
_THIN_ARCHIVE = b"!<thin>\n"


def without_report(output: str) -> str:
    return _REPORT_LINE.sub("", _DEFAULT_SCRIPT.sub("", output))


def _members(path: str) -> list[str]:
    """A thin archive holds only its members' paths, so it stays as it is when one of them is rebuilt."""
    with open(path, "rb") as file:
        is_thin = file.read(len(_THIN_ARCHIVE)) == _THIN_ARCHIVE
    return process.run(["ar", "t", path]).splitlines() if is_thin else []


def files_named(report: str) -> set[str]:
    """Some do not exist: a library that appears there later would be linked. Relative paths are icffi's."""
    named = {"".join(groups) for groups in _REPORT_LINE.findall(_DEFAULT_SCRIPT.sub("", report))}
    paths = set(filter(os.path.isabs, named))
    return paths.union(*map(_members, filter(os.path.isfile, paths)))


def rival_libraries(linked: Iterable[str], folders: Iterable[str]) -> Iterator[str]:
    """Where else each library could appear. The report lacks folders that do not exist yet."""
    stems = {name[1] for path in linked if (name := re.search(r"/(lib[^/]+)\.(?:a|so)$", path))}
    return (f"{folder}/{stem}{suffix}" for folder in folders for stem in stems for suffix in (".so", ".a"))
