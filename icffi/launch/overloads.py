# cython: annotation_typing=False, infer_types=True, boundscheck=False
"""Chooses the member of an overload set or a generic, by a tree that grows as calls come.

Each node looks at one argument that tells the remaining members apart, and abi/ranking.py says what follows.
"""

from __future__ import annotations

import ctypes
import enum
import itertools
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import HOST, Borrowed, Objects, ViewPointer
from cython.cimports.icffi.launch.readers import Reading, known_reader, reader_for, start_reading
from cython.cimports.icffi.launch.shape_match import as_tuple

from icffi.abi import mirror, ranking
from icffi.abi.ranking import ANY, Given
from icffi.abi.signature import LAUNCH_KEYWORDS, Signature
from icffi.errors import Error
from icffi.launch import python_types
from icffi.launch.handle import Handle
from icffi.launch.readers import Reader
from icffi.launch.tensor_map import TensorMap
from icffi.runtime.array import Resident

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.overloads import MOST_BRANCHES, MOST_DEPTH, MOST_LITERALS

MOST_FORMS = 256
_LARGEST, _LOWEST = (
    [2**each - 1 for each in map(int, range(66))],
    [-(2**each) for each in map(int, range(66))],
)
_new_keys = itertools.count(1 << 56)  # No type's address is so high, and an array's key is higher.
_LaunchParams = mirror.LaunchParams
# What is known of an argument from its type alone.
_plain_types: dict[type, Given] = {mirror.BufferDesc: Given("raw"), TensorMap: Given("tensor_map")}


class Choice:
    """The members that may take a call, best first, given the arguments that have been looked at."""

    if TYPE_CHECKING:
        keys: Any
        literals: Any
        last_reader: Any

    def __init__(self, signatures: list[Signature], names: tuple[str, ...], givens: list[Given]) -> None:
        """`givens` has the positional arguments, then the keywords' values."""
        self.signatures, self.names, self.givens = signatures, names, givens
        self.children: list[Choice] = []
        self.types: list[type] = []  # A key may be a type's address.
        self.last_type: Any = None
        self.branches = 0
        count = len(givens) - len(names)
        keywords = [(name, count + at) for at, name in enumerate(names) if name not in LAUNCH_KEYWORDS]
        self.members = tuple(
            ranking.ranked(signatures, givens[:count], [(name, givens[at]) for name, at in keywords])
        )
        # -1 if all must be checked: a BufferDesc may fit several, and is then refused.
        is_ambiguous = len(self.members) > 1 and Given("raw") in givens
        self.best = -1 if is_ambiguous or not self.members else self.members[0]
        # The next argument to look at is the first for which the members declare different types.
        types: dict[int, set[Any]] = {}
        for member in self.members:
            for parameter, at in ranking.assign(signatures[member], range(count), keywords) or ():
                types.setdefault(at, set()).add(parameter.type)
        self.position = min([at for at in types if len(types[at]) > 1 and givens[at] is ANY], default=-1)
        literals = {each for type_ in types.get(self.position, ()) for each in ranking.fixed_sizes(type_)}
        layers = [layer for type_ in types.get(self.position, ()) for layer in type_.layers()]
        kinds = {each.kind for each in layers}
        self.has_enums, self.has_structs = "enum" in kinds, "struct" in kinds
        self.has_integers = bool([each for each in layers if "int" in each.name or each.name == "bool"])
        self.detailed: dict[tuple[int, Any], int] = {}
        self.literal_count = len(literals) if len(literals) <= MOST_LITERALS else 0
        for index, (axis, size) in enumerate(literals if self.literal_count else ()):
            self.literals[index].axis, self.literals[index].size = axis, size

    def grow(self, value: Any) -> Choice:
        given: list[Given] = []
        key = self.key_of(value, 0, given)
        givens = [*self.givens[: self.position], *given, *self.givens[self.position + 1 :]]
        child = Choice(self.signatures, self.names, givens)
        if self.branches == MOST_BRANCHES:
            self.branches, self.children, self.types = 0, [], []
        self.keys[self.branches] = key
        self.branches += 1
        self.children.append(child)
        self.types.append(type(value))
        return child

    def key_of(self, value: Any, depth: int, given: list[Given] | None) -> int:
        """Two values have one key only if the ranking cannot tell them apart. Appends to `given`, if any."""
        if isinstance(value, Resident):
            return self.key_of_array(cython.address(cython.cast(Resident, value).view), depth, given)
        if type(value) is self.last_type and (
            key := self.key_of_foreign(value, self.last_reader, depth, given)
        ):
            return key
        if isinstance(value, (list, tuple, range)) and depth < MOST_DEPTH:
            key = self.key_of(value[0], depth + 1, given) if value else 1
            if given is not None:
                given.append(Given("sequence", item=given.pop() if value else None))
            return key + (cython.cast(cython.ulonglong, 1) << 58)
        if type(value) is Handle:
            if given is not None:
                given.append(Given("handle", name=cython.cast(Handle, value).type.name))
            return id(cython.cast(Handle, value).type)
        reader = array_reader(value)
        if reader is not None and reader.is_quick:
            self.last_type, self.last_reader = type(value), reader
        if reader is not None and (key := self.key_of_foreign(value, reader, depth, given)):
            return key
        if given is not None:
            given.append(_plain_types.get(type(value)) or Given("object"))
        class_ = type(value)
        return self.with_detail(
            cython.cast(cython.size_t, cython.cast(Borrowed, class_)), self.detail_of(value), given
        )

    def detail_of(self, value: Any) -> Any:
        """Only what may tell these members apart."""
        if self.has_integers and type(value) is int:
            return widest_alike(value)
        if self.has_enums and isinstance(value, (str, enum.Enum)):
            return value.name if isinstance(value, enum.Enum) else value
        if self.has_structs and type(value) is dict:
            return tuple(value)
        if self.has_structs and hasattr(value, "__dataclass_fields__"):
            return tuple(python_types.dataclass_fields(value.__class__)[0])
        return None

    def with_detail(self, key: int, detail: Any, given: list[Given] | None) -> int:
        if detail is None:
            return key
        if given is not None:
            given[-1] = given[-1]._replace(
                detail=frozenset(map(str, detail)) if type(detail) is tuple else detail
            )
        found = self.detailed.get((key, detail))
        if found is None:
            if len(self.detailed) >= MOST_FORMS:
                self.detailed.clear()
            found = self.detailed[key, detail] = next(_new_keys)
        return cython.cast(cython.ulonglong, found)

    def key_of_foreign(self, value: Any, reader: Reader, depth: int, given: list[Given] | None) -> int:
        """0 if it cannot be read. Each member will meet that again, and knows the parameter's name."""
        reading = cython.declare(Reading)
        start_reading(cython.address(reading), 0, False)
        try:
            _keeper = reader.glance(value, cython.address(reading))
        except Error:
            return 0
        return self.key_of_array(cython.address(reading.view), depth, given)

    def key_of_array(self, view: ViewPointer, depth: int, given: list[Given] | None) -> int:
        last = view.ndim - 1
        layout = 0
        if view.strides and view.kind != HOST:  # A host array is staged contiguous.
            layout = 1 if view.shape[last] == 1 or view.strides[last] == 1 else 2
        key = view.code | cython.cast(cython.ulonglong, view.ndim) << 32 | layout << 38
        for index in range(0 if depth else self.literal_count):
            axis = self.literals[index].axis
            axis += view.ndim if axis < 0 else 0
            if 0 <= axis <= last and view.shape[axis] == self.literals[index].size:
                key |= cython.cast(cython.ulonglong, 1) << (40 + index)
        if given is not None:
            shape = as_tuple(view.shape, view.ndim) if self.literal_count and not depth else None
            given.append(Given("array", view.code, view.ndim, layout=ranking.LAYOUTS[layout], shape=shape))
        key |= cython.cast(cython.ulonglong, 1) << 57
        is_record = self.has_structs and not view.code and view.dtype
        dtype: Any = cython.cast(object, view.dtype) if is_record else None
        return self.with_detail(key, None if dtype is None else dtype.names, given)


def widest_alike(number: int) -> Any:
    """The integer furthest from zero that fits the same types."""
    needed = (number if number >= 0 else ~number).bit_length()
    for bits in (1, 7, 8, 15, 16, 31, 32, 63, 64):
        if needed <= bits:
            return _LARGEST[bits] if number >= 0 else _LOWEST[bits]
    return _LARGEST[65]


def array_reader(value: Any) -> Any:
    """None for what is no array."""
    if type(value) in _plain_types:
        return None
    if (reader := known_reader(value)) is not None:
        return reader
    if not isinstance(value, ctypes.Structure):
        try:
            return reader_for(value)
        except Error:
            pass
    # Another instance may have a __cuda_array_interface__ of its own.
    plain = ranking.given_for(type(value))
    if plain.kind != "object" or type(value) is dict or hasattr(value, "__dataclass_fields__"):
        _plain_types[type(value)] = plain
    return None


class Chooser:
    def __init__(self, signatures: list[Signature]) -> None:
        self.signatures = signatures
        self.roots: dict[tuple[int, tuple[str, ...]], Choice] = {}  # by a call's count and keywords
        self.last_root: Any = None
        self.last_names: Any = None
        self.last_count = -1

    def choose(self, args: Objects, count: int, names: Any) -> Choice:
        if count and type(cython.cast(object, args[0])) is _LaunchParams:
            args += 1
            count -= 1
        if names is not self.last_names or count != self.last_count:
            self.find_root(count, names)
        choice: Choice = self.last_root
        while choice.position >= 0:
            key = choice.key_of(cython.cast(object, args[choice.position]), 0, None)
            index = 0
            while index < choice.branches and choice.keys[index] != key:
                index += 1
            if index < choice.branches:
                choice = cython.cast(Choice, choice.children[index])
            else:
                choice = choice.grow(cython.cast(object, args[choice.position]))
        return choice

    def find_root(self, count: int, names: Any) -> int:
        choice = self.roots.get((count, names))
        if choice is None:
            if len(self.roots) >= MOST_FORMS:
                self.roots.clear()
            choice = Choice(self.signatures, names or (), [ANY] * (count + len(names or ())))
            self.roots[count, names] = choice
        self.last_root, self.last_names, self.last_count = choice, names, count
        return 0
