"""Whether one member of an overload set may take a call from another, judged by their recorded types.

It mirrors the dispatcher's choice (launch/slots.py), and says yes wherever it cannot prove a no.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from icffi.abi.dtypes import ELEMENTS, OTHER
from icffi.abi.record import Enum, Slot

_ARRAY = re.compile(
    r"(?:In|Out|Overwrite|InTensor|OutTensor)<([^,>\[]+)([\[\]0-9]*)(?:, ([0-9]+))?(?:, \w+)?>"
)


class _Takes(NamedTuple):
    """What a parameter accepts."""

    spelling: str
    is_optional: bool
    is_number: bool = False
    is_array: bool = False
    dtypes: frozenset[int] | None = None  # None for any
    rank: str | None = None
    exactness: int = 0  # of an array; a number's depends on the value


def _takes(slot: Slot) -> _Takes:
    optional = re.fullmatch(r"Optional<(.*)>", slot.type)
    spelling = optional[1] if optional else slot.type
    takes = _Takes(spelling, bool(optional))
    if not (array := _ARRAY.fullmatch(spelling)):
        return takes._replace(is_number=spelling in ELEMENTS)
    name, lengths, rank = array.groups()
    if name == "void":
        return takes._replace(is_array=True)
    element = ELEMENTS.get(slot.uses.integer if isinstance(slot.uses, Enum) else name)
    dtypes = frozenset(code for code, _ in element.accepted) if element else frozenset([OTHER])
    is_vector = element and element.is_vector and not lengths
    return takes._replace(is_array=True, dtypes=dtypes, rank=rank, exactness=1 if is_vector else 2)


def _share_no_value(one: _Takes, other: _Takes) -> bool:
    if one.is_optional and other.is_optional:
        return False
    if one.is_array and other.is_array:
        ranks_differ = one.rank and other.rank and one.rank != other.rank
        return bool(ranks_differ or (one.dtypes and other.dtypes and one.dtypes.isdisjoint(other.dtypes)))
    array, value = (one, other) if one.is_array else (other, one)
    return array.is_array and value.is_number and not ELEMENTS[value.spelling].is_vector


def _may_be_more_exact(one: _Takes, other: _Takes) -> bool:
    return one.spelling != other.spelling and (one.is_number or one.exactness > other.exactness)


def _pairings(one: Sequence[Slot], other: Sequence[Slot]) -> Iterator[list[tuple[_Takes, _Takes]]]:
    """The parameters that get the same argument, for each count of positional ones that suits both."""
    ours, theirs = (
        {slot.name: _takes(slot) for slot in slots if not slot.type.startswith("Result<")}
        for slots in (one, other)
    )
    if len(ours) != len(theirs):
        return
    for count in range(len(ours) + 1):
        keywords = list(ours)[count:]
        if set(keywords) == set(list(theirs)[count:]):
            names = zip(ours, [*list(theirs)[:count], *keywords], strict=True)
            yield [(ours[our], theirs[their]) for our, their in names]


def may_take_calls(member: Sequence[Slot], rival: Sequence[Slot], comes_first: bool) -> bool:
    """Whether some call may suit both lists of parameters, and go to `member`."""
    return any(
        not any(_share_no_value(*pair) for pair in pairs)
        and (comes_first or any(_may_be_more_exact(*pair) for pair in pairs))
        for pairs in _pairings(member, rival)
    )
