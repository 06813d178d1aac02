# cython: annotation_typing=False, infer_types=True
"""An op's view of one array, of any framework."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import CPU, CUDA, HOST
from cython.cimports.icffi.launch.array_slots import overlaps_itself
from cython.cimports.icffi.launch.readers import (
    Reading,
    ReadingPointer,
    reader_for,
    start_reading,
)
from cython.cimports.icffi.runtime.array import Resident
from cython.cimports.icffi.runtime.dlpack import find_bounds
from cython.cimports.icffi.runtime.stream import current_scope, default_kind

from icffi.abi import dtypes
from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.ops import frameworks
from icffi.ops.layouts import Layout, Shape, dense_strides, layout_of

_names: dict[int, str] = {}


class Operand:
    """A host array counts as contiguous whatever its strides, since it is staged in C order."""

    if TYPE_CHECKING:
        array: Any
        framework: frameworks.ArrayMaker
        span: Any  # a view's buffer, once it has been asked for
        shape: Shape
        size: int
        dtype: str  # NumPy's name
        item_size: int
        kind: int  # HOST, or the target that holds it
        device: int
        view_strides: Shape | None  # in elements; None if contiguous
        address: int  # of its first element
        low: int  # its bytes lie from here to before `high`; both are 0 if it has none
        high: int
        is_gappy: bool  # not contiguous, even if on the host

    def describe(self, reading: ReadingPointer) -> int:
        view = cython.address(reading.view)
        if view.code == dtypes.OTHER:
            raise ArgumentTypeError(f"has dtype {self.array.dtype}, which no op takes")
        self.dtype = name_of(view.code)
        self.shape = tuple([view.shape[axis] for axis in range(view.ndim)])
        self.size, self.item_size, self.kind = view.count, view.item_size, view.kind
        self.device = 0 if view.kind == HOST else view.device
        self.is_gappy = view.strides != cython.NULL
        if not view.count:
            return 0
        self.address = view.address
        find_bounds(view, reading.stride_unit, cython.address(self.low), cython.address(self.high))
        if view.strides and view.kind != HOST:
            self.view_strides = tuple([view.strides[axis] for axis in range(view.ndim)])
        return 0

    @property
    def is_view(self) -> bool:
        return self.view_strides is not None

    @property
    def strides(self) -> Shape:
        return self.view_strides or dense_strides(self.shape)

    @property
    def is_on_host(self) -> bool:
        return bool(self.kind == HOST)

    def is_dense_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def overlaps(self, other: Operand) -> bool:
        return self.low < other.high and other.low < self.high

    def is_same_view(self, other: Operand) -> bool:
        """Whether a kernel sees each element of the two at one address."""
        return (
            self.address == other.address
            and self.item_size == other.item_size
            and self.shape == other.shape
            and self.view_strides == other.view_strides
            and (self.kind != HOST or not (self.is_gappy or other.is_gappy))
        )

    def buffer(self) -> Any:
        """A contiguous array over all of its elements, for an In or an Overwrite."""
        if self.view_strides is None:
            return self.array
        if self.span is None:
            first = -cython.cast(cython.longlong, (self.address - self.low) // self.item_size)
            length = (self.high - self.low) // self.item_size
            self.span = self.framework.span(self.array, first, length)
        return self.span

    def flat(self, shape: Shape | None = None, order: Shape | None = None) -> tuple[Any, Layout | None]:
        """The buffer and Layout of a kernel's View: broadcast to `shape`, or with its axes in `order`."""
        is_as_it_is = self.view_strides is None and order is None and (shape is None or shape == self.shape)
        if is_as_it_is or self.framework is frameworks.FAKE_TORCH:
            return self.array, None
        return self.buffer(), layout_of(self.shape, self.view_strides, shape, order)


def name_of(code: int) -> str:
    return _names.get(code) or _names.setdefault(code, dtypes.name_of(code))


def read_array(array: Any, writes: bool, reading: ReadingPointer) -> Any:
    """Returns what keeps the reading valid."""
    start_reading(reading, 0, False)
    if isinstance(array, Resident):
        reading.view = cython.cast(Resident, array).view
        return None
    return reader_for(array).read(array, writes, cython.address(reading[0]))


def running_kind() -> int:
    """The target for work on host arrays."""
    scope = current_scope()
    return int(default_kind() if scope is None or scope.state is None else scope.state.kind)


def read_operand(array: Any, writes: bool) -> Operand:
    if type(array) is Operand:  # One op may be built on another.
        return array
    operand = Operand.__new__(Operand)
    operand.array, operand.framework = array, frameworks.framework_of(array)
    if operand.framework is frameworks.JAX:
        if writes:
            raise ArgumentValueError("is a JAX array, which is read-only: use the op's result")
        jax = sys.modules["jax"]
        is_traced = isinstance(array, jax.core.Tracer)
        platform = jax.default_backend() if is_traced else next(iter(array.devices())).platform
        if platform == "cpu" and not is_traced and running_kind() != CPU:
            operand.framework = frameworks.JAX_ON_HOST
        else:
            return symbolic_operand(array, frameworks.JAX, CPU if platform == "cpu" else CUDA)
    elif operand.framework is frameworks.FAKE_TORCH:
        return symbolic_operand(array, frameworks.FAKE_TORCH, CUDA if array.is_cuda else HOST)
    reading = cython.declare(Reading)
    keeper = read_array(array, writes, cython.address(reading))
    if writes and reading.view.strides and overlaps_itself(cython.address(reading.view), reading.stride_unit):
        raise ArgumentValueError("is written, but its elements may share memory, as a broadcast's do")
    operand.describe(cython.address(reading))
    del keeper
    return operand


def symbolic_operand(array: Any, framework: frameworks.ArrayMaker, kind: int) -> Operand:
    operand = cython.declare(Operand, Operand.__new__(Operand))
    operand.array, operand.framework, operand.kind = array, framework, kind
    operand.shape, operand.size = tuple(array.shape), math.prod(array.shape)
    operand.dtype, operand.item_size = frameworks.dtype_name(array.dtype), array.dtype.itemsize
    return operand
