# cython: annotation_typing=False, infer_types=True
"""Pinned host memory: the user's arrays, and the bounded set of blocks that transfers pass through."""

from __future__ import annotations

import bisect
import math
import sys
import time
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.icffi.abi.c_types import Address
from cython.cimports.icffi.runtime.current_streams import CUPY, TORCH, streams_of
from cython.cimports.icffi.runtime.driver_queries import is_page_locked, refuse_after_fork
from cython.cimports.icffi.runtime.parallel_copy import POISON
from cython.cimports.icffi.runtime.process import Py_IsInitialized, raise_later
from cython.cimports.libc.string import memset

from icffi.errors import CudaError
from icffi.runtime import reaper
from icffi.runtime.memory import Memory, allocate
from icffi.runtime.shapes import checked_dtype, checked_shape
from icffi.runtime.stream import DeviceState, Stream, pick_stream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

BLOCK_BYTES = 16 << 20
OUTPUT_BYTES = 2 << 20
CHUNKS = 4
MOST_BLOCKS = 14

_ranges: list[tuple[int, int]] = []  # of the user's pinned arrays, sorted
_idle_blocks: list[Block] = []
_blocks_left = MOST_BLOCKS


def _allocate(state: DeviceState, nbytes: int) -> int:
    address = state.backend.allocate_pinned(nbytes)
    if not address:
        raise CudaError(
            f"out of pinned host memory: asked for {nbytes:,} bytes", 2, "CUDA_ERROR_OUT_OF_MEMORY"
        )
    return address


class _PinnedBytes:
    def __init__(self, state: DeviceState, address: int, nbytes: int) -> None:
        self._state = state
        self._range = address, address + nbytes
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": "|u1",
            "shape": (nbytes,),
        }
        bisect.insort(_ranges, self._range)

    def __del__(self) -> None:
        if Py_IsInitialized():
            _ranges.remove(self._range)
            try:
                self._state.backend.free_pinned(self._range[0])
            except BaseException as interrupt:  # while it waited for a lock
                raise_later(interrupt)


def pinned(shape: Any, dtype: DTypeLike = "float32", *, target: str | None = None) -> NDArray[Any]:
    """An uninitialised NumPy array in pinned memory, which the device reads and writes with no staging
    copy."""
    item = checked_dtype(dtype)
    extents = checked_shape(shape, item.itemsize)
    nbytes = math.prod(extents) * item.itemsize
    if not nbytes:
        return np.empty(extents, item)
    state = pick_stream(None, None, target).state
    return np.asarray(_PinnedBytes(state, _allocate(state, nbytes), nbytes)).view(item).reshape(extents)


def is_pinned(address: int, nbytes: int) -> bool:
    """Whether the range lies in an array from `pinned` that is worth a transfer of its own."""
    return bool(_ranges) and nbytes >= 1 << 16 and is_own(address, nbytes)


def is_own(address: int, nbytes: int) -> bool:
    after = bisect.bisect(_ranges, (address, sys.maxsize))
    return after > 0 and address + nbytes <= _ranges[after - 1][1]


def wait_for_queued_copies(address: int, stream: Stream) -> int:
    """Before the host touches memory that a queued copy may be using, such as torch's `non_blocking` one."""
    state = stream.state
    if state.is_asynchronous and is_page_locked(address):
        handles = streams_of(TORCH | CUPY, state.index)
        # icffi's own copies have ended, so one job's upload need not wait for another's kernel.
        if not stream.is_durable or not is_own(address, 1):
            handles.append(stream.handle)
        for handle in set(handles):
            if state.backend.runs_work(handle):
                state.backend.wait_for_stream(handle, math.inf)
    return 0


class Block:
    """BLOCK_BYTES of pinned memory, with what each device needs to use it. Never freed.

    OUTPUT_BYTES follow at `outputs`, which kernels write directly. They hold POISON between calls, so an
    element that a kernel skips has nothing of an earlier call's.
    """

    def __init__(self, state: DeviceState) -> None:
        self.address = _allocate(state, BLOCK_BYTES + OUTPUT_BYTES)
        self.outputs = self.address + BLOCK_BYTES
        self.dirty_outputs = OUTPUT_BYTES
        self.twins: dict[DeviceState, Memory] = {}
        self.events_of: dict[DeviceState, list[int]] = {}

    def twin(self, state: DeviceState) -> int:
        """The address of BLOCK_BYTES of device memory, idle whenever the block is."""
        memory: Memory | None = self.twins.get(state)
        if memory is None:
            stream = state.side_stream("allocation")
            memory = allocate(BLOCK_BYTES, stream)
            state.backend.wait_for_stream(stream.handle, math.inf)
            self.twins[state] = memory
        return memory.address

    def events(self, state: DeviceState) -> list[int]:
        if state not in self.events_of:
            self.events_of[state] = [state.backend.create_event(False) for _ in range(CHUNKS)]
        return self.events_of[state]


def take_block_if_any(state: DeviceState) -> Block | None:
    global _blocks_left
    refuse_after_fork()  # A child shares pinned memory with its parent.
    if _idle_blocks:
        block = _idle_blocks.pop()
    elif not _blocks_left:
        return None
    else:
        _blocks_left -= 1
        try:
            block = Block(state)
        except BaseException:
            _blocks_left += 1
            raise
    memset(cython.cast(Address, block.outputs), POISON, block.dirty_outputs)
    block.dirty_outputs = 0
    return block


def take_block(state: DeviceState) -> Block:
    """Waits if other threads have them all."""
    while (block := take_block_if_any(state)) is None:
        time.sleep(0.0001)
    return block


def give_block(block: Block) -> int:
    _idle_blocks.append(block)
    return 0


class Returner:
    def __init__(self, block: Block) -> None:
        self.block = block

    def __del__(self) -> None:
        give_block(self.block)


def give_block_later(block: Block, stream: Stream, also_hold: object) -> int:
    """After a failure or Ctrl-C, when the stream may still be using the block."""
    try:  # noqa: SIM105  # suppress() is bytecode, which a second Ctrl-C could interrupt.
        reaper.hold(stream, (Returner(block), also_hold))
    except CudaError:
        pass
    return 0
