"""Convolutions, with torch's meaning and shapes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal

from icffi.errors import ArgumentValueError
from icffi.ops.calls import OpCall
from icffi.ops.entry import Array, op
from icffi.ops.frameworks import FAKE_TORCH
from icffi.ops.layouts import Shape, check_count, layout_of
from icffi.ops.operands import Operand
from icffi.ops.products import Activation

PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]] | Literal["valid", "same"]
_FLAT = {"size": 1, "taps": 1, "stride": 1, "dilation": 1, "before": 0, "after": 0}


def _each(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, tuple | list):
        return (value,) * count
    if len(value) != count:
        raise ArgumentValueError(f"{name} takes one value or {count}, got {value}")
    return value


def _integer(name: str, value: Any, least: int) -> int:
    check_count(name, value, least)
    return operator.index(value)


def _windows(x: Shape, weight: Shape, stride: Any, padding: Any, dilation: Any) -> tuple[list[Any], Shape]:
    """The kernels' Window for each axis, and the result's extents along them."""
    rank = len(x) - 2
    options = (
        _each("stride", stride, rank),
        _each("padding", padding, rank),
        _each("dilation", dilation, rank),
    )
    windows, extents = [_FLAT] * (3 - rank), []
    for size, taps, step, sides, spacing in zip(x[2:], weight[2:], *options, strict=True):
        step, spacing = _integer("stride", step, 1), _integer("dilation", spacing, 1)
        reach = (taps - 1) * spacing
        if isinstance(sides, str):
            if sides not in ("valid", "same") or (sides == "same" and step != 1):
                raise ArgumentValueError(
                    f'padding may be "valid", or "same" with a stride of 1; got {sides!r}'
                )
            sides = (reach // 2, reach - reach // 2) if sides == "same" else 0
        before, after = [_integer("padding", each, 0) for each in _each("an axis's padding", sides, 2)]
        if taps < 1 or size + before + after <= reach:
            raise ArgumentValueError(
                f"a weight of shape {weight} with dilation {dilation} does not fit in x of shape {x} with "
                f"padding {padding!r}"
            )
        windows.append(
            {
                "size": size,
                "taps": taps,
                "stride": step,
                "dilation": spacing,
                "before": before,
                "after": after,
            }
        )
        extents.append((size + before + after - reach - 1) // step + 1)
    return windows, tuple(extents)


def _has_merged_taps(weight: Operand, order: Shape) -> bool:
    """Whether each filter is one evenly spaced run, with the channels innermost."""
    if weight.framework is FAKE_TORCH:
        return True
    layout = layout_of(weight.shape[1:], weight.strides[1:], None, tuple(axis - 1 for axis in order[1:]))
    return layout is None or layout["rank"] == 1


def _conv(
    rank: int,
    x: Array,
    weight: Array,
    bias: Any,
    options: tuple[Any, Any, Any],
    activation: Any,
    tf32: bool,
    out: Any,
) -> Array:
    call = OpCall()
    images = call.input("x", x)
    filters = call.input("weight", weight, images)
    shape, dtype = images.shape, images.dtype
    if len(shape) != rank + 2 or len(filters.shape) != rank + 2 or shape[1] != filters.shape[1]:
        axes = "D, H, W"[-3 * rank + 2 :]
        raise ArgumentValueError(
            f"takes x[N, C, {axes}] and weight[K, C, {axes.lower()}], got shapes {shape} and {filters.shape}"
        )
    windows, extents = _windows(shape, filters.shape, *options)
    bias = call.vector("bias", bias, filters.shape[0], dtype, "the filters")
    result_shape = (shape[0], filters.shape[0], *extents)
    if out is None and images.kind == filters.kind:
        out = call.channels_last(result_shape, images)
    result = call.output(out, result_shape, dtype)

    order = (0, *range(2, rank + 2), 1)
    # The fast loaders read a pixel's channels together, so channels that lie apart are copied first.
    is_apart = shape[1] % 8 == 0 and not images.is_on_host and not images.is_dense_along(1)
    x_view = call.dense(images, order).flat() if is_apart else images.flat(None, order)
    weight_view = (
        filters.flat(None, order) if _has_merged_taps(filters, order) else call.dense(filters, order).flat()
    )
    sizes = {"images": shape[0], "channels": shape[1], "filters": filters.shape[0], "windows": windows}
    call.run(
        "conv",
        "conv",
        dtype,
        sizes,
        tf32,
        activation,
        bias,
        *x_view,
        *weight_view,
        *result.flat(None, order),
        None,
    )
    return call.finish()


@op
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    activation: Activation | None = None,
    tf32: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """activation(x[N, C, H, W] correlated with weight[K, C, h, w] + bias). An axis may pad by a pair."""
    return _conv(2, x, weight, bias, (stride, padding, dilation), activation, tf32, out)


@op
def conv3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    activation: Activation | None = None,
    tf32: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """As conv2d, for x[N, C, D, H, W] and weight[K, C, d, h, w]."""
    return _conv(3, x, weight, bias, (stride, padding, dilation), activation, tf32, out)
