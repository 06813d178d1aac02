"""Keeping one file's templates and inline functions apart from another's of the same name.

A linker keeps one definition of each such name, so a dropped file could run another file's kernel. Here each
file gets its own code and constants, which is right whether or not they were the same. A variable is one for
the whole library, as in C++, so two different definitions of it are refused. The exception is a static in a
function that two files each define: those are two functions, with a static each.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from icffi.abi.binary import SYMBOL_TABLE, Elf
from icffi.errors import BuildError
from icffi.toolchain import process
from icffi.toolchain.debug_info import DebugInfo, Place, is_static_in_function

_ZEROS_SECTION, _GROUP_SECTION = 8, 17
_WRITABLE, _IN_GROUP = 0x1, 0x200
_LOCAL = 0
_CONSTANT = b".data.rel.ro"  # writable only until the loader has filled in its addresses
_SHARED_PREFIXES = (b"icffi_", b"icffilib_", b"DW.ref.")
# Every file has these from icffi's headers. Sharing them unasked spares most builds reading debug info.
_ICFFIS_VARIABLE = re.compile(r"_Z(?:GV)?Z*NK?5icffi(?:6detail|3cpu)")


class Unit(NamedTuple):
    object: Path
    source: str


class _Definition(NamedTuple):
    unit: int
    mergeable: bool
    initial_value: tuple[int, bytes] | None  # a mergeable variable's size, and its bytes up to the last zeros
    kernel: bool


class _Difference(NamedTuple):
    name: str
    first: Place
    second: Place

    def __str__(self) -> str:
        return f"{self.name} is defined at {self.first} and again at {self.second}"


def _definitions(index: int, unit: Unit, find_kernels: bool) -> Iterator[tuple[str, _Definition]]:
    with unit.object.open("rb") as file:
        elf = Elf(file)
        sections = list(zip(elf.section_names(), elf.sections, strict=True))
        # A kernel is registered with the driver under its name, as a string.
        strings = [elf.contents(s) for name, s in sections if find_kernels and name.startswith(b".rodata")]
        for name, info, at in elf.defined_symbols(SYMBOL_TABLE):
            if at >= len(sections) or not name or name.startswith(_SHARED_PREFIXES):
                continue
            section_name, section = sections[at]
            # A constructor's group is named by a local symbol, which must be renamed with it.
            names_group = section.kind == _GROUP_SECTION
            if names_group or info >> 4 != _LOCAL:
                mergeable = names_group or bool(section.flags & _IN_GROUP)
                value = None
                if mergeable and section.flags & _WRITABLE and not section_name.startswith(_CONSTANT):
                    contents = b"" if section.kind == _ZEROS_SECTION else elf.contents(section)
                    value = section.size, contents.rstrip(b"\0")
                kernel = mergeable and any(name + b"\0" in text for text in strings)
                yield name.decode(), _Definition(index, mergeable, value, kernel)


class _Clashes:
    """Decides what becomes of a symbol that two files define."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self._sources = [unit.source for unit in units]
        self._debug_info = cache(lambda index: DebugInfo(units[index].object))

    def _difference(self, symbol: str, first: _Definition, second: _Definition) -> _Difference | None:
        ours, theirs = (self._debug_info(each.unit).places(symbol) for each in (first, second))
        names = (name for name in ours if theirs.get(name, ours[name]) != ours[name])
        return next((_Difference(name, ours[name], theirs[name]) for name in names), None)

    def _refusal(
        self, symbol: str, first: _Definition, second: _Definition, kind: str, why: str
    ) -> BuildError:
        name = process.run(["c++filt", symbol]).strip()
        files = f"{self._sources[first.unit]} and {self._sources[second.unit]}"
        return BuildError(
            f"{files} each define the {kind} {name}, and would both use the same one: {why}. "
            "Rename one, put each in an unnamed namespace, or define it once in a header"
        )

    def check_kernel(self, symbol: str, first: _Definition, second: _Definition) -> None:
        """The device linker merges these, and there they cannot be renamed."""
        if difference := self._difference(symbol, first, second):
            raise self._refusal(symbol, first, second, "kernel", f"rdc is on, and {difference}")

    def is_one_variable(self, symbol: str, first: _Definition, second: _Definition) -> bool:
        if second.initial_value is None:
            return False
        if _ICFFIS_VARIABLE.match(symbol):
            return True
        if difference := self._difference(symbol, first, second):
            if is_static_in_function(symbol):
                return False
            raise self._refusal(symbol, first, second, "variable", str(difference))
        if first.initial_value not in (None, second.initial_value):
            raise self._refusal(symbol, first, second, "variable", "its size or initial value differs")
        return True


def keep_apart(units: Sequence[Unit], work: Path, device_linked: bool) -> list[Path]:
    """The objects to link: as they are, or copies in `work` with the clashing symbols renamed."""
    symbols = defaultdict(list)
    for index, unit in enumerate(units):
        for symbol, definition in _definitions(index, unit, device_linked):
            symbols[symbol].append(definition)

    clashes = _Clashes(units)
    renames = defaultdict(list)
    for symbol, definitions in symbols.items():
        # An ordinary definition keeps the name, else the first does: other files may refer to it.
        first, *others = sorted(definitions, key=lambda definition: definition.mergeable)
        owners = [first]
        for other in others:
            if not other.mergeable:  # the linker reports it
                continue
            if other.kernel:
                clashes.check_kernel(symbol, first, other)
                continue
            owner = next((each for each in owners if clashes.is_one_variable(symbol, each, other)), other)
            if owner is other:
                owners.append(other)
            if owner is not first:
                renames[other.unit].append(f"{symbol} {symbol}.{owner.unit}\n")
    return [_renamed(unit, renames[index], work / f"apart{index}.o") for index, unit in enumerate(units)]


def _renamed(unit: Unit, lines: Sequence[str], copy: Path) -> Path:
    if not lines:
        return unit.object
    table = copy.with_suffix(".txt")
    table.write_text("".join(lines), encoding="utf-8")
    process.run(["objcopy", f"--redefine-syms={table}", unit.object, copy])
    return copy
