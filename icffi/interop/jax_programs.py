"""A jax.jit for each way to call a function, which takes only the JAX arrays and has the rest compiled in."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from icffi.interop import forms

MOST_PROGRAMS = 1024
_ARRAY = object()
_bits_of = struct.Struct("d").pack
# The types of array met so far that are no tracers. isinstance(value, jax.Array) is slow.
concrete_types: set[type] = set()


class Program:
    """It holds no array. XLA's code for each of their shapes is dropped with it."""

    jitted: Callable[..., Any] | None = None


@lru_cache(MOST_PROGRAMS)
def _program(*key: Any) -> Program:
    return Program()


def find_program(
    function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any], arrays: list[Any]
) -> Callable[..., Any] | None:
    """Appends what it takes to `arrays`. None if the call has a value that may change in place.

    Functions that compare equal share their programs.
    """
    key: list[Any] = [*keywords]
    for value in (*args, *keywords.values()) if keywords else args:
        kind = type(value)
        if kind in concrete_types:
            arrays.append(value)
            key.append(_ARRAY)
        elif kind is int or kind is float:
            key.append(_spelling(value))
        elif not _add_nested(value, key, arrays):
            return None
    program = _program(function, len(keywords), *key)
    if program.jitted is None:
        program.jitted = _jit(function, args, keywords)
    return program.jitted


def _add_nested(value: Any, key: list[Any], arrays: list[Any]) -> bool:
    leaves: list[Any] = []
    form = forms.split(value, jax.Array, leaves)
    key.append(_ARRAY if form == ("array",) else (type(value), form))
    for leaf in leaves:
        if isinstance(leaf, jax.Array):
            arrays.append(leaf)
            if not isinstance(leaf, jax.core.Tracer):
                concrete_types.add(type(leaf))
        elif isinstance(leaf, (int, float, np.number, np.bool_, np.dtype, type)):
            key.append(_spelling(leaf))
        else:
            return False
    return True


def _spelling(value: Any) -> tuple[type, Any]:
    """In Python -0.0 == 0.0 == False, and a NaN is not even itself."""
    if isinstance(value, float):
        return type(value), _bits_of(value)
    return type(value), value.tobytes() if isinstance(value, np.generic) else value


def _jit(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[..., Any]:
    leaves: list[Any] = []
    join = forms.joiner(forms.split((args, keywords), jax.Array, leaves))
    fixed = [_ARRAY if isinstance(leaf, jax.Array) else leaf for leaf in leaves]

    def icffi_call(*arrays: jax.Array) -> Any:
        rest = iter(arrays)
        positional, named = join(next(rest) if leaf is _ARRAY else leaf for leaf in fixed)
        return function(*positional, **named)

    return jax.jit(icffi_call, inline=True)
