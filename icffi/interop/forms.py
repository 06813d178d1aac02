"""Takes a call's arguments apart into a flat list of leaves and a form, which is all that a tracer can carry.

torch.compile traces `split`, so that keeps to what it can follow.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from icffi.abi.signature import Signature, Type, python_name
from icffi.launch.python_types import DEFAULT

if TYPE_CHECKING:
    from icffi.launch.kernel import Kernel

# ("array",), ("number",) and ("other",) stand for a leaf. The rest are ("items", forms),
# ("fields", forms, names) and ("constant", value).
Form = tuple[Any, ...]
# From a parameter's position or keyword down to a leaf, through field names and item indices.
Path = tuple[int | str, ...]

NUMBERS = (float, int, bool, complex)

_owners: dict[str, object] = {}


def split(value: Any, array_types: Any, leaves: list[Any]) -> Form:
    if isinstance(value, array_types):
        leaves.append(value)
        return ("array",)
    if type(value) in NUMBERS:
        leaves.append(value)
        return ("number",)
    if isinstance(value, (tuple, list)):
        return ("items", (*[split(item, array_types, leaves) for item in value],))
    if not isinstance(value, dict):
        if value is None or isinstance(value, (str, bytes, Enum)):
            return ("constant", value)
        if type(value).__name__ in ("SymInt", "SymFloat", "SymBool"):  # Only Dynamo shows them as plain.
            leaves.append(value)
            return ("number",)
        # NumPy's arrays come first, since torch.compile cannot trace hasattr on them.
        if isinstance(value, np.ndarray) or not hasattr(value, "__dataclass_fields__"):
            leaves.append(value)
            return ("other",)
        every = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
        value = {name: item for name, item in every if item is not DEFAULT}
    return ("fields", (*[split(item, array_types, leaves) for item in value.values()],), (*value.keys(),))


def joiner(form: Form) -> Callable[[Iterator[Any]], Any]:
    """The inverse of `split`, as a function of an iterator over the leaves."""
    if form[0] == "constant":
        return lambda leaves: form[1]
    if len(form) == 1:
        return next
    parts = [joiner(each) for each in form[1]]
    if form[0] == "items":
        return lambda leaves: [part(leaves) for part in parts]
    named = list(zip(form[2], parts, strict=True))
    return lambda leaves: {name: part(leaves) for name, part in named}


def ends(form: Form, path: Path = ()) -> Iterator[tuple[Path, Form]]:
    """Every leaf and constant, in the order of `split`."""
    if form[0] not in ("items", "fields"):
        yield path, form
        return
    for step, part in zip(form[2], form[1], strict=True) if form[0] == "fields" else enumerate(form[1]):
        yield from ends(part, (*path, step))


def described(signatures: Sequence[Signature], path: Path) -> list[tuple[Path, Type]]:
    """What each overload that has such a place declares there, with the parameter named in the path."""
    found = []
    for signature in signatures:
        parameters = {each.name: each.type for each in (*signature.passed, *signature.new_arrays)}
        by_position = {position: each.name for position, each in enumerate(signature.positional)}
        name = by_position.get(path[0]) if isinstance(path[0], int) else path[0]
        type_ = _present(parameters.get(name or ""))
        for step in path[1:]:
            type_ = type_ and _present(_part(type_, step))
        if name and type_:
            found.append(((name, *path[1:]), type_))
    return found


def _present(type_: Type | None) -> Type | None:
    return _present(type_.inner) if type_ and type_.kind in ("optional", "anywhere") else type_


def _part(type_: Type, step: int | str) -> Type | None:
    if isinstance(step, int):
        return type_.inner if type_.kind in ("array", "list", "host_in") else None
    return next((each.type for each in type_.fields if step in (each.name, python_name(each.name))), None)


def is_array(type_: Type) -> bool:
    return type_.kind in ("buffer", "tensor")


def is_written(type_: Type) -> bool:
    return is_array(type_) and type_.access != "in"


def spelled(path: Path) -> str:
    return f"{path[0]}" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path[1:])


def signature_key(kernel: Kernel, detail: str = "") -> str:
    """16 hex digits that hold no address and change with the signature, since programs are kept on disk."""
    signatures = [(each.name, each.parameters) for each in kernel.signatures]
    return _digest(repr((kernel.library.target, kernel.__name__, signatures, detail)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def stable_key(kernel: Kernel, detail: str) -> str:
    """Its signature's key. A second kernel of the same signature gets the next one."""
    key = signature_key(kernel, detail)
    while _owners.setdefault(key, kernel) is not kernel:
        key = _digest(key)
    return key
