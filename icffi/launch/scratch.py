# cython: annotation_typing=False, infer_types=True
"""Serves a wrapper's Scratch from torch's or CuPy's allocator, whose cache may hold all free memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.icffi.abi.c_types import Borrowed
from cython.cimports.icffi.runtime.process import raise_later

from icffi.launch.allocators import Allocator

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.scratch import DECLINES, ScratchHookPointer


def start_hook(
    hook: ScratchHookPointer, allocator: Borrowed, kind: int, device: int, is_recorded: bool
) -> None:
    hook.allocate, hook.release, hook.allocator, hook.arrays = allocate, release, allocator, cython.NULL
    hook.kind, hook.device, hook.is_recorded = kind, device, is_recorded


def end_hook(hook: ScratchHookPointer) -> Any:
    """Returns the arrays that must live until their library's stream has been made to wait for the call."""
    arrays = cython.cast(object, hook.arrays)
    Py_DECREF(arrays)
    return arrays


def is_current(hook: ScratchHookPointer, stream: int) -> bool:
    allocator = cython.cast(Allocator, hook.allocator)
    assert allocator.streams is not None
    return allocator.streams.get(hook.kind, hook.device) == stream


def allocate(hook: ScratchHookPointer, nbytes: int, stream: int) -> int:
    try:
        # A pipeline's graph shares one block among its calls' Scratches, where arrays would have to add up.
        if hook.is_recorded and not is_current(hook, stream):
            return cython.cast(cython.size_t, DECLINES)
        array = cython.cast(Allocator, hook.allocator).new((nbytes,), "uint8", hook.device, None)
        address = cython.cast(Allocator, hook.allocator).address_of(array)
        if not hook.arrays:
            arrays: dict[int, Any] = {}
            Py_INCREF(arrays)
            hook.arrays = cython.cast(Borrowed, arrays)
        cython.cast(dict, hook.arrays)[address] = array
    except Exception:  # Each library has its own for "out of memory". The wrapper may do without.
        return 0
    except BaseException as interrupt:
        raise_later(interrupt)
        return 0
    return address


def release(hook: ScratchHookPointer, address: int, stream: int) -> None:
    if is_current(hook, stream):
        del cython.cast(dict, hook.arrays)[address]
