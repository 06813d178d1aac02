"""What a library's objects need of icffi's own sources and of the linker, going by their symbols."""

import re
from collections.abc import Iterable
from pathlib import Path

from icffi.abi.binary import SYMBOL_TABLE, Elf
from icffi.paths import INCLUDE
from icffi.toolchain.bare import RUNTIME

_WRAPPED_COPIES = str(INCLUDE / "icffi/wrapped_copies.cpp")
_COPY = re.compile(rb"cudaMem(?:cpy|set)\w*|cudaLaunchCooperativeKernel\w*")
_WRAPPED = re.compile(rb"__(?:wrap|real)_((?:__)?cuda\w+)")
_ENTRY_LIST = b"_ZN5icffi6detail12newest_entryE"


def _symbols(path: Path) -> tuple[set[bytes], set[bytes]]:
    """Those that it defines, and those that it needs."""
    with path.open("rb") as file:
        symbols = list(Elf(file).symbols(SYMBOL_TABLE))
    return {name for name, _, at in symbols if at}, {name for name, _, at in symbols if not at}


def own_sources_for(objects: Iterable[Path], target: str) -> list[str]:
    """The sources in icffi's include folder that must be linked with these."""
    tables = list(map(_symbols, objects))
    own = []
    if any(_ENTRY_LIST in defined and b"icffilib_describe" not in defined for defined, _ in tables):
        own.append(RUNTIME)
    has_entries = any(_ENTRY_LIST in defined for defined, _ in tables)
    if target == "cuda" and has_entries and any(any(map(_COPY.fullmatch, needed)) for _, needed in tables):
        own.append(_WRAPPED_COPIES)
    return own


def wrap_flags(objects: Iterable[Path]) -> list[str]:
    """For the linker, so that calls of the runtime reach wrapped_launches.h and wrapped_copies.cpp."""
    names = {name for path in objects for table in _symbols(path) for name in table}
    return sorted(
        {f"-Wl,--wrap={found[1].decode()}" for name in names if (found := _WRAPPED.fullmatch(name))}
    )
