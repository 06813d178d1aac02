# cython: annotation_typing=False, infer_types=True
"""The usual calls of the elementwise ops and matmul, which are quick even at a shape never seen before.
Every other call, and every refusal, is left to the op itself."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.icffi.abi.c_types import HOST, ViewPointer
from cython.cimports.icffi.launch.readers import Reading, known_reader
from cython.cimports.icffi.ops.operands import name_of, read_array
from cython.cimports.icffi.runtime.array import Resident, new_array
from cython.cimports.icffi.runtime.stream import device_state, pick_stream

from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.ops import frameworks
from icffi.ops.layouts import Shape
from icffi.ops.libraries import find_kernel
from icffi.runtime.backend import TARGETS

FOR_INTEGERS = ("add", "sub", "mul", "relu")


class Alike:
    """For contiguous device arrays of one type, shape and dtype. The second may be a Python number."""

    def __init__(self, name: str, which: str, arity: int) -> None:
        self.name, self.which, self.arity = name, which, arity
        self.kernels: dict[int, tuple[Any, ...]] = {}
        self.last: tuple[Any, ...] = (-1,)

    def attempt(self, args: tuple[Any, ...], out: Any) -> Any:
        if len(args) != self.arity:
            return None
        x, other = args[0], args[-1]
        arrays = 1 if type(other) is float or type(other) is int else self.arity
        if type(args[arrays - 1]) is not type(x) or (out is not None and type(out) is not type(x)):
            return None
        if not is_quick(x):
            return None
        readings = cython.declare(Reading[3])
        first, written = cython.address(readings[0].view), cython.address(readings[2].view)
        try:
            for index in range(arrays):
                read_array(args[index], False, cython.address(readings[index]))
            if out is not None:
                read_array(out, True, cython.address(readings[2]))
            nbytes = first.count * first.item_size
            for index in range(arrays):
                view = cython.address(readings[index].view)
                if first.kind == HOST or not is_alike(view, first):
                    return None
                if out is not None:
                    apart = max(view.address, written.address) - min(view.address, written.address)
                    if not is_alike(written, view) or 0 < apart < nbytes:
                        return None
            _, kernel, which, dtype = self.look_up(first)
            if kernel is None:
                return None
            if out is None:
                shape = tuple([first.shape[index] for index in range(first.ndim)])
                out = new_like(x, first, shape, dtype)
            if self.arity == 1:
                kernel(which, first.count, x, None, out, None)
            elif arrays == 1:
                kernel(which, first.count, x, None, None, None, other, out, None)
            else:
                kernel(which, first.count, x, None, other, None, 0, out, None)
        except (ArgumentTypeError, ArgumentValueError):  # Nothing was launched, and the op will say why.
            return None
        return out

    def look_up(self, view: ViewPointer) -> tuple[Any, ...]:
        """A key, the kernel if there is one, its first argument and the dtype's name."""
        key, last = view.code << 4 | view.kind, self.last
        if cython.cast(cython.longlong, last[0]) == key:
            return last
        if key not in self.kernels:
            dtype, kernel, which = name_of(view.code), None, None
            if view.kind in TARGETS and ("float" in dtype or self.which in FOR_INTEGERS):
                kernel = find_kernel("elementwise", self.name, dtype, TARGETS[view.kind])
                which = getattr(kernel.library.types, "Operator" if self.arity == 2 else "Activation")[
                    self.which
                ]
            self.kernels[key] = key, kernel, which, dtype
        self.last = last = self.kernels[key]
        return last


def linear(args: tuple[Any, ...], out: Any) -> Any:
    """For a new result of a contiguous device array times a matrix or its transpose, with any bias."""
    if out is not None or not 2 <= len(args) <= 3 or not is_quick(args[0]):
        return None
    x, bias = args[0], args[2] if len(args) == 3 else None
    if type(args[1]) is not type(x) or (bias is not None and type(bias) is not type(x)):
        return None
    readings = cython.declare(Reading[3])
    a, b = cython.address(readings[0].view), cython.address(readings[1].view)
    try:
        for index in range(2 if bias is None else 3):
            read_array(args[index], False, cython.address(readings[index]))
        if (
            a.kind not in TARGETS
            or a.strides
            or not a.ndim
            or b.ndim != 2
            or a.shape[a.ndim - 1] != b.shape[0]
        ):
            return None
        if bias is not None and (readings[2].view.ndim != 1 or readings[2].view.strides):
            return None
        if b.strides and (b.strides[0] != 1 or b.strides[1] != b.shape[0]):
            return None
        dtype = name_of(a.code)
        kernel = find_kernel("matmul", "linear", dtype, TARGETS[a.kind])
        shape = tuple([a.shape[index] if index + 1 < a.ndim else b.shape[1] for index in range(a.ndim)])
        out = new_like(x, a, shape, dtype)
        kernel(x, args[1], bias, out)
    except (ArgumentTypeError, ArgumentValueError):
        return None
    return out


def new_like(x: Any, view: ViewPointer, shape: Shape, dtype: str) -> Any:
    if isinstance(x, Resident):  # A maker pays only if it is kept.
        stream = pick_stream(None, device_state(view.kind, view.device))
        return new_array(shape, frameworks.storage_dtype(dtype), stream)
    return frameworks.framework_of(x).maker(shape, dtype, type(x), view.kind, view.device, False)(x)


def is_quick(array: Any) -> bool:
    if isinstance(array, Resident):
        return True
    reader = known_reader(array)
    return reader is not None and reader.is_quick


def is_alike(one: ViewPointer, other: ViewPointer) -> bool:
    if one.strides or one.code != other.code or one.kind != other.kind or one.ndim != other.ndim:
        return False
    for axis in range(one.ndim):  # noqa: SIM110  # A generator would need a closure.
        if one.shape[axis] != other.shape[axis]:
            return False
    return True
