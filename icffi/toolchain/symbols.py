"""Keeping one file's templates and inline functions apart from another's of the same name.

A linker keeps one definition of each such name, so a dropped file could run another file's kernel. Here each
file gets its own code and constants, which is right whether or not they were the same. Variables are shared
only when their name comes from a header that the files have in common.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from icffi.abi.binary import Elf
from icffi.errors import BuildError
from icffi.toolchain import process
from icffi.toolchain.only import read_code

_SYMBOL_TABLE, _GROUP_SECTION = 2, 17
_WRITABLE, _IN_GROUP = 0x1, 0x200
_LOCAL = 0
_CONSTANT = b".data.rel.ro"  # writable only until the loader has filled in its addresses
_SHARED_PREFIXES = (b"icffi_", b"icffilib_", b"DW.ref.")
# Outside any namespace, in icffi's, or in one of the runtime functions that the cpu target defines.
_MAYBE_ICFFIS = re.compile(r"(?!_Z)|_Z(?:GV|T[HWVIS])?Z*N?K?\d+(?:icffi|cuda)")
# In a mangled symbol a name follows its length. The other patterns are digits that mean something else.
_MANGLED_PART = re.compile(r"[STA][0-9A-Z]*_|L[a-z]n?\d+E|[CD]\d|(?P<length>\d+)")


class Unit(NamedTuple):
    object: Path
    source: str
    own_files: frozenset[str]  # the source and the user's headers that it read
    icffi_files: frozenset[str]


class _Definition(NamedTuple):
    unit: int
    mergeable: bool
    variable: bool
    kernel: bool


def _definitions(index: int, unit: Unit, find_kernels: bool) -> Iterator[tuple[str, _Definition]]:
    with unit.object.open("rb") as file:
        elf = Elf(file)
        sections = list(zip(elf.section_names(), elf.sections, strict=True))
        # A kernel is registered with the driver under its name, as a string.
        strings = [elf.contents(s) for name, s in sections if find_kernels and name.startswith(b".rodata")]
        for name, info, at in elf.defined_symbols(_SYMBOL_TABLE):
            if at >= len(sections) or not name or name.startswith(_SHARED_PREFIXES):
                continue
            section_name, section = sections[at]
            # A constructor's group is named by a local symbol, which must be renamed with it.
            names_group = section.kind == _GROUP_SECTION
            if names_group or info >> 4 != _LOCAL:
                mergeable = names_group or bool(section.flags & _IN_GROUP)
                variable = bool(section.flags & _WRITABLE) and not section_name.startswith(_CONSTANT)
                kernel = mergeable and any(name + b"\0" in text for text in strings)
                yield name.decode(), _Definition(index, mergeable, variable, kernel)


def _identifiers(symbol: str) -> set[str]:
    if not symbol.startswith("_Z"):
        return {symbol}
    names, at = set(), 0
    while part := _MANGLED_PART.search(symbol, at):
        at = part.end() + int(part["length"] or 0)
        names.add(symbol[part.end() : at])
    return names


class _Origins:
    """Where a name comes from, going by the words in the files."""

    def __init__(self) -> None:
        self._words: dict[str, set[str]] = {}

    def _among(self, names: set[str], paths: Iterable[str]) -> set[str]:
        found = set()
        for path in paths:
            if path not in self._words:
                self._words[path] = set(re.findall(r"\w+", read_code(path)))
            found |= names & self._words[path]
        return found

    def separate_names(self, symbol: str, first: Unit, second: Unit) -> set[str]:
        """The parts of the symbol that each file spells for itself, with no header in common that does."""
        common = first.own_files & second.own_files
        names = _identifiers(symbol)
        names -= self._among(names, common | first.icffi_files if _MAYBE_ICFFIS.match(symbol) else common)
        return self._among(self._among(names, first.own_files - common), second.own_files - common)


def keep_apart(units: Sequence[Unit], work: Path, device_linked: bool) -> list[Path]:
    """The objects to link: as they are, or copies in `work` with the clashing symbols renamed."""
    symbols = defaultdict(list)
    for index, unit in enumerate(units):
        for symbol, definition in _definitions(index, unit, device_linked):
            symbols[symbol].append(definition)

    origins = _Origins()
    renames = defaultdict(list)
    for symbol, definitions in symbols.items():
        # An ordinary definition keeps the name, else the first does: other files may refer to it.
        first, *others = sorted(definitions, key=lambda definition: definition.mergeable)
        owners = [first.unit]
        for index, mergeable, variable, kernel in others:
            if not mergeable:  # the linker reports it
                continue
            if kernel:  # the device linker merges these, and there they cannot be renamed
                if names := origins.separate_names(symbol, units[first.unit], units[index]):
                    raise BuildError(
                        f"{units[first.unit].source} and {units[index].source} each define the kernel "
                        f"{min(names, key=symbol.index)}, and with rdc both would run the same one. "
                        "Rename one, make it static, or define it once in a header"
                    )
                continue
            sharers = (o for o in owners if not origins.separate_names(symbol, units[o], units[index]))
            owner = next(sharers, index) if variable else index
            if owner == index:
                owners.append(index)
            if owner != first.unit:
                renames[index].append(f"{symbol} {symbol}.{owner}\n")
    return [_renamed(unit, renames[index], work / f"apart{index}.o") for index, unit in enumerate(units)]


def _renamed(unit: Unit, lines: Sequence[str], copy: Path) -> Path:
    if not lines:
        return unit.object
    table = copy.with_suffix(".txt")
    table.write_text("".join(lines), encoding="utf-8")
    process.run(["objcopy", f"--redefine-syms={table}", unit.object, copy])
    return copy
