# cython: annotation_typing=False, infer_types=True
"""The elementwise ops' usual call, in a tenth of the host time. Every other call, and every refusal, is
left to the op itself."""

from __future__ import annotations

import sys
from typing import Any

import cython
from cython.cimports.icffi.abi.c_types import HOST, ViewPointer
from cython.cimports.icffi.launch.readers import Reading, known_reader
from cython.cimports.icffi.ops.operands import read_array
from cython.cimports.icffi.runtime.array import Resident

from icffi.abi import dtypes
from icffi.errors import Error
from icffi.ops import frameworks
from icffi.ops.libraries import find_kernel
from icffi.runtime.backend import TARGETS

FOR_INTEGERS = ("add", "sub", "mul", "relu")


class Alike:
    """For contiguous device arrays of one type, shape and dtype."""

    def __init__(self, name: str, which: str, arity: int) -> None:
        self.name, self.which, self.arity = name, which, arity
        self.empty_like: Any = None
        self.kernels: dict[int, tuple[Any, Any]] = {}

    def attempt(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        out = keywords.get("out") if keywords else None
        if len(args) != self.arity or len(keywords) != (out is not None):
            return None
        x = args[0]
        reader = known_reader(x)
        if not isinstance(x, Resident) and (reader is None or not reader.is_quick):
            return None
        if type(args[-1]) is not type(x) or (out is not None and type(out) is not type(x)):
            return None
        # The inputs, and last the output.
        readings = cython.declare(Reading[3])
        first, last = cython.address(readings[0].view), cython.address(readings[2].view)
        try:
            for index in range(self.arity):
                read_array(args[index], False, cython.address(readings[index]))
            if out is not None:
                read_array(out, True, cython.address(readings[2]))
        except Error:
            return None
        nbytes = first.count * first.item_size
        for index in range(self.arity):
            view = cython.address(readings[index].view)
            if first.kind == HOST or not is_alike(view, first):
                return None
            if out is not None and (
                not is_alike(last, view)
                or 0 < max(view.address, last.address) - min(view.address, last.address) < nbytes
            ):
                return None

        known = self.kernels.get(first.code << 4 | first.kind)
        if known is None:
            dtype = dtypes.name_of(first.code)
            if "float" not in dtype and self.which not in FOR_INTEGERS:
                return None
            kernel = find_kernel("elementwise", self.name, dtype, TARGETS[first.kind])
            values = kernel.library.types.Operator if self.arity == 2 else kernel.library.types.Activation
            known = self.kernels[first.code << 4 | first.kind] = kernel, values[self.which]
        if out is None:
            out = self.allocate(x, first)
        kernel, which = known
        if self.arity == 2:
            kernel(which, first.count, x, None, args[1], None, 0, out, None)
        else:
            kernel(which, first.count, x, None, out, None)
        return out

    def allocate(self, array: Any, view: ViewPointer) -> Any:
        framework = frameworks.framework_of(array)
        if framework is frameworks.TORCH:
            self.empty_like = self.empty_like or sys.modules["torch"].empty_like
            return self.empty_like(array)
        return framework.empty(array.shape, dtypes.name_of(view.code), array, view.kind, view.device)


def is_alike(one: ViewPointer, other: ViewPointer) -> bool:
    if one.strides or one.code != other.code or one.kind != other.kind or one.ndim != other.ndim:
        return False
    for axis in range(one.ndim):  # noqa: SIM110  # A generator would need a closure.
        if one.shape[axis] != other.shape[axis]:
            return False
    return True
