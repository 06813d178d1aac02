"""What a library's objects need of icffi's own sources and of the linker, going by their symbols."""

import re
from collections.abc import Iterable
from pathlib import Path

from icffi.abi.binary import SYMBOL_TABLE, Elf
from icffi.paths import INCLUDE
from icffi.toolchain.bare import RUNTIME

_WRAPPED_WORK = str(INCLUDE / "icffi/wrapped_work.cpp")
_STREAM_WORK = re.compile(
    rb"cuda(?:Mem(?:cpy|set)|(?:Malloc\w*|Free)Async|EventRecord|StreamWaitEvent|GraphLaunch"
    rb"|Launch(?:CooperativeKernel|HostFunc))\w*"
)
_WRAPPED = re.compile(rb"__(?:wrap|real)_((?:__)?cuda\w+)")


def _symbols(path: Path) -> tuple[set[bytes], set[bytes]]:
    """Those that it defines, and those that it needs."""
    with path.open("rb") as file:
        symbols = list(Elf(file).symbols(SYMBOL_TABLE))
    return {name for name, _, at in symbols if at}, {name for name, _, at in symbols if not at}


def own_sources_for(objects: Iterable[Path], target: str) -> list[str]:
    """The sources in icffi's include folder that must be linked with these."""
    tables = list(map(_symbols, objects))
    with_header = [defined for defined, _ in tables if b"icffilib_layout" in defined]
    own = []
    if any(b"icffilib_describe" not in defined for defined in with_header):
        own.append(RUNTIME)
    if (
        target == "cuda"
        and with_header
        and any(any(map(_STREAM_WORK.fullmatch, needed)) for _, needed in tables)
    ):
        own.append(_WRAPPED_WORK)
    return own


def wrap_flags(objects: Iterable[Path]) -> list[str]:
    """For the linker, so that calls of the runtime reach wrapped_launches.h and wrapped_work.cpp."""
    names = {name for path in objects for table in _symbols(path) for name in table}
    return sorted(
        {f"-Wl,--wrap={found[1].decode()}" for name in names if (found := _WRAPPED.fullmatch(name))}
    )
