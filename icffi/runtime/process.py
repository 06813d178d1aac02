# cython: annotation_typing=False, infer_types=True
"""What keeps the runtime sound across a fork and a Ctrl-C.

Python runs a signal's handler only between bytecodes, and drops what that raises inside a destructor. So each
destructor is compiled, and calls only compiled code. One that has to wait uses `raise_later`.
"""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.icffi.abi.c_types import Address
from cython.cimports.posix.time import CLOCK_MONOTONIC, clock_gettime, timespec

if TYPE_CHECKING:
    from cython.cimports.icffi.runtime.process import Py_AddPendingCall, PyErr_SetObject

_generation = 1


def generation() -> int:
    """Higher in a forked child than in its parent."""
    return _generation


def _note_fork() -> None:
    global _generation
    _generation += 1


os.register_at_fork(after_in_child=_note_fork)


class Turn:
    """A lock that the GIL guards, for much less than a real one costs. A forked child finds it free."""

    if TYPE_CHECKING:
        taken_in: int

    def is_taken(self) -> bool:
        return self.taken_in == _generation

    def take(self) -> int:
        while self.is_taken():
            time.sleep(1e-5)
        self.taken_in = _generation
        return 0

    def give(self) -> None:
        self.taken_in = 0


def seconds() -> float:
    now = cython.declare(timespec)
    clock_gettime(CLOCK_MONOTONIC, cython.address(now))
    return cython.cast(cython.double, now.tv_sec + 1e-9 * now.tv_nsec)


def raise_pending(error: Address) -> int:
    PyErr_SetObject(type(cython.cast(object, error)), cython.cast(object, error))
    Py_DECREF(cython.cast(object, error))
    return -1


def raise_later(error: Any) -> int:
    """Raises, at the main thread's next bytecode, what a signal's handler raised inside a destructor."""
    if Py_AddPendingCall(raise_pending, cython.cast(Address, error)):
        raise error
    Py_INCREF(error)
    return 0
