"""Reductions over one axis or all of them."""

from __future__ import annotations

from math import prod
from typing import Any

from icffi.ops.calls import Call
from icffi.ops.entry import Array, op
from icffi.ops.layouts import checked_axis


def _reduce(
    name: str, options: tuple[Any, ...], x: Array, axis: int | None, keepdims: bool, out: Any
) -> Array:
    call = Call()
    source = call.input("x", x)
    shape, axes = source.shape, range(len(source.shape))
    reduced = list(axes) if axis is None else [checked_axis(axis, shape)]
    kept = [each for each in axes if each not in reduced]
    result_shape = tuple(shape[each] if each in kept else 1 for each in (axes if keepdims else kept))
    dtype = "int64" if name == "sum" and "int" in source.dtype else source.dtype
    result = call.output(out, result_shape, dtype)

    # The kernel reduces the middle of three axes. A view's are put in the order of its memory where that
    # leaves the result's order alone.
    split, order = len([each for each in kept if each < reduced[0]]), None
    if source.is_view:
        strides = [abs(stride) for stride in source.strides]
        reduced.sort(key=lambda each: -strides[each])
        split = (
            len(kept) if strides[reduced[-1]] == 1 else 0 if split == len(kept) and 1 in strides else split
        )
        order = (*kept[:split], *reduced, *kept[split:])
    sizes = [prod(shape[each] for each in group) for group in (kept[:split], reduced, kept[split:])]
    call.run("reduce", name, source.dtype, *options, *sizes, *source.flat(None, order), *result.flat())
    return call.finish()


@op
def sum(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """16-bit floats are summed as float32 and rounded once. Integers give int64."""
    return _reduce("sum", (), x, axis, keepdims, out)


@op
def max(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """NaN if any element is."""
    return _reduce("extreme", (False,), x, axis, keepdims, out)


@op
def min(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """NaN if any element is."""
    return _reduce("extreme", (True,), x, axis, keepdims, out)
