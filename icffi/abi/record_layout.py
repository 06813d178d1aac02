"""A C++ struct as a NumPy dtype, and its comparison with a user's structured dtype or ctypes.Structure."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from icffi.abi.dtypes import ELEMENTS
from icffi.abi.signature import Type, python_name
from icffi.errors import AbiError


def dtype_for(type_: Type) -> np.dtype[Any]:
    """Pointers count as uint64."""
    if type_.kind == "scalar":
        element = ELEMENTS[type_.name]
        return element.dtype if element.lanes == 1 else np.dtype((element.dtype, element.lanes))
    if type_.kind == "enum":
        return dtype_for(type_.inner)
    if type_.kind == "array":
        inner = dtype_for(type_.inner)
        return np.dtype((inner.base, (type_.length, *inner.shape)))
    if type_.kind == "struct":
        return _record([(each.name, dtype_for(each.type), each.offset) for each in type_.fields], type_.size)
    if type_.kind in ("optional", "anywhere"):
        flag = "present" if type_.kind == "optional" else "on_host", np.dtype(bool), type_.inner.size
        return _record([("value", dtype_for(type_.inner), 0), flag], type_.size)
    if type_.kind == "tensor":
        return _record(
            [("ptr", np.dtype("u8"), 0), ("axes", np.dtype(("i8", (type_.size // 8 - 1,))), 8)], type_.size
        )
    return np.dtype(("u8", (type_.size // 8,)))


def _record(fields: list[tuple[str, np.dtype[Any], int]], size: int) -> np.dtype[Any]:
    names, formats, offsets = map(list, zip(*fields, strict=True)) if fields else ([], [], [])
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
    record: np.dtype[Any] = np.dtype(layout)
    return record


def _from_ctypes(ctype: Any) -> np.dtype[Any]:
    """np.dtype(ctype) refuses typed pointers."""
    if issubclass(ctype, ctypes.Structure):
        declared = [field for base in reversed(ctype.__mro__) for field in vars(base).get("_fields_", ())]
        if any(len(field) > 2 for field in declared):
            raise AbiError(f"has a bit field in {ctype.__name__}, which no struct here can have")
        fields = [(name, _from_ctypes(inner), getattr(ctype, name).offset) for name, inner in declared]
        return _record(fields, ctypes.sizeof(ctype))
    if issubclass(ctype, ctypes.Array):
        inner = _from_ctypes(ctype._type_)
        return np.dtype((inner.base, (ctype._length_, *inner.shape)))
    if issubclass(ctype, ctypes._Pointer | ctypes.c_char_p | ctypes.c_wchar_p):
        return np.dtype("u8")
    try:
        return np.dtype("i1" if ctype is ctypes.c_char else ctype)
    except (TypeError, NotImplementedError):
        raise AbiError(f"has a field of type {ctype.__name__}, which no struct here can have") from None


def _leaves(dtype: np.dtype[Any], offset: int, as_ctypes: bool) -> Iterator[tuple[int, str]]:
    if dtype.subdtype is not None:
        for index in range(math.prod(dtype.shape)):
            yield from _leaves(dtype.base, offset + index * dtype.base.itemsize, as_ctypes)
    elif dtype.fields is not None:
        for inner, inner_offset, *_ in dtype.fields.values():
            yield from _leaves(inner, offset + inner_offset, as_ctypes)
    elif as_ctypes and dtype.kind == "c":  # ctypes holds these as two floats,
        yield from _leaves(np.dtype((f"f{dtype.itemsize // 2}", (2,))), offset, as_ctypes)
    elif as_ctypes and dtype.kind not in "biu" and dtype.itemsize < 4:  # and the small floats as their bits.
        yield offset, f"uint{8 * dtype.itemsize}"
    else:
        yield offset, str(dtype)


def _compare(type_: Type, given: np.dtype[Any], path: str, as_ctypes: bool) -> Iterator[str]:
    if given.itemsize != type_.size:
        yield f"{path} is {type_.size} bytes in C++ but {given.itemsize} here"
    while type_.kind == "array" and given.subdtype is not None and type_.inner.kind in ("array", "struct"):
        rest = given.shape[1:]
        type_, given, path = type_.inner, np.dtype((given.base, rest)) if rest else given.base, f"{path}[]"
    if type_.kind != "struct" or given.fields is None:
        if sorted(_leaves(given, 0, as_ctypes)) != sorted(_leaves(dtype_for(type_), 0, as_ctypes)):
            yield f"{path} is {type_} in C++ but {given} here"
        return
    unmatched = dict(given.fields)
    for name, offset, inner, _ in type_.fields:
        found = unmatched.pop(name, None) or unmatched.pop(python_name(name), None)
        if found is None:
            yield f"{path}.{name} is missing here"
            continue
        if found[1] != offset:
            yield f"{path}.{name} is at offset {offset} in C++ but {found[1]} here"
        yield from _compare(inner, found[0], f"{path}.{name}", as_ctypes)
    for name in unmatched:
        if not name.startswith("_"):
            yield f"{path}.{name} is not in C++ (start its name with _ if it is padding)"


def assert_same_layout(type_: Type, given: np.dtype[Any] | type[ctypes.Structure]) -> None:
    if type_.is_unlisted:
        size = given.itemsize if isinstance(given, np.dtype) else ctypes.sizeof(given)
        if size != type_.size:
            raise AbiError(f"is a {type_.name}, which is {type_.size} bytes in C++ but {size} here")
        return
    as_ctypes = not isinstance(given, np.dtype)
    dtype = given if isinstance(given, np.dtype) else _from_ctypes(given)
    if lines := list(_compare(type_, dtype, type_.name, as_ctypes)):
        fix = "" if as_ctypes else f"\nUse lib.types.{type_.name}.dtype."
        raise AbiError("\n  ".join([f"is not laid out as {type_.name}:", *lines]) + fix)
