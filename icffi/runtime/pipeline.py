# cython: annotation_typing=False, infer_types=True
"""Pipelines: calls that are checked and recorded once, then run as one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

import cython
from cython.cimports.icffi.runtime.current_streams import OTHER_ARRAYS, is_undisturbed
from cython.cimports.icffi.runtime.job import start_job
from cython.cimports.icffi.runtime.staging import plan
from cython.cimports.icffi.runtime.stream import current_scope, handle_of, pick_stream

from icffi.errors import ArgumentTypeError, ArgumentValueError, StateError
from icffi.runtime.block_watch import BlockWatch
from icffi.runtime.event import Event
from icffi.runtime.graph import Graph
from icffi.runtime.job import Delivery, Job
from icffi.runtime.process import Turn
from icffi.runtime.recording import Recording
from icffi.runtime.staging import Staging
from icffi.runtime.stream import DeviceState, Scope, Stream, enter_scope, leave_scope
from icffi.runtime.switches import is_on, traced_range
from icffi.runtime.work import Framework, Use, Work


class Pipeline(Work):
    """`with Pipeline() as pipe:` checks and records the calls inside. `pipe.run()` runs them.

    It keeps its arrays alive. NumPy arguments are read and written at each run. Calls on different streams
    become parallel branches, ordered by the events between them and by the arrays that they share.
    """

    def __init__(self) -> None:
        self.uses = []
        self.recording = Recording()
        self.state: DeviceState | None = None  # The first call chooses the device.
        self.graph: Graph | None = None
        self.runs_call_by_call = is_on("ICFFI_SYNC")  # so that a fault names its kernel
        self.traced_range = traced_range("pipeline")
        self.staging: Staging | None = None
        self.last_delivery: Delivery | None = None
        self.watch: BlockWatch | None = None  # while its block is open
        self.turn = Turn()  # CUDA's graphs are not thread-safe.
        self.one_call_each: list[Work] = []  # of each library
        self.outside_events: list[Event] = []
        self.written: list[tuple[Framework, list[Any]]] = []
        self.is_ready = self.is_plain = False
        self.result: Any = None
        self.read_result: Callable[[Any], Any] | None = None  # of a bound call
        self.bound_stream: Any = None

    def __repr__(self) -> str:
        return f"<icffi.Pipeline of {len(self.recording.works)} calls>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("a Pipeline belongs to its process, and cannot be pickled or copied")

    def __enter__(self) -> Pipeline:
        if self.watch is not None or self.is_ready or self.recording.works:
            raise StateError("a Pipeline records once: make a new one")
        self.watch = BlockWatch()
        enter_scope(self, None, None, self, None)
        return self

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        leave_scope(self)
        watch, self.watch = self.watch, None
        assert watch is not None
        watch.close(failure is None)
        if failure is None:
            self.build()

    def add_work(self, work: Work, stream: Stream) -> None:
        self.adopt(stream)
        self.rehearse(work, stream)
        assert self.watch is not None
        self.watch.note_work(work.uses, stream.state)
        self.recording.add_work(work, stream)

    def rehearse(self, work: Work, stream: Stream) -> None:
        """A dry run, so that a wrapper's refusal comes from the line that it is about."""
        check = plan(work.uses)
        if check is not None:
            check.place(stream.state)
        self.recording.check(work, stream.state)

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
        if work.adds_uses:
            self.rehearse(work, stream)
        self.recording.add_work(work, stream)
        self.build()
        return self

    def build(self) -> int:
        uses = [use for work in self.recording.works for use in work.uses]
        staging = plan(uses, True)
        if self.state is not None:
            if staging is not None:
                staging.place(self.state)
            self.graph = self.recording.capture(self.state)
        if self.read_result is not None:
            self.result = self.read_result(self.recording.works[0])
        # Each array is ordered once a run, however many calls use it.
        distinct: dict[int, Use] = {}
        for use in uses:
            key = id(use.array if use.memory is None or use.framework is not None else use.memory)
            kept = distinct.get(key)
            if kept is None or (use.writes and not kept.writes):
                distinct[key] = use
        self.uses = list(distinct.values())
        self.staging = staging
        self.is_plain = staging is None and not self.outside_events and self.traced_range is None
        written: dict[Framework, list[Any]] = {}
        for use in self.uses:
            self.is_plain &= use.lease is None
            if use.writes and use.framework is not None:
                written.setdefault(use.framework, []).append(use.array)
        self.written = list(written.items())
        self.one_call_each = list({work.library: work for work in self.recording.works}.values())
        self.is_ready = True
        return 0

    def enqueue(self, stream: int) -> None:
        if self.traced_range is None:
            self.enqueue_untraced(stream)
        else:
            with self.traced_range:
                self.enqueue_untraced(stream)

    def enqueue_untraced(self, stream: int) -> int:
        if self.graph is None or self.runs_call_by_call or not self.graph.launch(stream):
            for work in self.recording.works:  # The order of recording meets every dependency.
                work.enqueue(stream)
        return 0

    def named_stream(self, stream: Any, scope: Scope | None) -> Any:
        """The stream that the caller chose, in whichever way, or None."""
        if stream is None:
            stream = self.bound_stream
        if stream is None and scope is not None:
            stream = scope.stream
        if type(stream) is Stream and self.state is not None and stream.state is not self.state:
            raise ArgumentValueError(f"the stream is on {stream.state}, but the pipeline is on {self.state}")
        return stream

    def prepare(self, named: Any) -> int:
        """Checks what can have changed since the recording, and chooses the stream as a kernel call does."""
        if not self.is_ready:
            raise StateError("a Pipeline runs only after its `with` block has ended without an exception")
        handle = current = 0
        is_chosen = named is not None
        if is_chosen:
            handle = cython.cast(Stream, named).handle if type(named) is Stream else handle_of(named)
        for work in self.one_call_each:  # A graph's launch runs no wrapper.
            work.assert_layout()
        asked = None
        for use in self.uses:
            if use.framework is None:
                continue
            if use.framework is not asked:
                asked = use.framework
                asked.refuse_tracing()
                if asked.streams is not None and self.state is not None and self.state.is_asynchronous:
                    current = asked.streams.get(self.state.kind, self.state.index)
            use.framework.refresh(use)
            if use.has_stream and use.framework.streams is not None:
                use.stream = current
                if not is_chosen:
                    handle, is_chosen = current, True
        return handle

    def is_ready_on(self, handle: int) -> bool:
        partners = libraries = 0
        for use in self.uses:
            if use.has_stream and use.stream != handle:
                return False
            if use.memory is not None:
                if not use.memory.is_ready_on(handle, use.writes):
                    return False
                use.memory.note_use(use.writes)
                partners |= use.memory.partners
            if use.framework is not None and use.framework.streams is not None:
                libraries |= use.framework.streams.bit
            else:
                libraries |= OTHER_ARRAYS
        state = self.state
        return (
            state is None
            or not state.is_asynchronous
            or is_undisturbed(state.index, handle, partners, libraries)
        )

    def finish_last_job(self) -> int:
        """Every run shares one device copy of the host arrays."""
        if self.last_delivery is not None:
            self.last_delivery.deliver()
            self.last_delivery = None
        return 0

    def start(self, stream: Stream) -> Job:
        self.finish_last_job()
        for event in self.outside_events:
            event.hold_back_now(stream)
        job: Job = start_job(self, stream, self.staging)
        job.result = self.result
        self.last_delivery = job.delivery
        return job

    def run_on(self, stream: Any) -> Any:
        scope = current_scope()
        outer = None if scope is None else scope.recorder()
        named = self.named_stream(stream, scope)
        self.turn.take()
        try:
            handle = self.prepare(named)
            if outer is not None and named is None:  # A library's current stream matters only when that runs.
                handle = 0
            # The short way: every array is on the device and ready on one stream.
            if self.is_plain and outer is None and self.is_ready_on(handle):
                self.enqueue_untraced(handle)
                for written in self.written:
                    cython.cast(Framework, written[0]).mark_written(written[1])
            else:
                self.run_in_order(pick_stream(handle if named is None else named, self.state), outer)
            return self.result
        finally:
            self.turn.give()

    def run_in_order(self, stream: Stream, outer: Any) -> int:
        if outer is not None:
            for event in self.outside_events:
                outer.add_wait(event, stream.handle)
            for work in self.recording.works:
                outer.add_work(work.duplicate({}), stream)
        elif self.staging is not None:
            self.start(stream).wait()
        else:
            stream = stream.or_capturing()
            for event in self.outside_events:
                if stream.is_capturing():  # A graph cannot wait for work outside it.
                    event.ends_within(inf)
                else:
                    event.hold_back_now(stream)
            self.enqueue_in_order(stream)
        return 0

    def run(self, *, stream: Any = None) -> Any:
        """Blocks the host only if the pipeline has host arrays. Inside another's block, is recorded there."""
        return self.run_on(stream)

    def __call__(self, *, stream: Any = None) -> Any:
        return self.run_on(stream)

    def submit(self, *, stream: Any = None) -> Job:
        """Like run, but does not wait for NumPy outputs."""
        named = self.named_stream(stream, current_scope())
        self.turn.take()
        try:
            handle = self.prepare(named)
            return self.start(pick_stream(handle if named is None else named, self.state))
        finally:
            self.turn.give()

    def rebind(self, old: Any, new: Any, *more: Any) -> None:
        """Puts `new` wherever `old` was passed, in a new graph. If that is refused, nothing changes.

        Arrays that must change together are given as further pairs: `rebind(x, x2, y, y2)`.
        """
        if len(more) % 2:
            raise ArgumentTypeError("rebind takes pairs: old, new, old, new, ...")
        if not self.is_ready:
            raise StateError("a Pipeline is rebound only after its `with` block has ended")
        self.turn.take()
        before = self.recording
        try:
            self.finish_last_job()
            self.recording = before.with_arguments([(old, new), *zip(more[::2], more[1::2], strict=True)])
            # A run in flight still uses the old arrays, but each is freed only after its last use.
            self.build()
        except BaseException:
            self.recording = before
            raise
        finally:
            self.turn.give()
