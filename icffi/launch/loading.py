"""From sources, a built file or bytes to a Library."""

from __future__ import annotations

import ctypes
import mmap
import os
from contextlib import suppress
from ctypes import c_int, c_size_t, c_ssize_t, c_void_p
from hashlib import blake2b
from typing import Unpack

from icffi import paths
from icffi.abi.shared_object import SharedObject, open_library
from icffi.errors import ArgumentTypeError, ArgumentValueError, BuildError, LoadError
from icffi.launch.library import Library
from icffi.runtime.backend import running_target
from icffi.toolchain import cache, eviction
from icffi.toolchain.builder import library_for
from icffi.toolchain.options import BuildOptions, Source, StrPath, is_built, resolve

_libraries: dict[tuple[SharedObject, bool], Library] = {}
_files: dict[Library, tuple[int, int]] = {}  # the address and size of each one's mapped file
_by_content: dict[tuple[str, bool], Library] = {}
_mmap = ctypes.CFUNCTYPE(c_ssize_t, c_void_p, c_size_t, c_int, c_int, c_int, c_ssize_t)(
    ("mmap", ctypes.CDLL(None))
)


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
    key = shared_object, host_arrays
    if key not in _libraries:
        library = Library(*key)
        _map_file(library, shared_object)
        _libraries.setdefault(key, library)
    _libraries[key]._request = request or _libraries[key]._request
    return _libraries[key]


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
    return load(_cached_file("sources", content, ".cu"), host_arrays=host_arrays, **options)


def load_bytes(content: bytes, host_arrays: bool = True) -> Library:
    """Unpickles a Library. The same bytes give the same one, and one sent from here comes back as itself."""
    key = _digest(content), host_arrays
    if key not in _by_content:
        _by_content.setdefault(key, load(_cached_file("received", content, ".so"), host_arrays=host_arrays))
    return _by_content[key]


def content_of(library: Library, host_arrays: bool) -> bytes:
    if library not in _files:
        raise LoadError(f"{library.path} was replaced or removed while it was being loaded: load it again")
    content = ctypes.string_at(*_files[library])
    _by_content[_digest(content), host_arrays] = library
    return content


def _map_file(library: Library, shared_object: SharedObject) -> None:
    """Keeps the file readable after a rebuild or an uninstall. Python's mmap would also hold a descriptor."""
    with suppress(OSError), open(shared_object.path, "rb") as file:
        status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) == shared_object.version:
            eviction.keep_while_mapped(file.fileno())
            address = _mmap(None, status.st_size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)
            if address != -1:
                _files[library] = address, status.st_size


def _digest(content: bytes) -> str:
    return blake2b(content, digest_size=16).hexdigest()


def _cached_file(folder: str, content: bytes, suffix: str) -> StrPath:
    try:
        path = cache.make_folder(folder) / f"{_digest(content)}{suffix}"
        eviction.note_use(path)
        if not path.exists() or path.read_bytes() != content:
            eviction.trim(cache.cache_dir())
            cache.write_atomically(path, content)
    except OSError as error:
        raise BuildError(f"cannot write to the cache: {error}. Set ICFFI_CACHE") from error
    return path
