# cython: annotation_typing=False, infer_types=True
"""The slots that existing CUDA needs: `threads`, structs with no listed fields, and texture objects."""

from __future__ import annotations

import ctypes
from typing import Any

import cython
import numpy as np
from cython.cimports.icffi.abi.c_types import Bytes, Extents
from cython.cimports.icffi.launch.value_slots import put_quickly
from cython.cimports.icffi.runtime.host_reads import wait_until_valid
from cython.cimports.libc.string import memcpy, memset

from icffi.abi import scalars
from icffi.errors import AbiError, ArgumentTypeError, ArgumentValueError
from icffi.launch.call import Call, Lasting, Slot, Wrapper
from icffi.launch.value_slots import IntegerSlot

MOST_THREADS = 1 << 62


def thread_count(value: Any) -> int:
    count = value if type(value) is int else scalars.as_integer(value)
    if not 0 <= count <= MOST_THREADS:
        raise scalars.out_of_range(count, 0, MOST_THREADS)
    return cython.cast(cython.longlong, count)


def encoded(slot: Slot, value: Any, kind: int) -> bytes:
    """The bytes that a slot of plain data gives a value, outside any call."""
    call, data = Call.__new__(Call), bytearray(slot.size)
    call.wrapper = Wrapper.__new__(Wrapper)
    call.wrapper.kind = kind
    slot.fill(value, cython.cast(Bytes, data), call)
    return bytes(data)


class ThreadsSlot(Slot):
    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        sizes = cython.cast(Extents, at)
        sizes[1] = sizes[2] = sizes[3] = 1  # The last is the number of axes.
        if value is None:
            memset(at, 0, self.size)
        elif type(value) is int or not isinstance(value, (tuple, list)):
            sizes[0] = thread_count(value)
        else:
            given = tuple(value)
            if not 1 <= len(given) <= 3:
                raise ArgumentValueError(f"takes one to three sizes, got {len(given)}")
            for axis in range(len(given)):
                sizes[axis] = thread_count(given[axis])
            sizes[3] = len(given)
        return 0


class UnlistedSlot(Slot):
    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if isinstance(value, (np.void, np.ndarray)) and not value.dtype.hasobject:
            if isinstance(value, np.ndarray):
                wait_until_valid(value, call.wrapper.kind)
            data = value.tobytes()
        elif isinstance(value, (ctypes.Structure, ctypes.Union, ctypes.Array)):
            data = bytes(value)
        else:
            raise ArgumentTypeError(
                f"takes a ctypes.Structure or a NumPy record of {self.size} bytes, got "
                f"{scalars.shown(value)}. To pass a dict, list its fields with ICFFI_STRUCT"
            )
        if len(data) != self.size:
            raise AbiError(f"is a {self.type.name}, which is {self.size} bytes in C++ but {len(data)} here")
        memcpy(at, cython.cast(Bytes, data), self.size)
        return 0


class TextureSlot(IntegerSlot):
    """A uint64_t, which is also what cudaTextureObject_t and cudaSurfaceObject_t are."""

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if put_quickly(self, value, at):
            return 0
        handle = None if isinstance(value, (int, np.integer)) else scalars.texture_handle(value)
        if handle is not None:
            call.keep(Lasting(value))
        return IntegerSlot.fill(self, value if handle is None else handle, at, call)
