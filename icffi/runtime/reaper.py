# cython: annotation_typing=False, infer_types=True
"""Keeps objects alive until a stream has got past the work that uses their memory, or until a captured graph
that uses it is destroyed. Destructors call this, so it runs no bytecode in their thread."""

from __future__ import annotations

import _thread
import atexit
from collections import deque
from queue import Empty, SimpleQueue
from typing import Any

from icffi.errors import CudaError
from icffi.runtime.driver_queries import is_forked
from icffi.runtime.stream import DeviceState, Stream

_POLL_SECONDS, _GRAPH_POLL_SECONDS = 0.002, 0.1

# For each stream, oldest first: an event, and what to drop when it has passed. Not by handle, since the next
# stream to get a destroyed one's handle does not wait for its work.
_held: dict[Stream, deque[tuple[int, object]]] = {}
_by_capture: dict[int, tuple[Any, dict[int, object]]] = {}  # the graph's lifetime, and what it holds
_idle_events: dict[DeviceState, list[int]] = {}
_changing = _thread.RLock()  # Reentrant: dropping an object may hold another.
_polling = _thread.allocate_lock()
_wakings: SimpleQueue[None] = SimpleQueue()
_thread_id = 0


def hold(stream: Stream, objects: object) -> None:
    state = stream.state
    if not state.is_asynchronous or is_forked() or stream.is_capturing():
        return
    try:
        event = _idle_events[state].pop()
    except LookupError:
        event = state.backend.create_event(False)
    with _changing:  # so that the queue is in the order of the stream
        state.backend.record(event, stream.handle)
        was_idle = not _held
        _held.setdefault(stream, deque()).append((event, objects))
        if was_idle:
            _wake()


def held_by_graph(stream: Stream) -> dict[int, object]:
    """What is put here lives as long as the graph that the stream is being captured into."""
    backend: Any = stream.state.backend
    capture = backend.capture_id(stream.handle)
    if capture not in _by_capture:
        _by_capture.setdefault(capture, (backend.graph_lifetime(stream.handle), {}))
        _wake()
    return _by_capture[capture][1]


def is_this_thread() -> bool:
    return _thread.get_ident() == _thread_id


def _wake() -> None:
    global _thread_id
    if not _thread_id:
        _thread_id = _thread.start_new_thread(_reap_forever, ())
        atexit.register(_stop)
    _wakings.put(None)


def _stop() -> None:
    """The thread must not be inside the driver while that shuts down."""
    if not is_forked():
        _polling.acquire(timeout=1)


def _has_passed(state: DeviceState, event: int) -> bool:
    try:
        return state.backend.wait_for_event(event, 0)
    except CudaError:  # The context is dead, so nothing uses the memory.
        return True


def _reap() -> None:
    with _changing:
        queues = [(stream, queue, len(queue)) for stream, queue in list(_held.items())]
    for stream, queue, count in queues:
        state = stream.state
        # When the newest has passed, one query serves for all.
        known = count if _has_passed(state, queue[count - 1][0]) else 0
        while queue and (known > 0 or _has_passed(state, queue[0][0])):
            known -= 1
            _idle_events.setdefault(state, []).append(queue.popleft()[0])
        with _changing:
            if not queue:
                del _held[stream]
    for capture in list(_by_capture):
        if _by_capture[capture][0].has_ended():
            del _by_capture[capture]


def _reap_forever() -> None:
    while True:
        try:
            _wakings.get(timeout=_POLL_SECONDS if _held else _GRAPH_POLL_SECONDS if _by_capture else None)
        except Empty:
            with _polling:
                _reap()
