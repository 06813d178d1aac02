"""From sources or a built file to a Library."""

from __future__ import annotations

import os
from typing import Unpack

from icffi import paths
from icffi.abi.shared_object import open_library
from icffi.errors import ArgumentTypeError, ArgumentValueError, LoadError
from icffi.launch.library import Library, library_over
from icffi.launch.library_files import cached_file

# The import makes a Library picklable, and stored pickles look for that function here.
from icffi.launch.pickling import load_bytes as load_bytes
from icffi.runtime.targets import running_target
from icffi.toolchain.builder import library_for
from icffi.toolchain.options import BuildOptions, Source, StrPath, is_built, resolve


def load(
    source: Source,
    *,
    expect: StrPath | None = None,
    host_arrays: bool = True,
    **options: Unpack[BuildOptions],
) -> Library:
    """Opens a built library, or first builds what is stale in a folder, a .cu file or a list of them.

    `expect` names a lock file that the library must be compatible with. With `host_arrays=False`, its kernels
    refuse host arrays and do not stage them. The other keywords are icffi.build's.
    """
    if not isinstance(host_arrays, bool):
        raise ArgumentTypeError(f"host_arrays must be True or False, got {host_arrays!r}")
    request = None
    if not is_built(source):
        request = resolve(source, options, running_target)
        source = library_for(request)
    elif ignored := [name for name, value in options.items() if value is not None and name != "target"]:
        raise ArgumentTypeError(f"{source} is already built, so {ignored[0]}= cannot apply: load its sources")
    assert isinstance(source, str | os.PathLike)
    shared_object = open_library(source)
    built_for = shared_object.description.target
    if options.get("target") not in (None, built_for):
        raise LoadError(f"{source} was built for the {built_for} target, not for {options['target']}")
    if expect is not None:
        from icffi.abi.lock import assert_compatible

        assert_compatible(shared_object.description, expect)
    library = library_over(shared_object, host_arrays)
    library._request = request or library._request
    return library


def load_builtin() -> Library:
    """A wheel has the reference kernels built for cuda; otherwise they are built like any folder."""
    built = paths.KERNELS / "builtin.so"
    return load(built if not paths.IN_CHECKOUT and running_target() == "cuda" else paths.KERNELS)


def load_source(text: str, *, host_arrays: bool = True, **options: Unpack[BuildOptions]) -> Library:
    """Compiles a string as if it were a .cu file. New text gives a new library."""
    if not isinstance(text, str):
        raise ArgumentTypeError(f"load_source takes the text of a .cu file, got {type(text).__name__}")
    try:
        content = text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise ArgumentValueError(
            f"line {line} of the text holds undecoded bytes: read its file with the right encoding"
        ) from None
    return load(cached_file("sources", content, ".cu"), host_arrays=host_arrays, **options)
