"""Keeps objects alive until a stream has got past the work that uses their memory."""

from __future__ import annotations

import atexit
import threading
import time
from collections import deque

from icffi.errors import CudaError
from icffi.runtime.stream import DeviceState, Stream

_POLL_SECONDS = 0.002

# For each stream, oldest first: an event, and what to drop when it has passed. Not by handle, since the next
# stream to get a destroyed one's handle does not wait for its work.
_held: dict[Stream, deque[tuple[int, object]]] = {}
_idle_events: dict[DeviceState, list[int]] = {}
_changed = threading.Condition(threading.RLock())  # Reentrant: dropping an object may hold another.
_polling = threading.Lock()
_thread: threading.Thread | None = None


def hold(stream: Stream, objects: object) -> None:
    global _thread
    state = stream.state
    # Whoever replays a captured graph keeps its arrays alive.
    if not state.is_asynchronous or stream.is_capturing():
        return
    try:
        event = _idle_events[state].pop()
    except LookupError:
        event = state.backend.create_event(False)
    with _changed:  # so that the queue is in the order of the stream
        state.backend.record(event, stream.handle)
        _held.setdefault(stream, deque()).append((event, objects))
        if _thread is None:
            _thread = threading.Thread(target=_reap_forever, name="icffi-reaper", daemon=True)
            _thread.start()
            # The thread must not be inside the driver while that shuts down.
            atexit.register(_polling.acquire, timeout=1)
        _changed.notify()


def _has_passed(state: DeviceState, event: int) -> bool:
    try:
        return state.backend.wait_for_event(event, 0)
    except CudaError:  # The context is dead, so nothing uses the memory.
        return True


def _reap() -> None:
    with _changed:
        queues = [(stream, queue, len(queue)) for stream, queue in list(_held.items())]
    for stream, queue, count in queues:
        state = stream.state
        # When the newest has passed, one query serves for all.
        known = count if _has_passed(state, queue[count - 1][0]) else 0
        while queue and (known > 0 or _has_passed(state, queue[0][0])):
            known -= 1
            _idle_events.setdefault(state, []).append(queue.popleft()[0])
        with _changed:
            if not queue:
                del _held[stream]


def _reap_forever() -> None:
    while True:
        with _changed:
            _changed.wait_for(lambda: _held)
        time.sleep(_POLL_SECONDS)
        with _polling:
            _reap()
