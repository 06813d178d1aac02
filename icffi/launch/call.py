# cython: annotation_typing=False, infer_types=True
"""One call of a wrapper: the frame that holds its arguments, and where it will run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import (
    Address,
    Addresses,
    Borrowed,
    Bytes,
    LaunchParamsPointer,
    ViewPointer,
)
from cython.cimports.icffi.launch.scratch import ScratchHook, end_hook, start_hook
from cython.cimports.icffi.runtime.stream import device_state
from cython.cimports.libc.string import memcpy, memset

from icffi.abi import mirror
from icffi.abi.shared_object import SharedObject
from icffi.abi.signature import Type
from icffi.errors import ArgumentValueError
from icffi.launch.allocators import Allocator
from icffi.launch.shape_match import Matcher, Occurrences
from icffi.runtime.backend import KINDS, TARGETS
from icffi.runtime.memory import Memory
from icffi.runtime.stream import Stream
from icffi.runtime.work import Use, Work

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.call import (
        FRAME_ALIGNMENT,
        LAYOUT_WORDS,
        MOST_ARGUMENTS,
        CallFunction,
        CallWithFunction,
    )

assert len(mirror.TABLE) == LAYOUT_WORDS


def layouts_differ(one: Any, other: Any) -> bool:
    """A few vector instructions, where memcmp would be a call."""
    differences = 0
    for index in range(LAYOUT_WORDS):
        differences |= one[index] ^ other[index]
    return differences != 0


class Slot:
    """Checks a Python value against one C++ type, and writes it into a frame. Made once for each kernel."""

    def __init__(self, type_: Type, label: str) -> None:
        self.type = type_
        self.label = label
        self.size = type_.size

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        """A refusal's text starts with its verb; whoever knows the parameter's name puts that in front."""
        raise NotImplementedError

    def fill_default(self, default: bytes | None, at: Bytes, call: Call) -> int:
        """For a parameter that was left out. One with no default is an Optional."""
        if default is None:
            memset(at, 0, self.size)
        else:
            memcpy(at, cython.cast(Bytes, default), self.size)
        return 0


class Wrapper:
    """The C side of one kernel."""

    if TYPE_CHECKING:
        offsets: Any
        matcher: Matcher | None
        takes_host_arrays: bool

    def __init__(
        self,
        library: SharedObject,
        name: str,
        offsets: list[int],
        explain: Callable[[int, int, bool], Exception],
        watch: Callable[[Call, int], None] | None,
    ) -> None:
        self.function = cython.cast(CallFunction, cython.cast(cython.size_t, library.call_address))
        self.function_with = cython.cast(
            CallWithFunction, cython.cast(cython.size_t, library.call_with_address)
        )
        self.entry = cython.cast(Address, cython.cast(cython.size_t, library.entry(name)))
        self.mirror_layout = cython.cast(
            cython.p_uint, cython.cast(cython.size_t, ctypes.addressof(mirror.TABLE))
        )
        self.library_layout = cython.cast(
            cython.p_uint, cython.cast(cython.size_t, ctypes.addressof(library.layout))
        )
        self.library = library
        self.kind = KINDS[library.description.target]
        self.count = len(offsets)
        for index, offset in enumerate(offsets):
            self.offsets[index] = offset
        self.explain = explain
        self.watch = watch

    def assert_layout(self) -> int:
        if layouts_differ(self.mirror_layout, self.library_layout):
            self.library.assert_layout()
        return 0


class Lasting:
    """Keeps an object for a call's duplicates too. What an array's slot kept goes with that array."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Call(Work):
    """Most calls need no more than their frame, which is then on the C stack, and `uses` is None. One with
    host arrays or a second stream, or one that is kept, is read again with a list of its uses."""

    if TYPE_CHECKING:
        wrapper: Wrapper
        frame: Bytes
        device: int  # -1 until a stream or an array names one
        handle: int  # of the stream that it will run on
        stream: Stream | None  # if that is an icffi Stream
        is_stream_chosen: bool
        has_own_arrays: bool
        needs_uses: bool
        is_recorded: bool
        is_in_foreign_context: bool
        libraries: int  # that own its arrays, as in current_streams.py
        partners: int  # that share its own arrays' memory
        blocks: list[tuple[int, int, bytearray]] | None  # the heap that it owns: start, size and owner
        links: list[int] | None  # where a block holds a pointer into a block
        back_pointers: list[int] | None  # where a block holds a pointer to this call
        kept: list[Any] | None  # what must live as long as it does
        shaped: Occurrences  # if its kernel declares shapes
        made: list[Any]  # for each thing that it returns, the array if that is one
        conversions: dict[int, Any] | None  # by the same index, what turns it into the caller's kind
        allocator: Borrowed  # that of its first device array, else of its first array
        has_device_lead: bool
        has_run: bool
        failure: BaseException | None  # from allocating for the wrapper
        written: Any  # the first output that its framework must be told of
        also_written: list[Any] | None
        written_reader: Borrowed  # A reader lives as long as the process.
        asked_framework: Borrowed  # the last one asked for its current stream, and its answer
        asked_stream: int

    def allocate(self, nbytes: int) -> Bytes:
        block = bytearray(nbytes + FRAME_ALIGNMENT)
        start = cython.cast(cython.size_t, cython.cast(Bytes, block))
        start += -start % FRAME_ALIGNMENT
        if self.blocks is None:
            self.blocks = []
        self.blocks.append((start, nbytes, block))
        return cython.cast(Bytes, start)

    def link(self, at: Bytes, target: Bytes) -> int:
        cython.cast(Addresses, at)[0] = cython.cast(cython.size_t, target)
        if self.links is not None:
            self.links.append(cython.cast(cython.size_t, at))
        return 0

    def add_back_pointer(self, at: int) -> int:
        cython.cast(Addresses, at)[0] = cython.cast(cython.size_t, cython.cast(Borrowed, self))
        self.back_pointers = [*(self.back_pointers or ()), at]
        self.adds_uses = True
        return 0

    def keep(self, value: Any) -> int:
        if self.kept is None:
            self.kept = []
        self.kept.append(value)
        return 0

    def convert_later(self, index: int, convert: Callable[[Any], Any]) -> int:
        self.conversions = {**(self.conversions or {}), index: convert}
        return 0

    def reset(self) -> None:
        """Ready for another call of the same wrapper."""
        self.device, self.handle = -1, 0
        self.is_stream_chosen = self.has_own_arrays = self.needs_uses = False
        self.libraries = self.partners = 0
        self.has_device_lead = self.has_run = False
        self.asked_framework = self.allocator = cython.NULL
        if (
            self.stream is not None
            or self.blocks is not None
            or self.written is not None
            or self.kept is not None
        ):
            self.stream = self.blocks = self.written = self.also_written = self.kept = None
        if self.shaped is not None:
            self.shaped.count = 0
            for index in range(0 if self.made is None else len(self.made)):
                self.made[index] = None

    def meet_memory(self, memory: Memory, writes: bool) -> int:
        """For memory whose streams icffi tracks."""
        self.has_own_arrays = True
        self.partners |= memory.partners
        if not memory.is_ready_on(self.handle, writes):
            self.needs_uses = True
        return memory.note_use(writes) if memory.source is not None and self.uses is None else 0

    def chosen_stream(self) -> Stream:
        """It also settles the device of a call that has named none."""
        stream = self.stream
        if stream is None:
            stream = self.stream = device_state(self.wrapper.kind, self.device).borrow(self.handle)
        self.device = stream.state.index
        return stream

    def running_stream(self) -> Stream:
        """The chosen stream, unless the wrapper has been given another library's capturing one instead."""
        stream = self.chosen_stream()
        handle = cython.cast(cython.size_t, cython.cast(LaunchParamsPointer, self.frame).stream)
        is_as_chosen = not self.has_run or self.is_recorded or handle == stream.handle
        return stream if is_as_chosen else stream.state.borrow(handle)

    def assert_layout(self) -> int:
        return self.wrapper.assert_layout()

    def refuse_place(self, view: ViewPointer) -> int:
        if view.kind != self.wrapper.kind:
            place = TARGETS.get(view.kind, f"DLPack device type {view.kind}")
            raise ArgumentValueError(
                f"takes an array on the {TARGETS[self.wrapper.kind]} target or a host array, got one on "
                f"{place}"
            )
        raise ArgumentValueError(
            f"is on device {view.device}, but the stream or an earlier argument is on device "
            f"{self.device}: copy it there"
        )

    def meet_stream(self, stream: int) -> int:
        """The first framework's current stream is the call's, unless the caller chose one."""
        if stream != self.handle:
            # Own arrays met so far were checked against the default stream.
            self.needs_uses |= self.is_stream_chosen or self.has_own_arrays
            if not self.is_stream_chosen:
                self.handle = stream
        self.is_stream_chosen = True
        return 0

    def enqueue(self, stream: int) -> None:
        if self.wrapper.watch is None:
            self.invoke(stream)
        else:
            self.wrapper.watch(self, stream)

    def enqueue_unwatched(self, stream: int) -> None:
        self.invoke(stream)

    def invoke(self, stream: int) -> int:
        self.wrapper.assert_layout()
        arguments = cython.declare(cython.p_void[MOST_ARGUMENTS])
        for index in range(self.wrapper.count):
            arguments[index] = self.frame + self.wrapper.offsets[index]
        params = cython.cast(LaunchParamsPointer, self.frame)
        params.stream = cython.cast(Address, stream)
        self.has_run = True
        if (
            self.has_device_lead
            and self.wrapper.function_with
            and cython.cast(Allocator, self.allocator).streams is not None
        ):
            hook = cython.declare(ScratchHook)
            start_hook(cython.address(hook), self.allocator, self.wrapper.kind, self.device)
            with cython.nogil:
                status = self.wrapper.function_with(
                    self.wrapper.entry, self.device, arguments, cython.address(hook)
                )
            if hook.arrays:
                self.keep(end_hook(cython.address(hook)))
        else:
            with cython.nogil:
                status = self.wrapper.function(self.wrapper.entry, self.device, arguments)
        if self.failure is not None:
            failure, self.failure = self.failure, None
            raise failure
        if status:
            raise self.wrapper.explain(status, self.device, not params.grid_x or not params.block_x)
        return 0

    def duplicate(self, replacements: dict[int, Any]) -> Work:
        assert self.blocks is not None
        assert self.links is not None
        copy = cython.cast(Call, Call.__new__(Call))
        copy.wrapper, copy.device, copy.uses, copy.links = self.wrapper, self.device, [], []
        copy.is_stream_chosen = copy.is_recorded = True
        copy.kept = [each for each in self.kept or () if type(each) is Lasting] or None
        copy.library, copy.stream, copy.adds_uses = self.library, self.stream, self.adds_uses
        if self.made is not None:
            copy.made = [replacements.get(id(each), each) for each in self.made]
        if self.shaped is not None:
            copy.shaped = Occurrences.__new__(Occurrences)
        for start, size, _ in self.blocks:
            memcpy(copy.allocate(size), cython.cast(Bytes, cython.cast(cython.size_t, start)), size)
        copy.frame = self.moved(copy, cython.cast(cython.size_t, self.frame))
        for link in self.links:
            target = cython.cast(Addresses, cython.cast(cython.size_t, link))[0]
            copy.link(self.moved(copy, link), self.moved(copy, target))
        for at in self.back_pointers or ():
            copy.add_back_pointer(cython.cast(cython.size_t, self.moved(copy, at)))
        for each in self.uses:
            use = cython.cast(Use, each)
            argument = replacements.get(id(use.argument), use.argument)
            try:
                cython.cast(Slot, use.slot).fill(argument, self.moved(copy, use.at), copy)
            except (TypeError, ValueError) as error:
                error.args = (f"{use.label} {error}",)
                raise
        if self.wrapper.matcher is not None:
            self.wrapper.matcher.match(copy.shaped, copy.frame)
        return copy

    def moved(self, copy: Call, address: int) -> Bytes:
        for (start, size, _), (new_start, _, _) in zip(self.blocks or (), copy.blocks or (), strict=False):
            if start <= address <= start + size:
                return cython.cast(Bytes, new_start + address - start)
        raise AssertionError("a pointer leads out of the call's blocks")
