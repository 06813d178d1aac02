# cython: annotation_typing=False, infer_types=True
"""The dispatcher. A call fills a frame on the stack through its kernel's plan, and runs the wrapper."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.buffer import Py_buffer, PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cython.cimports.icffi.abi.c_types import (
    CUDA,
    Address,
    Borrowed,
    IcffiLaunchParams,
    LaunchParamsPointer,
    Objects,
)
from cython.cimports.icffi.launch.array_slots import quick_code
from cython.cimports.icffi.launch.call import FRAME_ALIGNMENT, MOST_ARGUMENTS
from cython.cimports.icffi.runtime.current_streams import is_undisturbed
from cython.cimports.icffi.runtime.job import perform, start_job
from cython.cimports.icffi.runtime.staging import plan as plan_staging
from cython.cimports.icffi.runtime.stream import current_scope, device_state, handle_of
from cython.cimports.libc.string import memcpy, memset

from icffi.abi import mirror
from icffi.abi.description import LAUNCH_KEYWORDS, Signature
from icffi.abi.scalars import as_integer, shown
from icffi.abi.shared_object import SharedObject
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error
from icffi.launch import debugging, python_types, wording
from icffi.launch.call import Call, Slot, Wrapper
from icffi.launch.readers import Reader
from icffi.launch.slots import exactness, raw_elements, slot_for
from icffi.runtime.backend import TARGETS
from icffi.runtime.job import Job
from icffi.runtime.stream import Scope, Stream

if TYPE_CHECKING:
    import inspect

    from cython.cimports.icffi.launch.dispatch import (
        BIND,
        CHECK,
        RUN,
        STACK_BYTES,
        SUBMIT,
        Arguments,
        ArgumentsPointer,
        Mode,
        Py_TPFLAGS_HAVE_VECTORCALL,
        PySequence_Fast_ITEMS,
        PyVectorcall_NARGS,
        TypePointer,
        vectorcallfunc,
    )

    from icffi.runtime.pipeline import Pipeline

_LaunchParams = mirror.LaunchParams


class Plan:
    """All that a kernel's calls have in common: its slots and their places in the frame."""

    if TYPE_CHECKING:
        places: Any

    def __init__(self, library: SharedObject, signature: Signature) -> None:
        self.signature = signature
        slots: list[Slot] = []
        names: list[str] = []
        every_offset = [0]
        self.results: list[tuple[int, int, int, Callable[[bytes], Any]]] = []
        end: Any = cython.sizeof(IcffiLaunchParams)
        for name, type_ in signature.parameters:
            if type_.align > FRAME_ALIGNMENT:
                raise wording.overaligned(signature, name, FRAME_ALIGNMENT)
            offset = end + -end % type_.align
            end = offset + type_.size
            every_offset.append(offset)
            if type_.kind == "result":
                storage = end + -end % type_.inner.align
                end = storage + type_.inner.size
                self.results.append((offset, storage, type_.inner.size, python_types.reader_for(type_.inner)))
            else:
                slots.append(slot_for(type_, f"{signature.name}: parameter {name}"))
                self.places[len(names)].slot = cython.cast(Borrowed, slots[-1])
                self.places[len(names)].offset = offset
                names.append(name)
        self.slots = tuple(slots)
        self.names = tuple(names)
        self.count = len(slots)
        self.frame_bytes = end
        self.positions = {name: index for index, name in enumerate(names)}
        self.positions.update({name: -1 - index for index, name in enumerate(LAUNCH_KEYWORDS)})
        explain = wording.explainer(library, signature)
        self.wrapper = Wrapper(
            library, signature.name, every_offset, explain, debugging.watcher(library, signature)
        )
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
        arguments.values = args
        return 0 if names is None and count == self.count else self.match(count, names, room, arguments)

    def match(self, count: int, names: Any, room: Objects, arguments: ArgumentsPointer) -> int:
        args = arguments.values
        given = count
        if names is not None and count <= self.count:
            memcpy(room, args, count * cython.sizeof(Borrowed))
            arguments.values = room
            for index in range(len(names)):
                position = self.positions.get(names[index], -5)
                if position >= count:
                    room[position] = args[count + index]
                    given += 1
                elif position >= 0 or position == -5:
                    given = -1
                    break
                elif cython.cast(object, args[count + index]) is not None:
                    cython.address(arguments.grid)[-1 - position] = args[count + index]
        if given != self.count:
            raise wording.mismatch(self.signature, self.names, count, names or ())
        return 0

    def new_call(self) -> Call:
        call = Call.__new__(Call)
        call.wrapper = self.wrapper
        call.device = -1
        return call

    def read(self, arguments: ArgumentsPointer, scope: Scope | None, call: Call) -> int:
        """Checks everything, fills the call's frame and launches nothing."""
        frame = call.frame
        memset(frame, 0, cython.sizeof(IcffiLaunchParams))
        index = -1
        try:
            if arguments.params or arguments.grid or arguments.block or arguments.shared_mem:
                read_geometry(arguments, cython.cast(LaunchParamsPointer, frame))
            if arguments.params or arguments.stream or scope is not None:
                choose_stream(call, arguments, scope)
            for index in range(self.count):
                cython.cast(Slot, self.places[index].slot).fill(
                    cython.cast(object, arguments.values[index]), frame + self.places[index].offset, call
                )
        except Error as error:
            name = None if index < 0 else self.names[index]
            raise wording.refusal(error, self.signature, name) from error.__cause__
        return self.clear_results(call) if self.results else 0

    def clear_results(self, call: Call) -> int:
        for offset, storage, size, _ in self.results:
            memset(call.frame + storage, 0, size)
            call.link(call.frame + offset, call.frame + storage)
        return 0

    def result_of(self, call: Call) -> Any:
        if not self.results:
            return None
        values = [read(call.frame[storage : storage + size]) for _, storage, size, read in self.results]
        return values[0] if len(values) == 1 else tuple(values)

    def dispatch(self, args: Objects, count: int, names: Any, mode: Mode) -> Any:
        """The short way, if every array is on the device and ready on one stream."""
        room = cython.declare(Borrowed[MOST_ARGUMENTS])
        arguments = cython.declare(Arguments)
        self.arrange(args, count, names, room, cython.address(arguments))
        scope = current_scope()
        is_recording = scope is not None and scope.recorder() is not None
        if mode not in (RUN, SUBMIT) or is_recording or self.frame_bytes > STACK_BYTES - FRAME_ALIGNMENT:
            return self.dispatch_with_uses(cython.address(arguments), scope, mode)

        call = self.new_call() if self.idle_call is None else self.idle_call
        self.idle_call = None  # Another thread may come in while the wrapper runs.
        stack = cython.declare(cython.char[STACK_BYTES])
        call.frame = stack + -cython.cast(cython.size_t, cython.address(stack[0])) % FRAME_ALIGNMENT
        self.read(cython.address(arguments), scope, call)
        if call.needs_uses or (
            self.wrapper.kind == CUDA
            and not is_undisturbed(call.device, call.handle, call.partners, call.libraries)
        ):
            result = self.dispatch_with_uses(cython.address(arguments), scope, mode)
        else:
            job = None
            if mode == SUBMIT:
                call.uses = []  # There is nothing to stage or to order.
                job = start_job(call, self.stream_of(call), None)
                call.uses = None  # type: ignore[assignment]
            elif self.wrapper.watch is None:
                call.invoke(call.handle)
            else:
                call.enqueue(call.handle)
            if call.written is not None:
                cython.cast(Reader, call.written_reader).mark_one(call.written)
                if call.also_written is not None:
                    cython.cast(Reader, call.written_reader).mark_written(call.also_written)
            result = self.result_of(call) if self.results else None
            if job is not None:
                job.result, result = result, job
        call.reset()
        self.idle_call = call
        return result

    def stream_of(self, call: Call) -> Stream:
        """It also settles the device of a call that has named none."""
        stream = call.stream
        if stream is None:
            stream = device_state(self.wrapper.kind, call.device).borrow(call.handle)
        call.device = stream.state.index
        return stream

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
            return [cython.cast(object, arguments.values[index]) for index in range(self.count)]
        stream = self.stream_of(call)
        if mode == RUN:
            perform(call, stream)
            return self.result_of(call)
        if mode == BIND:
            from icffi.runtime.pipeline import Pipeline

            given = cython.cast(object, arguments.stream) if arguments.stream else None
            pipeline = Pipeline()
            pipeline.read_result = self.result_of
            return pipeline.record_one(call, stream, stream if arguments.params else given)
        staging = plan_staging(call.uses)
        if staging is not None:
            staging.place(stream.state)
        job = start_job(call, stream, staging)
        job.result = self.result_of(call)
        return job


def integer_option(value: Any, what: str) -> int:
    try:
        return as_integer(value)
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{what} {error}") from None


def read_extent(value: Any, what: str, extent: Any) -> int:
    sizes = value if type(value) is tuple else tuple(value) if isinstance(value, list | tuple) else (value,)
    if not 1 <= len(sizes) <= 3:
        raise ArgumentValueError(f"{what} takes one to three sizes, got {len(sizes)}")
    extent[1] = extent[2] = 1
    for axis in range(len(sizes)):
        size = sizes[axis]
        if type(size) is not int:
            size = integer_option(size, what)
        if not 1 <= size <= 0x7FFFFFFF:
            raise ArgumentValueError(f"{what} takes sizes from 1 to 2147483647, got {shown(size)}")
        extent[axis] = size
    return 0


def read_geometry(arguments: ArgumentsPointer, params: LaunchParamsPointer) -> int:
    if arguments.params:
        if arguments.grid or arguments.block or arguments.shared_mem or arguments.stream:
            raise ArgumentTypeError("takes a LaunchParams or launch keywords, not both")
        buffer = cython.declare(Py_buffer)
        PyObject_GetBuffer(cython.cast(object, arguments.params), cython.address(buffer), PyBUF_SIMPLE)
        params[0] = cython.cast(LaunchParamsPointer, buffer.buf)[0]
        PyBuffer_Release(cython.address(buffer))
    if arguments.grid:
        read_extent(cython.cast(object, arguments.grid), "grid", cython.address(params.grid_x))
    if arguments.block:
        read_extent(cython.cast(object, arguments.block), "block", cython.address(params.block_x))
    shared: Any = (
        cython.cast(object, arguments.shared_mem) if arguments.shared_mem else params.shared_mem_bytes
    )
    if type(shared) is not int:
        shared = integer_option(shared, "shared_mem")
    if not 0 <= shared <= 1 << 24:
        raise ArgumentValueError(f"shared_mem takes 0 to the device's limit for a block, got {shown(shared)}")
    params.shared_mem_bytes = shared
    # Checked here, and not only by icffi::launch, so that a wrapper that uses <<<>>> is covered too.
    if params.grid_x > 0x7FFFFFFF or params.grid_y > 65535 or params.grid_z > 65535:
        raise ArgumentValueError(
            f"grid {(params.grid_x, params.grid_y, params.grid_z)} is past the limit of (2147483647, "
            "65535, 65535)"
        )
    if (
        params.block_z > 64
        or cython.cast(cython.double, params.block_x) * params.block_y * params.block_z > 1024
    ):
        raise ArgumentValueError(
            f"block {(params.block_x, params.block_y, params.block_z)} is past the limit of 1024 threads, "
            "64 along z"
        )
    return 0


def choose_stream(call: Call, arguments: ArgumentsPointer, scope: Scope | None) -> int:
    given: Any = None if scope is None else scope.stream
    if arguments.stream:
        given = cython.cast(object, arguments.stream)
    elif arguments.params:
        given = cython.cast(cython.size_t, cython.cast(LaunchParamsPointer, call.frame).stream)
    # In a recording, a framework's current stream matters only when the pipeline runs.
    call.is_stream_chosen = given is not None or (scope is not None and scope.recorder() is not None)
    if type(given) is Stream:
        own = given
        if own.state.kind != call.wrapper.kind:
            raise ArgumentValueError(
                f"runs on the {TARGETS[call.wrapper.kind]} target, but the stream is on {own.state}"
            )
        call.stream, call.handle, call.device = own, own.handle, own.state.index
    elif given is not None:
        call.handle = handle_of(given)
    return 0


class Kernel:
    """A kernel of a Library, or an overload set. Call it with its parameters and, as keywords, any of
    `grid`, `block`, `shared_mem` and `stream`; or with a LaunchParams first, as in C."""

    def __init__(self, library: Any, name: str, plans: list[Plan]) -> None:
        self.vectorcall = cython.cast(vectorcallfunc, cython.cast(Address, call_kernel))
        self.plans = tuple(plans)
        self.only = plans[0] if len(plans) == 1 else None
        self.library = library
        self.__name__ = self.__qualname__ = name
        self.__doc__ = wording.documentation(self.signatures)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.forward(args, keywords, RUN)

    def submit(self, /, *args: Any, **keywords: Any) -> Job:
        """Like a call, but does not wait for NumPy outputs. NumPy inputs have been read when it returns."""
        return cython.cast(Job, self.forward(args, keywords, SUBMIT))

    def bind(self, /, *args: Any, **keywords: Any) -> Pipeline:
        """Checks the call once and returns it as a Pipeline, to be called with no arguments."""
        pipeline: Pipeline = self.forward(args, keywords, BIND)
        return pipeline

    def assert_layout(self) -> None:
        """For a route to a launch that runs no dispatcher."""
        cython.cast(Plan, self.plans[0]).wrapper.assert_layout()

    @property
    def signatures(self) -> list[Signature]:
        """As the library describes them; an overload set has several."""
        return [plan.signature for plan in self.plans]

    @property
    def __signature__(self) -> inspect.Signature:
        return wording.python_signature(self.signatures)

    def __repr__(self) -> str:
        return f"<icffi.Kernel {' | '.join(map(str, self.signatures))}>"

    def __reduce__(self) -> Any:
        return operator.getitem, (self.library, self.__name__)

    def forward(self, args: tuple[Any, ...], keywords: dict[str, Any], mode: Mode) -> Any:
        values = (*args, *keywords.values())
        names = tuple(keywords) if keywords else None
        plan = self.only or self.choose(PySequence_Fast_ITEMS(values), len(args), names)
        return plan.dispatch(PySequence_Fast_ITEMS(values), len(args), names, mode)

    def choose(self, args: Objects, count: int, names: Any) -> Plan:
        """Usually the first array's dtype leaves one overload."""
        first = count and type(cython.cast(object, args[0])) is _LaunchParams
        alive = ~cython.cast(cython.ulonglong, 0)
        for position in range(count - first if len(self.plans) <= 64 else 0):
            code = quick_code(cython.cast(object, args[first + position]))
            if not code:
                continue
            left, last = 0, None
            for index in range(len(self.plans)):
                plan = cython.cast(Plan, self.plans[index])
                if (
                    alive >> index & 1
                    and position < plan.count
                    and cython.cast(Slot, plan.slots[position]).admits(code)
                ):
                    left, last = left + 1, plan
                else:
                    alive &= ~(cython.cast(cython.ulonglong, 1) << index)
            if left == 1 and last is not None:
                return last
        return self.choose_by_trial(args, count, names)

    def choose_by_trial(self, args: Objects, count: int, names: Any) -> Plan:
        """Of the overloads that pass every check, the first with the most exact match of types."""
        best, best_score, refusals, readings = None, -1, [], {}
        for plan in self.plans:
            try:
                values = plan.dispatch(args, count, names, CHECK)
            except Error as error:
                refusals.append(error)
                continue
            readings[plan.signature.name] = raw_elements(plan.slots, values)
            score = exactness(plan.slots, values)
            if score > best_score:
                best, best_score = plan, score
        if best is None:
            raise wording.no_overload(self.__name__, refusals)
        if len(set(readings.values())) > 1:
            raise wording.no_dtype_to_choose_by(self.__name__, list(readings))
        return cython.cast(Plan, best)


def call_kernel(callable: Any, args: Objects, flags: int, names: Borrowed) -> Any:
    kernel = cython.cast(Kernel, callable)
    count = PyVectorcall_NARGS(flags)
    keywords = cython.cast(tuple, names) if names else None
    plan = kernel.only if kernel.only is not None else kernel.choose(args, count, keywords)
    return plan.dispatch(args, count, keywords, RUN)


def _enable_vectorcall() -> None:
    """Cython gives __call__ a tuple and a dict, which would cost a fifth of the dispatch."""
    sample = cython.cast(Kernel, Kernel.__new__(Kernel))
    start = cython.cast(cython.size_t, cython.cast(Borrowed, sample))
    kernel_type = cython.cast(TypePointer, cython.cast(Borrowed, Kernel))
    kernel_type.tp_vectorcall_offset = cython.cast(cython.size_t, cython.address(sample.vectorcall)) - start
    kernel_type.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL


_enable_vectorcall()
