"""Makes the slot for each kind of type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from icffi.abi import mirror, scalars
from icffi.abi.dtypes import ELEMENTS, Element
from icffi.abi.record_layout import dtype_for
from icffi.abi.signature import Type
from icffi.errors import AbiError, LoadError
from icffi.launch import array_slots, bare_slots, value_slots
from icffi.launch.call import Slot
from icffi.launch.handle import HandleSlot
from icffi.launch.python_types import is_plain
from icffi.launch.shape_match import Matcher
from icffi.launch.tensor_map import TensorMap


class SlotMaker:
    """Makes one kernel's slots. A path is a parameter's name, and the fields and items that lead from it."""

    def __init__(self, kernel: str, matcher: Matcher) -> None:
        self.matcher = matcher
        self._prefix = f"{kernel}: parameter "

    def slot_for(self, type_: Type, path: str) -> Any:
        label = self._prefix + path
        _assert_size(type_, label)
        match type_.kind:
            case "scalar":
                element = ELEMENTS[type_.name]
                lane = _number_slot(type_._replace(size=element.dtype.itemsize), label, element)
                return value_slots.FixedSlot(type_, label, lane, element.dtype) if element.is_vector else lane
            case "enum":
                return value_slots.EnumSlot(type_, label, dtype_for(type_))
            case "str":
                return value_slots.StrSlot(type_, label)
            case "handle":
                return HandleSlot(type_, label)
            case "buffer":
                return array_slots.BufferSlot(type_, label)
            case "tensor":
                return self.tensor_slot(type_, path)
            case "tensor_map":
                return array_slots.TensorMapSlot(type_, label, TensorMap)
            case "anywhere":
                return array_slots.AnywhereSlot(type_, label, self.slot_for(type_.inner, path))
            case "optional":
                return value_slots.OptionalSlot(type_, label, self.slot_for(type_.inner, path))
            case "threads":
                return bare_slots.ThreadsSlot(type_, label)
            case "struct" if type_.is_unlisted:
                return bare_slots.UnlistedSlot(type_, label)
            case "struct":
                fields = [self.slot_for(field.type, f"{path}.{field.name}") for field in type_.fields]
                return value_slots.StructSlot(type_, label, fields)
            case "array" | "list" | "host_in":
                items = value_slots.FixedSlot if type_.kind == "array" else value_slots.SequenceSlot
                dtype = dtype_for(type_.inner) if is_plain(type_.inner) else None
                return items(type_, label, self.slot_for(type_.inner, f"{path}[...]"), dtype)
        raise LoadError(f"{label} is a {type_}, which can only be a parameter of the wrapper itself")

    def tensor_slot(self, type_: Type, path: str) -> array_slots.TensorSlot:
        _assert_size(type_, self._prefix + path)
        pattern = None if type_.shape is None else self.matcher.pattern_for(type_, path)
        return array_slots.TensorSlot(type_, self._prefix + path, pattern)


def _number_slot(type_: Type, label: str, element: Element) -> Slot:
    if element.is_packed:
        return value_slots.EncodedSlot(type_, label, scalars.packed_pair_bytes)
    if element.cxx == "uint64_t":
        return bare_slots.TextureSlot(type_, label, element.dtype)
    if element.dtype.kind in "biu":
        return value_slots.IntegerSlot(type_, label, element.dtype)
    if element.numpy_name in ("float32", "float64"):
        return value_slots.FloatSlot(type_, label, element.dtype)
    if "float" in element.numpy_name and "e8m0" not in element.numpy_name:  # That one has no sign.
        return value_slots.SmallFloatSlot(type_, label, element.dtype)
    return value_slots.EncodedSlot(type_, label, partial(scalars.item_bytes, dtype=element.dtype))


def _assert_size(type_: Type, label: str) -> None:
    """The slots write these types by their frozen layouts, so the compiler must have agreed."""
    sizes = {
        "buffer": 16,
        "list": 16,
        "host_in": 16,
        "str": 16,
        "handle": 16,
        "tensor_map": 128,
        "threads": 32,
    }
    sizes["tensor"] = 8 + type_.length * (8 if type_.layout == "contiguous" else 16) + 8 * type_.is_variadic
    size = ELEMENTS[type_.name].size if type_.kind == "scalar" else sizes.get(type_.kind, type_.size)
    if size != type_.size:
        raise AbiError(f"{label}: {type_} is {size} bytes in Python but {type_.size} in the library")


def raw_elements(slots: Sequence[Slot], values: Sequence[Any]) -> frozenset[tuple[int, Type | None]]:
    """Each BufferDesc among the values, by its id, and the element that its memory would be read as."""
    return frozenset(
        (id(value), next(layer.element for layer in slot.type.layers() if layer.kind == "buffer"))
        for slot, value in zip(slots, values, strict=False)
        if type(value) is mirror.BufferDesc and any(layer.kind == "buffer" for layer in slot.type.layers())
    )
