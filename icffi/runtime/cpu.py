# cython: annotation_typing=False
"""The cpu target's backend: memory is the host's, and work has ended when its call returns."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import platform
import time
from collections.abc import Callable

import numpy as np

from icffi.runtime.backend import Properties
from icffi.runtime.graph import Graph

# ICFFI_CPU_CAPTURING_STREAM in the headers: work put on it is checked but does not run.
_CAPTURING_STREAM = 2**64 - 1
_ALIGNMENT = 256

# The process's own symbols, so that a preloaded AddressSanitizer sees each allocation at its exact size.
_libc = ctypes.CDLL(None)
_libc.posix_memalign.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]
_libc.msync.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class CpuBackend:
    is_asynchronous = False

    def __init__(self) -> None:
        self._handles = itertools.count(mmap.PAGESIZE)
        self._recorded_at: dict[int, float] = {}
        self._sizes: dict[int, int] = {}
        self._memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE

    def properties(self) -> Properties:
        cores = len(os.sched_getaffinity(0))
        return Properties(f"{platform.machine()} CPU", (0, 0), cores, self._memory, 32 << 20)

    def free_memory(self) -> int:
        return os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE

    def used_memory(self) -> int:
        return sum(self._sizes.copy().values())

    def make_current(self) -> int:
        return 0

    def allocate(self, nbytes: int, stream: int) -> int:
        if address := self.allocate_pinned(nbytes):
            self._sizes[address] = nbytes
        return address

    def free(self, address: int, stream: int) -> None:
        del self._sizes[address]
        _libc.free(address)

    def allocate_pinned(self, nbytes: int) -> int:
        address = ctypes.c_size_t()
        # Linux may promise more than there is, and then kill the process for touching it.
        if nbytes > self._memory or _libc.posix_memalign(ctypes.byref(address), _ALIGNMENT, nbytes):
            return 0
        # Fresh pages are zeros, which would hide a read of memory that nothing wrote. This is NaN and -1.
        ctypes.memset(address.value, 0xFF, nbytes)
        return address.value

    def free_pinned(self, address: int) -> None:
        _libc.free(address)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        if stream != _CAPTURING_STREAM:
            ctypes.memmove(destination, source, nbytes)

    def set_words(self, address: int, value: int, width: int, count: int, stream: int) -> None:
        if stream != _CAPTURING_STREAM:
            memory = memoryview((ctypes.c_char * (width * count)).from_address(address))
            np.frombuffer(memory, f"u{width}")[:] = value

    def create_stream(self, priority: int) -> int:
        return next(self._handles)

    def stream_id(self, stream: int) -> int:
        return stream

    def is_capturing(self, stream: int) -> bool:
        return False

    def create_event(self, timing: bool) -> int:
        return next(self._handles)

    def destroy_event(self, event: int) -> None:
        self._recorded_at.pop(event, None)

    def record(self, event: int, stream: int) -> None:
        self._recorded_at[event] = time.perf_counter()

    def milliseconds_between(self, start: int, end: int) -> float:
        return 1000 * (self._recorded_at[end] - self._recorded_at[start])

    def rehearse(self, stream: int, enqueue: Callable[[int], None]) -> None:
        enqueue(_CAPTURING_STREAM)

    def capture(self, stream: int, enqueue: Callable[[int], None]) -> Graph:
        self.rehearse(stream, enqueue)
        return Graph()

    def _is_true(self, *_: float) -> bool:
        return True

    def _nothing_to_do(self, *_: int) -> None:
        pass

    wait_for_stream = wait_for_event = runs_work = _is_true
    restore = synchronize = destroy_stream = _nothing_to_do
    follow_event = follow_all_streams = hold_back_all_streams = _nothing_to_do


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def open_device(index: int) -> CpuBackend:
    return CpuBackend()


def device_of(address: int, nbytes: int) -> int:
    # msync fails on a range with an unmapped page, and MS_ASYNC (1) does nothing else.
    into_page = address % mmap.PAGESIZE
    return -1 if _libc.msync(address - into_page, nbytes + into_page, 1) else 0
