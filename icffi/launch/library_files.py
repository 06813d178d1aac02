"""The bytes of loaded libraries, and files in the cache for bytes that came without one."""

import ctypes
import mmap
import os
from contextlib import suppress
from ctypes import c_int, c_size_t, c_ssize_t, c_void_p
from hashlib import blake2b

from icffi.abi.shared_object import SharedObject
from icffi.errors import BuildError, LoadError
from icffi.toolchain import cache, eviction
from icffi.toolchain.options import StrPath

_mapped: dict[SharedObject, tuple[int, int]] = {}  # the address and size of each one's file
_mmap = ctypes.CFUNCTYPE(c_ssize_t, c_void_p, c_size_t, c_int, c_int, c_int, c_ssize_t)(
    ("mmap", ctypes.CDLL(None))
)


def map_file(shared_object: SharedObject) -> None:
    """Keeps the file readable after a rebuild or an uninstall. Python's mmap would also hold a descriptor."""
    if shared_object in _mapped:
        return
    with suppress(OSError), open(shared_object.path, "rb") as file:
        status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) == shared_object.version:
            eviction.keep_while_mapped(file.fileno())
            address = _mmap(None, status.st_size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)
            if address != -1:
                _mapped[shared_object] = address, status.st_size


def content_of(shared_object: SharedObject) -> bytes:
    if shared_object not in _mapped:
        raise LoadError(
            f"{shared_object.path} was replaced or removed while it was being loaded: load it again"
        )
    return ctypes.string_at(*_mapped[shared_object])


def digest(content: bytes) -> str:
    return blake2b(content, digest_size=16).hexdigest()


def cached_file(folder: str, content: bytes, suffix: str) -> StrPath:
    try:
        path = cache.make_folder(folder) / f"{digest(content)}{suffix}"
        eviction.note_use(path)
        if not path.exists() or path.read_bytes() != content:
            eviction.trim(cache.cache_dir())
            cache.write_atomically(path, content)
    except OSError as error:
        raise BuildError(f"cannot write to the cache: {error}. Set ICFFI_CACHE") from error
    return path
