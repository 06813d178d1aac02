# cython: annotation_typing=False, infer_types=True
"""Serves a wrapper's Scratch from torch's or CuPy's allocator, whose cache may hold all free memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.icffi.abi.c_types import Borrowed
from cython.cimports.icffi.runtime.current_streams import TORCH
from cython.cimports.icffi.runtime.driver_queries import is_capturing
from cython.cimports.icffi.runtime.process import raise_later

from icffi.errors import Error
from icffi.launch.allocators import Allocator

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.scratch import DECLINES, ScratchHookPointer

OUTLIVED = "a Scratch outlived its wrapper's call: keep memory that lasts longer in a Handle, with cudaMalloc"
_abandoned: list[Any] = []


def start_hook(hook: ScratchHookPointer, allocator: Borrowed, kind: int, device: int) -> None:
    hook.allocate, hook.release, hook.allocator, hook.arrays = allocate, release, allocator, cython.NULL
    hook.kind, hook.device, hook.live = kind, device, 0


def end_hook(hook: ScratchHookPointer) -> Any:
    """Returns the arrays that must live until their library's stream has been made to wait for the call."""
    arrays = cython.cast(object, hook.arrays)
    Py_DECREF(arrays)
    if hook.live:
        _abandoned.append(arrays)  # The wrapper still has their addresses.
        raise Error(OUTLIVED)
    return arrays


def is_current(hook: ScratchHookPointer, stream: int) -> bool:
    allocator = cython.cast(Allocator, hook.allocator)
    assert allocator.streams is not None
    return allocator.streams.get(hook.kind, hook.device) == stream


def declines(hook: ScratchHookPointer, stream: int) -> bool:
    """Only torch's allocator keeps memory for a graph, and only for its own. In any other graph, a pipeline's
    included, the library's pool makes the Scratch an allocation of the graph itself."""
    streams = cython.cast(Allocator, hook.allocator).streams
    assert streams is not None
    return is_capturing(stream) and not (streams.bit == TORCH and is_current(hook, stream))


def allocate(hook: ScratchHookPointer, nbytes: int, stream: int) -> int:
    try:
        if declines(hook, stream):
            return cython.cast(cython.size_t, DECLINES)
        array = cython.cast(Allocator, hook.allocator).new((nbytes,), "uint8", hook.device, None)
        address = cython.cast(Allocator, hook.allocator).address_of(array)
        if not hook.arrays:
            arrays: dict[int, Any] = {}
            Py_INCREF(arrays)
            hook.arrays = cython.cast(Borrowed, arrays)
        cython.cast(dict, hook.arrays)[address] = array
        hook.live += 1
    except Exception:  # Each library has its own for "out of memory". The wrapper may do without.
        return 0
    except BaseException as interrupt:
        raise_later(interrupt)
        return 0
    return address


def release(hook: ScratchHookPointer, address: int, stream: int) -> None:
    if hook.arrays and address in cython.cast(dict, hook.arrays):  # Else it outlived an earlier call.
        hook.live -= 1
        if is_current(hook, stream):
            del cython.cast(dict, hook.arrays)[address]
