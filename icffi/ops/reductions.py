"""Reductions over one axis or all of them."""

from __future__ import annotations

from math import prod
from typing import Any

from icffi.ops.calls import OpCall
from icffi.ops.entry import Array, op
from icffi.ops.layouts import Shape, checked_axis


def _memory_order(strides: Shape, first: int, last: int) -> tuple[Shape, int]:
    """An order for a view's axes that follows its memory where that leaves the result's order alone, and
    where the reduced axes, `first` to before `last`, then start."""
    kept = [*range(first), *range(last, len(strides))]
    reduced = sorted(range(first, last), key=lambda axis: -abs(strides[axis]))
    if abs(strides[reduced[-1]]) == 1:
        first = len(kept)
    elif first == len(kept) and 1 in strides:
        first = 0
    return (*kept[:first], *reduced, *kept[first:]), first


def _reduce(
    name: str, options: tuple[Any, ...], x: Array, axis: int | None, keepdims: bool, out: Any
) -> Array:
    call = OpCall()
    source = call.input("x", x)
    shape, order = source.shape, None
    first = 0 if axis is None else checked_axis(axis, shape)
    count = len(shape) if axis is None else 1
    dtype = "int64" if name == "sum" and "int" in source.dtype else source.dtype
    result = call.output(
        out, shape[:first] + (1,) * (count if keepdims else 0) + shape[first + count :], dtype
    )
    if source.is_view:
        order, first = _memory_order(source.strides, first, first + count)
        shape = tuple(shape[each] for each in order)
    sizes = prod(shape[:first]), prod(shape[first : first + count]), prod(shape[first + count :])
    call.run("reduce", name, source.dtype, *options, *sizes, *source.flat(None, order), *result.flat())
    return call.finish()


@op
def sum(x: Array, axis: int | None = None, keepdims: bool = False, *, out: Array | None = None) -> Array:
    """16-bit floats are summed as float32 and rounded once. Integers give int64."""
    return _reduce("sum", (), x, axis, keepdims, out)


@op
def max(x: Array, axis: int | None = None, keepdims: bool = False, *, out: Array | None = None) -> Array:
    """NaN if any element is."""
    return _reduce("extreme", (False,), x, axis, keepdims, out)


@op
def min(x: Array, axis: int | None = None, keepdims: bool = False, *, out: Array | None = None) -> Array:
    """NaN if any element is."""
    return _reduce("extreme", (True,), x, axis, keepdims, out)
