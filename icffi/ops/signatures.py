# cython: annotation_typing=False, infer_types=True
"""All that an op's own Python code can learn from a call's arguments."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow
from cython.cimports.icffi.abi.c_types import HOST, Borrowed, Bytes
from cython.cimports.icffi.launch.readers import Reading
from cython.cimports.icffi.ops.operands import read_array, running_kind
from cython.cimports.icffi.runtime.dlpack import find_bounds
from cython.cimports.libc.string import memcmp, memcpy

from icffi.launch.readers import is_instance_of
from icffi.runtime.array import DeviceArray, DevicePointer

if TYPE_CHECKING:
    from cython.cimports.icffi.ops.signatures import (
        ARRAY,
        CONSTANT,
        FLOAT,
        INTEGER,
        MOST_ARRAYS,
        MOST_DEPTH,
        MOST_WORDS,
        OTHER,
        SEQUENCE,
        SINGLETON,
    )

# By exact type, since a subclass may behave in any way. It also keeps each type's address from being reused.
_sorts: dict[type, int] = {
    int: INTEGER,
    **dict.fromkeys([type(None), bool], SINGLETON),
    **dict.fromkeys([float, np.float64, np.float32], FLOAT),
    **dict.fromkeys([str, type, *[np.dtype(code).type for code in np.typecodes["AllInteger"]]], CONSTANT),
    **dict.fromkeys([tuple, list], SEQUENCE),
    **dict.fromkeys([DeviceArray, DevicePointer, np.ndarray], ARRAY),
}
_FOREIGN_ARRAYS = ("torch", "Tensor"), ("torch.nn", "Parameter"), ("cupy", "ndarray")


@cython.freelist(2)
@cython.cclass
class CallKey:
    """Two calls have the same words and constants only if their op would take the same steps for both."""

    if TYPE_CHECKING:
        arrays: list[Any]  # in the order met, with those of `out` last
        constants: list[Any]  # dtypes and names, which the words only have hashes of
        is_complete: bool
        count: int
        words: Any
        ranges: Any  # where each array lies

    def add(self, word: int) -> None:
        if self.count < MOST_WORDS:
            self.words[self.count] = word
            self.count += 1
        else:
            self.is_complete = False

    def add_identity(self, value: Any) -> None:
        self.add(cython.cast(cython.size_t, cython.cast(Borrowed, value)))

    def add_constant(self, value: Any) -> int:
        self.add(hash(value))
        self.constants.append(value)
        return 0

    def add_value(self, value: Any, writes: bool, depth: int) -> int:
        sort = SINGLETON if value is None else sort_of(value)
        self.add_identity(value if sort == SINGLETON else type(value))
        if sort == ARRAY and len(self.arrays) < MOST_ARRAYS:
            self.add_array(value, writes)
        elif sort == INTEGER:
            overflow = 0
            self.add(PyLong_AsLongLongAndOverflow(value, cython.address(overflow)))
            self.is_complete &= not overflow
        elif sort == FLOAT:  # By its bits, which tell 0.0 from -0.0 and find a NaN again.
            number, bits = value, 0
            memcpy(cython.address(bits), cython.address(number), 8)
            self.add(bits)
        elif sort == CONSTANT:
            self.add_constant(value)
        elif sort == SEQUENCE and depth < MOST_DEPTH and len(value) <= MOST_ARRAYS:
            self.add(len(value))
            for each in value:
                self.add_value(each, writes, depth + 1)
        elif sort != SINGLETON:
            self.is_complete = False
        return 0

    def add_array(self, array: Any, writes: bool) -> int:
        reading = cython.declare(Reading)
        read_array(array, writes, cython.address(reading))
        view = cython.address(reading.view)
        # Steps find their arrays by identity when they are recorded, so a repeated one must be so again.
        index, same = len(self.arrays), 0
        self.arrays.append(array)
        while self.arrays[same] is not array:
            same += 1
        self.add(
            cython.cast(cython.longlong, view.code) << 32 | same << 8 | view.ndim << 1 | (not view.strides)
        )
        self.add(
            cython.cast(cython.longlong, view.kind) << 32
            | (running_kind() if view.kind == HOST else view.device)
        )
        for axis in range(view.ndim):
            self.add(view.shape[axis])
            if view.strides:
                self.add(view.strides[axis])
        own = cython.address(self.ranges[index])
        own.address = view.address
        find_bounds(view, reading.stride_unit, cython.address(own.low), cython.address(own.high))
        for other in range(index if writes else 0):
            overlaps = own.low < self.ranges[other].high and self.ranges[other].low < own.high
            self.add(0 if not overlaps else 1 if own.address == self.ranges[other].address else 2)
        return 0

    def digest(self) -> int:
        mixed = 0
        for index in range(self.count):
            mixed = (mixed << 23 | mixed >> 41) + cython.cast(cython.ulonglong, self.words[index])
            mixed *= cython.cast(cython.ulonglong, 0x9E3779B97F4A7C15)
        return mixed

    def text(self) -> bytes:
        return bytes(cython.cast(Bytes, self.words)[: 8 * self.count])

    def matches(self, text: bytes, constants: list[Any]) -> bool:
        return (
            len(text) == 8 * self.count
            and not memcmp(cython.cast(Bytes, text), self.words, len(text))
            and constants == self.constants
        )


def sort_of(value: Any) -> int:
    sort = _sorts.get(type(value))
    if sort is None:
        sort = OTHER
        if type(value) in [getattr(sys.modules.get(module), name, None) for module, name in _FOREIGN_ARRAYS]:
            sort = ARRAY
        elif isinstance(value, np.dtype) or is_instance_of(value, "torch", "dtype"):
            sort = CONSTANT
        _sorts[type(value)] = sort
    return cython.cast(cython.int, sort)


def signature_of(function: Any, args: tuple[Any, ...], out: Any, keywords: dict[str, Any]) -> CallKey | None:
    """None if it has a value that words cannot describe, or an array that is refused."""
    signature = CallKey.__new__(CallKey)
    signature.arrays, signature.constants, signature.is_complete = [], [], True
    signature.add_identity(function)
    signature.add(len(args))
    try:
        for value in args:
            signature.add_value(value, False, 0)
        signature.add(len(keywords))
        for name, value in keywords.items():
            signature.add_constant(name)
            signature.add_value(value, False, 0)
        signature.add_value(out, True, 0)
    except Exception:  # The op will meet it again, and knows the argument's name.
        return None
    return signature if signature.is_complete else None
