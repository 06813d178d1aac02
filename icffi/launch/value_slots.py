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
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow
from cython.cimports.cpython.number import PyNumber_Index
from cython.cimports.icffi.abi.c_types import Borrowed, BufferDescPointer, Bytes
from cython.cimports.libc.string import memcpy, memset

from icffi.abi import scalars
from icffi.abi.description import Type, python_name
from icffi.abi.record_layout import assert_same_layout
from icffi.abi.scalars import shown
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error
from icffi.launch import python_types, wording
from icffi.launch.call import Call, Slot
from icffi.runtime import dlpack
from icffi.runtime.array import Resident

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.value_slots import PyObject_GenericGetDict, PySequence_Fast_ITEMS

_DEFAULT = python_types.DEFAULT
_NUMPY_INTEGERS = {np.dtype(code).type for code in np.typecodes["AllInteger"]}
_FLOAT32 = np.float32
MOST_ITEMS = 1 << 24


class IntegerSlot(Slot):
    """A loop mostly passes the same object, so the last one's bits are remembered."""

    def __init__(self, type_: Type, label: str, dtype: np.dtype[Any]) -> None:
        Slot.__init__(self, type_, label)
        self.lowest = np.iinfo(dtype).min if dtype.kind == "i" else 0
        self.highest = 1 if dtype.kind == "b" else np.iinfo(dtype).max
        self.last, self.last_bits = object(), 0

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        bits = self.last_bits
        if value is not self.last:
            bits = self.convert(value)
            if isinstance(value, (int, str)):  # Another Integral may be mutable.
                self.last_bits, self.last = bits, value
        # A copy of a constant size is one instruction.
        if self.size == 4:
            memcpy(at, cython.address(bits), 4)
        elif self.size == 8:
            memcpy(at, cython.address(bits), 8)
        elif self.size == 1:
            memcpy(at, cython.address(bits), 1)
        else:
            memcpy(at, cython.address(bits), 2)
        return 0

    def convert(self, value: Any) -> int:
        if not isinstance(value, int):
            value = PyNumber_Index(value) if type(value) in _NUMPY_INTEGERS else scalars.as_integer(value)
        overflow = 0
        number = PyLong_AsLongLongAndOverflow(value, cython.address(overflow))
        if (
            overflow
            or number < self.lowest
            or (number > 0 and cython.cast(cython.ulonglong, number) > self.highest)
        ):
            if not self.lowest <= value <= self.highest:
                raise scalars.out_of_range(value, self.lowest, self.highest)
            number = cython.cast(cython.ulonglong, value)
        return cython.cast(cython.longlong, number)


class EnumSlot(IntegerSlot):
    def __init__(self, type_: Type, label: str, dtype: np.dtype[Any]) -> None:
        IntegerSlot.__init__(self, type_, label, dtype)
        self.own_class = python_types.class_for(type_)
        self.values: dict[Any, int] = {}
        for name, number in type_.values:
            self.values[name] = self.values[python_name(name)] = self.values[number] = number

    def convert(self, value: Any) -> int:
        if type(value) is self.own_class or not self.values:  # One with no names is a typed integer.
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


class FloatSlot(Slot):
    def __init__(self, type_: Type, label: str, dtype: np.dtype[Any]) -> None:
        Slot.__init__(self, type_, label)
        self.careful = EncodedSlot(type_, label, partial(scalars.item_bytes, dtype=dtype))

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if is_exact_as_double(value):
            number = value
            if self.size == 8:
                cython.cast(cython.p_double, at)[0] = number
                return 0
            if -3.4e38 < number < 3.4e38:
                cython.cast(cython.p_float, at)[0] = number
                return 0
        return self.careful.fill(value, at, call)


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

    def admits(self, code: int) -> bool:
        return self.inner.admits(code)


class ItemsSlot(Slot):
    """Several values of one type. `dtype` is that of a NumPy array whose bytes may be taken as they are."""

    def __init__(self, type_: Type, label: str, item: Slot, dtype: np.dtype[Any] | None) -> None:
        Slot.__init__(self, type_, label)
        self.item = item
        self.dtype = dtype

    def as_items(self, value: Any) -> Any:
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
        if value.size % lanes:
            raise ArgumentValueError(f"takes a multiple of {lanes} numbers, got {value.size}")
        return np.ascontiguousarray(value).reshape(value.size // lanes, lanes)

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
    is_exporter = hasattr(type(value), "__dlpack__")
    if isinstance(value, Resident) or (is_exporter and not dlpack.is_on_host(value)):
        raise ArgumentTypeError(
            "is read on the host, but this array is on a device: copy it to the host first"
        )
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise ArgumentTypeError("takes a plain array, got a masked one, whose mask the wrapper would not see")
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

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if self.takes_complex and isinstance(value, complex | np.complexfloating):
            value = value.real, value.imag
        items = self.as_items(value)
        if len(items) != self.length:
            raise ArgumentValueError(f"takes {self.length} items, got {len(items)}")
        if type(items) is not tuple and self.dtype is not None and getattr(value, "ndim", 1) > 1:
            shape = self.length, *self.dtype.shape
            if value.shape != shape:
                raise ArgumentValueError(f"takes shape {shape}, got {tuple(value.shape)}")
        return self.fill_items(items, at, call)

    def admits(self, code: int) -> bool:
        return True


class SequenceSlot(ItemsSlot):
    """A List or a HostIn."""

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        items = self.as_items(value)
        storage = call.allocate(len(items) * self.item.size)
        call.link(at, storage)
        cython.cast(BufferDescPointer, at).len = len(items)
        return self.fill_items(items, storage, call)

    def admits(self, code: int) -> bool:
        return True


class FieldSlot:
    def __init__(self, name: str, offset: int, slot: Slot, is_required: bool) -> None:
        self.name = name
        self.key: object = name  # the very string that named it last
        self.offset = offset
        self.slot = slot
        self.is_required = is_required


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
        if len(given) > len(self.expected):
            raise wording.wrong_fields(self.type, given)
        field = None
        try:
            for index in range(len(given)):
                if not PyDict_Next(
                    given, cython.address(position), cython.address(key), cython.address(value)
                ):
                    break
                field = cython.cast(FieldSlot, expected[index])
                if cython.cast(Borrowed, field.key) != key:
                    field = self.find(cython.cast(object, key), index, given)
                    if field is None:
                        required = -1
                        break
                if value != cython.cast(Borrowed, _DEFAULT):
                    held = cython.cast(object, value)  # Another thread may change the dict meanwhile.
                    field.slot.fill(held, at + field.offset, call)
                    required += field.is_required
        except Error as error:
            raise wording.inside(error, "" if field is None else f".{field.name}") from error.__cause__
        if required != self.required:
            raise wording.wrong_fields(self.type, given)
        return 0

    def find(self, key: object, index: int, given: dict[str, Any]) -> FieldSlot | None:
        """A loop mostly passes the same strings in the same order, so the next call expects this one here."""
        field = self.by_name.get(key)
        if (
            field is None or field.name != key
        ):  # `in` for `in_` is looked up each time, in case both are there.
            return None if field is None or field.name in given else field
        field.key = key
        self.expected[index] = field
        return field
