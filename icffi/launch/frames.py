"""Lays out a kernel's frame: a slot for each parameter that Python passes, and room for what it returns."""

from __future__ import annotations

from typing import NamedTuple

from icffi.abi.signature import Parameter, Signature
from icffi.launch import results, wording
from icffi.launch.call import Slot
from icffi.launch.results import Returned
from icffi.launch.shape_match import Matcher
from icffi.launch.slots import SlotMaker


class Input(NamedTuple):
    name: str
    slot: Slot
    offset: int
    is_required: bool
    default: bytes | None


class Layout(NamedTuple):
    inputs: list[Input]  # those that go by position, then the NewArrays
    returned: list[Returned]
    offsets: list[int]  # of every C++ parameter, LaunchParams first
    size: int
    matcher: Matcher | None  # if any array has a declared shape
    makes_handles: bool
    has_requests: bool  # a NewArray that the wrapper allocates


def lay_out(signature: Signature, start: int, most_alignment: int) -> Layout:
    offsets: dict[str, int] = {}
    end = start
    # What is returned comes last, since it may take more room than its parameter.
    for name, type_, _ in signature.passed:
        if type_.align > most_alignment:
            raise wording.overaligned(signature, name, most_alignment)
        offsets[name] = end + -end % type_.align
        end = offsets[name] + type_.size
    matcher = Matcher({name: (offsets[name], type_) for name, type_, _ in signature.passed})
    maker, omissible = SlotMaker(signature.name, matcher), signature.omissible
    inputs = [
        Input(name, maker.slot_for(type_, name), offsets[name], name not in omissible, default)
        for name, type_, default in signature.passed
    ]
    returned: list[Returned] = []
    for parameter in signature.returned:
        offsets[parameter.name] = end + -end % parameter.type.align
        result = _result_for(parameter, len(returned), offsets[parameter.name], maker)
        if isinstance(result, results.ArrayResult):
            inputs.append(Input(parameter.name, result.slot, result.storage, False, None))
        returned.append(result)
        end = result.end
    parts = [part for parameter in signature.parameters for part in parameter.type.walk()]
    return Layout(
        inputs,
        returned,
        [0, *(offsets[each.name] for each in signature.parameters)],
        end,
        matcher if any(part.shape is not None for part in parts) else None,
        any(isinstance(each, results.HandleResult) for each in returned),
        any(isinstance(each, results.RequestedResult) for each in returned),
    )


def _result_for(parameter: Parameter, index: int, offset: int, maker: SlotMaker) -> Returned:
    type_ = parameter.type
    if not type_.is_new_array:
        is_handle = type_.inner.kind == "handle"
        return (results.HandleResult if is_handle else results.ValueResult)(parameter, index, offset)
    if not type_.is_sized_by_wrapper:
        return results.ArrayResult(
            parameter, index, offset, maker.tensor_slot(type_, parameter.name), maker.matcher
        )
    # An array that is passed for it keeps its values if the wrapper does not allocate.
    as_passed = type_._replace(access="out", size=type_.size - 8)
    return results.RequestedResult(
        parameter, index, offset, maker.tensor_slot(as_passed, parameter.name), maker.matcher
    )
