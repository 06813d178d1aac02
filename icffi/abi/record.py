"""What callers rely on in a library: its description, less all that varies from one build to the next."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from icffi.abi.description import Description, Type

ARCHITECTURE_PREFIXES = {"cuda": "sm_", "hip": "gfx"}


class Slot(NamedTuple):
    """A parameter or a field."""

    name: str
    type: str  # such as "List<In<Point>>"
    uses: Named | None = None  # the struct or enum in that type; there is never more than one
    offset: int | None = None
    default: str = ""  # as Type.default_of gives it


@dataclass(eq=False)  # Compared by identity: a lock file can share one among very many paths.
class Struct:
    name: str
    size: int
    align: int
    fields: tuple[Slot, ...]
    copy_constructor: bool = False  # of its own, which changes how C must pass it


@dataclass(eq=False)
class Enum:
    name: str
    integer: str
    values: dict[str, int]


Named: TypeAlias = Struct | Enum


class Entry(NamedTuple):
    """A kernel or an overload set. One that its build left out has neither parameters nor members."""

    only: tuple[str, ...] = ()  # the targets and architectures that have it; empty for all
    parameters: tuple[Slot, ...] | None = None
    overloads: tuple[str, ...] | None = None

    @property
    def is_known(self) -> bool:
        return self.parameters is not None or self.overloads is not None


Record: TypeAlias = dict[str, Entry]


def _only(files: set[tuple[str, ...]]) -> tuple[str, ...]:
    if () in files:
        return ()
    words = set()
    for own in files:  # Beside "sm_90", "cuda" adds nothing.
        narrowed = {
            t for t, prefix in ARCHITECTURE_PREFIXES.items() if any(w.startswith(prefix) for w in own)
        }
        words |= set(own) - narrowed
    return tuple(sorted(words))


def _slot(name: str, type_: Type, known: dict[Type, Named]) -> Slot:
    leaf = type_
    while leaf.element and leaf.kind != "enum":
        leaf = leaf.element
    if leaf.kind not in ("struct", "enum"):
        return Slot(name, str(type_))
    if leaf not in known:
        known[leaf] = _named(leaf, known)
    return Slot(name, str(type_), known[leaf])


def _named(type_: Type, known: dict[Type, Named]) -> Named:
    if type_.kind == "enum":
        return Enum(type_.name, str(type_.inner), dict(type_.values))
    fields = tuple(
        _slot(field.name, field.type, known)._replace(offset=field.offset, default=field.default)
        for field in type_.fields
    )
    # Whether a type such as __half2 has one depends on the toolkit, so only a struct's own counts.
    own = type_.by_address and not any(
        part.by_address for field in type_.fields for part in field.type.walk()
    )
    return Struct(type_.name, type_.size, type_.align, fields, own)


def _admits(word: str, description: Description) -> bool:
    if needed := re.fullmatch(r"sm_([0-9]{2,3})([af]?)", word):
        lowest = int(needed[1])
        highest = {"a": lowest, "f": lowest // 10 * 10 + 9}.get(needed[2], 999)
        return description.target == "cuda" and any(lowest <= n <= highest for n in description.architectures)
    return description.target == ("hip" if word.startswith("gfx") else word)


def record_of(description: Description, earlier: Record | None = None) -> Record:
    """A library's record. It also names the kernels of an earlier record that are for other builds only.

    Such a kernel may still exist: a file that is left out hides the names that its macros would have made.
    """
    record = {
        name: Entry(entry.only)
        for name, entry in (earlier or {}).items()
        if entry.only and not any(_admits(word, description) for word in entry.only)
    }
    record |= {name: Entry(_only(files)) for name, files in description.all_limits.items()}
    known: dict[Type, Named] = {}
    for name in description.kernel_names:
        slots = (_slot(each.name, each.type, known) for each in description.signature(name).parameters)
        record[name] = record[name]._replace(parameters=tuple(slots))
    for name, members in description.overloads.items():
        record[name] = record[name]._replace(overloads=members)
    return record
