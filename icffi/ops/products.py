"""Matrix products, plain and in FP8."""

from __future__ import annotations

from math import prod
from typing import Any, Literal

from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.ops.calls import OpCall, pair_of
from icffi.ops.entry import Array, op, op_with
from icffi.ops.frameworks import E4M3, half_name
from icffi.ops.layouts import Shape, broadcast_shape
from icffi.ops.operands import Operand
from icffi.ops.shortcuts import linear

Activation = Literal["relu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh"]


def _sizes(a: Shape, b: Shape) -> tuple[Shape, int, int, int, Shape]:
    """The batch's shape, m, n, k and the result's shape, by NumPy's rules."""
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ArgumentValueError(f"shapes {a} and {b} do not multiply: a needs as many columns as b has rows")
    try:
        batch = broadcast_shape(a[:-2], b[:-2]) if len(b) > 2 else a[:-2]
    except ArgumentValueError:
        raise ArgumentValueError(f"the batch axes of shapes {a} and {b} do not broadcast") from None
    rows, columns = a[-2:-1], b[-1:] if len(b) > 1 else ()
    return batch, prod(rows), prod(columns), a[-1], batch + rows + columns


def _sizes_for_one_b(a: Shape, b: Shape) -> tuple[Shape, int, int, int, Shape]:
    if len(a) < 2 or len(b) != 2:
        raise ArgumentValueError(f"takes a[..., M, K] and b[K, N], got shapes {a} and {b}")
    return _sizes(a, b)


def _transposed(b: Operand, batch: Shape, n: int, k: int) -> tuple[Any, Any]:
    """The kernels take b as (*batch, n, k)."""
    rank = len(batch)
    return (
        b.flat((*batch, 1, k))
        if len(b.shape) == 1
        else b.flat((*batch, k, n), (*range(rank), rank + 1, rank))
    )


@op_with(linear)
def matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    activation: Activation | None = None,
    tf32: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """activation(a @ b + bias), summed in float32. `tf32` lets float32 operands be rounded to 11 bits."""
    call = OpCall()
    left = call.input("a", a)
    right = call.input("b", b, left)
    batch, m, n, k, shape = _sizes(left.shape, right.shape)
    bias = call.vector("bias", bias, n, left.dtype, "b's columns")
    result = call.output(out, shape, left.dtype)
    arrays = *left.flat((*batch, m, k)), *_transposed(right, batch, n, k), *result.flat()
    call.run("matmul", "matmul", left.dtype, prod(batch), m, n, k, tf32, activation, bias, *arrays, None)
    return call.finish()


def _scale_block(name: str, scales: Operand, shape: Shape, is_transposed: bool) -> dict[str, int]:
    """The sides of the blocks that an operand's scales are for. b's are the transposes of a's."""
    if scales.dtype != "float32":
        raise ArgumentTypeError(f"{name} must be float32, got {scales.dtype}")
    *rows, k = shape[::-1] if is_transposed else shape
    steps = (k + 127) // 128
    choices = [((), 0, 0), ((1,) * len(shape), 0, 0), ((*rows, 1), 1, 0), ((*rows, steps), 1, 128)]
    if len(rows) == 1:
        choices.append((((rows[0] + 127) // 128, steps), 128, 128))
    shapes = [each[::-1] if is_transposed else each for each, _, _ in choices]
    for each, (_, down, across) in zip(shapes, choices, strict=True):
        if scales.shape == each:
            return {"rows": down, "columns": across}
    raise ArgumentValueError(
        f"{name} is for an operand of shape {shape}, so it must have one of the shapes "
        f"{', '.join(map(str, shapes))}; got {scales.shape}"
    )


@op
def scaled_matmul(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    out_dtype: Any = "bfloat16",
    *,
    bias: Array | None = None,
    activation: Activation | None = None,
    out: Array | None = None,
) -> Array:
    """(a * scale_a) @ (b * scale_b) for e4m3 a[..., M, K] and b[K, N]. A scale's shape says what it covers.

    With `a, scale_a = quantize(x, ...)` and `w, scale_w = quantize(weight, ...)`, pass `w.T` and `scale_w.T`.
    """
    call = OpCall()
    left, right = call.input("a", a), call.input("b", b)
    if (left.dtype, right.dtype) != (E4M3, E4M3):
        raise ArgumentTypeError(f"a and b must be {E4M3}, got {left.dtype} and {right.dtype}")
    batch, m, n, k, shape = _sizes_for_one_b(left.shape, right.shape)
    a_scales, b_scales = call.input("scale_a", scale_a), call.input("scale_b", scale_b)
    a_block = _scale_block("scale_a", a_scales, left.shape, False)
    b_block = _scale_block("scale_b", b_scales, right.shape, True)
    dtype = half_name(out_dtype)
    bias = call.vector("bias", bias, n, dtype, "b's columns")
    result = call.output(out, shape, dtype)

    # The tensor cores read e4m3 only along k, so an operand that lies otherwise is copied.
    if left.is_view and left.strides[-1] != 1:
        left = call.dense(left)
    b_view = (
        right.flat(None, (1, 0))
        if right.is_on_host or right.is_dense_along(0)
        else call.dense(right, (1, 0)).flat()
    )
    if batch and a_scales.is_view:
        a_scales = call.dense(a_scales)
    scales = a_block, *a_scales.flat(), b_block, *b_scales.flat(None, (1, 0) if b_scales.shape else None)
    sizes = prod(batch) * m, n, k
    call.run(
        "matmul",
        "scaled_matmul",
        dtype,
        *sizes,
        activation,
        bias,
        *left.flat(),
        *b_view,
        *scales,
        *result.flat(),
        None,
    )
    return call.finish()


@op
def matmul_quantize(a: Array, b: Array, *, out: Any = None) -> tuple[Array, Array]:
    """(codes, scales) for bfloat16 a[..., M, K] @ b[K, N]: each product in e4m3, and its amax / 448."""
    call = OpCall()
    left = call.input("a", a)
    right = call.input("b", b, left)
    batch, m, n, k, shape = _sizes_for_one_b(left.shape, right.shape)
    codes_out, scales_out = pair_of(out)
    codes, scales = (
        call.output(codes_out, shape, E4M3),
        call.output(scales_out, batch, "float32", False, "out[1]"),
    )
    arrays = *left.flat(), *_transposed(right, batch, n, k), *codes.flat(), *scales.flat()
    call.run("matmul", "quantized_matmul", left.dtype, prod(batch), m, n, k, *arrays)
    results: tuple[Array, Array] = call.finish()
    return results
