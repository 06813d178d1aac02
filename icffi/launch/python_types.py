"""A library's structs and enums as Python classes, and C++ values read back from their bytes."""

from __future__ import annotations

import enum
import struct
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from icffi.abi.dtypes import ELEMENTS, Element, numpy_dtype
from icffi.abi.record_layout import dtype_for
from icffi.abi.signature import Field, Signature, Type, python_name

Reader = Callable[[bytes], Any]


class _Default:
    def __repr__(self) -> str:
        return "<default>"

    def __reduce__(self) -> str:
        return "DEFAULT"


# Stands for a default member value that has no Python form, such as an empty buffer.
DEFAULT = _Default()


def is_plain(type_: Type) -> bool:
    if type_.kind == "struct":
        return all(is_plain(field.type) for field in type_.fields)
    return is_plain(type_.inner) if type_.kind == "array" else type_.kind in ("scalar", "enum")


def default_bytes(type_: Type) -> bytes:
    """A struct after its default member initializers, with zeros elsewhere."""
    return bytes.fromhex(type_.defaults.replace("-", "0")).ljust(type_.size, b"\0")


def has_default(owner: Type, field: Field) -> bool:
    def is_set(type_: Type, offset: int) -> bool:
        if type_.kind == "struct":  # Its padding need not be.
            return all(is_set(each.type, offset + each.offset) for each in type_.fields)
        if type_.kind == "array":
            return all(is_set(type_.inner, offset + i * type_.inner.size) for i in range(type_.length))
        size = type_.inner.size + 1 if type_.kind == "optional" else type_.size
        return "-" not in owner.defaults[2 * offset : 2 * (offset + size)]

    return bool(owner.defaults) and is_set(field.type, field.offset)


@cache
def class_for(type_: Type) -> Any:
    """An IntEnum or a dataclass."""
    if type_.kind == "enum":
        made = _enum_for(type_)
        made.__reduce_ex__ = lambda member, _: (_unpickle, (type_, int(member)))
        return made
    made = _dataclass_for(type_)
    made.__reduce__ = lambda instance: (_unpickle, (type_, None), vars(instance))
    if is_plain(type_):
        made.dtype = dtype_for(type_)
    return made


def _enum_for(type_: Type) -> Any:
    # Enum keeps a few names for itself.
    names = {
        python_name(name, ("mro",)): value
        for name, value in type_.values
        if not name.endswith("_") or name[0] != "_"
    }
    return enum.IntEnum(type_.name, names)


def _dataclass_for(type_: Type) -> Any:
    import dataclasses

    fields = []
    follows_default = False
    for field in type_.fields:
        if has_default(type_, field):
            data = default_bytes(type_)[field.offset : field.offset + field.type.size]
            if not is_plain(field.type):
                options: Any = dataclasses.field(default=DEFAULT)
            elif any(part.kind == "struct" for part in field.type.walk()):  # Instances must not share one.
                options = dataclasses.field(default_factory=partial(reader_for(field.type), data))
            else:
                options = dataclasses.field(default=reader_for(field.type)(data))
            follows_default = True
        else:
            options = dataclasses.field(kw_only=follows_default)
        fields.append((python_name(field.name), str(field.type), options))
    return dataclasses.make_dataclass(type_.name, fields)


def _unpickle(type_: Type, number: int | None) -> Any:
    """The classes are in no module, so a pickle carries the description that they are made from."""
    return object.__new__(class_for(type_)) if number is None else class_for(type_)(number)


@cache
def dataclass_fields(class_: Any) -> tuple[list[str], bool]:
    """A dataclass's field names, and whether reading them is the same as reading an instance's __dict__."""
    import dataclasses

    fields = dataclasses.fields(class_)
    is_in_dict = class_.__dictoffset__ and class_.__getattribute__ is object.__getattribute__
    for field in fields:
        attribute = next(
            (vars(base)[field.name] for base in class_.__mro__ if field.name in vars(base)), None
        )
        is_in_dict = is_in_dict and field.init and not hasattr(attribute, "__set__")
    return [field.name for field in fields], bool(is_in_dict)


def reader_for(type_: Type) -> Reader:
    """Makes the Python value of a plain type from its bytes."""
    if type_.kind == "enum":
        read_integer, members = reader_for(type_.inner), {int(each): each for each in class_for(type_)}
        return lambda data: members.get(integer := read_integer(data), integer)
    if type_.kind == "struct":
        parts = [
            (python_name(name), reader_for(inner), slice(at, at + inner.size))
            for name, at, inner, _ in type_.fields
        ]
        return lambda data: class_for(type_)(**{name: read(data[place]) for name, read, place in parts})
    if type_.kind == "array":
        return _reader_of_items(reader_for(type_.inner), type_.inner.size)
    element = ELEMENTS[type_.name]
    read = _reader_of_lane(element)
    return _reader_of_items(read, element.dtype.itemsize) if element.is_vector else read


def _reader_of_lane(element: Element) -> Reader:
    dtype = element.dtype
    if element.is_packed:
        nibble = numpy_dtype("float4_e2m1fn")
        return lambda data: tuple(np.frombuffer(bytes([data[0] & 15, data[0] >> 4]), nibble))
    if dtype.kind in "biu" or dtype.char in "fd":
        unpack = struct.Struct(dtype.char).unpack
        return lambda data: unpack(data)[0]
    # The others stay NumPy scalars, which keep their bits.
    return lambda data: np.frombuffer(data, dtype)[0]


def _reader_of_items(read: Reader, size: int) -> Reader:
    return lambda data: tuple(read(data[start : start + size]) for start in range(0, len(data), size))


class Types:
    """`lib.types`: a class for each struct and enum that the library's kernels take."""

    def __init__(self, signatures: Iterable[Signature]) -> None:
        of_wrappers: dict[str, set[Type]] = {}
        of_bare: dict[str, set[Type]] = {}
        for signature in signatures:
            by_name = of_bare if signature.is_bare else of_wrappers
            for type_ in (part for each in signature.parameters for part in each.type.walk()):
                if type_.kind == "enum" or type_.fields:
                    by_name.setdefault(python_name(type_.name), set()).add(type_)
        self._by_name = of_bare | of_wrappers

    def __dir__(self) -> list[str]:
        return sorted(self._by_name)

    def __repr__(self) -> str:
        return f"<icffi types: {', '.join(dir(self)) or 'none'}>"

    def __getattr__(self, name: str) -> Any:
        found = vars(self).get("_by_name", {}).get(name, ())
        if len(found) > 1:
            raise AttributeError(
                f"the library has {len(found)} different types named {name}: pass a dict or a name"
            )
        if not found:
            raise AttributeError(f"no kernel here takes a struct or enum named {name}")
        vars(self)[name] = made = class_for(*found)
        return made
