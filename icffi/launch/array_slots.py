# cython: annotation_typing=False, infer_types=True
"""The slots that take arrays: buffers, tensors and tensor maps."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.cpython.buffer import Py_buffer, PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cython.cimports.icffi.abi.c_types import (
    CUDA,
    HOST,
    ROCM,
    Address,
    Addresses,
    Borrowed,
    BufferDescPointer,
    Bytes,
    Extents,
    ViewPointer,
)
from cython.cimports.icffi.launch.readers import (
    Reading,
    ReadingPointer,
    reader_for,
    start_reading,
)
from cython.cimports.icffi.runtime.current_streams import OTHER_ARRAYS
from cython.cimports.icffi.runtime.dlpack import host_array
from cython.cimports.icffi.runtime.driver_queries import is_in_foreign_context, refuse_foreign_memory
from cython.cimports.icffi.runtime.work import new_use
from cython.cimports.libc.string import memcpy, memset

from icffi.abi import dtypes, mirror, shapes
from icffi.abi.record_layout import assert_same_layout, dtype_for
from icffi.abi.scalars import shown
from icffi.abi.signature import Type
from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.launch import allocators, wording
from icffi.launch.call import Call, Slot
from icffi.launch.readers import Reader
from icffi.launch.shape_match import Pattern
from icffi.runtime.array import DeviceArray, DevicePointer, Resident
from icffi.runtime.work import Use

_BufferDesc, _OWN, _ndarray = mirror.BufferDesc, allocators.OWN, np.ndarray
_NO_CODE = 0xFFFFFFFF


class ArraySlot(Slot):
    if TYPE_CHECKING:
        codes: Any  # the two dtypes that pass
        lanes: Any  # how many items of each make one element

    def __init__(self, type_: Type, label: str) -> None:
        Slot.__init__(self, type_, label)
        self.reads = type_.access not in ("overwrite", "new")
        self.writes = type_.access != "in"
        self.is_flat = type_.kind == "buffer"
        self.is_never_staged = False
        element = type_.element
        self.is_untyped = element is None
        self.alignment = 1 if element is None else element.align
        self.checked_dtypes: set[Any] = set()
        # An array of enums is one of their integers, and an array of C arrays is one of their items.
        group = 1
        while element is not None and element.kind in ("enum", "array"):
            group, element = group * (element.length or 1), element.inner
        self.item = element
        is_scalar = element is not None and element.kind == "scalar"
        accepted = dtypes.ELEMENTS[element.name].accepted if element and is_scalar else [(_NO_CODE, 1)]
        for index, (code, lanes) in enumerate([accepted[0], accepted[-1]]):
            self.codes[index] = code
            self.lanes[index] = lanes * group
        self.plain_code = self.codes[0] if self.is_flat and self.lanes[0] == 1 else _NO_CODE
        self.last_type: Any = None
        self.last_reader: Any = None

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if type(value) is not DeviceArray and type(value) is not DevicePointer:
            return self.fill_foreign(value, at, call)
        view = cython.address(cython.cast(Resident, value).view)
        take(self, view, at, call)
        call.libraries |= OTHER_ARRAYS
        if not call.has_device_lead:
            call.has_device_lead, call.allocator = True, cython.cast(Borrowed, _OWN)
        if cython.cast(Resident, value).memory is not None:
            call.meet_memory(cython.cast(Resident, value).memory, self.writes)
        if call.needs_uses or call.uses is not None:
            self.list_resident(value, at, call)
        return 0

    def list_resident(self, array: Resident, at: Bytes, call: Call) -> int:
        if array.memory is not None and array.memory.is_freed:
            raise ArgumentValueError("is an array that has been freed")
        if call.uses is not None:
            self.add_use(array, cython.address(array.view), at, call).memory = array.memory
        return 0

    def fill_foreign(self, value: Any, at: Bytes, call: Call) -> int:
        if type(value) is self.last_type:
            reader = self.last_reader
        elif type(value) is _BufferDesc:
            return self.fill_raw(value, at)
        else:
            reader = reader_for(value)
            if reader.is_quick:
                self.last_type, self.last_reader = type(value), reader
            elif call.uses is None and call.wrapper.kind != ROCM:  # hip has no runtime, and so no long way.
                call.needs_uses = True
                return 0
        reading = cython.declare(Reading)
        # The stream of a recording may be gone when the pipeline runs.
        start_reading(cython.address(reading), 0 if call.is_recorded else call.handle, self.is_flat)
        keeper = reader.read(value, self.writes, cython.address(reading))
        view = cython.address(reading.view)
        if view.kind == HOST:
            return self.fill_host(value, reader, cython.address(reading), keeper, at, call)

        take(self, view, at, call)
        if not call.has_device_lead:
            call.has_device_lead, call.allocator = True, cython.cast(Borrowed, reader.device_allocator)
        if reader.streams is not None:
            if call.asked_framework != cython.cast(Borrowed, reader):
                reader.refuse_tracing()
                call.is_in_foreign_context = view.kind == CUDA and is_in_foreign_context(view.device)
                call.asked_stream = reader.streams.get(view.kind, view.device)
                call.asked_framework = cython.cast(Borrowed, reader)
                call.libraries |= reader.streams.bit
                call.meet_stream(call.asked_stream)
            reading.has_stream, reading.stream = True, call.asked_stream
        if view.kind == CUDA and (call.is_in_foreign_context or not reader.is_quick):
            refuse_foreign_memory(view.address, view.device)
        if call.uses is not None:
            use = self.add_use(value, view, at, call)
            use.framework = reader
            use.has_stream, use.stream, use.lease = reading.has_stream, reading.stream, keeper
        elif not reader.is_quick:
            call.meet_stream(reading.stream)
            call.keep(keeper)
        elif self.writes and reader.watches_writes:
            if call.written is None:
                call.written, call.written_reader = value, cython.cast(Borrowed, reader)
            elif call.also_written is None:
                call.also_written = [value]
            else:
                call.also_written.append(value)
        return 0

    def fill_host(
        self, value: Any, reader: Reader, reading: ReadingPointer, keeper: Any, at: Bytes, call: Call
    ) -> int:
        view = cython.address(reading.view)
        if not self.is_never_staged and not call.wrapper.takes_host_arrays:
            raise ArgumentValueError(
                "is a host array, but the library was loaded with host_arrays=False: copy it to the device"
            )
        self.check(view, reading.stride_unit, not self.is_never_staged)
        call.needs_uses = True
        if call.uses is None:
            return 0
        reader.refuse_tracing()
        host = keeper if isinstance(keeper, _ndarray) else host_array(view, (value, keeper))
        if not call.allocator:
            call.allocator = cython.cast(Borrowed, reader.host_allocator)
        if not view.count:
            view.address = 0
        if self.is_never_staged:
            self.place_host(reading, at)
        else:
            view.strides = cython.NULL  # It is staged in C order.
            self.write(view, at)
        use = self.add_use(value, view, at, call)
        use.framework = None if host is keeper else reader  # Staging watches what NumPy can read.
        if self.is_never_staged:
            use.is_in_place, use.lease = True, host
        return use.set_host(host) if view.count else 0

    def place_host(self, reading: ReadingPointer, at: Bytes) -> int:
        """Writes a host array as it lies, and the `on_host` that follows it."""
        view = cython.address(reading.view)
        for axis in range(view.ndim if view.strides and reading.stride_unit > 1 else 0):
            if view.strides[axis] % reading.stride_unit and view.shape[axis] > 1:
                raise ArgumentValueError(f"has strides that are not whole items ({shape_and_strides(view)})")
            view.strides[axis] //= reading.stride_unit
        self.write(view, at)
        at[self.size] = 1
        return 0

    def fill_raw(self, value: Any, at: Bytes) -> int:
        raise ArgumentTypeError(
            "needs a shape, which a BufferDesc lacks: pass an array or an icffi.DevicePointer"
        )

    def lanes_for(self, view: ViewPointer) -> int:
        """Checks the dtype, and returns how many of the array's items make one element."""
        if view.code == self.codes[0]:
            return cython.cast(cython.longlong, self.lanes[0])
        if view.code == self.codes[1]:
            return cython.cast(cython.longlong, self.lanes[1])
        dtype = cython.cast(object, view.dtype) if view.dtype else None
        element: Any = self.item
        if element.kind == "struct" and isinstance(dtype, np.dtype) and dtype.names:
            if dtype not in self.checked_dtypes:
                assert_same_layout(element, dtype)
                self.checked_dtypes.add(dtype)
            return cython.cast(cython.longlong, self.lanes[0])
        # Neither torch nor JAX has records, and the fields' types are not known.
        if element.is_unlisted and view.item_size and not element.size % view.item_size:
            return cython.cast(cython.longlong, self.lanes[0] * (element.size // view.item_size))
        if element.is_unlisted:
            raise wording.wrong_dtype([f"records of {element.size} bytes"], dtypes.name_of(view.code))
        wanted = f"lib.types.{element}.dtype" if self.codes[0] == _NO_CODE else dtypes.name_of(self.codes[0])
        given = dtypes.name_of(view.code) if dtype is None else dtype
        raise wording.wrong_dtype([wanted], given)

    def check(self, view: ViewPointer, stride_unit: int, is_staged: bool) -> int:
        if self.writes:
            if view.read_only:
                raise ArgumentValueError("is written, but the array is read-only: pass a writable one")
            if view.strides and overlaps_itself(view, stride_unit):
                raise ArgumentValueError(
                    "is written, but its elements may share memory, as a broadcast's do "
                    f"({shape_and_strides(view)})"
                )
        if view.address & (self.alignment - 1) and view.count and not is_staged:
            raise ArgumentValueError(
                f"is misaligned: it must start on a multiple of {self.alignment} bytes, but starts at "
                f"{view.address:#x}; pass a copy"
            )
        return 0

    def write(self, view: ViewPointer, at: Bytes) -> int:
        raise NotImplementedError

    def add_use(self, value: Any, view: ViewPointer, at: Bytes, call: Call) -> Use:
        use: Use = new_use(value, self.label, self.reads, self.writes, cython.cast(cython.size_t, at))
        use.slot = self
        use.alignment = self.alignment
        use.origin = view.address
        use.set_bounds(view, 1)
        call.uses.append(use)
        return use


class BufferSlot(ArraySlot):
    def fill_raw(self, value: Any, at: Bytes) -> int:
        buffer = cython.declare(Py_buffer)
        PyObject_GetBuffer(value, cython.address(buffer), PyBUF_SIMPLE)
        desc = cython.cast(BufferDescPointer, at)
        desc[0] = cython.cast(BufferDescPointer, buffer.buf)[0]
        PyBuffer_Release(cython.address(buffer))
        if desc.len and (not desc.ptr or cython.cast(cython.size_t, desc.ptr) & (self.alignment - 1)):
            raise ArgumentValueError(
                f"takes a pointer that is not null and is {self.alignment}-byte aligned, got {value}"
            )
        return 0

    def write(self, view: ViewPointer, at: Bytes) -> int:
        lanes = 1 if self.is_untyped else self.lanes_for(view)
        if view.strides:
            raise ArgumentValueError(
                f"takes a contiguous array, got {shape_and_strides(view)}: device data is never copied "
                "silently, "
                "so make it contiguous first"
            )
        desc = cython.cast(BufferDescPointer, at)
        desc.ptr = cython.cast(Address, view.address)
        desc.len = view.count * view.item_size if self.is_untyped else view.count
        if lanes != 1:
            if view.count % lanes:
                raise ArgumentValueError(f"takes a multiple of {lanes} items, got {view.count}")
            desc.len = view.count // lanes
        return 0


class TensorSlot(ArraySlot):
    """A tensor, or an array with a declared shape, which is matched once the whole frame is full."""

    def __init__(self, type_: Type, label: str, pattern: Pattern | None) -> None:
        ArraySlot.__init__(self, type_, label)
        self.room, self.is_variadic, self.pattern = type_.length, type_.is_variadic, pattern
        self.least_rank = shapes.parse(type_.shape or "").least_rank if type_.is_variadic else type_.length
        self.has_strides = type_.layout != "contiguous"
        self.admits_any_strides = type_.layout == "strided"
        item: Any = self.item
        self.element_size = type_.inner.size
        # Of a new array, as allocators.py takes it.
        self.dtype = dtypes.name_of(self.codes[0]) if item.kind == "scalar" else dtype_for(item)

    def array_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """That of an array with these elements: its last axis holds a vector's lanes."""
        if self.lanes[0] == 1:
            return shape
        if not shape:
            raise ArgumentValueError(f"has no axis to hold its {self.lanes[0]} lanes")
        return (*shape[:-1], shape[-1] * self.lanes[0])

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        ArraySlot.fill(self, value, at, call)
        return 0 if self.pattern is None else call.shaped.add(cython.cast(Borrowed, self.pattern), at)

    def write(self, view: ViewPointer, at: Bytes) -> int:
        lanes = self.lanes_for(view)
        if not self.least_rank <= view.ndim <= self.room or (lanes != 1 and not view.ndim):
            raise wording.wrong_rank(self.type, self.least_rank, shape_and_strides(view))
        if self.is_variadic:
            cython.cast(Extents, at + self.size)[-1] = view.ndim
        cython.cast(Addresses, at)[0] = view.address
        shape = cython.cast(Extents, at) + 1
        strides = shape + self.room
        last = view.ndim - 1
        for axis in range(view.ndim):
            shape[axis] = view.shape[axis]
        if lanes != 1:
            if shape[last] % lanes:
                raise ArgumentValueError(
                    f"takes a multiple of {lanes} items in its last axis, got {shape[last]}"
                )
            shape[last] //= lanes
        if not view.strides:
            dense = 1
            for axis in range(last if self.has_strides else -1, -1, -1):
                strides[axis] = dense
                dense *= shape[axis]
            return 0

        has_dense_rows = view.shape[last] == 1 or view.strides[last] == 1
        if not self.has_strides or not (has_dense_rows or (self.admits_any_strides and lanes == 1)):
            rule = "a dense last axis" if self.has_strides else "a contiguous array"
            raise ArgumentValueError(f"takes {rule}, got {shape_and_strides(view)}: make it contiguous first")
        for axis in range(last):
            if view.strides[axis] % lanes and view.shape[axis] > 1:
                raise ArgumentValueError(
                    f"takes strides that are multiples of {lanes}, got {shape_and_strides(view)}"
                )
            strides[axis] = view.strides[axis] // lanes
        strides[last] = 1 if has_dense_rows else view.strides[last]
        return 0


class AnywhereSlot(Slot):
    def __init__(self, type_: Type, label: str, inner: ArraySlot) -> None:
        Slot.__init__(self, type_, label)
        self.inner = inner
        self.inner.is_never_staged = True

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        memset(at, 0, self.size)
        count = 0 if call.uses is None else len(call.uses)
        self.inner.fill(value, at, call)
        if call.uses is not None and len(call.uses) > count:
            use = call.uses[count]
            use.slot = self
        return 0


class TensorMapSlot(ArraySlot):
    """The map's array is checked and ordered like any other: as an output, unless the map is read-only."""

    def __init__(self, type_: Type, label: str, map_class: type) -> None:
        ArraySlot.__init__(self, type_, label)
        self.map_class: Any = map_class
        self.for_reading = (
            self if type_.access == "in" else TensorMapSlot(type_._replace(access="in"), label, map_class)
        )

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if not isinstance(value, self.map_class):
            raise ArgumentTypeError(f"takes an icffi.TensorMap, got {shown(value)}")
        inner = self.for_reading if value.read_only else self
        address = cython.declare(cython.size_t, value.address)
        count = 0 if call.uses is None else len(call.uses)
        ArraySlot.fill(inner, value.array, cython.cast(Bytes, cython.address(address)), call)
        if address != value.address:
            raise ArgumentValueError("maps an array that has moved since: make a new TensorMap")
        if call.uses is not None and len(call.uses) > count:
            use = call.uses[count]
            use.argument, use.slot, use.at = value, self, cython.cast(cython.size_t, at)
        memcpy(at, cython.cast(Bytes, value.encoded), self.size)
        return 0

    def write(self, view: ViewPointer, at: Bytes) -> int:
        cython.cast(Addresses, at)[0] = view.address
        return 0


def take(slot: ArraySlot, view: ViewPointer, at: Bytes, call: Call) -> int:
    """Checks and writes a device array. The usual one, which plainly passes, costs no call."""
    if view.code == slot.plain_code and not view.strides:
        cython.cast(BufferDescPointer, at).ptr = cython.cast(Address, view.address)
        cython.cast(BufferDescPointer, at).len = view.count
    else:
        slot.write(view, at)
    if view.address & (slot.alignment - 1) or view.strides or view.read_only:
        slot.check(view, 1, False)
    if view.kind != call.wrapper.kind or (view.device != call.device and call.device >= 0):
        call.refuse_place(view)
    call.device = view.device
    return 0


def overlaps_itself(view: ViewPointer, unit: int) -> bool:
    """False if each axis steps past all that the smaller-strided ones reach, as in any sliced array."""
    for axis in range(view.ndim):
        stride, reach = abs(view.strides[axis]), unit
        for other in range(view.ndim):
            smaller = abs(view.strides[other])
            if smaller < stride or (smaller == stride and other < axis):
                reach += (view.shape[other] - 1) * smaller
        if view.shape[axis] > 1 and stride < reach:
            return True
    return False


def shape_and_strides(view: ViewPointer) -> str:
    text = f"shape {tuple([view.shape[axis] for axis in range(view.ndim)])}"
    return (
        f"{text} with strides {tuple([view.strides[axis] for axis in range(view.ndim)])}"
        if view.strides
        else text
    )


def inspect_array(value: Any) -> tuple[int, tuple[int, ...], tuple[int, ...], int, int, int, int, bool]:
    """Address, shape, strides in items, dtype code, item size, kind, device, and whether it is read-only."""
    reading = cython.declare(Reading)
    start_reading(cython.address(reading), 0, False)
    reading.is_only_inspected = True
    keeper = None
    if type(value) is DeviceArray or type(value) is DevicePointer:
        reading.view = cython.cast(Resident, value).view
    else:
        keeper = reader_for(value).read(value, False, cython.address(reading))
    view = cython.address(reading.view)
    shape = tuple([view.shape[axis] for axis in range(view.ndim)])
    dense = tuple([math.prod(shape[axis + 1 :]) for axis in range(view.ndim)])
    strides = tuple([view.strides[axis] for axis in range(view.ndim)]) if view.strides else dense
    del keeper
    return view.address, shape, strides, view.code, view.item_size, view.kind, view.device, view.read_only
