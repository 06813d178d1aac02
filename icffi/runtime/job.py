# cython: annotation_typing=False, infer_types=True
"""Runs work with its host arrays staged: to the end, or as a Job to wait for later."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.runtime.driver_queries import is_forked
from cython.cimports.icffi.runtime.host_claims import defer, withdraw
from cython.cimports.icffi.runtime.process import Py_IsInitialized, raise_later
from cython.cimports.icffi.runtime.staging import plan
from cython.cimports.icffi.runtime.stream import recorder

from icffi.errors import ArgumentValueError, CudaError, Error, StateError, WaitTimeoutError
from icffi.runtime.event import Event
from icffi.runtime.process import Turn
from icffi.runtime.staging import Staging
from icffi.runtime.stream import DeviceState, Stream, seconds_allowed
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


class Delivery:
    """Writes a job's host outputs, when the job is waited for or later work needs that memory."""

    def __init__(self, staging: Staging, ended: End) -> None:
        self.staging: Any = staging
        self.ended, self.turn = ended, Turn()
        self.failure: Error | None = None
        self.entries = defer(self.staging.spans, self)

    def has_ended(self) -> bool:
        return not self.turn.is_taken() and self.ended.event.ends_within(0)

    def deliver(self) -> None:
        """A failure is left for the job to report."""
        self.turn.take()
        try:
            try:
                self.ended.event.ends_within(inf)
                if self.staging is not None:
                    self.staging.download()
            except (ArgumentValueError, CudaError) as failure:
                self.failure = failure
            self.abandon()
        finally:
            self.turn.give()

    def abandon(self) -> int:
        self.staging = None
        withdraw(self.entries)
        return 0


class Job:
    """Submitted work. Its NumPy outputs are valid after `wait()`, or after a `done()` that returns True.

    Dropping a job that has NumPy outputs waits for it, unless a wait has already been given up.
    """

    if TYPE_CHECKING:
        ended: End
        delivery: Delivery | None  # if it has host arrays
        failure: Error | None
        was_waited_for: bool
        result: Any
        convert: Any  # gives `result` its final form, once the work has ended

    def __init__(self) -> None:
        raise StateError("a Job comes from kernel.submit() or pipeline.submit()")

    def __del__(self) -> None:
        if not Py_IsInitialized():
            return
        delivery = self.delivery
        if delivery is not None and delivery.entries and not delivery.turn.is_taken():
            try:
                if not self.was_waited_for and not is_forked():
                    delivery.deliver()
            except BaseException as interrupt:
                raise_later(interrupt)
            delivery.abandon()
        failure = self.failure if delivery is None else delivery.failure
        if failure is not None and not self.was_waited_for:
            raise failure  # Python prints it, as nobody is left to catch it.

    def done(self) -> bool:
        """Does not wait. Raises what the work failed with."""
        try:
            if not self.ended.event.ends_within(0):
                return False
        except CudaError:
            self.was_waited_for = True
            raise
        self.wait()
        return True

    def wait(self, timeout: float | None = None) -> Any:
        """Returns what the plain call would. Raises what the work failed with, or WaitTimeoutError."""
        seconds = seconds_allowed(timeout)
        self.was_waited_for = True
        if not self.ended.event.ends_within(seconds):
            raise WaitTimeoutError(f"the work had not ended after {timeout} s")
        if self.delivery is not None:
            self.delivery.deliver()
            self.failure = self.delivery.failure
        if self.failure is not None:
            raise self.failure
        if (convert := self.convert) is not None:
            self.result, self.convert = convert(self.result), None
        return self.result


def new_end(state: DeviceState) -> End:
    spare = _spare_events.get(state)
    if spare is None:
        spare = _spare_events[state] = []
    end = End.__new__(End)
    end.event = spare.pop() if spare else Event(timing=False)
    end.spare = spare
    return end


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
    stream = stream.or_capturing()
    staging: Staging | None = plan(work.uses)
    if staging is None:
        return work.enqueue_in_order(stream)
    refuse_capture(stream)
    if not stream.state.is_asynchronous or not staging.fits_one_block():
        staging.place(stream.state)
        start_job(work, stream, staging).wait()
        return 0
    own = staging.claim(stream)
    try:
        return staging.run_in_one_block(work, stream)
    finally:
        own.release()


def start_job(work: Work, stream: Stream, staging: Staging | None) -> Job:
    """`staging` has been placed."""
    if recorder() is not None:
        raise StateError("nothing runs inside a Pipeline's block: call the kernel, and submit the pipeline")
    refuse_capture(stream.or_capturing())
    job = Job.__new__(Job)
    job.ended = new_end(stream.state)
    if staging is None:
        enqueue_job(job, work, stream)
        return job
    own = staging.claim(stream)
    try:
        staging.upload()
        enqueue_job(job, work, stream)
        if job.failure is None:
            job.delivery = Delivery(staging, job.ended)
    finally:
        own.release()
    return job


def enqueue_job(job: Job, work: Work, stream: Stream) -> int:
    try:
        work.enqueue_in_order(stream)
    except CudaError as failure:
        if stream.state.is_asynchronous:
            raise
        job.failure = failure  # The work has already run, but a GPU would only report this later.
    else:
        job.ended.event.record_now(stream)
    return 0
