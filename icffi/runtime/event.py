# cython: annotation_typing=False
"""Events: points in a stream that the host or other streams can wait for."""

from __future__ import annotations

from typing import Any

from cython.cimports.icffi.runtime.host_claims import deliver_ended
from cython.cimports.icffi.runtime.process import Py_IsInitialized

from icffi.errors import ArgumentTypeError, ArgumentValueError, StateError, WaitTimeoutError
from icffi.runtime.stream import DeviceState, Stream, pick_stream, recorder, seconds_allowed


class Event:
    """A point in a stream. With `timing=False` it is a little cheaper and has no elapsed time."""

    def __init__(self, timing: bool = True) -> None:
        self._timing = timing
        self._state: DeviceState | None = None  # The first record() chooses the device.
        self._handle = 0
        self._is_in_pipeline = False

    def __del__(self) -> None:
        if self._state is not None and Py_IsInitialized():
            self._state.backend.destroy_event(self._handle)

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("an Event belongs to its process, and cannot be pickled or copied")

    def record(self, stream: Any = None) -> Event:
        """Moves the event to the end of what is now queued. Inside a Pipeline it marks a fork or a join."""
        chosen = pick_stream(stream, self._state)
        if (pipeline := recorder()) is not None:
            pipeline.add_event(self, chosen.handle)
            self._is_in_pipeline = True
            return self
        return self.record_now(chosen)

    def record_now(self, stream: Stream) -> Event:
        if self._state is None:
            self._handle = stream.state.backend.create_event(self._timing)
            self._state = stream.state
        self._state.backend.record(self._handle, stream.handle)
        self._is_in_pipeline = False
        return self

    def _refuse_if_in_pipeline(self) -> None:
        if self._is_in_pipeline:
            raise StateError(
                "an event that was recorded inside a Pipeline only orders its branches: record one after "
                "pipeline.run(), or wait for pipeline.submit()"
            )

    def hold_back(self, stream: Stream) -> None:
        """What Stream.wait does."""
        if (pipeline := recorder()) is not None:
            pipeline.add_wait(self, stream.handle)
        else:
            self.hold_back_now(stream)

    def hold_back_now(self, stream: Stream) -> None:
        self._refuse_if_in_pipeline()
        if self._state is not None:
            stream.state.backend.follow_event(stream.handle, self._handle)

    def ends_within(self, seconds: float) -> bool:
        self._refuse_if_in_pipeline()
        return self._state is None or self._state.backend.wait_for_event(self._handle, seconds)

    def query(self) -> bool:
        """Whether the work before the event has ended. True for one that was never recorded."""
        has_ended = self.ends_within(0)
        if has_ended:
            deliver_ended()
        return has_ended

    def wait(self, timeout: float | None = None) -> None:
        """Blocks the host until the work before the event has ended."""
        if not self.ends_within(seconds_allowed(timeout)):
            raise WaitTimeoutError(f"the work had not ended after {timeout} s")
        deliver_ended()

    def elapsed_time(self, end: Event) -> float:
        """Milliseconds from this event to `end`. Waits for both."""
        if not isinstance(end, Event):
            raise ArgumentTypeError(f"elapsed_time takes an icffi.Event, got {end!r}")
        if self._state is None or end._state is None:
            raise StateError("both events must be recorded, outside a Pipeline, before they are timed")
        if not (self._timing and end._timing) or self._state is not end._state:
            raise ArgumentValueError("timed events must be on one device, and not made with timing=False")
        self.wait()
        end.wait()
        return self._state.backend.milliseconds_between(self._handle, end._handle)
