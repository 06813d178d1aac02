"""An op on JAX arrays outside jax.jit, as one call of a program that was compiled for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np

from icffi.interop.jax_programs import concrete_types, find_program
from icffi.ops.frameworks import HALVES, dtype_name
from icffi.ops.operands import running_kind
from icffi.ops.quantization import cast
from icffi.runtime.backend import KINDS

MOST_NUMBERS = 32
# The numbers that each arithmetic op has had compiled in. Later ones are passed as arrays, so that one
# which keeps changing stops compiling.
_numbers: dict[str, set[float]] = {name: set() for name in ("add", "sub", "mul", "div")}
_NUMBERS = (float, int, np.float64, np.float32)
_CPU = KINDS["cpu"]


def call_with_jax(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    arrays: list[Any] = []
    has_number = len(args) == 2 and (type(args[0]) in _NUMBERS or type(args[1]) in _NUMBERS)
    if has_number and not keywords and (operands := _as_arrays(function.__name__, args)):
        array = args[type(args[0]) in _NUMBERS]
        traced = function if operands[0].dtype == operands[1].dtype else _in_float32(function)
        program = find_program(traced, (array, array), {}, arrays)
    else:
        program = find_program(function, args, keywords, arrays)
        operands = arrays
    if program is not None and _are_placed_as_tracers(arrays):
        try:
            return program(*operands)
        except Exception:  # The op will meet it again, and speak of arrays and not of tracers.
            pass
    return function(*args, **keywords)


def _are_placed_as_tracers(arrays: list[Any]) -> bool:
    """An op takes a tracer to be on JAX's default backend, and never stages it."""
    platform = None
    for array in arrays:
        if type(array) not in concrete_types or (platform := _default_platform(array.sharding)) is None:
            return False
    return platform != "cpu" or running_kind() == _CPU


@lru_cache(256)
def _default_platform(sharding: Any) -> str | None:
    """None if its devices are of another backend."""
    platform: str = jax.default_backend()
    return platform if next(iter(sharding.device_set)).platform == platform else None


def _as_arrays(name: str, args: tuple[Any, ...]) -> list[Any] | None:
    """An arithmetic op's array and number, if that is to be passed in the dtype that is computed in."""
    compiled = _numbers.get(name)
    is_first = type(args[0]) in _NUMBERS
    number, array = args if is_first else args[::-1]
    if compiled is None or number in compiled or type(array) not in concrete_types:
        return None
    if len(compiled) < MOST_NUMBERS:
        compiled.add(number)
        return None
    dtype = dtype_name(array.dtype) if isinstance(array.dtype, np.dtype) else ""
    dtype = "float32" if dtype in HALVES else dtype
    if not _plainly_fits(number, dtype):
        return None
    return [np.asarray(number, dtype), array] if is_first else [array, np.asarray(number, dtype)]


def _plainly_fits(number: Any, dtype: str) -> bool:
    """Any other number is left to the op's own checks."""
    if dtype in ("float32", "float64"):
        return bool(number == 0 or 1e-37 <= abs(number) <= (2**24 if type(number) is int else 1e38))
    is_integer = dtype.removeprefix("u") in ("int8", "int16", "int32", "int64")
    return is_integer and type(number) is int and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


@cache
def _in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """An op does not round its number to the 16 bits of its array."""

    def widened(*operands: Any) -> Any:
        (half,) = (each.dtype for each in operands if each.dtype != np.float32)
        wide = [cast(each, "float32") if each.dtype == half else each for each in operands]
        return cast(function(*wide), half)

    return widened
