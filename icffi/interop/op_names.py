"""A call's form, spelt as part of a custom op's name. A saved program holds only that name, so a new process
defines the op from it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from enum import Enum, IntEnum, StrEnum
from typing import Any

from icffi.interop.forms import Form

# T is a tensor and N a number. L and D open a list and a dict, and E ends one. C, M and K start the hex of a
# constant, an enum's member and a key.
SPELLING = r"L[A-Z0-9a-f]*E"
_TOKEN = re.compile(r"[A-Z][0-9a-f]*")
_LEAVES = {"array": "T", "number": "N", "other": "O"}


def _hex(value: Any) -> str:
    return repr(value).encode().hex()


def _literal(token: str) -> Any:
    return ast.literal_eval(bytes.fromhex(token[1:]).decode())


def spell(form: Form) -> str:
    kind, *parts = form
    if kind == "items":
        return f"L{''.join(map(spell, parts[0]))}E"
    if kind == "fields":
        return f"D{''.join(f'K{_hex(key)}{spell(part)}' for part, key in zip(*parts, strict=True))}E"
    if kind != "constant":
        return _LEAVES[kind]
    (value,) = parts
    if isinstance(value, Enum):
        return f"M{_hex((type(value).__name__, value.name, value.value))}"
    return f"C{_hex(value)}"


def read(spelling: str, types: object = None) -> Form:
    """The inverse of `spell`. An enum's class is taken from `types` if that has it."""
    tokens = iter(_TOKEN.findall(spelling))
    return _read(next(tokens), tokens, types)


def _read(token: str, rest: Iterator[str], types: object) -> Form:
    inside = iter(rest.__next__, "E")
    if token == "L":
        return "items", tuple(_read(each, rest, types) for each in inside)
    if token == "D":
        named = {_literal(key): _read(next(rest), rest, types) for key in inside}
        return "fields", tuple(named.values()), tuple(named)
    if token[0] == "M":
        class_name, name, value = _literal(token)
        base: Any = {int: IntEnum, str: StrEnum}.get(type(value), Enum)
        return "constant", (getattr(types, class_name, None) or base(class_name, {name: value}))(value)
    if token[0] == "C":
        return "constant", _literal(token)
    return (next(kind for kind, letter in _LEAVES.items() if letter == token),)


def define_on_demand(namespace: Any, define: Callable[[str], None]) -> None:
    """Calls `define` with each name that is looked up in torch.ops.<namespace> for the first time."""

    def look_up(name: str) -> Any:
        define(name)
        return type(namespace).__getattr__(namespace, name)

    namespace.__getattr__ = look_up  # It is a module, so Python asks this before the class's own.
