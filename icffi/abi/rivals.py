"""Whether one member of an overload set may take a call from another.

It asks the dispatcher's ranking about every kind of argument, and says yes wherever that cannot prove a no.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from icffi.abi.dtypes import ELEMENTS, OTHER
from icffi.abi.ranking import Given, argument_fit, assign, is_complete
from icffi.abi.signature import Parameter, Signature

_CODES = {OTHER, *(code for element in ELEMENTS.values() for code, _ in element.accepted)}


def _arguments(parameters: Sequence[Parameter]) -> Iterator[Given]:
    """One of each kind that these could tell apart. An empty sequence fits wherever any other does."""
    layers = [layer for each in parameters for layer in each.type.layers()]
    ranks = {1, *(layer.length for layer in layers if layer.kind == "tensor")}
    yield from map(Given, ("none", "str", "sequence", "tensor_map", "object"))
    yield from (Given("handle", name=layer.name) for layer in layers if layer.kind == "handle")
    for code in _CODES:
        yield Given("number", code)
        yield from (Given("array", code, rank) for rank in ranks)


def _greatest_lead(ours: Parameter, theirs: Parameter) -> int | None:
    """By how much one argument can fit ours better than theirs. None if no argument fits both."""
    fits = ((argument_fit(ours, each), argument_fit(theirs, each)) for each in _arguments([ours, theirs]))
    return max((our - their for our, their in fits if our is not None and their is not None), default=None)


def may_take_calls(member: Signature, rival: Signature, comes_first: bool) -> bool:
    """Whether some call may suit both, and go to `member`."""
    ours, theirs = ({each.name: each for each in (*one.passed, *one.new_arrays)} for one in (member, rival))
    lead = cache(lambda our, their: _greatest_lead(ours[our], theirs[their]))
    positions = [
        (our.name, their.name) for our, their in zip(member.positional, rival.positional, strict=False)
    ]
    for count in range(len(positions) + 1):
        positional = positions[:count]
        if any(lead(*pair) is None for pair in positional):
            break
        left = [
            ours.keys() - {pair[0] for pair in positional},
            theirs.keys() - {pair[1] for pair in positional},
        ]
        most = {name for name in left[0] & left[1] if lead(name, name) is not None}
        fewest = most & (_required(member) | _required(rival))
        pairs = [*positional, *((name, name) for name in most)]
        wins_tie = comes_first or any((lead(*pair) or 0) > 0 for pair in pairs)
        for keywords in (fewest, most):
            is_ours, is_theirs = (_completes(each, count, keywords) for each in (member, rival))
            if None not in (is_ours, is_theirs) and (wins_tie if is_ours == is_theirs else is_ours):
                return True
    return False


def _required(signature: Signature) -> set[str]:
    return {each.name for each in signature.passed} - signature.omissible


def _completes(signature: Signature, count: int, keywords: set[str]) -> bool | None:
    """Whether such a call needs no default. None if it is refused."""
    pairs = assign(signature, [None] * count, [(name, None) for name in keywords])
    return None if pairs is None else is_complete(signature, pairs)
