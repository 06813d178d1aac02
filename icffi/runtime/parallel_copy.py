# cython: annotation_typing=False, infer_types=True
"""memcpy on several cores: one core moves far less than the bus.

The threads are icffi's own. OpenMP's would be shared with torch, and would hang it in a forked child.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import cython
from cython.cimports.icffi.abi.c_types import Address
from cython.cimports.icffi.runtime.process import seconds
from cython.cimports.libc.string import memcpy, memset

if TYPE_CHECKING:
    from cython.cimports.icffi.runtime.parallel_copy import (
        IDLE,
        MOST_THREADS,
        PAST_CACHE,
        PLAINLY,
        POISON,
        READY,
        TAKEN,
        THEN_POISON,
        PiecePointer,
        Way,
        _pieces,
        atomic_get,
        atomic_set,
        atomic_swap,
        finish_stores,
        prefetch,
        pthread_create,
        relax,
        sched_yield,
        sleep_while,
        store_past_cache,
        wake_all,
    )

_threads = _is_in_use = _has_sleepers = 0


def copy_past_cache(destination: int, source: int, nbytes: int) -> int:
    """Copies whole cache lines to an aligned destination, and returns how many bytes those were."""
    done = 0 if destination % 16 else nbytes // 64 * 64
    for line in range(0, done, 64):
        prefetch(source + line + 2048)
        for part in range(0, 64, 16):
            store_past_cache(destination + line + part, source + line + part)
    finish_stores()
    return done


def copy_alone(destination: int, source: int, nbytes: int, way: Way) -> None:
    done = copy_past_cache(destination, source, nbytes) if way == PAST_CACHE else 0
    memcpy(cython.cast(Address, destination + done), cython.cast(Address, source + done), nbytes - done)
    if way == THEN_POISON:
        memset(cython.cast(Address, source), POISON, nbytes)


def take(piece: PiecePointer) -> bool:
    """Copies the piece, unless another thread has been quicker."""
    state = cython.address(piece.state)
    if atomic_get(state) != READY or not atomic_swap(state, READY, TAKEN):
        return False
    copy_alone(piece.destination, piece.source, piece.nbytes, piece.way)
    atomic_set(state, IDLE)
    return True


def help_forever(argument: Address) -> Address:
    """Spins for a few milliseconds after each piece, since waking a thread takes longer than a small copy."""
    piece = cython.cast(PiecePointer, argument)
    idle_since = seconds()
    while True:
        for turn in range(1024):  # noqa: B007  # A typed name makes it a C loop.
            if take(piece):
                idle_since = seconds()
            relax()
        if seconds() - idle_since > 0.005:
            atomic_set(cython.address(_has_sleepers), 1)
            sleep_while(cython.address(_has_sleepers), 1)
            idle_since = seconds()


def start_helpers() -> int:
    global _threads
    cores, helper = len(os.sched_getaffinity(0)), 0
    _threads = 1
    while _threads < min(cores, MOST_THREADS) and not pthread_create(
        cython.address(helper), cython.NULL, help_forever, cython.address(_pieces[_threads])
    ):
        _threads += 1
    return 0


def forget_helpers() -> None:
    """A forked child has none of its parent's threads."""
    global _threads, _is_in_use, _has_sleepers
    _threads = _is_in_use = _has_sleepers = 0
    memset(_pieces, 0, cython.sizeof(_pieces))


os.register_at_fork(after_in_child=forget_helpers)


def copy_together(destination: int, source: int, nbytes: int, way: Way) -> None:
    """The caller also takes each piece whose thread is late, so busy cores do not hold it up."""
    size = (nbytes // _threads + 64) // 64 * 64  # whole cache lines
    for index in range(_threads):
        start = min(index * size, nbytes)
        piece = cython.address(_pieces[index])
        piece.destination, piece.source = destination + start, source + start
        piece.nbytes, piece.way = min(size, nbytes - start), way
        atomic_set(cython.address(piece.state), READY)
    if atomic_get(cython.address(_has_sleepers)):
        atomic_set(cython.address(_has_sleepers), 0)
        wake_all(cython.address(_has_sleepers))
    for index in range(_threads):
        take(cython.address(_pieces[index]))
    turn = 0
    for index in range(_threads):
        while atomic_get(cython.address(_pieces[index].state)) != IDLE:
            relax()
            turn += 1
            if turn % 4096 == 0:  # Its thread may be waiting for this core.
                sched_yield()


def copy(destination: int, source: int, nbytes: int, way: Way = PLAINLY) -> int:
    global _is_in_use
    if nbytes < 1 << 17:
        copy_alone(destination, source, nbytes, PLAINLY if way == PAST_CACHE else way)
    elif _is_in_use:  # The GIL guards the flag.
        with cython.nogil:
            copy_alone(destination, source, nbytes, way)
    else:
        if not _threads:
            start_helpers()
        _is_in_use = True
        with cython.nogil:
            copy_together(destination, source, nbytes, way)
        _is_in_use = False
    return 0
