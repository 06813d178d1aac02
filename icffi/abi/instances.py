"""The names of bare kernels, such as "ns::total<float, 4>". Equal template instances get one spelling."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterable
from typing import Any

from icffi.abi.dtypes import ELEMENTS, numpy_dtype
from icffi.errors import ArgumentTypeError, ArgumentValueError

MOST_BYTES = 1000
_INSTANCE = re.compile(r"\s*((?:\w+\s*::\s*)*\w+)\s*<(.*)>\s*", re.DOTALL)
# No quote, comment, directive or statement, so the text cannot reach outside its angle brackets.
_ARGUMENTS = re.compile(r"(?:[\w\s,:<>()\[\]*&+\-.%|^~!=?]|/(?![/*]))*")
_SYNONYMS = {
    "int8_t": "signed char",
    "uint8_t": "unsigned char",
    "int16_t": "short",
    "uint16_t": "unsigned short",
    "int32_t": "int",
    "uint32_t": "unsigned",
    "unsigned int": "unsigned",
    "int64_t": "long",
    "uint64_t": "unsigned long",
    "size_t": "unsigned long",
}
_SYNONYM = re.compile(rf"(?<![\w:])(?:std::)?({'|'.join(_SYNONYMS)})\b")


def split(text: str) -> tuple[str, str]:
    """The template's name, and its arguments in their one spelling."""
    found = _INSTANCE.fullmatch(text) if len(text.encode(errors="replace")) <= MOST_BYTES else None
    if not found or not _ARGUMENTS.fullmatch(found[2]) or not _is_balanced(found[2]):
        raise ArgumentValueError(f"{text!r:.80} is no template instance: write one such as total<float, 4>")
    tight = re.sub(r" ?([,:<>()\[\]*]) ?", r"\1", " ".join(found[2].split()))
    return "".join(found[1].split()), _SYNONYM.sub(lambda word: _SYNONYMS[word[1]], tight).replace(",", ", ")


def _is_balanced(text: str) -> bool:
    count = 1
    while count:
        text, count = re.subn(r"\([^()]*\)|\[[^\[\]()]*\]", "", text)
    return not re.search(r"[()\[\]]", text) and text.count("<") - 2 * text.count("<<") == text.count(">")


def respelt(text: str) -> str:
    """An instance in its one spelling. Any other text is refused."""
    return "{}<{}>".format(*split(text))


def canonical(name: str) -> str:
    """Any other name stays as it is."""
    try:
        return respelt(name) if "<" in name else name
    except ArgumentValueError:
        return name


def is_named_by(qualified: str, given: str) -> bool:
    """Leading namespaces may be left out."""
    return qualified == given or qualified.endswith(f"::{given}")


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name without its namespaces, where only one has that."""
    wholes: dict[str, list[str]] = {}
    for name in names:
        function, bracket, arguments = name.partition("<")
        wholes.setdefault(function.rpartition("::")[2] + bracket + arguments, []).append(name)
    return {short: whole[0] for short, whole in wholes.items() if len(whole) == 1}


def instance_of(template: str, arguments: Iterable[Any]) -> str:
    return respelt(f"{template}<{', '.join(map(_spelled, arguments))}>")


def _spelled(argument: Any) -> str:
    if isinstance(argument, str):
        return argument
    if type(argument).__name__ == "bool":  # NumPy's too
        return "true" if argument else "false"
    if isinstance(argument, numbers.Integral):
        return str(int(argument))
    if argument is float or argument is int:
        raise ArgumentTypeError(
            f'{argument.__name__} is wider in Python than in C++: write "{argument.__name__}", or a dtype'
        )
    name = str(argument).removeprefix("torch.") if type(argument).__module__ == "torch" else argument
    try:
        dtype = numpy_dtype(name) if isinstance(name, type | str) or hasattr(name, "itemsize") else None
    except ArgumentTypeError:
        dtype = None
    for element in ELEMENTS.values() if dtype is not None and not isinstance(name, numbers.Number) else ():
        if not (element.is_vector or element.is_packed) and element.name == dtype.name:  # type: ignore[union-attr]
            return element.cxx
    raise ArgumentTypeError(
        f"a template argument is C++ text, an integer, a bool or a dtype; got {argument!r:.80}"
    )
