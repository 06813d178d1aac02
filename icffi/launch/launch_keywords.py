# cython: annotation_typing=False, infer_types=True
"""Reads a call's geometry and stream, from its launch keywords or its LaunchParams."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.buffer import Py_buffer, PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cython.cimports.icffi.abi.c_types import LaunchParamsPointer
from cython.cimports.icffi.runtime.stream import handle_of

from icffi.abi.scalars import as_integer, shown
from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.launch.call import Call
from icffi.runtime.backend import TARGETS
from icffi.runtime.stream import Scope, Stream

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.launch_keywords import ArgumentsPointer


def integer_option(value: Any, what: str) -> int:
    try:
        return as_integer(value)
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{what} {error}") from None


def read_extent(value: Any, what: str, extent: Any) -> int:
    sizes = value if type(value) is tuple else tuple(value) if isinstance(value, list | tuple) else (value,)
    if not 1 <= len(sizes) <= 3:
        raise ArgumentValueError(f"{what} takes one to three sizes, got {len(sizes)}")
    extent[1] = extent[2] = 1
    for axis in range(len(sizes)):
        size = sizes[axis]
        if type(size) is not int:
            size = integer_option(size, what)
        if not 1 <= size <= 0x7FFFFFFF:
            raise ArgumentValueError(f"{what} takes sizes from 1 to 2147483647, got {shown(size)}")
        extent[axis] = size
    return 0


def read_geometry(arguments: ArgumentsPointer, params: LaunchParamsPointer) -> int:
    if arguments.params:
        if arguments.grid or arguments.block or arguments.shared_mem or arguments.stream:
            raise ArgumentTypeError("takes a LaunchParams or launch keywords, not both")
        buffer = cython.declare(Py_buffer)
        PyObject_GetBuffer(cython.cast(object, arguments.params), cython.address(buffer), PyBUF_SIMPLE)
        params[0] = cython.cast(LaunchParamsPointer, buffer.buf)[0]
        PyBuffer_Release(cython.address(buffer))
    if arguments.grid:
        read_extent(cython.cast(object, arguments.grid), "grid", cython.address(params.grid_x))
    if arguments.block:
        read_extent(cython.cast(object, arguments.block), "block", cython.address(params.block_x))
    shared: Any = (
        cython.cast(object, arguments.shared_mem) if arguments.shared_mem else params.shared_mem_bytes
    )
    if type(shared) is not int:
        shared = integer_option(shared, "shared_mem")
    if not 0 <= shared <= 1 << 24:
        raise ArgumentValueError(f"shared_mem takes 0 to the device's limit for a block, got {shown(shared)}")
    params.shared_mem_bytes = shared
    # Checked here, and not only by icffi::launch, so that a wrapper that uses <<<>>> is covered too.
    if params.grid_x > 0x7FFFFFFF or params.grid_y > 65535 or params.grid_z > 65535:
        raise ArgumentValueError(
            f"grid {(params.grid_x, params.grid_y, params.grid_z)} is past the limit of (2147483647, "
            "65535, 65535)"
        )
    if (
        params.block_z > 64
        or cython.cast(cython.double, params.block_x) * params.block_y * params.block_z > 1024
    ):
        raise ArgumentValueError(
            f"block {(params.block_x, params.block_y, params.block_z)} is past the limit of 1024 threads, "
            "64 along z"
        )
    return 0


def choose_stream(call: Call, arguments: ArgumentsPointer, scope: Scope | None) -> int:
    given: Any = None if scope is None else scope.stream
    if arguments.stream:
        given = cython.cast(object, arguments.stream)
    elif arguments.params:
        given = cython.cast(cython.size_t, cython.cast(LaunchParamsPointer, call.frame).stream)
    # In a recording, a framework's current stream matters only when the pipeline runs.
    call.is_stream_chosen = given is not None or (scope is not None and scope.recorder() is not None)
    if type(given) is Stream:
        own = given
        if own.state.kind != call.wrapper.kind:
            raise ArgumentValueError(
                f"runs on the {TARGETS[call.wrapper.kind]} target, but the stream is on {own.state}"
            )
        call.stream, call.handle, call.device = own, own.handle, own.state.index
    elif given is not None:
        call.handle = handle_of(given)
    return 0
