"""Python numbers as the bytes of a dtype. A number that does not fit is refused, never wrapped."""

from __future__ import annotations

import math
import numbers
import operator
from typing import Any

import numpy as np

from icffi.abi.dtypes import numpy_dtype
from icffi.errors import ArgumentTypeError, ArgumentValueError


def shown(value: Any) -> str:
    """A value for a message, briefly."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    if (
        value is None
        or isinstance(value, numbers.Number | np.generic)
        or (isinstance(value, str) and len(value) < 80)
    ):
        return repr(value)
    return f"a value of type {type(value).__name__}"


def as_integer(value: Any) -> int:
    # Not just anything with __index__: a device tensor has it too, and reading one would block the host.
    if not isinstance(value, numbers.Integral | np.bool_) or isinstance(value, np.timedelta64):
        raise ArgumentTypeError(f"takes an integer, got {shown(value)}")
    return int(value) if isinstance(value, np.bool_) else operator.index(value)


def texture_handle(value: Any) -> int | None:
    """The cudaTextureObject_t or cudaSurfaceObject_t that an object of CuPy's or NVIDIA's stands for."""
    for class_ in type(value).__mro__:
        if class_.__name__ in ("TextureObject", "SurfaceObject"):
            return int(value.ptr if hasattr(value, "ptr") else value.handle)
        if class_.__name__ in ("cudaTextureObject_t", "cudaSurfaceObject_t", "CUtexObject", "CUsurfObject"):
            return int(value)
    return None


def out_of_range(value: int, lowest: int, highest: int) -> ArgumentValueError:
    return ArgumentValueError(f"takes {lowest} to {highest}, got {shown(value)}")


def as_real(value: Any) -> float:
    # The scalars of ml_dtypes are no numbers.Real.
    is_small = type(value).__module__ == "ml_dtypes" and "complex" not in type(value).__name__
    if not (isinstance(value, numbers.Real) or is_small) or isinstance(value, np.timedelta64):
        raise ArgumentTypeError(f"takes a real number, got {shown(value)}")
    try:
        return float(value)
    except OverflowError:
        raise ArgumentValueError(f"takes at most 1.8e308, got {shown(value)}") from None


def item_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    if isinstance(value, np.generic) and value.dtype == dtype:
        return value.tobytes()  # Bit for bit, a NaN's payload included.
    if dtype.names is not None:
        raise ArgumentTypeError(f"takes a NumPy scalar of dtype {dtype}, got {shown(value)}")
    if dtype.kind == "c":
        parts = (value.real, value.imag) if isinstance(value, numbers.Complex) else (value, 0.0)
        return b"".join(item_bytes(part, np.dtype(f"f{dtype.itemsize // 2}")) for part in parts)
    if dtype.kind in "biu":
        lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not lowest <= (integer := as_integer(value)) <= highest:
            raise out_of_range(integer, lowest, highest)
        return integer.to_bytes(dtype.itemsize, "little", signed=dtype.kind == "i")
    return _float_bytes(as_real(value), dtype)


def float_limits(dtype: np.dtype[Any]) -> Any:
    if dtype.isbuiltin == 1:
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def _rounded_to_odd(real: float) -> np.float32:
    """ml_dtypes 0.5 rounds through float32. An odd last bit keeps a number near a tie off the tie."""
    single = np.float32(real)
    if float(single) == real or not np.isfinite(single) or single.view(np.uint32) & 1:
        return single
    odd: np.float32 = np.nextafter(single, np.float32(math.inf if real > float(single) else -math.inf))
    return odd


def _float_bytes(real: float, dtype: np.dtype[Any]) -> bytes:
    with np.errstate(all="ignore"):
        rounded = np.array(real if dtype.isbuiltin == 1 else _rounded_to_odd(real)).astype(dtype)
        back = float(rounded.astype(np.float64))
    if dtype.isbuiltin != 1 and math.isfinite(back):
        # The types with no infinity and no NaN saturate instead.
        limits = float_limits(dtype)
        fits = abs(real) <= float(limits.max) or abs(real) < abs(back) * (1 + 2.0 ** -(limits.nmant + 2))
    else:
        fits = math.isfinite(back) or back == real or (math.isnan(real) and math.isnan(back))
    if not fits:
        raise ArgumentValueError(f"takes a number that {dtype.name} can hold, got {real!r}")
    return rounded.tobytes()


def packed_pair_bytes(value: Any) -> bytes:
    """Two fp4 numbers in one byte, the first in the low nibble. A NumPy uint8 is that byte itself."""
    if isinstance(value, np.uint8):
        return value.tobytes()
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentTypeError(f"takes a pair of numbers or a NumPy uint8, got {shown(value)}")
    low, high = (item_bytes(each, numpy_dtype("float4_e2m1fn"))[0] for each in value)
    return bytes([low | high << 4])
