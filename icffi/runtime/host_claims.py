# cython: annotation_typing=False, infer_types=True
"""Orders work on host memory, as a stream orders work on device memory.

Staging gives each call its own copy of a host array. So a call first waits for every other thread's call and
every unfinished job that writes what it uses, and for every call that reads what it writes.
"""

from __future__ import annotations

import time
from bisect import bisect_left
from typing import TYPE_CHECKING, Any

from cython.cimports.icffi.runtime.process import PyThread_get_thread_ident, generation

Span = tuple[int, int, bool]  # the first address, the one after the last, and whether it is written

_running: list[Claim] = []  # oldest first
# The bounds of each output that a job has yet to write, and the job's Delivery. Sorted; none overlap.
_deferred: list[tuple[int, int, Any]] = []


class Claim:
    if TYPE_CHECKING:
        spans: list[Span]
        thread: int
        generation: int

    def must_wait(self) -> bool:
        for other in _running:
            if other is self:
                break
            if other.thread != self.thread and other.generation == self.generation:
                for mine in self.spans:
                    for theirs in other.spans:
                        if (mine[2] or theirs[2]) and mine[0] < theirs[1] and theirs[0] < mine[1]:
                            return True
        return False

    def release(self) -> int:
        _running.remove(self)
        return 0


def claim(spans: list[Span]) -> Claim:
    """Returns once the memory holds the results of all earlier work. Release it when done."""
    own = Claim.__new__(Claim)
    own.spans, own.thread, own.generation = spans, PyThread_get_thread_ident(), generation()
    _running.append(own)
    try:
        while own.must_wait():
            time.sleep(1e-5)
        if _deferred:
            for span in spans:
                deliver_overlapping(span[0], span[1])
    except BaseException:
        own.release()
        raise
    return own


def deliver_overlapping(low: int, high: int) -> None:
    while (index := bisect_left(_deferred, (high,))) and _deferred[index - 1][1] > low:
        _deferred[index - 1][2].deliver()


def deliver_ended() -> None:
    """After a wait, so that the caller finds the host outputs of the jobs that it waited for."""
    for _, _, delivery in _deferred[:]:
        if delivery.has_ended():
            delivery.deliver()


def defer(spans: list[Span], delivery: Any) -> list[tuple[int, int, Any]]:
    """Notes that `delivery.deliver()` will write the claimed outputs. Returns what `withdraw` takes."""
    entries: list[tuple[int, int, Any]] = []
    for low, high, writes in sorted(spans):
        if writes and entries and low < entries[-1][1]:
            entries[-1] = entries[-1][0], max(high, entries[-1][1]), delivery
        elif writes:
            entries.append((low, high, delivery))
    for entry in entries:
        _deferred.insert(bisect_left(_deferred, entry[:1]), entry)
    return entries


def withdraw(entries: list[tuple[int, int, Any]]) -> int:
    while entries:
        del _deferred[bisect_left(_deferred, entries.pop()[:1])]
    return 0
