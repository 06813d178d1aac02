# cython: annotation_typing=False, infer_types=True
"""The slots that take values: numbers, enums, and the structs, sequences and optionals built from any
slot."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.cpython.buffer import PyObject_CheckBuffer
from cython.cimports.cpython.dict import PyDict_Next
from cython.cimports.cpython.float import PyFloat_AS_DOUBLE
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow
from cython.cimports.cpython.number import PyNumber_Index
from cython.cimports.icffi.abi.c_types import Borrowed, BufferDescPointer, Bytes
from cython.cimports.icffi.runtime.host_reads import wait_until_valid
from cython.cimports.libc.string import memcpy, memset

from icffi.abi import scalars
from icffi.abi.record_layout import assert_same_layout
from icffi.abi.scalars import shown
from icffi.abi.signature import Type, python_name
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error
from icffi.launch import python_types, wording
from icffi.launch.call import Call, Slot
from icffi.runtime import dlpack
from icffi.runtime.array import Resident

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.value_slots import (
        PyObject_GenericGetDict,
        PySequence_Fast_ITEMS,
        digit_of,
        is_one_digit,
    )

_DEFAULT = python_types.DEFAULT
_NUMPY_INTEGERS = {np.dtype(code).type for code in np.typecodes["AllInteger"]}
_FLOAT32 = np.float32
MOST_ITEMS = 1 << 24


class NumberSlot(Slot):
    """Most values are of one Python type and well inside the range. put_quickly takes those."""

    if TYPE_CHECKING:
        usual_type: Any
        is_float: bool
        lowest: int
        highest: int  # at most 2^63 - 1


def put_quickly(slot: NumberSlot, value: Any, at: Bytes) -> bool:
    """False if the value needs a closer look. It runs no Python code."""
    if type(value) is not slot.usual_type:
        return False
    if slot.is_float:
        return put_float(PyFloat_AS_DOUBLE(value), at, slot.size)
    if not is_one_digit(cython.cast(Borrowed, value)):
        return False
    number = digit_of(cython.cast(Borrowed, value))
    put_integer(number, at, slot.size)
    return bool(slot.lowest <= number <= slot.highest)


def put_integer(number: int, at: Bytes, size: int) -> None:
    """A copy of a constant size is one instruction."""
    if size == 4:
        memcpy(at, cython.address(number), 4)
    elif size == 8:
        memcpy(at, cython.address(number), 8)
    elif size == 1:
        memcpy(at, cython.address(number), 1)
    else:
        memcpy(at, cython.address(number), 2)


def put_float(number: float, at: Bytes, size: int) -> bool:
    """False if the number is near or past the end of the range."""
    if size == 8:
        cython.cast(cython.p_double, at)[0] = number
        return True
    cython.cast(cython.p_float, at)[0] = number
    return -3.4e38 < number < 3.4e38


class IntegerSlot(NumberSlot):
    def __init__(self, type_: Type, label: str, dtype: np.dtype[Any]) -> None:
        Slot.__init__(self, type_, label)
        self.usual_type = bool if dtype.kind == "b" else int
        self.limits = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
        self.lowest, self.highest = self.limits[0], min(self.limits[1], 2**63 - 1)

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if not put_quickly(self, value, at):
            put_integer(self.convert(value), at, self.size)
        return 0

    def convert(self, value: Any) -> int:
        if not isinstance(value, int):
            value = PyNumber_Index(value) if type(value) in _NUMPY_INTEGERS else scalars.as_integer(value)
        overflow = 0
        number = PyLong_AsLongLongAndOverflow(value, cython.address(overflow))
        if overflow or not self.lowest <= number <= self.highest:
            if not self.limits[0] <= value <= self.limits[1]:
                raise scalars.out_of_range(value, *self.limits)
            number = cython.cast(cython.ulonglong, value)
        return cython.cast(cython.longlong, number)


class EnumSlot(IntegerSlot):
    def __init__(self, type_: Type, label: str, dtype: np.dtype[Any]) -> None:
        IntegerSlot.__init__(self, type_, label, dtype)
        self.usual_type = python_types.class_for(type_)
        self.values: dict[Any, int] = type_.spellings | {number: number for _, number in type_.values}

    def convert(self, value: Any) -> int:
        if type(value) is self.usual_type or not self.values:  # One with no names is a typed integer.
            return IntegerSlot.convert(self, value)
        if isinstance(value, enum.Enum):  # The user's own mirror of it must agree on the name and the number.
            number = self.values.get(value.name)
            number = number if number == value.value else None
        else:
            number = self.values.get(value if isinstance(value, str) else scalars.as_integer(value))
        if number is None:
            raise wording.not_in_enum(self.type, value)
        return IntegerSlot.convert(self, number)


class EncodedSlot(Slot):
    """A number that Python code converts. A loop mostly passes the same one, so the last is remembered."""

    def __init__(self, type_: Type, label: str, encode: Callable[[Any], bytes]) -> None:
        Slot.__init__(self, type_, label)
        self.encode = encode
        self.last: tuple[Any, bytes] = self, b""

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        last = self.last
        if last[0] is not value:
            last = value, self.encode(value)
            if type(value) is not list:
                self.last = last
        memcpy(at, cython.cast(Bytes, last[1]), self.size)
        return 0


def is_exact_as_double(value: Any) -> bool:
    return (
        isinstance(value, float)
        or type(value) is _FLOAT32
        or (type(value) is int and -(1 << 30) < value < 1 << 30)
    )


class SmallFloatSlot(EncodedSlot):
    """Rounds a number in the normal range itself, since NumPy takes microseconds for it."""

    def __init__(self, type_: Type, label: str, dtype: np.dtype[Any]) -> None:
        EncodedSlot.__init__(self, type_, label, partial(scalars.item_bytes, dtype=dtype))
        limits = scalars.float_limits(dtype)
        self.smallest, self.largest = float(limits.smallest_normal), float(limits.max)
        self.dropped_bits = 52 - limits.nmant
        self.bias_change = (1022 + limits.minexp) << limits.nmant
        self.sign = 1 << (limits.bits - 1)

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        number = cython.cast(cython.double, value) if is_exact_as_double(value) else 0.0
        magnitude = abs(number)
        if not self.smallest <= magnitude <= self.largest:
            return EncodedSlot.fill(self, value, at, call)
        bits = 0
        memcpy(cython.address(bits), cython.address(magnitude), 8)
        # To the nearest, and a tie to the even one.
        bits += (
            (cython.cast(cython.ulonglong, 1) << (self.dropped_bits - 1))
            - 1
            + (bits >> self.dropped_bits & 1)
        )
        bits = (bits >> self.dropped_bits) - self.bias_change + (self.sign if number < 0 else 0)
        memcpy(at, cython.address(bits), self.size)
        return 0


class FloatSlot(NumberSlot):
    def __init__(self, type_: Type, label: str, dtype: np.dtype[Any]) -> None:
        Slot.__init__(self, type_, label)
        self.usual_type, self.is_float = float, True
        self.careful = EncodedSlot(type_, label, partial(scalars.item_bytes, dtype=dtype))

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if put_quickly(self, value, at) or (is_exact_as_double(value) and put_float(value, at, self.size)):
            return 0
        return self.careful.fill(value, at, call)


class StrSlot(Slot):
    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if not isinstance(value, str):
            raise ArgumentTypeError(f"takes a str, got {shown(value)}")
        try:
            text = value.encode()
        except UnicodeEncodeError as error:
            raise ArgumentValueError(f"takes text that UTF-8 can hold: {error}") from None
        return self.fill_default(text, at, call)

    def fill_default(self, default: Any, at: Bytes, call: Call) -> int:
        storage = call.allocate(len(default) + 1)  # with a NUL
        memcpy(storage, cython.cast(Bytes, default), len(default))
        cython.cast(BufferDescPointer, at).len = len(default)
        return call.link(at, storage)


class OptionalSlot(Slot):
    def __init__(self, type_: Type, label: str, inner: Slot) -> None:
        Slot.__init__(self, type_, label)
        self.inner = inner

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        memset(at, 0, self.size)
        if value is not None:
            self.inner.fill(value, at, call)
            at[self.inner.size] = 1
        return 0


class ItemsSlot(Slot):
    """Several values of one type. `dtype` is that of a NumPy array whose bytes may be taken as they are."""

    def __init__(self, type_: Type, label: str, item: Slot, dtype: np.dtype[Any] | None) -> None:
        Slot.__init__(self, type_, label)
        self.item = item
        self.dtype = dtype

    def as_items(self, value: Any, call: Call) -> Any:
        """A tuple, or a contiguous NumPy array with one row for each item."""
        if type(value) is tuple:
            return value
        if isinstance(value, list | tuple | range):
            if value[MOST_ITEMS:]:  # len() overflows on a huge range.
                raise ArgumentValueError(f"takes at most {MOST_ITEMS} items in a list: pass an array")
            return tuple(value)
        if isinstance(value, bytes | bytearray) and self.dtype is not None and self.item.size == 1:
            value = np.frombuffer(value, self.dtype.base)
        if self.dtype is None:
            raise ArgumentTypeError(f"takes a list or a tuple, got {shown(value)}")
        if type(value) is not np.ndarray:
            value = on_host(value)
        if self.item.type.kind == "struct" and value.dtype.names:
            assert_same_layout(self.item.type, value.dtype)
        elif value.dtype != self.dtype.base:
            raise ArgumentTypeError(
                f"takes a list or an array of {self.dtype.base}, got one of {value.dtype}"
            )
        lanes = self.item.size // value.itemsize
        self.check_axes(value, lanes)
        if value.size % lanes:
            raise ArgumentValueError(f"takes a multiple of {lanes} numbers, got {value.size}")
        wait_until_valid(value, call.wrapper.kind)
        return np.ascontiguousarray(value).reshape(value.size // lanes, lanes)

    def check_axes(self, array: Any, lanes: int) -> int:
        if array.ndim > 1 and array.size and array.shape[-1] % lanes and lanes % array.shape[-1]:
            raise ArgumentValueError(f"takes items of {lanes} numbers, got rows of {array.shape[-1]}")
        return 0

    def fill_items(self, items: Any, at: Bytes, call: Call) -> int:
        if type(items) is not tuple:
            data = items.tobytes()
            memcpy(at, cython.cast(Bytes, data), len(data))
            return 0
        index = 0
        try:
            for index in range(len(items)):
                self.item.fill(cython.cast(tuple, items)[index], at + index * self.item.size, call)
        except Error as error:
            raise wording.inside(error, f"[{index}]") from error.__cause__
        return 0


def on_host(value: Any) -> Any:
    """Any host array as a NumPy one."""
    is_exporter = hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)
    if isinstance(value, Resident) or (is_exporter and not dlpack.is_on_host(value)):
        raise ArgumentTypeError(
            "is read on the host, but this array is on a device: copy it to the host first"
        )
    if is_exporter:
        return dlpack.as_host_array(value)
    if not PyObject_CheckBuffer(value) or isinstance(value, np.generic):
        raise ArgumentTypeError(f"takes a list, a tuple or a host array, got {shown(value)}")
    return np.asarray(memoryview(value))


class FixedSlot(ItemsSlot):
    """A C array, or a vector type such as float4."""

    def __init__(self, type_: Type, label: str, item: Slot, dtype: np.dtype[Any] | None) -> None:
        ItemsSlot.__init__(self, type_, label, item, dtype)
        self.length = self.size // item.size
        self.takes_complex = type_.name in ("float2", "double2")  # cuComplex.h

    def check_axes(self, array: Any, lanes: int) -> int:
        if array.ndim > 1 and self.dtype is not None and array.shape != (self.length, *self.dtype.shape):
            raise ArgumentValueError(f"takes shape {(self.length, *self.dtype.shape)}, got {array.shape}")
        return 0

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if self.takes_complex and isinstance(value, complex | np.complexfloating):
            value = value.real, value.imag
        items = self.as_items(value, call)
        if len(items) != self.length:
            raise ArgumentValueError(f"takes {self.length} items, got {len(items)}")
        return self.fill_items(items, at, call)


class SequenceSlot(ItemsSlot):
    """A List or a HostIn."""

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        items = self.as_items(value, call)
        storage = call.allocate(len(items) * self.item.size)
        call.link(at, storage)
        cython.cast(BufferDescPointer, at).len = len(items)
        return self.fill_items(items, storage, call)


class FieldSlot:
    def __init__(self, name: str, offset: int, slot: Slot, is_required: bool) -> None:
        self.name = name
        self.key: object = name  # the very string that named it last
        self.offset = offset
        self.slot = slot
        self.is_required = is_required
        self.number = cython.cast(Borrowed, slot) if isinstance(slot, NumberSlot) else cython.NULL

    def fill(self, value: Borrowed, start: Bytes, call: Call) -> int:
        """Returns 1 if it filled a required field."""
        number = self.number
        if number and put_quickly(
            cython.cast(NumberSlot, number), cython.cast(object, value), start + self.offset
        ):
            return self.is_required
        if value == cython.cast(Borrowed, _DEFAULT):
            return 0
        held = cython.cast(object, value)  # Another thread may change the dict meanwhile.
        self.slot.fill(held, start + self.offset, call)
        return self.is_required


class StructSlot(Slot):
    def __init__(self, type_: Type, label: str, slots: list[Slot]) -> None:
        Slot.__init__(self, type_, label)
        self.expected: list[FieldSlot] = []  # in the order in which the last call named them
        self.by_name: dict[object, FieldSlot] = {}
        self.required = 0
        for field, slot in zip(type_.fields, slots, strict=True):
            is_required = not python_types.has_default(type_, field)
            self.expected.append(FieldSlot(python_name(field.name), field.offset, slot, is_required))
            self.by_name[field.name] = self.by_name[python_name(field.name)] = self.expected[-1]
            self.required += is_required
        self.defaults = python_types.default_bytes(type_)
        self.last_class: Any = None  # a dataclass whose instances keep their fields in __dict__
        self.last_class_fields = 0
        self.checked: set[Any] = set()

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if type(value) is dict:
            return self.fill_fields(value, at, call)
        if type(value) is self.last_class:
            attributes = PyObject_GenericGetDict(value, cython.NULL)
            if len(attributes) == self.last_class_fields:
                return self.fill_fields(attributes, at, call)
        class_: Any = type(value)
        if class_ in self.checked:
            data = bytes(value)
        elif hasattr(class_, "__dataclass_fields__"):
            names, is_in_dict = python_types.dataclass_fields(class_)
            if is_in_dict:
                self.last_class, self.last_class_fields = class_, len(names)
            return self.fill_fields({name: getattr(value, name) for name in names}, at, call)
        elif isinstance(value, dict):
            return self.fill_fields(dict(value), at, call)
        elif isinstance(value, ctypes.Structure | np.void):
            layout = value.dtype if isinstance(value, np.void) else class_
            if layout not in self.checked:
                assert_same_layout(self.type, layout)
                self.checked.add(layout)
            data = value.tobytes() if isinstance(value, np.void) else bytes(value)
        else:
            raise ArgumentTypeError(
                f"takes a dict, a dataclass, lib.types.{self.type.name} or a ctypes.Structure, got "
                f"{shown(value)}"
            )
        memcpy(at, cython.cast(Bytes, data), self.size)
        return 0

    def fill_fields(self, given: dict[str, Any], at: Bytes, call: Call) -> int:
        memcpy(at, cython.cast(Bytes, self.defaults), self.size)
        key = cython.declare(Borrowed)
        value = cython.declare(Borrowed)
        expected = PySequence_Fast_ITEMS(self.expected)
        position = required = 0
        count = len(given)
        if count > len(self.expected):
            raise wording.wrong_fields(self.type, given)
        # Borrowed references throughout, since counting them would cost as much as converting a number.
        field = cython.declare(Borrowed, expected[0])
        try:
            for index in range(count):
                if not PyDict_Next(
                    given, cython.address(position), cython.address(key), cython.address(value)
                ):
                    break
                field = expected[index]
                if cython.cast(Borrowed, cython.cast(FieldSlot, field).key) != key:
                    field = self.find(cython.cast(object, key), index, given)
                    if not field:
                        break
                required += cython.cast(FieldSlot, field).fill(value, at, call)
        except Error as error:
            raise wording.inside(error, f".{cython.cast(FieldSlot, field).name}") from error.__cause__
        if not field or required != self.required:
            raise wording.wrong_fields(self.type, given)
        return 0

    def find(self, key: object, index: int, given: dict[str, Any]) -> Borrowed:
        """A loop mostly passes the same strings in the same order, so the next call expects this one here."""
        field = self.by_name.get(key)
        if field is None or (field.name != key and field.name in given):
            return cython.NULL
        if field.name == key:  # `in` for `in_` is looked up each time, in case both are there.
            field.key = key
            self.expected[index] = field
        return cython.cast(Borrowed, field)
