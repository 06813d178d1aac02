"""Pinned host memory: the user's arrays, and the bounded set of blocks that transfers pass through."""

from __future__ import annotations

import bisect
import math
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from icffi.errors import CudaError
from icffi.runtime import reaper
from icffi.runtime.memory import Memory, allocate
from icffi.runtime.shapes import checked_dtype, checked_shape
from icffi.runtime.stream import DeviceState, Stream, pick_stream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

BLOCK_BYTES = 16 << 20
CHUNKS = 4
MOST_BLOCKS = 16

_ranges: list[tuple[int, int]] = []  # of the user's pinned arrays, sorted
_idle_blocks: list[Block] = []
_blocks_left = threading.Semaphore(MOST_BLOCKS)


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

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            _ranges.remove(self._range)
            with suppress(CudaError):
                self._state.backend.free_pinned(self._range[0])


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
    if not _ranges or nbytes < 1 << 16:
        return False
    after = bisect.bisect(_ranges, (address, sys.maxsize))
    return any(
        start <= address and address + nbytes <= end for start, end in _ranges[max(after - 1, 0) : after]
    )


class Block:
    """BLOCK_BYTES of pinned memory, with what each device needs to use it. Never freed."""

    def __init__(self, state: DeviceState) -> None:
        self.address = _allocate(state, BLOCK_BYTES)
        self._twins: dict[DeviceState, Memory] = {}
        self._events: dict[DeviceState, list[int]] = {}

    def twin(self, state: DeviceState) -> int:
        """The address of as much device memory, idle whenever the block is."""
        if state not in self._twins:
            stream = state.side_stream("allocation")
            memory = allocate(BLOCK_BYTES, stream)
            stream.synchronize()
            self._twins[state] = memory
        return self._twins[state].address

    def events(self, state: DeviceState) -> list[int]:
        if state not in self._events:
            self._events[state] = [state.backend.create_event(False) for _ in range(CHUNKS)]
        return self._events[state]


def take_block_if_any(state: DeviceState) -> Block | None:
    try:
        return _idle_blocks.pop()
    except IndexError:
        pass
    if not _blocks_left.acquire(blocking=False):
        return None
    try:
        return Block(state)
    except BaseException:
        _blocks_left.release()
        raise


def take_block(state: DeviceState) -> Block:
    """Waits if other threads have them all."""
    while (block := take_block_if_any(state)) is None:
        time.sleep(0.0001)
    return block


give_block = _idle_blocks.append


class _Returner:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._give = give_block  # At exit, the module's names may go first.

    def __del__(self) -> None:
        self._give(self._block)


def give_block_later(block: Block, stream: Stream, also_hold: object) -> None:
    """After a failure or Ctrl-C, when the stream may still be using the block."""
    with suppress(CudaError):
        reaper.hold(stream, (_Returner(block), also_hold))
