"""Opens a built library and reads its layout and description. Starts no driver and launches nothing."""

from __future__ import annotations

import ctypes
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from icffi.abi import binary, mirror
from icffi.abi.description import Description
from icffi.errors import LoadError

MOST_DESCRIPTION_BYTES = 256 << 20

# Never emptied: a loaded library is never unloaded.
_opened: dict[tuple[int, int], SharedObject] = {}


class SharedObject:
    """The C interface of icffi/interface.h. Making one asserts the library's layout against the mirror."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path = path
        self.version = status.st_size, status.st_mtime_ns
        binary.check(path)
        # dlopen knows a library by its path as spelled, so a file that has replaced another needs a new
        # spelling.
        earlier = sum(each.path == path for each in _opened.values())
        try:
            self._dll = ctypes.CDLL(f"{path.parent}/{'./' * earlier}{path.name}")
        except OSError as error:
            raise LoadError(f"cannot load {path}: {error}") from error
        _opened[status.st_dev, status.st_ino] = self

    def read(self) -> None:
        count = ctypes.c_size_t()
        address = self._function("icffilib_layout", ctypes.c_void_p, ctypes.c_void_p)(ctypes.byref(count))
        self.layout = (ctypes.c_uint32 * count.value).from_address(address)
        self.assert_layout()
        self.description = Description(self._text("icffilib_describe"), str(self.path))

    def assert_layout(self) -> None:
        mirror.assert_layout(list(self.layout), str(self.path))

    def entry(self, name: str) -> int:
        """The address that icffilib_call takes for a kernel."""
        lookup = self.description.lookup_name(name)
        return int(self._function("icffilib_find", ctypes.c_void_p, ctypes.c_char_p)(lookup.encode()))

    def inspect(self, lookup: str, device: int) -> tuple[int, list[int]]:
        """The status, and a bare kernel's attributes or a variable's address."""
        values = (ctypes.c_int64 * 4)()
        function = self._function(
            "icffilib_inspect", ctypes.c_int, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p
        )
        return function(lookup.encode(), device, values), list(values)

    @property
    def call_address(self) -> int:
        return self._address("icffilib_call")

    @property
    def call_with_address(self) -> int:
        """0 in a library whose headers did not have it."""
        return self._address("icffilib_call_with") if hasattr(self._dll, "icffilib_call_with") else 0

    @cached_property
    def destroy_address(self) -> int:
        return self._address("icffilib_destroy")

    @property
    def last_error_address(self) -> int:
        return self._address("icffilib_last_error")

    def _address(self, name: str) -> int:
        return ctypes.cast(self._function(name, None), ctypes.c_void_p).value or 0

    def last_error(self) -> tuple[str, str]:
        """The name and the text of this thread's last failure."""
        name, text = self._text("icffilib_last_error_name"), self._text("icffilib_last_error")
        return name.decode(), text.decode("utf-8", "replace")

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        try:
            return ctypes.CFUNCTYPE(result, *parameters)((name, self._dll))
        except AttributeError as error:
            raise LoadError(f"{self.path} does not export {name}: rebuild it") from error

    def _text(self, name: str) -> bytes:
        write = self._function(name, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t)
        size = write(None, 0)
        if size > MOST_DESCRIPTION_BYTES:
            raise LoadError(
                f"{self.path} has {size} bytes of description; the limit is {MOST_DESCRIPTION_BYTES}"
            )
        text = ctypes.create_string_buffer(size + 1)
        write(text, size + 1)
        return text.value


def open_library(path: str | os.PathLike[str]) -> SharedObject:
    resolved = Path(path).resolve()
    try:
        status = resolved.stat()
    except OSError as error:
        raise LoadError(f"cannot load {path}: {error.strerror}") from error
    known = _opened.get((status.st_dev, status.st_ino))
    if known and known.version != (status.st_size, status.st_mtime_ns):
        raise LoadError(
            f"{path} was overwritten in place while this process had it loaded. Restart the process, and "
            "write a new file and rename it over the old one, as icffi.build does."
        )
    library = known or SharedObject(resolved, status)
    library.read()
    return library
