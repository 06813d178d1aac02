"""Ops that normalise the last axis."""

from __future__ import annotations

from math import prod
from typing import Any

from icffi.errors import ArgumentValueError
from icffi.ops.calls import OpCall, pair_of
from icffi.ops.entry import Array, op
from icffi.ops.operands import Operand


def _rows_and_columns(x: Operand) -> tuple[int, int]:
    if not x.shape:
        raise ArgumentValueError("x must have at least one axis")
    return prod(x.shape[:-1]), x.shape[-1]


@op
def softmax(x: Array, *, out: Array | None = None) -> Array:
    """exp(x) / sum(exp(x)) over the last axis. A row that is all -inf gives NaN."""
    call = OpCall()
    source = call.input("x", x)
    sizes = _rows_and_columns(source)
    result = call.output(out, source.shape, source.dtype, True)
    call.run("norm", "softmax", source.dtype, *sizes, *source.flat(), *result.flat())
    return call.finish()


def _norm(is_centered: bool, x: Array, weight: Any, bias: Any, eps: float, residual: Any, out: Any) -> Any:
    call = OpCall()
    source = call.input("x", x)
    shape, dtype, sizes = source.shape, source.dtype, _rows_and_columns(source)
    weight = call.vector("weight", weight, sizes[1], dtype, "x's columns")
    bias = call.vector("bias", bias, sizes[1], dtype, "x's columns")
    arrays: tuple[Any, ...]
    if residual is None:
        arrays = *source.flat(), None, None, *call.output(out, shape, dtype, True).flat(), None, None
    else:
        addend = call.input("residual", residual, source)
        if addend.shape != shape:
            raise ArgumentValueError(f"x has shape {shape} but residual has {addend.shape}")
        result, total = (call.output(each, shape, dtype, True) for each in pair_of(out))
        arrays = *source.flat(), *addend.flat(), *result.flat(), *total.flat()
    call.run("norm", "norm", dtype, is_centered, *sizes, eps, weight, bias, *arrays)
    return call.finish()


@op
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    residual: Array | None = None,
    out: Any = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias over the last axis.

    With a residual, normalises x + residual and returns both: (normalised, x + residual).
    """
    return _norm(True, x, weight, bias, eps, residual, out)


@op
def rms_norm(
    x: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    residual: Array | None = None,
    out: Any = None,
) -> Any:
    """x / sqrt(mean(x * x) + eps) * weight over the last axis. A residual works as in layer_norm."""
    return _norm(False, x, weight, None, eps, residual, out)
