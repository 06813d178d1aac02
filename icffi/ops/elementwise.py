"""Arithmetic with NumPy's broadcasting, and activation functions."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.launch.readers import is_instance_of
from icffi.ops.calls import OpCall
from icffi.ops.entry import Array, P, R, op
from icffi.ops.layouts import broadcast_shape
from icffi.ops.shortcuts import FOR_INTEGERS, Alike


def _is_number(value: Any) -> bool:
    is_symbol = is_instance_of(value, "torch", "SymInt") or is_instance_of(value, "torch", "SymFloat")
    return isinstance(value, numbers.Number | np.generic) or is_symbol


def _check_dtype(which: str, dtype: str) -> None:
    if "float" not in dtype and which not in FOR_INTEGERS:
        raise ArgumentTypeError(f"takes floats, got {dtype}")


def _arithmetic(which: str, a: Any, b: Any, out: Array | None) -> Array:
    call = OpCall()
    left = None if _is_number(a) else call.input("a", a)
    right = None if _is_number(b) else call.input("b", b, left)
    first = left or right
    if first is None:
        raise ArgumentTypeError("takes at least one array, got two numbers")
    _check_dtype(which, first.dtype)
    shape = broadcast_shape(left.shape, right.shape) if left and right else first.shape
    result = call.output(out, shape, first.dtype, True)
    # An empty result reads nothing, and no Layout can broadcast to it.
    a_view, b_view = (each.flat(shape) if each and result.size else (None, None) for each in (left, right))
    scalar = a if left is None else b if right is None else 0
    call.run(
        "elementwise", "arithmetic", first.dtype, which, result.size, *a_view, *b_view, scalar, *result.flat()
    )
    return call.finish()


def _activation(which: str, x: Array, out: Array | None) -> Array:
    call = OpCall()
    source = call.input("x", x)
    _check_dtype(which, source.dtype)
    result = call.output(out, source.shape, source.dtype, True)
    call.run("elementwise", "activation", source.dtype, which, source.size, *source.flat(), *result.flat())
    return call.finish()


def _binary_op(function: Callable[P, R]) -> Callable[P, R]:
    return op(function, Alike("arithmetic", function.__name__, 2).attempt)


def _unary_op(function: Callable[P, R]) -> Callable[P, R]:
    return op(function, Alike("activation", function.__name__, 1).attempt)


@_binary_op
def add(a: Array | float, b: Array | float, *, out: Array | None = None) -> Array:
    """a + b"""
    return _arithmetic("add", a, b, out)


@_binary_op
def sub(a: Array | float, b: Array | float, *, out: Array | None = None) -> Array:
    """a - b"""
    return _arithmetic("sub", a, b, out)


@_binary_op
def mul(a: Array | float, b: Array | float, *, out: Array | None = None) -> Array:
    """a * b"""
    return _arithmetic("mul", a, b, out)


@_binary_op
def div(a: Array | float, b: Array | float, *, out: Array | None = None) -> Array:
    """a / b, of floats"""
    return _arithmetic("div", a, b, out)


@_unary_op
def relu(x: Array, *, out: Array | None = None) -> Array:
    """max(x, 0)"""
    return _activation("relu", x, out)


@_unary_op
def sigmoid(x: Array, *, out: Array | None = None) -> Array:
    """1 / (1 + exp(-x))"""
    return _activation("sigmoid", x, out)


@_unary_op
def tanh(x: Array, *, out: Array | None = None) -> Array:
    """The hyperbolic tangent."""
    return _activation("tanh", x, out)


@_unary_op
def silu(x: Array, *, out: Array | None = None) -> Array:
    """x * sigmoid(x)"""
    return _activation("silu", x, out)


@_unary_op
def gelu(x: Array, approximate: Literal["none", "tanh"] = "none", *, out: Array | None = None) -> Array:
    """x times the normal distribution function of x, or with "tanh" the usual approximation."""
    if approximate not in ("none", "tanh"):
        raise ArgumentValueError(f'approximate is "none" or "tanh", got {approximate!r}')
    return _activation("gelu" if approximate == "none" else "gelu_tanh", x, out)
