"""Reads a type back from its spelling. Only a lock file holds types as text, for people to read in a diff."""

from __future__ import annotations

import re

from icffi.abi import shapes
from icffi.abi.dtypes import ELEMENTS
from icffi.abi.signature import ACCESS_NAMES, FIXED_NAMES, HOLDER_NAMES, MOST_DEPTH, VARIADIC_RANK, Type

_ACCESSES, _HOLDERS, _FIXED = (
    {name: key for key, name in names.items()} for names in (ACCESS_NAMES, HOLDER_NAMES, FIXED_NAMES)
)
_C_ARRAY = re.compile(r"(.*[^\]])\[([0-9]{1,18})\]((?:\[[0-9]+\])*)")
_BUFFER = re.compile(r"(In|Out|Overwrite)<(.+)>")
_TENSOR = re.compile(r"(In|Out)Tensor<(.+), ([0-9]{1,2})(?:, (Rows|Strided))?>")
_SHAPED = re.compile(r'(In|Out|New)Array<(.+), "([^"]*)"(?:, (Rows|Strided))?>')
_TEMPLATE = re.compile(r"(\w+)<(.+)>")


def read_type(text: str, named: Type | None, depth: int = 1) -> Type:
    """The inverse of str(), less sizes and alignments. `named` is the struct or enum within it, if any."""

    def holding(kind: str, element: str) -> Type:
        return Type(kind, 0, 0, element=read_type(element, named, depth + 1))

    def tensor(access: str, element: str, layout: str | None) -> Type:
        own = (layout or "contiguous").lower()
        return holding("tensor", element)._replace(access=_ACCESSES[access], layout=own)

    if depth > MOST_DEPTH:
        raise ValueError(f"is nested deeper than the limit of {MOST_DEPTH}")
    if named and text == named.name:  # First, since a user's struct may be named like one of icffi's.
        return named
    if text in ELEMENTS:
        return Type("scalar", 0, 0, text)
    if text in _FIXED:
        return Type(_FIXED[text], 0, 0)
    if found := _C_ARRAY.fullmatch(text):
        return holding("array", found[1] + found[3])._replace(length=int(found[2]))
    if found := _BUFFER.fullmatch(text):
        buffer = Type("buffer", 0, 0) if found[2] == "void" else holding("buffer", found[2])
        return buffer._replace(access=_ACCESSES[found[1]])
    if found := _TENSOR.fullmatch(text):
        return tensor(found[1], found[2], found[4])._replace(length=int(found[3]))
    if found := _SHAPED.fullmatch(text):
        try:
            shape = shapes.parse(found[3])
        except shapes.ShapeError as error:
            raise ValueError(f"has a malformed shape: {error}") from None
        bare = tensor(found[1], found[2], found[4])
        return bare._replace(shape=found[3], length=shape.room, is_variadic=shape.variadic_at is not None)
    template, argument = found.groups() if (found := _TEMPLATE.fullmatch(text)) else ("", "")
    if template == "NewArray":
        return tensor("New", argument, None)._replace(length=VARIADIC_RANK, is_variadic=True)
    if template == "Handle":
        return Type("handle", 0, 0, argument)
    if template in _HOLDERS:
        return holding(_HOLDERS[template], argument)
    raise ValueError(f"has the unknown type {text!r:.60}" + ("" if named else " and lacks the key 'uses'"))
