"""Makes the slot for each kind of type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from icffi.abi import mirror, scalars
from icffi.abi.description import Type
from icffi.abi.dtypes import ELEMENTS, Element
from icffi.abi.record_layout import dtype_for
from icffi.errors import AbiError, LoadError
from icffi.launch import array_slots, value_slots
from icffi.launch.call import Slot
from icffi.launch.python_types import is_plain


def slot_for(type_: Type, label: str) -> Slot:
    _assert_size(type_, label)
    match type_.kind:
        case "scalar":
            element = ELEMENTS[type_.name]
            lane = _number_slot(type_._replace(size=element.dtype.itemsize), label, element)
            return value_slots.FixedSlot(type_, label, lane, element.dtype) if element.is_vector else lane
        case "enum":
            return value_slots.EnumSlot(type_, label, dtype_for(type_))
        case "buffer":
            return array_slots.BufferSlot(type_, label)
        case "tensor":
            return array_slots.TensorSlot(type_, label)
        case "tensor_map":
            from icffi.launch.tensor_map import TensorMap

            return array_slots.TensorMapSlot(type_, label, TensorMap)
        case "optional":
            return value_slots.OptionalSlot(type_, label, slot_for(type_.inner, label))
        case "struct":
            fields = [slot_for(field.type, f"{label}.{field.name}") for field in type_.fields]
            return value_slots.StructSlot(type_, label, fields)
        case "array" | "list" | "host_in":
            items = value_slots.FixedSlot if type_.kind == "array" else value_slots.SequenceSlot
            dtype = dtype_for(type_.inner) if is_plain(type_.inner) else None
            return items(type_, label, slot_for(type_.inner, f"{label}[...]"), dtype)
    raise LoadError(f"{label} is a {type_}, which can only be a parameter of the wrapper itself")


def _number_slot(type_: Type, label: str, element: Element) -> Slot:
    if element.is_packed:
        return value_slots.EncodedSlot(type_, label, scalars.packed_pair_bytes)
    if element.dtype.kind in "biu":
        return value_slots.IntegerSlot(type_, label, element.dtype)
    if element.numpy_name in ("float32", "float64"):
        return value_slots.FloatSlot(type_, label, element.dtype)
    if "float" in element.numpy_name and "e8m0" not in element.numpy_name:  # That one has no sign.
        return value_slots.SmallFloatSlot(type_, label, element.dtype)
    return value_slots.EncodedSlot(type_, label, partial(scalars.item_bytes, dtype=element.dtype))


def _assert_size(type_: Type, label: str) -> None:
    """The slots write these types by their frozen layouts, so the compiler must have agreed."""
    sizes = {"buffer": 16, "list": 16, "host_in": 16, "tensor_map": 128}
    sizes["tensor"] = 8 + type_.length * (8 if type_.layout == "contiguous" else 16)
    size = ELEMENTS[type_.name].size if type_.kind == "scalar" else sizes.get(type_.kind, type_.size)
    if size != type_.size:
        raise AbiError(f"{label}: {type_} is {size} bytes in Python but {type_.size} in the library")


def exactness(slots: Sequence[Slot], values: Sequence[Any]) -> int:
    """Ranks overloads that all accept a call: 2 for each value of exactly its type, 1 for one of its kind.

    Python's own numbers count as NumPy's int64, float64 and complex128.
    """
    score = 0
    for slot, value in zip(slots, values, strict=True):
        type_ = slot.type.inner if slot.type.kind == "optional" else slot.type
        if type_.kind == "scalar" and isinstance(value, bool | int | float | complex | np.generic):
            given, wanted = np.dtype(type(value)), dtype_for(type_)
            score += (given == wanted) + (given.kind.replace("u", "i") == wanted.kind.replace("u", "i"))
        elif type_.kind in ("buffer", "tensor") and type_.element is not None:
            is_vector = type_.element.kind == "scalar" and ELEMENTS[type_.element.name].is_vector
            score += 1 if is_vector else 2
    return score


def raw_elements(slots: Sequence[Slot], values: Sequence[Any]) -> frozenset[tuple[int, Type | None]]:
    """Each BufferDesc among the values, by its id, and the element that its memory would be read as."""
    return frozenset(
        (id(value), (slot.type.inner if slot.type.kind == "optional" else slot.type).element)
        for slot, value in zip(slots, values, strict=True)
        if type(value) is mirror.BufferDesc
    )
