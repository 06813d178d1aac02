# cython: annotation_typing=False, infer_types=True
"""Work for a stream, the arrays that it uses, and its ordering against the other streams that use them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.buffer import (
    Py_buffer,
    PyBUF_STRIDES,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cython.cimports.icffi.abi.c_types import Addresses, Extents, View, ViewPointer
from cython.cimports.icffi.runtime.current_streams import CUPY, streams_of
from cython.cimports.icffi.runtime.dlpack import find_bounds

from icffi.errors import ArgumentValueError
from icffi.runtime import reaper
from icffi.runtime.current_streams import CurrentStream
from icffi.runtime.host_tensors import has_moved
from icffi.runtime.memory import Memory
from icffi.runtime.stream import Stream

MADE_READ_ONLY = "is written, but the array has been made read-only since it was passed"


class Framework:
    """What the runtime must ask of the library that an array belongs to."""

    if TYPE_CHECKING:
        streams: CurrentStream | None  # Without it, each array may name its own stream.

    def refresh(self, use: Use) -> int:
        """Before recorded work runs again: refuses an array that has changed since."""
        return 0

    def refuse_tracing(self) -> int:
        """Once for each call: refuses if the library is tracing, since the trace would lack the call."""
        return 0

    def mark_written(self, arrays: list[Any]) -> int:
        return 0


@cython.freelist(16)
@cython.cclass
class Use:
    """One array's part in a piece of work."""

    if TYPE_CHECKING:
        argument: Any  # as the caller passed it
        array: Any  # the argument, or the array inside it
        label: str  # names the parameter in a message
        slot: Any  # what checks a replacement
        address: int  # of its lowest byte
        nbytes: int  # up to its highest byte
        origin: int  # of its first item
        at: int  # where the work keeps its pointer
        reads: bool
        writes: bool
        alignment: int
        host: Any  # a NumPy view, if it has to be staged
        host_layout: int  # a hash of that view's address, dtype, shape and strides
        is_dense: bool
        is_in_place: bool  # a host array that the work uses where it lies
        memory: Memory | None  # if icffi tracks its streams
        framework: Framework | None
        has_stream: bool  # if its framework has one
        stream: int
        lease: object  # must live until the work has ended
        layout: int  # a hash of the dtype, shape and strides, from the first check_unchanged

    def __lt__(self, other: Use) -> bool:
        return self.address < cython.cast(Use, other).address

    def set_bounds(self, view: ViewPointer, stride_unit: int) -> None:
        end = cython.declare(cython.size_t)
        find_bounds(view, stride_unit, cython.address(self.address), cython.address(end))
        self.nbytes = end - self.address

    def set_host(self, array: Any) -> int:
        buffer = cython.declare(Py_buffer)
        PyObject_GetBuffer(array, cython.address(buffer), PyBUF_STRIDES)
        view = cython.declare(View)
        view.address, view.item_size = cython.cast(cython.size_t, buffer.buf), buffer.itemsize
        view.ndim, view.count = buffer.ndim, buffer.len // max(buffer.itemsize, 1)
        view.shape, view.strides = cython.cast(Extents, buffer.shape), cython.cast(Extents, buffer.strides)
        self.set_bounds(cython.address(view), buffer.itemsize)
        self.host = array
        self.is_dense = PyBuffer_IsContiguous(cython.address(buffer), b"C")
        self.host_layout = hash_of_layout(cython.address(buffer), array.dtype)
        PyBuffer_Release(cython.address(buffer))
        return 0

    def check_host_unchanged(self) -> int:
        """NumPy can lock, reshape, retype or resize an array in place, and staging goes by its address."""
        buffer = cython.declare(Py_buffer)
        PyObject_GetBuffer(self.host, cython.address(buffer), PyBUF_STRIDES)
        layout, is_read_only = hash_of_layout(cython.address(buffer), self.host.dtype), buffer.readonly
        PyBuffer_Release(cython.address(buffer))
        if self.writes and is_read_only:
            raise ArgumentValueError(f"{self.label} {MADE_READ_ONLY}")
        if layout != self.host_layout or (self.array is not self.host and has_moved(self.array, self.host)):
            raise ArgumentValueError(
                f"{self.label} has moved or changed shape since it was passed: wait for a job before "
                "changing its arrays, and rebind a pipeline's to themselves"
            )
        return 0

    def check_unchanged(self, view: ViewPointer) -> int:
        """torch can resize, transpose or retype an array in place, and recorded work would not follow."""
        layout = view.code
        for axis in range(view.ndim):
            layout = layout * 1000003 + view.shape[axis]
            if view.strides:
                layout = layout * 998244353 + view.strides[axis]
        layout = layout * 2 + 1
        if not self.layout:
            self.layout = layout
            if self.nbytes and view.address != self.origin:
                raise ArgumentValueError(
                    "is exported as a new copy each time, which later runs could not follow: pass an array "
                    "that shares its memory"
                )
        if layout != self.layout or (self.nbytes and view.address != self.origin):
            raise ArgumentValueError("has moved or changed shape since it was recorded: rebind it to itself")
        if self.writes and view.read_only:
            raise ArgumentValueError(MADE_READ_ONLY)
        return 0

    def is_shared_with_cupy(self) -> bool:
        if self.memory is not None:
            return bool(self.memory.partners & CUPY)
        return (
            self.framework is not None
            and self.framework.streams is not None
            and self.framework.streams.bit == CUPY
        )

    def point_at(self, address: int) -> None:
        cython.cast(Addresses, self.at)[0] = address


def hash_of_layout(buffer: Any, dtype: Any) -> int:
    layout = cython.cast(cython.size_t, buffer.buf) + hash(dtype)
    for axis in range(buffer.ndim):
        layout = (layout * 1000003 + buffer.shape[axis]) * 998244353 + buffer.strides[axis]
    return cython.cast(cython.size_t, layout)


def new_use(argument: Any, label: str, reads: bool, writes: bool, at: int) -> Use:
    use = Use.__new__(Use)
    use.argument = use.array = argument
    use.label = label
    use.reads = reads
    use.writes = writes
    use.at = at
    use.alignment = 1
    return use


class Work:
    """A kernel call, a copy, a fill or a whole pipeline."""

    if TYPE_CHECKING:
        uses: list[Use]
        adds_uses: bool  # when it is first enqueued
        library: object  # whose layout `assert_layout` checks; set on work that is kept

    def enqueue(self, stream: int) -> None:
        raise NotImplementedError

    def duplicate(self, replacements: dict[int, Any]) -> Work:
        """The same work with its arrays checked again. One whose id is a key gives way to that value."""
        raise NotImplementedError

    def note_layouts(self) -> None:
        """Just after its arrays were checked, for work that is kept: later runs compare with these."""
        for use in self.uses:
            if use.framework is not None:
                use.framework.refresh(use)

    def assert_layout(self) -> int:
        """Raises AbiError if its library's layout is no longer Python's."""
        return 0

    def other_streams(self, stream: Stream) -> list[Stream]:
        """Where its arrays' own libraries are working, if not on this stream."""
        handles, partners = [], 0
        for use in self.uses:
            if use.has_stream and use.stream != stream.handle:
                handles.append(use.stream)
            if use.memory is not None:
                partners |= use.memory.partners
        if partners:
            handles += streams_of(partners, stream.state.index)
        distinct = set(handles) if len(handles) > 1 else handles
        return [stream.state.borrow(handle) for handle in distinct if handle != stream.handle]

    def hand_to_graph(self, stream: Stream) -> int:
        """The capturing library looks after its own arrays. The graph keeps all others alive."""
        held = reaper.held_by_graph(stream)
        for use in self.uses:
            if use.memory is not None:
                use.memory.hand_to_graph(stream, held)
            elif not use.has_stream or use.stream != stream.handle:
                held[id(use.array)] = use.array, use.lease
        return 0

    def enqueue_in_order(self, stream: Stream) -> int:
        """The work waits for each array's own stream, and that stream then waits for the work."""
        for use in self.uses:
            if use.memory is not None:
                use.memory.note_use(use.writes)
        others = self.other_streams(stream)
        for other in others:
            stream.follow(other)
        # After those, since following a capturing stream draws this one into the capture.
        is_captured = stream.is_capturing()
        for use in self.uses:
            if use.memory is not None:
                use.memory.claim(stream, use.writes)
        try:
            self.enqueue(stream.handle)
        finally:  # A wrapper may fail with some of its work already queued.
            must_hold, is_tracked = bool(others), False
            for use in self.uses:
                must_hold |= use.lease is not None
                is_tracked |= use.memory is not None
            if is_captured:
                self.hand_to_graph(stream)
            elif is_tracked and not stream.is_durable:
                stream.mark()
            for other in others:
                # Following a capturing stream that it did not start would draw it into the capture.
                if not is_captured or other.is_capturing():
                    other.follow(stream)
            if must_hold:  # A framework may hand a dropped array's memory to a stream that has not waited.
                reaper.hold(stream, self.uses)
        for use in self.uses:
            if use.writes and use.framework is not None:
                use.framework.mark_written([use.array])
        return 0
