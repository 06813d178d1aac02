# cython: annotation_typing=False, infer_types=True, boundscheck=False
"""The dispatcher. A call fills a frame on the stack through its kernel's plan, and runs the wrapper."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import CUDA, Borrowed, IcffiLaunchParams, LaunchParamsPointer, Objects
from cython.cimports.icffi.launch.call import FRAME_ALIGNMENT, MOST_ARGUMENTS
from cython.cimports.icffi.launch.launch_keywords import (
    Arguments,
    ArgumentsPointer,
    choose_stream,
    read_geometry,
)
from cython.cimports.icffi.runtime.current_streams import is_undisturbed
from cython.cimports.icffi.runtime.job import perform, start_job
from cython.cimports.icffi.runtime.staging import plan as plan_staging
from cython.cimports.icffi.runtime.stream import current_scope
from cython.cimports.libc.string import memset

from icffi.abi import mirror
from icffi.abi.shared_object import SharedObject
from icffi.abi.signature import LAUNCH_KEYWORDS, Signature
from icffi.errors import Error
from icffi.launch import debugging, wording
from icffi.launch.call import Call, Slot, Wrapper
from icffi.launch.frames import Layout, lay_out
from icffi.launch.readers import Reader
from icffi.launch.results import Returned
from icffi.launch.shape_match import Occurrences
from icffi.runtime.stream import Scope

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.dispatch import BIND, CHECK, RUN, STACK_BYTES, SUBMIT, Mode

_LaunchParams = mirror.LaunchParams


class Plan:
    """All that a kernel's calls have in common: its slots and their places in the frame."""

    if TYPE_CHECKING:
        places: Any
        last_names: Any
        last_count: int
        last_positions: Any
        required: int  # how many of the first parameters hold all that have no default

    def __init__(self, library: SharedObject, signature: Signature, takes_host_arrays: bool) -> None:
        layout: Layout = lay_out(signature, cython.sizeof(IcffiLaunchParams), FRAME_ALIGNMENT)
        self.signature = signature
        self.slots = tuple([each.slot for each in layout.inputs])
        self.names = tuple([each.name for each in layout.inputs])
        self.defaults = tuple([each.default for each in layout.inputs])
        self.count, self.passed = len(self.slots), len(signature.passed)
        self.positional = len(signature.positional)
        for index, each in enumerate(layout.inputs):
            self.places[index].slot, self.places[index].offset = cython.cast(Borrowed, each.slot), each.offset
            self.places[index].is_required = each.is_required
            self.required = index + 1 if each.is_required else self.required
        self.returned: list[Returned] = layout.returned
        self.frame_bytes = layout.size
        self.makes_handles = layout.makes_handles
        self.needs_uses = (
            layout.makes_handles or layout.has_requests or layout.size > STACK_BYTES - FRAME_ALIGNMENT
        )
        self.positions = {name: index for index, name in enumerate(self.names)}
        self.positions.update({name: -1 - index for index, name in enumerate(LAUNCH_KEYWORDS)})
        self.returned_from = [self.positions.get(each.name, MOST_ARGUMENTS) for each in self.returned]
        explain = wording.explainer(library, signature)
        self.wrapper = Wrapper(
            library, signature.name, layout.offsets, explain, debugging.watcher(library, signature)
        )
        self.wrapper.matcher, self.wrapper.takes_host_arrays = layout.matcher, takes_host_arrays
        self.idle_call: Call | None = None

    def arrange(
        self, args: Objects, count: int, names: Any, room: Objects, arguments: ArgumentsPointer
    ) -> int:
        """Matches Python's arguments to the parameters. The keywords' values follow the positional ones."""
        memset(arguments, 0, cython.sizeof(Arguments))
        if count and type(cython.cast(object, args[0])) is _LaunchParams:
            arguments.params = args[0]
            args += 1
            count -= 1
        arguments.values, arguments.count = args, count
        if names is None and self.required <= count <= self.positional:
            return 0
        is_known = names is not None and names is self.last_names and count == self.last_count
        if not is_known and not self.match(count, names):
            raise wording.mismatch(self.signature, count, names or ())
        for index in range(self.count):
            room[index] = args[index] if index < count else cython.NULL
        arguments.values, arguments.count = room, self.count
        for index in range(len(names)):
            position = self.last_positions[index]
            if 0 <= position < self.passed:
                room[position] = args[count + index]
            elif args[count + index] != cython.cast(Borrowed, None):
                (room + position if position >= 0 else cython.address(arguments.grid) - 1 - position)[0] = (
                    args[count + index]
                )
        return 0

    def match(self, count: int, names: Any) -> bool:
        """Finds each keyword's parameter. A line of code passes the same tuple of names at every call."""
        self.last_count = -1
        if names is None or count > self.positional or len(names) > len(self.positions):
            return False
        missing = 0
        for index in range(count, self.required):
            missing += self.places[index].is_required
        for index in range(len(names)):
            position = self.last_positions[index] = self.positions.get(names[index], -5)
            if position == -5 or 0 <= position < count:
                return False
            missing -= position >= 0 and self.places[position].is_required
        if not missing:
            self.last_names, self.last_count = names, count
        return not missing

    def new_call(self) -> Call:
        call = Call.__new__(Call)
        call.wrapper = self.wrapper
        call.device = -1
        if self.wrapper.matcher is not None:
            call.shaped = Occurrences.__new__(Occurrences)
        if self.returned:
            call.made = [None] * len(self.returned)
        return call

    def read(self, arguments: ArgumentsPointer, scope: Scope | None, call: Call) -> int:
        """Checks everything and fills the call's frame. It allocates and launches nothing."""
        frame = call.frame
        memset(frame, 0, cython.sizeof(IcffiLaunchParams))
        index = -1
        try:
            if arguments.params or arguments.grid or arguments.block or arguments.shared_mem:
                read_geometry(arguments, cython.cast(LaunchParamsPointer, frame))
            if arguments.params or arguments.stream or scope is not None:
                choose_stream(call, arguments, scope)
            for index in range(self.count):
                if index < arguments.count and arguments.values[index]:
                    cython.cast(Slot, self.places[index].slot).fill(
                        cython.cast(object, arguments.values[index]), frame + self.places[index].offset, call
                    )
                elif index < self.passed:
                    cython.cast(Slot, self.places[index].slot).fill_default(
                        self.defaults[index], frame + self.places[index].offset, call
                    )
            if call.needs_uses and call.uses is None:  # It will be read again, and its frame is not complete.
                return 0
            index = self.count
            if self.wrapper.matcher is not None:
                self.wrapper.matcher.match(call.shaped, frame)
            for at in range(len(self.returned)):
                position = self.returned_from[at]
                is_given = position < arguments.count and arguments.values[position]
                given = cython.cast(object, arguments.values[position]) if is_given else None
                cython.cast(Returned, self.returned[at]).prepare(call, given)
        except Error as error:
            name = self.names[index] if 0 <= index < self.count else None
            raise wording.refusal(error, self.signature, name, index) from error.__cause__
        return 0

    def allocate_results(self, call: Call) -> int:
        for each in self.returned:
            try:
                each.allocate(call)
            except Error as error:
                raise wording.inside_result(error, self.signature, each.name) from error.__cause__
        return 0

    def values_of(self, call: Call) -> list[Any]:
        return [cython.cast(Returned, each).value(call) for each in self.returned]

    def result_of(self, call: Call) -> Any:
        """As it stands, which for a pipeline is all that there will be."""
        if len(self.returned) == 1:
            return cython.cast(Returned, self.returned[0]).value(call)
        return tuple(self.values_of(call)) or None

    def dispatch(self, args: Objects, count: int, names: Any, mode: Mode) -> Any:
        """The short way, if every array is on the device and ready on one stream."""
        room = cython.declare(Borrowed[MOST_ARGUMENTS])
        arguments = cython.declare(Arguments)
        self.arrange(args, count, names, room, cython.address(arguments))
        scope = current_scope()
        if (
            mode not in (RUN, SUBMIT)
            or self.needs_uses
            or (scope is not None and scope.recorder() is not None)
        ):
            return self.dispatch_with_uses(cython.address(arguments), scope, mode)

        call = self.new_call() if self.idle_call is None else self.idle_call
        self.idle_call = None  # Another thread may come in while the wrapper runs.
        stack = cython.declare(cython.char[STACK_BYTES])
        call.frame = stack + -cython.cast(cython.size_t, cython.address(stack[0])) % FRAME_ALIGNMENT
        self.read(cython.address(arguments), scope, call)
        if self.wrapper.kind == CUDA and not call.needs_uses:
            call.needs_uses = not is_undisturbed(call.device, call.handle, call.partners, call.libraries)
        if self.count > self.passed and not call.needs_uses:
            self.allocate_results(call)
        if call.needs_uses:
            result = self.dispatch_with_uses(cython.address(arguments), scope, mode)
        else:
            job = None
            if mode == SUBMIT:
                call.uses = []  # There is nothing to stage or to order.
                job = start_job(call, call.chosen_stream(), None)
                call.uses = None  # type: ignore[assignment]
            elif self.wrapper.watch is None:
                call.invoke(call.handle)
            else:
                call.enqueue(call.handle)
            if call.written is not None:
                cython.cast(Reader, call.written_reader).mark_one(call.written)
                if call.also_written is not None:
                    cython.cast(Reader, call.written_reader).mark_written(call.also_written)
            result = self.result_of(call) if self.returned else None
            if job is not None:
                job.result, result = result, job
        call.reset()
        self.idle_call = call
        return result

    def read_with_uses(self, arguments: ArgumentsPointer, scope: Scope | None, mode: Mode) -> Call:
        """A call that owns its frame, and lists its arrays for the runtime to stage or order."""
        call = self.new_call()
        call.uses, call.links, call.library = [], [], self.wrapper.library
        call.is_recorded = mode == BIND or (scope is not None and scope.recorder() is not None)
        call.frame = call.allocate(self.frame_bytes)
        self.read(arguments, scope, call)
        return call

    def dispatch_with_uses(self, arguments: ArgumentsPointer, scope: Scope | None, mode: Mode) -> Any:
        call = self.read_with_uses(arguments, scope, mode)
        if mode == CHECK:
            return [
                cython.cast(object, arguments.values[index]) if arguments.values[index] else None
                for index in range(arguments.count)
            ]
        if call.is_recorded and self.makes_handles:
            raise wording.handle_in_pipeline(self.signature)
        stream = call.chosen_stream()
        self.allocate_results(call)
        if mode == BIND:
            from icffi.runtime.pipeline import Pipeline

            given = cython.cast(object, arguments.stream) if arguments.stream else None
            pipeline = Pipeline()
            pipeline.read_result = self.result_of
            return pipeline.record_one(call, stream, stream if arguments.params else given)
        job = None
        try:
            if mode == RUN:
                perform(call, stream)
            else:
                staging = plan_staging(call.uses)
                if staging is not None:
                    staging.place(stream.state)
                job = start_job(call, stream, staging)
        except BaseException:
            if self.makes_handles:  # They are the caller's all the same.
                self.values_of(call)
            raise
        result = self.result_of(call)
        convert = (
            None
            if call.is_recorded or not call.conversions
            else partial(converted, call.conversions, len(self.returned))
        )
        if job is None:
            return result if convert is None else convert(result)
        job.result, job.convert = result, convert
        return job


def converted(conversions: dict[int, Any], count: int, result: Any) -> Any:
    """Turns the arrays that icffi had to make for itself into the caller's kind."""
    values = [result] if count == 1 else list(result)
    for index, convert in conversions.items():
        values[index] = convert(values[index])
    return values[0] if count == 1 else tuple(values)
