"""Checks on a library for a test suite or CI. None needs a GPU."""

import os
from typing import Protocol, Unpack

from icffi.abi.description import Description
from icffi.abi.lock import assert_compatible
from icffi.abi.shared_object import open_library
from icffi.toolchain.builder import cached_build
from icffi.toolchain.options import BuildOptions, Source, StrPath, is_built


class Loaded(Protocol):
    @property
    def description(self) -> Description: ...


def describe(lib: Loaded | Source, **options: Unpack[BuildOptions]) -> Description:
    """What a loaded library, a .so or sources say of themselves. Sources are built with the options."""
    if hasattr(lib, "description"):
        return lib.description
    if isinstance(lib, str | os.PathLike) and is_built(lib):
        return open_library(lib).description
    return open_library(cached_build(lib, **options)).description


def assert_abi(lib: Loaded | Source, path: StrPath, **options: Unpack[BuildOptions]) -> None:
    """Raise AbiError, listing the breaking changes, unless the library still fits the lock file at `path`."""
    __tracebackhide__ = True  # pytest then points at the caller
    assert_compatible(describe(lib, **options), path)
