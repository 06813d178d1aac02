# cython: annotation_typing=False, infer_types=True
# distutils: extra_compile_args = -fopenmp
# distutils: extra_link_args = -fopenmp
"""memcpy on several cores: one core moves far less than the bus."""

from __future__ import annotations

import os

import cython
from cython.cimports.icffi.abi.c_types import Address
from cython.cimports.libc.string import memcpy
from cython.parallel import prange

_threads = min(8, len(os.sched_getaffinity(0)))


def copy(destination: int, source: int, nbytes: int) -> None:
    pieces = _threads
    # Whole cache lines, and always the same team: OpenMP ends the threads that a smaller one leaves out.
    size = (nbytes // pieces + 64) // 64 * 64
    for piece in prange(pieces, nogil=True, num_threads=_threads, schedule="static"):
        start = min(cython.cast(cython.size_t, piece) * size, nbytes)
        memcpy(
            cython.cast(Address, destination + start),
            cython.cast(Address, source + start),
            min(size, nbytes - start),
        )
