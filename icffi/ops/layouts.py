"""Shapes and strides: broadcasting, and the Layout that kernels/common/view.cuh takes."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import Any

from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.launch.allocators import dense_strides as dense_strides

Shape = tuple[int, ...]
Layout = dict[str, Any]
MOST_AXES = 8


def is_integer(value: Any) -> bool:
    """Not an array of one, which might have to be fetched from a device."""
    return type(value) is int or (
        hasattr(value, "__index__") and not isinstance(value, bool) and not hasattr(value, "__len__")
    )


def check_count(name: str, value: Any, least: int) -> None:
    if not is_integer(value):
        raise ArgumentTypeError(f"{name} takes integers, got {value!r}")
    if value < least:
        raise ArgumentValueError(f"{name} must be at least {least}, got {value}")
    if value > 2**30:
        raise ArgumentValueError(f"{name} must be at most 2^30, got {value}")


def checked_axis(axis: Any, shape: Shape) -> int:
    if not is_integer(axis):
        raise ArgumentTypeError(f"an axis is one integer, got {axis!r}")
    if not -len(shape) <= operator.index(axis) < len(shape):
        raise ArgumentValueError(f"shape {shape} has no axis {axis}")
    return operator.index(axis) % len(shape)


def broadcast_shape(a: Shape, b: Shape) -> Shape:
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        raise ArgumentValueError(f"shapes {a} and {b} do not broadcast")
    return tuple(y if x == 1 else x for x, y in pairs)


@lru_cache(1024)
def layout_of(
    shape: Shape, strides: Shape | None, wanted: Shape | None, order: Shape | None
) -> Layout | None:
    """Of an array that is broadcast to `wanted`, and then has its axes in `order`."""
    wanted = shape if wanted is None else wanted
    kept = [
        0 if extent == 1 else step
        for extent, step in zip(shape, strides or dense_strides(shape), strict=True)
    ]
    steps = [0] * (len(wanted) - len(shape)) + kept
    axes = range(len(wanted)) if order is None else order
    return layouts(tuple(wanted[axis] for axis in axes), tuple(steps[axis] for axis in axes))[0]


@lru_cache(1024)
def layouts(shape: Shape, *arrays: Shape) -> tuple[Layout | None, ...]:
    """A Layout for each array's strides, merging the axes that all can. None if all are contiguous."""
    axes: list[tuple[int, Shape]] = []
    for extent, steps in zip(shape, zip(*arrays, strict=True), strict=True):
        if axes and axes[-1][1] == tuple(step * extent for step in steps):
            axes[-1] = axes[-1][0] * extent, steps
        elif extent != 1:
            axes.append((extent, steps))
    if 0 in shape or not axes or (len(axes) == 1 and set(axes[0][1]) == {1}):
        return (None,) * len(arrays)
    if len(axes) > MOST_AXES:
        raise ArgumentValueError(
            f"shape {shape} with strides {arrays[0]} has {len(axes)} axes that cannot merge, past the "
            f"limit of {MOST_AXES}"
        )
    unused = (0,) * (MOST_AXES - len(axes))
    return tuple(
        {
            "offset": sum((1 - extent) * min(steps[index], 0) for extent, steps in axes),
            "rank": len(axes),
            "shape": (*(extent for extent, _ in axes), *unused),
            "strides": (*(steps[index] for _, steps in axes), *unused),
        }
        for index in range(len(arrays))
    )
