# cython: annotation_typing=False, infer_types=True
"""Plans that take a kernel's plain values already converted, and then only its arrays."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.icffi.abi.c_types import Borrowed, Bytes, IcffiLaunchParams, ViewPointer
from cython.cimports.icffi.runtime.dlpack import find_bounds
from cython.cimports.libc.string import memcpy

from icffi.abi.signature import Type
from icffi.launch.array_slots import BufferSlot
from icffi.launch.call import Call, Slot
from icffi.launch.dispatch import Plan
from icffi.launch.python_types import is_plain
from icffi.launch.value_slots import OptionalSlot

_plans: dict[tuple[Plan, tuple[int, ...], tuple[int, ...]], Plan] = {}


class ValuesSlot(Slot):
    """Takes what `converted` returns."""

    def __init__(self) -> None:
        pass

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        memcpy(at, cython.cast(Bytes, value), len(cython.cast(bytes, value)))
        return 0


class SpanSlot(BufferSlot):
    """Takes a view for the run of memory that it lies in, which spares making an array of that."""

    def write(self, view: ViewPointer, at: Bytes) -> int:
        low = high = 0
        find_bounds(view, 1, cython.address(low), cython.address(high))
        span = view[0]
        span.address, span.count, span.strides = low, (high - low) // view.item_size, cython.NULL
        return BufferSlot.write(self, cython.address(span), at)


def converted(whole: Plan, arguments: tuple[Any, ...], positions: list[int]) -> bytes | None:
    """The frame after its LaunchParams, with the arguments at `positions` in it. None if one of them may
    point to memory."""
    call, frame = whole.new_call(), bytearray(whole.frame_bytes)
    for position in positions:
        slot, value = cython.cast(Slot, whole.slots[position]), arguments[position]
        is_simple = value is None or type(value) in (int, float, bool)
        if not is_simple and not is_plain(slot.type.inner if slot.type.kind == "optional" else slot.type):
            return None
        slot.fill(value, cython.cast(Bytes, frame) + whole.places[position].offset, call)
    return bytes(frame[cython.sizeof(IcffiLaunchParams) :])


def partial_plan(whole: Plan, positions: tuple[int, ...], spans: tuple[int, ...]) -> Plan:
    """Takes the converted values, then the arrays at `positions`. Those at `spans` are views."""
    known = _plans.get((whole, positions, spans))
    if known is not None:
        return known
    plan = Plan.__new__(Plan)
    plan.signature, plan.wrapper, plan.returned = whole.signature, whole.wrapper, []
    plan.frame_bytes, plan.needs_uses = whole.frame_bytes, whole.needs_uses
    plan.count = plan.passed = plan.positional = plan.required = 1 + len(positions)
    slots: list[Slot] = [ValuesSlot()]
    plan.places[0].offset = cython.sizeof(IcffiLaunchParams)
    for position in positions:
        plan.places[len(slots)].offset = whole.places[position].offset
        slot = whole.slots[position]
        slots.append(span_slot(slot.type, slot.label) if position in spans else slot)
    for index in range(plan.count):
        plan.places[index].slot = cython.cast(Borrowed, slots[index])
    plan.slots, plan.names = tuple(slots), ("", *[whole.names[position] for position in positions])
    _plans[whole, positions, spans] = plan
    return plan


def span_slot(type_: Type, label: str) -> Slot:
    if type_.kind == "optional":
        return OptionalSlot(type_, label, span_slot(type_.inner, label))
    assert type_.kind == "buffer"
    return SpanSlot(type_, label)
