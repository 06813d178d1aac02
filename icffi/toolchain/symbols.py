"""Keeping one file's templates and inline functions apart from another's of the same name.

A linker keeps one definition of each such name, so a dropped file could run another file's kernel. Here each
file gets its own code and constants, which is right whether or not they were the same. Variables are shared
only when their name comes from a header that the files have in common.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from icffi.abi.binary import Elf
from icffi.errors import BuildError
from icffi.toolchain import process
from icffi.toolchain.only import read_code

_SYMBOL_TABLE, _GROUP_SECTION = 2, 17
_WRITABLE, _IN_GROUP = 0x1, 0x200
_LOCAL = 0
_ICFFI = re.compile(r"_Z(?:GV|T[HWVIS])?Z*NK?\d+icffi")


class Unit(NamedTuple):
    object: Path
    source: str
    own_files: frozenset[str]  # the source and the user's headers that it read
    icffi_files: frozenset[str]


class _Definition(NamedTuple):
    unit: int
    mergeable: bool
    variable: bool


def _definitions(units: Sequence[Unit]) -> dict[str, list[_Definition]]:
    found = defaultdict(list)
    for index, unit in enumerate(units):
        with unit.object.open("rb") as file:
            elf = Elf(file)
            for name, info, at in elf.defined_symbols(_SYMBOL_TABLE):
                if at >= len(elf.sections) or not name or name.startswith((b"icffi_", b"icffilib_", b"DW.")):
                    continue
                section = elf.sections[at]
                # A constructor's group is named by a local symbol, which must be renamed with it.
                names_group = section.kind == _GROUP_SECTION
                if names_group or info >> 4 != _LOCAL:
                    mergeable = names_group or bool(section.flags & _IN_GROUP)
                    variable = bool(section.flags & _WRITABLE)
                    found[name.decode()].append(_Definition(index, mergeable, variable))
    return found


def _identifiers(symbol: str) -> set[str]:
    """The names in a mangled symbol, each written after its length. A few spurious ones do no harm."""
    if not symbol.startswith("_Z"):
        return {symbol}
    return {symbol[m.end(1) : m.end(1) + int(m[1])] for m in re.finditer(r"(?=([1-9]\d*)[A-Za-z_])", symbol)}


def keep_apart(units: Sequence[Unit], work: Path, device_linked: bool) -> list[Path]:
    """The objects to link: as they are, or copies in `work` with clashing symbols renamed."""

    @cache
    def words_of(path: str) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", read_code(path)))

    @cache
    def words(paths: frozenset[str]) -> frozenset[str]:
        return frozenset().union(*map(words_of, paths))

    def same_origin(symbol: str, first: Unit, second: Unit) -> bool:
        common = first.own_files & second.own_files
        names = _identifiers(symbol) - words(common)
        if _ICFFI.match(symbol):
            names -= words(first.icffi_files)
        return not names & words(first.own_files - common) & words(second.own_files - common)

    renames: dict[int, list[str]] = defaultdict(list)
    for symbol, definitions in _definitions(units).items():
        owners: list[int] = []
        for index, mergeable, variable in sorted(definitions, key=lambda definition: definition.mergeable):
            owner = index
            if mergeable and variable:
                owner = next((o for o in owners if same_origin(symbol, units[o], units[index])), index)
            elif mergeable and owners and device_linked and "__device_stub__" in symbol:
                _require_same_kernel(symbol, units[owners[0]], units[index], same_origin)
            if owner not in owners:
                owners.append(owner)
            if mergeable and owner != owners[0]:
                renames[index].append(f"{symbol} {symbol}.{owner}\n")
    return [_renamed(unit, renames[index], work / f"apart{index}.o") for index, unit in enumerate(units)]


def _renamed(unit: Unit, lines: Iterable[str], copy: Path) -> Path:
    if not lines:
        return unit.object
    table = copy.with_suffix(".txt")
    table.write_text("".join(lines), encoding="utf-8")
    process.run(["objcopy", f"--redefine-syms={table}", unit.object, copy])
    return copy
