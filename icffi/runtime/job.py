# cython: annotation_typing=False, infer_types=True
"""Runs work with its host arrays staged: to the end, or as a Job to wait for later."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.runtime.staging import plan
from cython.cimports.icffi.runtime.stream import current_scope

from icffi.errors import ArgumentValueError, CudaError, Error, StateError
from icffi.runtime.event import Event
from icffi.runtime.staging import Staging
from icffi.runtime.stream import DeviceState, Stream
from icffi.runtime.work import Work

MOST_SPARE_EVENTS = 256
_spare_events: dict[DeviceState, list[Event]] = {}


# The collector would destroy its event before it is given back.
@cython.no_gc
@cython.cclass
class End:
    """The event after a job's work. A later job reuses it, since making one costs as much as a launch."""

    if TYPE_CHECKING:
        event: Event
        spare: list[Event]

    def __dealloc__(self) -> None:
        if self.spare is not None and len(self.spare) < MOST_SPARE_EVENTS:
            self.spare.append(self.event)

    def wait(self) -> None:
        self.event.wait()


class Job:
    """Submitted work. Its NumPy outputs are written by `wait()`, or by the `done()` that returns True.

    A job that is dropped still runs, but leaves its NumPy outputs as they were.
    """

    if TYPE_CHECKING:
        ended: End
        staging: Staging | None
        failure: Error | None
        result: Any
        lock: threading.Lock | None  # if it had host arrays

    def __init__(self) -> None:
        raise StateError("a Job comes from kernel.submit() or pipeline.submit()")

    def done(self) -> bool:
        """Does not wait. Raises what the work failed with."""
        if not self.ended.event.query():
            return False
        self.wait()
        return True

    def wait(self, timeout: float | None = None) -> Any:
        """Returns what the plain call would. Raises what the work failed with, or WaitTimeoutError."""
        self.ended.event.wait(timeout)
        if self.lock is not None:
            with self.lock:
                if self.staging is not None:
                    try:
                        self.staging.download()
                    except ArgumentValueError as failure:
                        self.failure = failure
                    self.staging = None
        if self.failure is not None:
            raise self.failure
        return self.result


def new_end(state: DeviceState) -> End:
    spare = _spare_events.get(state)
    if spare is None:
        spare = _spare_events[state] = []
    end = End.__new__(End)
    end.event = spare.pop() if spare else Event(timing=False)
    end.spare = spare
    return end


def recorder() -> Any:
    """The Pipeline whose `with` block this is, or None."""
    scope = current_scope()
    return None if scope is None else scope.pipeline


def refuse_capture(stream: Stream) -> int:
    if stream.is_capturing():
        raise StateError(
            "a job or a host array cannot be part of another library's graph capture: call the kernel with "
            "device arrays, or record an icffi.Pipeline"
        )
    return 0


def perform(work: Work, stream: Stream) -> int:
    """Blocks the host only if the work has host arrays. Inside a Pipeline's block, records the work
    instead."""
    pipeline = recorder()
    if pipeline is not None:
        pipeline.add_work(work, stream)
        return 0
    staging: Staging | None = plan(work.uses)
    if staging is None:
        return work.enqueue_in_order(stream)
    if stream.state.is_asynchronous and staging.fits_one_block():
        refuse_capture(stream)
        return staging.run_in_one_block(work, stream)
    staging.place(stream.state)
    start_job(work, stream, staging).wait()
    return 0


def start_job(work: Work, stream: Stream, staging: Staging | None) -> Job:
    """`staging` has been placed."""
    if recorder() is not None:
        raise StateError("nothing runs inside a Pipeline's block: call the kernel, and submit the pipeline")
    refuse_capture(stream)
    job = Job.__new__(Job)
    job.ended = new_end(stream.state)
    if staging is not None:
        job.lock = threading.Lock()
        staging.upload()
    try:
        work.enqueue_in_order(stream)
    except CudaError as failure:
        if stream.state.is_asynchronous:
            raise
        job.failure = failure  # The work has already run, but a GPU would only report this later.
    else:
        job.staging = staging
        job.ended.event.record_now(stream)
    return job
