"""Conversions between float formats, plain and scaled."""

from __future__ import annotations

from math import prod
from typing import Any, Literal

from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.ops.calls import OpCall, pair_of
from icffi.ops.entry import Array, op
from icffi.ops.frameworks import PAIRS, dtype_name
from icffi.ops.layouts import Shape
from icffi.ops.operands import Operand

Scaling = Literal["tensor", "row", "1x128", "128x128", "mx"]

_CODES = ("float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", PAIRS)
_FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e8m0fnu", *_CODES)
# The kernels' name for each scaling, the sides of a block, and the scales' dtype.
_SCALINGS: dict[str, tuple[str, Shape, str]] = {
    "tensor": ("row", (), "float32"),
    "row": ("row", (0,), "float32"),
    "1x128": ("row_of_128", (128,), "float32"),
    "128x128": ("tile_of_128", (128, 128), "float32"),
    "mx": ("mx", (32,), "float8_e8m0fnu"),
}


def _one_of(formats: tuple[str, ...], what: str, name: str) -> str:
    if name not in formats:
        raise ArgumentTypeError(f"{what} must be one of {', '.join(formats)}; got {name}")
    return name


def _read(x: Operand, formats: tuple[str, ...], x_dtype: Any) -> tuple[str, Shape]:
    """Its format, and the shape of its numbers."""
    name = x.dtype if x_dtype is None else dtype_name(x_dtype)
    if name != x.dtype and (name, x.dtype) != (PAIRS, "uint8"):
        raise ArgumentTypeError(f"x_dtype can only say that uint8 holds {PAIRS}; got {name} for {x.dtype}")
    _one_of(formats, "x", name)
    return name, (*x.shape[:-1], 2 * prod(x.shape[-1:])) if name == PAIRS else x.shape


def _held_as(name: str, shape: Shape) -> Shape:
    if name == PAIRS and (not shape or shape[-1] % 2):
        raise ArgumentValueError(f"{PAIRS} needs an even last axis, got shape {shape}")
    return (*shape[:-1], shape[-1] // 2) if name == PAIRS else shape


def _scaled(scaling: str, codes: str, shape: Shape) -> tuple[dict[str, Any], Shape, str]:
    """The kernels' Scaled, and the scales' shape and dtype."""
    if not isinstance(scaling, str) or scaling not in _SCALINGS:
        raise ArgumentValueError(f"scaling is one of {', '.join(map(repr, _SCALINGS))}; got {scaling!r}")
    name, sides, dtype = _SCALINGS[scaling]
    outer = len(shape) - len(sides)
    if outer < 0:
        raise ArgumentValueError(f"scaling {scaling!r} needs at least {len(sides)} axes, got shape {shape}")
    blocks = [
        (extent + side - 1) // side if side else 1 for extent, side in zip(shape[outer:], sides, strict=True)
    ]
    batch, rows, columns = (prod(shape[:-2]), prod(shape[-2:-1]), shape[-1]) if sides else (1, 1, prod(shape))
    described = {"scaling": name, "format": codes, "batch": batch, "rows": rows, "columns": columns}
    return described, (*shape[:outer], *blocks) if sides else (), dtype


@op
def cast(x: Array, dtype: Any, *, x_dtype: Any = None, out: Array | None = None) -> Array:
    """Rounds once, to nearest even. `x_dtype="float4_e2m1fn_x2"` reads uint8 as pairs of fp4."""
    call = OpCall()
    source = call.input("x", x)
    old, shape = _read(source, _FLOATS, x_dtype)
    new = _one_of(_FLOATS, "dtype", dtype_name(dtype))
    result = call.output(out, _held_as(new, shape), new, True)
    if new == old:
        call.copy(source, result)
    else:
        call.run("quantize", "cast", None, prod(shape), old, *source.flat(), new, *result.flat())
    return call.finish()


@op
def quantize(
    x: Array, scaling: Scaling = "tensor", dtype: Any = "float8_e4m3fn", *, out: Any = None
) -> tuple[Array, Array]:
    """(codes, scales), where x is about codes * scales and a scale is its block's amax over the format's."""
    call = OpCall()
    source = call.input("x", x)
    name = _one_of(_CODES, "dtype", dtype_name(dtype))
    described, scales_shape, scales_dtype = _scaled(scaling, name, source.shape)
    codes_out, scales_out = pair_of(out)
    codes = call.output(codes_out, _held_as(name, source.shape), name)
    scales = call.output(scales_out, scales_shape, scales_dtype, False, "out[1]")
    call.run("quantize", "quantize", source.dtype, described, *source.flat(), *codes.flat(), *scales.flat())
    results: tuple[Array, Array] = call.finish()
    return results


@op
def dequantize(
    x: Array,
    scales: Array,
    scaling: Scaling = "tensor",
    dtype: Any = "float32",
    *,
    x_dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """x * scales, for what `quantize` returns. `x_dtype="float4_e2m1fn_x2"` reads uint8 as pairs of fp4."""
    call = OpCall()
    codes, factors = call.input("x", x), call.input("scales", scales)
    name, shape = _read(codes, _CODES, x_dtype)
    described, scales_shape, scales_dtype = _scaled(scaling, name, shape)
    if factors.dtype != scales_dtype:
        raise ArgumentTypeError(f"scaling {scaling!r} has {scales_dtype} scales, got {factors.dtype}")
    if factors.shape != scales_shape:
        raise ArgumentValueError(
            f"scaling {scaling!r} of shape {shape} has scales of shape {scales_shape}, got {factors.shape}"
        )
    result = call.output(out, shape, _one_of(_FLOATS[1:4], "dtype", dtype_name(dtype)))
    call.run(
        "quantize", "dequantize", result.dtype, described, *codes.flat(), *factors.flat(), *result.flat()
    )
    return call.finish()
