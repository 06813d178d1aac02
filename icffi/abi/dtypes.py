"""The element and scalar types, read from the table that the headers use."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from icffi.errors import ArgumentTypeError
from icffi.paths import INCLUDE

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

# The code of an array whose dtype is in no row, such as a structured one.
OTHER = 0


def dlpack_code(kind: int, bits: int, lanes: int = 1) -> int:
    """DLPack's DLDataType as one little-endian integer, so that a dtype check is one comparison."""
    return kind | bits << 8 | lanes << 16


class Element(NamedTuple):
    """One row of the table. A vector is `lanes` times the NumPy type and DLPack code of its lane."""

    cxx: str
    header: str
    size: int
    align: int
    name: str
    numpy_name: str
    code: int
    lanes: int
    is_vector: bool  # float1 is, with one lane

    @property
    def is_packed(self) -> bool:
        """Whether each byte holds two numbers."""
        return self.code >> 16 > 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.numpy_name)

    @property
    def accepted(self) -> list[tuple[int, int]]:
        """The array dtypes that pass for this type: each code, and how many of its items make one element."""
        accepted = [(self.code, self.lanes)]
        held_as = _CODES[self.numpy_name]
        if held_as != self.code:
            accepted.append((held_as, self.lanes))
        elif self.cxx in _COMPLEX_TWINS:
            accepted.append((_CODES[_COMPLEX_TWINS[self.cxx]], 1))
        return accepted


def _read_table() -> dict[str, Element]:
    table: dict[str, Element] = {}
    for line in (INCLUDE / "icffi" / "types.def").read_text("utf-8").splitlines():
        if not line.startswith("ICFFI_"):
            continue
        _, cxx, header, size, align, *rest = line.rstrip(")").split(", ")
        common = cxx, header.strip('"'), int(size), int(align)
        if line.startswith("ICFFI_VECTOR"):
            lane, lanes = table[rest[0]], int(rest[1])
            table[cxx] = Element(*common, f"{lane.name}x{lanes}", lane.numpy_name, lane.code, lanes, True)
        else:
            table[cxx] = Element(*common, rest[0], rest[1], dlpack_code(*map(int, rest[2:])), 1, False)
    return table


ELEMENTS = _read_table()
_CODES = {element.name: element.code for element in ELEMENTS.values() if not element.is_vector}
_LANES = {element.code: element for element in reversed(ELEMENTS.values())}
# cuComplex.h defines its two types as these vectors.
_COMPLEX_TWINS = {"float2": "complex64", "double2": "complex128"}


def numpy_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """np.dtype, which also knows names such as "bfloat16"."""
    import numpy as np  # Only here, since the command line reads the table and would wait for it.

    if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8_", "float6_", "float4_")):
        import ml_dtypes  # noqa: F401  # Slow to import, and teaches NumPy these names.

    try:
        return np.dtype(dtype)
    except TypeError as error:
        raise ArgumentTypeError(f"{dtype!r} is not a NumPy or ml_dtypes dtype") from error


@cache
def code_of(dtype: np.dtype[Any]) -> int:
    """The DLPack code of a NumPy dtype, or OTHER."""
    if dtype.hasobject or not dtype.isnative:
        raise ArgumentTypeError(
            f"cannot take dtype {dtype}: no kernel can read Python objects or swapped bytes"
        )
    return code_named(dtype.name)


def code_named(name: str) -> int:
    return _CODES.get(name, OTHER)


def name_of(code: int) -> str:
    if code in _LANES:
        return _LANES[code].name
    return f"DLPack type {code & 0xFF} of {code >> 8 & 0xFF} bits and {code >> 16} lanes"


@cache
def dtype_of(code: int) -> np.dtype[Any]:
    """The NumPy dtype that holds items of a DLPack code."""
    if code not in _LANES:
        raise ArgumentTypeError(f"{name_of(code)} has no NumPy dtype")
    return _LANES[code].dtype
