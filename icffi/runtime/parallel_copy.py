# cython: annotation_typing=False, infer_types=True
# distutils: extra_compile_args = -fopenmp
# distutils: extra_link_args = -fopenmp
"""memcpy on several cores: one core moves far less than the bus."""

from __future__ import annotations

import os
from time import monotonic
from typing import TYPE_CHECKING

import cython
from cython.cimports.icffi.abi.c_types import Address
from cython.cimports.libc.string import memcpy
from cython.parallel import prange

if TYPE_CHECKING:
    from cython.cimports.icffi.runtime.parallel_copy import finish_stores, prefetch, store_past_cache

_threads = min(8, len(os.sched_getaffinity(0)))
_alone_until = 0.0


def copy_past_cache(destination: int, source: int, nbytes: int) -> int:
    """Copies whole cache lines to an aligned destination, and returns how many bytes those were."""
    done = 0 if destination % 16 else nbytes // 64 * 64
    for line in range(0, done, 64):
        prefetch(source + line + 2048)
        for part in range(0, 64, 16):
            store_past_cache(destination + line + part, source + line + part)
    finish_stores()
    return done


def copy_piece(destination: int, source: int, nbytes: int, skips_cache: bool) -> None:
    done = copy_past_cache(destination, source, nbytes) if skips_cache else 0
    memcpy(cython.cast(Address, destination + done), cython.cast(Address, source + done), nbytes - done)


def copy(destination: int, source: int, nbytes: int, skips_cache: bool) -> int:
    """Returns how many threads it used."""
    global _alone_until
    started = monotonic()
    if started < _alone_until:
        with cython.nogil:
            copy_piece(destination, source, nbytes, skips_cache)
        return 1
    pieces = _threads
    # Whole cache lines, and always the same team: OpenMP ends the threads that a smaller one leaves out.
    size = (nbytes // pieces + 64) // 64 * 64
    for piece in prange(pieces, nogil=True, num_threads=_threads, schedule="static"):
        start = min(cython.cast(cython.size_t, piece) * size, nbytes)
        copy_piece(destination + start, source + start, min(size, nbytes - start), skips_cache)
    # The team waits for its last thread. If the cores are busy, as they are for a while after NumPy's matmul,
    # that takes a whole time slice for each copy.
    ended = monotonic()
    if ended - started > 1e-3 + nbytes / (3e8 * pieces):
        _alone_until = ended + min(16 * (ended - started), 0.25)
    return pieces
