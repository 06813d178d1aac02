"""Copies into another layout, of any dtype of up to 8 bytes."""

from __future__ import annotations

from icffi.ops.calls import OpCall
from icffi.ops.entry import Array, op
from icffi.ops.layouts import checked_axis


@op
def transpose(x: Array, axis0: int = -2, axis1: int = -1, *, out: Array | None = None) -> Array:
    """A contiguous copy with two axes swapped."""
    call = OpCall()
    source = call.input("x", x)
    one, other = checked_axis(axis0, source.shape), checked_axis(axis1, source.shape)
    order = tuple({one: other, other: one}.get(axis, axis) for axis in range(len(source.shape)))
    call.copy(source, call.output(out, tuple(source.shape[axis] for axis in order), source.dtype), order)
    return call.finish()


@op
def contiguous(x: Array, *, out: Array | None = None) -> Array:
    """A copy in C order, even of an array that already is."""
    call = OpCall()
    source = call.input("x", x)
    call.copy(source, call.output(out, source.shape, source.dtype, True))
    return call.finish()
