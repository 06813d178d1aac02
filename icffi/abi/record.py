"""What callers rely on in a library: its signatures, less all that varies from one build to the next.

A record has one object for each struct and enum. Tell them apart by identity, and never hash or walk one: a
lock file can put a type on very many paths.
"""

from __future__ import annotations

import re
from typing import NamedTuple, TypeAlias

from icffi.abi.description import Description
from icffi.abi.signature import Signature, Type, without_anonymous_namespaces

ARCHITECTURE_PREFIXES = {"cuda": "sm_", "hip": "gfx"}


class Callee(NamedTuple):
    """A kernel or an overload set. One that its build left out has neither a signature nor members."""

    only: tuple[str, ...] = ()  # the targets and architectures that have it; empty for all
    signature: Signature | None = None
    overloads: tuple[str, ...] | None = None

    @property
    def is_known(self) -> bool:
        return self.signature is not None or self.overloads is not None


Record: TypeAlias = dict[str, Callee]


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


def _recorded(type_: Type, known: dict[Type, Type]) -> Type:
    """Only a struct keeps its size and alignment. Those of the others follow from what they are."""
    if type_ in known:
        return known[type_]
    if type_.kind == "struct":
        fields = tuple(field._replace(type=_recorded(field.type, known)) for field in type_.fields)
        # Whether a type such as __half2 has a copy constructor depends on the toolkit, so only a struct's
        # own counts.
        inherits = any(part.by_address for field in type_.fields for part in field.type.walk())
        known[type_] = type_._replace(
            fields=fields, defaults="", by_address=type_.by_address and not inherits
        )
    else:
        known[type_] = type_._replace(
            size=0,
            align=0,
            name=without_anonymous_namespaces(type_.name) if type_.kind == "handle" else type_.name,
            element=type_.element and _recorded(type_.element, known),
            by_address=False,
            shape=type_.shape and " ".join(type_.shape.split()),
        )
    return known[type_]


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
        name: Callee(entry.only)
        for name, entry in (earlier or {}).items()
        if entry.only and not any(_admits(word, description) for word in entry.only)
    }
    record |= {name: Callee(_only(files)) for name, files in description.all_limits.items()}
    known: dict[Type, Type] = {}
    for name in description.kernel_names:
        whole = description.signature(name)
        parameters = tuple(each._replace(type=_recorded(each.type, known)) for each in whole.parameters)
        signature = Signature(name, parameters, is_exported=whole.is_exported)
        record[name] = record[name]._replace(signature=signature)
    for name, members in description.overloads.items():
        record[name] = record[name]._replace(overloads=members)
    return record
