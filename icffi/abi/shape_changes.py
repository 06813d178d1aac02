"""Whether a kernel's new shapes admit every call that its old ones did, and give the same results.

It matches the new shapes against the old as if those were a call whose sizes are symbols. Where that proves
nothing, the answer is no.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from icffi.abi.shapes import Axis, Shape, Step, parse
from icffi.abi.signature import Type


class ArrayPair(NamedTuple):
    """One tensor before and after a change that kept its rank. A List's item counts as two."""

    label: str
    old: Type
    new: Type

    def swapped(self) -> ArrayPair:
        return ArrayPair(self.label, self.new, self.old)


class _Size(NamedTuple):
    """An old axis as symbols, which are equal only where the sizes must be."""

    own: str
    whole: str  # what it broadcasts to; the same without `#`
    is_variadic: bool


def shape_of(tensor: Type) -> str:
    """An InTensor or OutTensor has the layout of a shape that is all `_`, and admits the same arrays."""
    return " ".join("_" * tensor.length) if tensor.shape is None else tensor.shape


def _symbol(steps: Sequence[Step], values: Mapping[str, list[str]] | None = None) -> str:
    """With the operands of + and * in one order. `values` replaces the names."""
    stack: list[str] = []
    for operation, operand in steps:
        if operation == "name":
            stack.append(str(operand) if values is None else " ".join(values.get(str(operand), "?")))
        elif operation in ("number", "parameter"):
            stack.append(str(operand) if operation == "number" else f"{{{operand}}}")
        else:
            operands = sorted(stack[-2:]) if operation in ("+", "*") else stack[-2:]
            stack[-2:] = [f"({operation.join(operands)})"]
    return stack[0]


def _sizes(shape: Shape, serials: Iterator[int]) -> list[_Size]:
    sizes = []
    for axis in shape.axes:
        unique = f"_{next(serials)}"
        whole = _symbol(axis.steps) if axis.steps else axis.name or unique
        sizes.append(_Size(unique if axis.broadcasts else whole, whole, axis.is_variadic))
    return sizes


class ShapeComparison:
    """`admits_all` says whether every old call still matches."""

    def __init__(self, pairs: Sequence[ArrayPair]) -> None:
        self.admits_all = True
        self._serials = count()
        self._values: dict[str, list[str]] = {}  # of each new name, in old symbols
        self._occurrences = Counter[str]()  # of each old name
        matched = [
            each for pair in pairs if not pair.old.is_new_array for each in self._line_up(pair.old, pair.new)
        ]
        broadcasts = defaultdict(list)
        for axis, sizes in matched:
            own = [size.own for size in sizes]
            if axis.name and not axis.broadcasts:
                self.admits_all &= self._values.setdefault(axis.name, own) == own
            elif axis.name and (own != ["1"] or axis.is_variadic):
                broadcasts[axis.name].append(sizes)
        for name, occurrences in broadcasts.items():
            self._broadcast(name, occurrences)
        for axis, sizes in matched:
            if axis.steps:
                self.admits_all &= self._computes(axis, sizes[0])

    def _computes(self, axis: Axis, size: _Size) -> bool:
        symbol = _symbol(axis.steps, self._values)
        if not axis.broadcasts:
            return symbol == size.own
        return symbol == size.whole or (size.own == "1" and symbol.isdigit())  # Arithmetic may fail.

    def _line_up(self, old: Type, new: Type) -> Iterator[tuple[Axis, Sequence[_Size]]]:
        shape, sizes = parse(shape_of(new)), _sizes(parse(shape_of(old)), self._serials)
        self._occurrences.update(size.whole for size in sizes)
        parts = shape.split(sizes)
        self.admits_all &= parts is not None
        for axis, part in zip(shape.axes, parts or (), strict=False):
            self.admits_all &= axis.is_variadic or not part.is_variadic
            yield axis, part if axis.is_variadic else [part]

    def _broadcast(self, name: str, occurrences: Sequence[Sequence[_Size]]) -> None:
        owns = [[size.own for size in sizes] for sizes in occurrences]
        wholes = [
            [sizes[0].whole] if len(sizes) == 1 else own for sizes, own in zip(occurrences, owns, strict=True)
        ]
        whole = self._values.get(name, wholes[0])
        self.admits_all &= all(each == whole for each in wholes)
        # Some occurrences of `#n` may all be 1 where n is not.
        has_every_occurrence = whole and whole[0].isidentifier() and self._occurrences[whole[0]] == len(owns)
        if whole in owns or has_every_occurrence:
            self._values[name] = whole

    def keeps_result(self, pair: ArrayPair) -> bool:
        symbols: list[str] = []
        for axis in parse(shape_of(pair.new)).axes:
            symbols += [_symbol(axis.steps, self._values)] if axis.steps else self._values.get(axis.name, "?")
        return symbols == [size.own for size in _sizes(parse(shape_of(pair.old)), self._serials)]
