"""The ranking of an overload set's members, which the dispatcher and the gate share.

It goes by what each argument is, so the dispatcher can keep the answer. A member that it admits may still
refuse a call, as for a named size or an alignment; the call then goes to the next.
"""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from icffi.abi import shapes
from icffi.abi.dtypes import ELEMENTS, OTHER, code_of, dtype_of, numpy_dtype
from icffi.abi.signature import Parameter, Signature, Type, python_name

T = TypeVar("T")
_BYTES = ELEMENTS["uint8_t"].code


class Given(NamedTuple):
    """What an argument is.

    | kind         | for                                                  | with                           |
    | "array"      | any array, on the host or a device                   | code, rank, layout, shape      |
    | "raw"        | a BufferDesc                                         |                                |
    | "number"     | a number or an enum's member                         | code, or OTHER if it has none  |
    | "sequence"   | a list, tuple or range                               | item: the first, None if empty |
    | "handle"     | a Handle                                             | name, as in Type.name          |
    | "none", "str", "tensor_map"                                                                          |
    | "object"     | anything else, such as a dict, which may be a struct |                                |
    | "any"        | an argument that has not been looked at              |                                |
    """

    kind: str
    code: int = OTHER  # the dtype, as in dtypes.py
    rank: int = 0
    item: Given | None = None
    name: str = ""
    layout: str = "contiguous"  # the strictest that admits it, as in Type.layout
    # If known: a record's or a dict's field names, a string's or an enum member's name, or an integer.
    detail: frozenset[str] | str | int | None = None
    shape: tuple[int, ...] | None = None  # only compared with `fixed_sizes`


ANY = Given("any")
LAYOUTS = ["contiguous", "rows", "strided"]


def given_for(class_: type) -> Given:
    """What the instances of a class are, unless they are arrays, sequences or icffi's own objects."""
    import numpy as np  # Only here, since the command line would wait for it.

    if class_ is type(None):
        return Given("none")
    if issubclass(class_, str):
        return Given("str")
    if class_ in (bool, int, float, complex) or (issubclass(class_, np.generic) and class_ is not np.void):
        return Given("number", code_of(numpy_dtype(class_)))  # Python's count as int64, float64, complex128.
    return Given("number" if issubclass(class_, numbers.Number | enum.Enum) else "object")


def fit(type_: Type, given: Given) -> int | None:
    """None if a parameter refuses every such argument. Otherwise 0 to 2, and the more exact the higher."""
    if given.kind == "any":
        return 0
    match type_.kind:
        case "optional":
            return _array_exactness(type_.inner) if given.kind == "none" else fit(type_.inner, given)
        case "anywhere":
            return fit(type_.inner, given)
        case "buffer" | "tensor":
            return _array_fit(type_, given)
        case "scalar":
            return _scalar_fit(type_, given)
        case "list" | "host_in" | "array":
            fits = _takes_items(type_.inner, given)
        case "enum":
            fits = given.kind == "str" or (given.kind == "number" and _number_kind(given.code) in "?bi")
            fits &= not (type_.values and isinstance(given.detail, str)) or given.detail in type_.spellings
        case "struct":
            fits = given.kind == "object" and _has_fields(type_, given.detail, may_lack_defaults=True)
            fits |= type_.is_unlisted and given.kind == "array"
        case "threads":
            fits = given.kind in ("number", "sequence", "none")
        case "handle":
            fits = given.kind == "handle" and given.name == type_.name
        case _:
            fits = given.kind == type_.kind
    return 0 if fits else None


def _has_fields(struct: Type, names: object, may_lack_defaults: bool) -> bool:
    if not isinstance(names, frozenset) or struct.is_unlisted:
        return True
    given = {python_name(name) for name in names}
    known = {python_name(each.name): each for each in struct.fields}
    missing = [field for name, field in known.items() if name not in given]
    # A record may have padding, whose names start with an underscore.
    unknown = [name for name in given - known.keys() if may_lack_defaults or not name.startswith("_")]
    return not unknown and all(may_lack_defaults and field.default for field in missing)


def _holds(element: Type, code: int) -> bool:
    """Whether an array of this dtype can be one of these elements."""
    while element.kind in ("array", "enum"):
        element = element.inner
    if element.kind != "scalar":
        return element.is_unlisted or (element.kind == "struct" and code == OTHER)
    return any(code == accepted for accepted, _ in ELEMENTS[element.name].accepted)


def _array_fit(type_: Type, given: Given) -> int | None:
    element = type_.element
    if given.kind == "array":
        if not _admits_rank(type_, given.rank) or (element and not _holds(element, given.code)):
            return None
        if element and element.kind == "struct" and not _has_fields(element, given.detail, False):
            return None
        if LAYOUTS.index(given.layout) > LAYOUTS.index(type_.layout or "contiguous"):
            return None
        if given.shape is not None and any(given.shape[axis] != size for axis, size in fixed_sizes(type_)):
            return None
    elif (given.kind, type_.kind) != ("raw", "buffer"):
        return None
    return _array_exactness(type_)


def fixed_sizes(type_: Type) -> list[tuple[int, int]]:
    """Each axis that its shape gives as a plain number, counted from the end if it follows a variadic."""
    while type_.kind in ("optional", "anywhere"):
        type_ = type_.inner
    if type_.shape is None:
        return []
    axes, variadic_at = shapes.parse(type_.shape)
    has_lanes = type_.inner.kind == "array" or _array_exactness(type_) == 1  # They share the last axis.
    return [
        (at if variadic_at is None or at < variadic_at else at - len(axes), int(axis.text))
        for at, axis in enumerate(axes[: len(axes) - has_lanes])
        if axis.text.isdigit()
    ]


def _array_exactness(type_: Type) -> int:
    element = type_.element
    if element is None or type_.kind not in ("buffer", "tensor"):
        return 0
    return 1 if element.kind == "scalar" and ELEMENTS[element.name].is_vector else 2


def _admits_rank(type_: Type, rank: int) -> bool:
    if type_.is_variadic:
        return shapes.parse(type_.shape or "").least_rank <= rank <= type_.length
    return type_.kind == "buffer" or rank == type_.length


def _takes_items(item: Type, given: Given) -> bool:
    if given.kind == "sequence":
        return given.item is None or fit(item, given.item) is not None
    if given.kind != "array" or item.kind not in ("scalar", "enum", "struct", "array"):
        return False
    return _holds(item, given.code) or given.code == _BYTES  # `bytes` pass for any item of one byte.


def _number_kind(code: int) -> str:
    """NumPy's letter for it, with "i" for unsigned integers too, and "?" where it is unknown."""
    return "?" if code == OTHER else dtype_of(code).kind.replace("u", "i")


def _scalar_fit(type_: Type, given: Given) -> int | None:
    element = ELEMENTS[type_.name]
    if given.kind != "number":
        is_several = element.is_vector or element.is_packed
        return 0 if is_several and (given.kind == "sequence" or _takes_items(type_, given)) else None
    kind, wanted = _number_kind(given.code), _number_kind(element.code)
    if element.is_vector:
        return 0 if element.cxx in ("float2", "double2") and kind in "?c" else None
    if element.is_packed:
        return 2 if given.code == _BYTES else None
    if (wanted in "bi" and kind not in "?bi") or (kind == "c" and wanted != "c"):
        return None
    if wanted in "bi" and isinstance(given.detail, int):
        bits = 1 if wanted == "b" else 8 * element.size
        lowest = -(1 << bits - 1) if element.name.startswith("int") else 0
        if not lowest <= given.detail < lowest + (1 << bits):
            return None
    return (given.code == element.code) + (kind == wanted)


def assign(
    signature: Signature, positional: Sequence[T], keywords: Sequence[tuple[str, T]]
) -> list[tuple[Parameter, T]] | None:
    """Each argument with its parameter, or None if one is unknown, repeated or missing."""
    passed = signature.passed
    by_name = {each.name: each for each in (*passed[len(positional) :], *signature.new_arrays)}
    pairs = list(zip(signature.positional, positional, strict=False))
    pairs += [(by_name.pop(name), value) for name, value in keywords if name in by_name]
    missing = {name for name, each in by_name.items() if not each.type.is_new_array} - signature.omissible
    return None if missing or len(pairs) < len(positional) + len(keywords) else pairs


def is_complete(signature: Signature, pairs: Sequence[tuple[Parameter, T]]) -> bool:
    """Whether a call leaves out nothing but NewArrays and `threads`."""
    given = sum(not parameter.type.is_new_array for parameter, _ in pairs)
    return signature.is_bare or given == len(signature.passed)


def argument_fit(parameter: Parameter, given: Given) -> int | None:
    """As `fit`, but None for a NewArray is the same as leaving it out."""
    return 0 if parameter.type.is_new_array and given.kind == "none" else fit(parameter.type, given)


def ranked(
    members: Sequence[Signature], positional: Sequence[Given], keywords: Sequence[tuple[str, Given]] = ()
) -> list[int]:
    """The indices of the members that may take a call, best first. The launch keywords are not passed here.

    Those that need no default come first, then those with the highest sum of fits, then the first listed.
    """
    keys = []
    for index, member in enumerate(members):
        pairs = assign(member, positional, keywords)
        fits = [argument_fit(parameter, given) for parameter, given in pairs or ()]
        if pairs is not None and None not in fits:
            keys.append((not is_complete(member, pairs), -sum(filter(None, fits)), index))
    return [index for *_, index in sorted(keys)]
