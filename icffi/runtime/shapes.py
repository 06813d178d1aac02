"""Checks the shape and dtype that an array is asked to have."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

from icffi.abi import dtypes
from icffi.errors import ArgumentTypeError, ArgumentValueError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

MOST_AXES = 32


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    item = dtypes.numpy_dtype(dtype)
    if dtypes.code_of(item) == dtypes.OTHER and not (item.names and item.itemsize):
        raise ArgumentTypeError(f"no kernel takes dtype {item}: use a numeric or a structured one")
    return item


def as_extents(shape: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape if hasattr(shape, "__len__") else (shape,)))
    except TypeError as error:
        raise ArgumentTypeError(f"a shape is an integer or a tuple of integers, got {shape!r}") from error


def checked_shape(shape: Any, item_size: int) -> tuple[int, ...]:
    extents = as_extents(shape)
    if len(extents) > MOST_AXES or any(extent < 0 for extent in extents):
        raise ArgumentValueError(f"a shape has at most {MOST_AXES} axes and none negative, got {extents}")
    if math.prod(extent or 1 for extent in extents) * item_size >= 2**63:
        raise ArgumentValueError(f"shape {extents} is more than 2^63 bytes")
    return extents
