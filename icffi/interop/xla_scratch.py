# cython: annotation_typing=False, infer_types=True
"""Serves a wrapper's Scratch from XLA's allocator, which by default holds most of the device's memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cython
from cython.cimports.icffi.abi.c_types import Address
from cython.cimports.icffi.interop.xla_types import (
    CallFramePointer,
    ErrorDisposal,
    MemoryRequest,
    MemoryReturn,
)
from cython.cimports.icffi.launch.scratch import DECLINES

if TYPE_CHECKING:
    from cython.cimports.icffi.interop.xla_scratch import MOST_LIVE, XlaScratchPointer


def start_scratch(hook: XlaScratchPointer, frame: CallFramePointer) -> None:
    hook.allocate, hook.release, hook.frame, hook.count = allocate, release, frame, 0


def failed(hook: XlaScratchPointer, error: Address) -> bool:
    if not error:
        return False
    disposal = cython.declare(ErrorDisposal)
    disposal.struct_size, disposal.extensions, disposal.error = (
        cython.sizeof(ErrorDisposal),
        cython.NULL,
        error,
    )
    hook.frame.api.destroy_error(cython.address(disposal))
    return True


def allocate(hook: XlaScratchPointer, nbytes: int, stream: int) -> int:
    request = cython.declare(MemoryRequest)
    request.struct_size, request.extensions = cython.sizeof(MemoryRequest), cython.NULL
    # XLA refuses to promise more than 16 bytes, though its allocators align to 256.
    request.context, request.size, request.alignment = hook.frame.context, nbytes, 16
    if hook.count == MOST_LIVE or failed(hook, hook.frame.api.allocate(cython.address(request))):
        return cython.cast(cython.size_t, DECLINES)
    block = cython.address(hook.live[hook.count])
    block.struct_size, block.extensions = cython.sizeof(MemoryReturn), cython.NULL
    block.context, block.size, block.data = hook.frame.context, nbytes, request.data
    hook.count += 1
    if request.data % 256:
        release(hook, request.data, stream)
        return cython.cast(cython.size_t, DECLINES)
    return cython.cast(cython.size_t, request.data)


def release(hook: XlaScratchPointer, address: int, stream: int) -> None:
    for index in range(hook.count):
        if hook.live[index].data == address:
            failed(hook, hook.frame.api.free(cython.address(hook.live[index])))
            hook.count -= 1
            hook.live[index] = hook.live[hook.count]
            return
