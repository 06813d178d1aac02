# cython: annotation_typing=False, infer_types=True
"""Pipelines: calls that are checked and recorded once, then run as one CUDA graph."""

from __future__ import annotations

import sys
import threading
from contextlib import suppress
from typing import Any

from cython.cimports.icffi.runtime.job import recorder, start_job
from cython.cimports.icffi.runtime.staging import plan
from cython.cimports.icffi.runtime.stream import current_scope, pick_stream

from icffi.errors import ArgumentTypeError, ArgumentValueError, CudaError, StateError
from icffi.runtime.event import Event
from icffi.runtime.job import Job
from icffi.runtime.recording import Recording
from icffi.runtime.staging import Staging
from icffi.runtime.stream import DeviceState, Stream, enter_scope, leave_scope
from icffi.runtime.work import Use, Work


class Pipeline(Work):
    """`with Pipeline() as pipe:` checks and records the calls inside. `pipe.run()` runs them.

    It keeps its arrays alive. NumPy arguments are read and written at each run. Calls on different streams
    become parallel branches, ordered by the events between them and by the arrays that they share.
    """

    def __init__(self) -> None:
        self.uses = []
        self.recording = Recording()
        self.state: DeviceState | None = None  # The first call chooses the device.
        self.graph = 0
        self.staging: Staging | None = None
        self.last_job: Job | None = None
        self.outside_events: list[Event] = []
        self.is_ready = self.is_open = False
        self.result: Any = None
        self.bound_stream: Any = None
        self.lock = threading.RLock()  # CUDA's graphs are not thread-safe.

    def __del__(self) -> None:
        if self.graph and self.state is not None and not sys.is_finalizing():
            with suppress(CudaError):
                self.state.backend.destroy_graph(self.graph)

    def __repr__(self) -> str:
        return f"<icffi.Pipeline of {len(self.recording.works)} calls>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("a Pipeline belongs to its process, and cannot be pickled or copied")

    def __enter__(self) -> Pipeline:
        if self.is_open or self.is_ready or self.recording.works:
            raise StateError("a Pipeline records once: make a new one")
        self.is_open = True
        enter_scope(self, None, None, self, None)
        return self

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        leave_scope(self)
        self.is_open = False
        if failure is None:
            self.build()

    def add_work(self, work: Work, stream: Stream) -> None:
        self.adopt(stream)
        # A dry run, so that a wrapper's refusal comes from the line that it is about.
        check = plan(work.uses)
        if check is not None:
            check.place(stream.state)
        self.recording.check(work, stream.state)
        self.recording.add_work(work, stream)

    def add_event(self, event: Event, stream: int) -> None:
        self.recording.add_event(event, stream)

    def add_wait(self, event: Event, stream: int) -> None:
        # Waiting for outside work would invalidate the capture, so that happens at each run.
        if not self.recording.add_wait(event, stream):
            self.outside_events.append(event)

    def adopt(self, stream: Stream) -> None:
        if self.state is not None and stream.state is not self.state:
            raise ArgumentValueError(f"this pipeline is on {self.state}, but the call is for {stream.state}")
        self.state = stream.state

    def record_one(self, work: Work, stream: Stream, bound_stream: Any) -> Pipeline:
        """What Kernel.bind does."""
        self.bound_stream = bound_stream
        self.adopt(stream)
        self.recording.add_work(work, stream)
        self.build()
        return self

    def build(self) -> int:
        uses = [use for work in self.recording.works for use in work.uses]
        staging = plan(uses, True)
        if self.state is not None:
            if staging is not None:
                staging.place(self.state)
            self.graph = self.recording.capture(self.state, self.graph)
        # Each array is ordered once a run, however many calls use it.
        distinct: dict[int, Use] = {}
        for use in uses:
            key = id(use.array if use.memory is None or use.framework is not None else use.memory)
            kept = distinct.get(key)
            if kept is None or (use.writes and not kept.writes):
                distinct[key] = use
        self.uses = list(distinct.values())
        self.staging = staging
        self.is_ready = True
        return 0

    def enqueue(self, stream: int) -> None:
        if self.state is not None and self.state.is_asynchronous:
            self.state.backend.launch_graph(self.graph, stream)
        else:
            for work in self.recording.works:
                work.enqueue(stream)

    def prepare(self, stream: Any) -> Stream:
        """Chooses the stream as a kernel call does."""
        if not self.is_ready:
            raise StateError("a Pipeline runs only after its `with` block has ended without an exception")
        scope = current_scope()
        if stream is None:
            stream = self.bound_stream
        is_chosen = stream is not None or (scope is not None and scope.stream is not None)
        for use in self.uses:
            if use.framework is not None:
                use.framework.refresh(use)
                if use.has_stream and not is_chosen:
                    stream, is_chosen = use.stream or None, True
        if stream is None and scope is None and self.state is not None:
            return self.state.default_stream
        chosen: Stream = pick_stream(stream, self.state)
        return chosen

    def finish_last_job(self) -> int:
        """Every run shares one device copy of the host arrays."""
        if self.last_job is not None:
            with suppress(CudaError):  # That is its own job's to report.
                self.last_job.wait()
            self.last_job = None
        return 0

    def start(self, stream: Stream) -> Job:
        self.finish_last_job()
        for event in self.outside_events:
            event.hold_back_now(stream)
        job: Job = start_job(self, stream, self.staging)
        job.result = self.result
        if self.staging is not None:
            self.last_job = job
        return job

    def run(self, *, stream: Any = None) -> Any:
        """Blocks the host only if the pipeline has host arrays. Inside another's block, is recorded there."""
        with self.lock:
            chosen = self.prepare(stream)
            outer = recorder()
            if outer is not None:
                for work in self.recording.works:
                    outer.add_work(work.duplicate({}), chosen)
                for event in self.outside_events:
                    outer.add_wait(event, chosen.handle)
            elif self.staging is not None:
                self.start(chosen).wait()
            else:
                for event in self.outside_events:
                    event.hold_back_now(chosen)
                self.enqueue_in_order(chosen)
        return self.result

    def __call__(self, *, stream: Any = None) -> Any:
        return self.run(stream=stream)

    def submit(self, *, stream: Any = None) -> Job:
        """Like run, but does not wait for NumPy outputs."""
        with self.lock:
            return self.start(self.prepare(stream))

    def rebind(self, old: Any, new: Any, *more: Any) -> None:
        """Puts `new` wherever `old` was passed, and updates the graph. If that is refused, nothing changes.

        Arrays that must change together are given as further pairs: `rebind(x, x2, y, y2)`.
        """
        if len(more) % 2:
            raise ArgumentTypeError("rebind takes pairs: old, new, old, new, ...")
        with self.lock:
            if not self.is_ready:
                raise StateError("a Pipeline is rebound only after its `with` block has ended")
            self.finish_last_job()
            before = self.recording
            self.recording = before.with_arguments([(old, new), *zip(more[::2], more[1::2], strict=True)])
            # A run in flight still uses the old arrays, but each is freed only after its last use.
            try:
                self.build()
            except BaseException:
                self.recording = before
                raise
