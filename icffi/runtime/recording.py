"""The steps that a pipeline has recorded, and their capture as a graph with one branch for each stream."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

from icffi.errors import ArgumentValueError
from icffi.runtime.event import Event
from icffi.runtime.graph import Graph
from icffi.runtime.stream import DeviceState, Stream
from icffi.runtime.work import Use, Work

Span = tuple[int, int]  # an array's first address, and the one after its last


class Recorded(NamedTuple):
    work: Work
    stream: int  # the handle that it was recorded on, which only names its branch
    after: frozenset[int]  # the steps that events made it wait for


class Recording:
    def __init__(self) -> None:
        self._steps: list[Recorded] = []
        self.works: list[Work] = []
        self._streams: list[Stream] = []  # Kept alive, so that no handle names two branches.
        # The steps that each stream, and each recorded event, now stands behind.
        self._behind: dict[int | Event, frozenset[int]] = {}

    def add_work(self, work: Work, stream: Stream) -> None:
        work.note_layouts()
        self._steps.append(Recorded(work, stream.handle, self._behind.get(stream.handle, frozenset())))
        self._behind[stream.handle] = frozenset([len(self.works)])
        self.works.append(work)
        self._streams.append(stream)

    def add_event(self, event: Event, stream: int) -> None:
        self._behind[event] = self._behind.get(stream, frozenset())

    def add_wait(self, event: Event, stream: int) -> bool:
        """False for an event that was not recorded here."""
        if event not in self._behind:
            return False
        self._behind[stream] = self._behind.get(stream, frozenset()) | self._behind[event]
        return True

    def check(self, work: Work, state: DeviceState) -> None:
        state.backend.rehearse(state.side_stream("capture").handle, work.enqueue)

    def capture(self, state: DeviceState) -> Graph:
        """On private streams, so that the user's stay usable whatever happens."""
        names = list(dict.fromkeys(step.stream for step in self._steps))

        def enqueue_in_line(stream: int) -> None:
            for work in self.works:
                work.enqueue(stream)

        def enqueue_in_branches(stream: int) -> None:
            origin = state.side_stream("capture")
            branches = {name: Stream(device=state) for name in names}
            start = Event(timing=False).record_now(origin)
            ends: list[Event] = []
            try:
                for branch in branches.values():
                    start.hold_back_now(branch)
                for step, earlier in zip(self._steps, self._dependencies(), strict=True):
                    branch = branches[step.stream]
                    for index in earlier:
                        ends[index].hold_back_now(branch)
                    step.work.enqueue(branch.handle)
                    ends.append(Event(timing=False).record_now(branch))
            finally:
                for branch in branches.values():
                    origin.follow(branch)
                in_use.extend([*branches.values(), start, *ends])

        in_use: list[object] = []  # until the capture has ended
        forks = len(names) > 1 and state.is_asynchronous
        enqueue = enqueue_in_branches if forks else enqueue_in_line
        return state.backend.capture(state.side_stream("capture").handle, enqueue)

    def _dependencies(self) -> list[set[int]]:
        """For each step, the steps on other branches that it must follow: by events, or by a shared array."""
        overlapping = _overlapping(use for work in self.works for use in work.uses)
        # For each span, the last step that read it and that wrote it on each stream.
        latest: dict[Span, dict[tuple[int, bool], int]] = {span: {} for span in overlapping}
        needs = []
        for index, step in enumerate(self._steps):
            earlier = set(step.after)
            for use in step.work.uses:
                for span in overlapping[_span(use)]:
                    earlier.update(
                        other for (_, writes), other in latest[span].items() if writes or use.writes
                    )
            for use in step.work.uses:
                latest[_span(use)][step.stream, use.writes] = index
            needs.append({other for other in earlier if self._steps[other].stream != step.stream})
        return needs

    def with_arguments(self, pairs: list[tuple[Any, Any]]) -> Recording:
        """A copy in which each pair's first array is replaced by its second."""
        uses = [use for work in self.works for use in work.uses]
        replacements = {id(old): new for old, new in pairs}
        overlapping = _overlapping(uses)
        given = {id(use.argument): use for use in reversed(uses)}
        staying = {_span(use): use for use in reversed(uses) if id(use.argument) not in replacements}
        for old, _ in pairs:
            if id(old) not in given:
                raise ArgumentValueError(f"this {type(old).__name__} is not among the pipeline's arguments")
            for span in overlapping[_span(given[id(old)])]:
                if span in staying:
                    raise ArgumentValueError(
                        f"{staying[span].label} was given another view of the memory being replaced, and "
                        "would go on using it: rebind that view in the same call"
                    )
        copy = Recording()
        copy._streams = self._streams
        for step in self._steps:
            work = step.work.duplicate(replacements)
            work.note_layouts()
            copy._steps.append(step._replace(work=work))
            copy.works.append(work)
        return copy


def _span(use: Use) -> Span:
    return use.address, use.address + use.nbytes


def _overlapping(uses: Iterable[Use]) -> dict[Span, set[Span]]:
    """For each span, those that it overlaps. Sorting spares a long pipeline a test of every pair."""
    spans = sorted(set(map(_span, uses)))
    found: dict[Span, set[Span]] = {span: set() for span in spans}
    for index, span in enumerate(spans):
        for later in spans[index : bisect_left(spans, span[1:])]:
            found[span].add(later)
            found[later].add(span)
    return found
