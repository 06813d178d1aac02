"""Finds the names in a parameter list as written. Types never come from here: the compiler reports those."""

import re

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|(?:[\w$\\]|[^\x00-\x7f])+|::|<<|<=|->|\S""")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\U000([0-9a-fA-F]{5})")
_OPENERS = {"(": ")", "[": "]", "{": "}"}
_QUALIFIERS = {
    "const",
    "volatile",
    "struct",
    "class",
    "enum",
    "union",
    "typename",
    "register",
    "__grid_constant__",
}
_ATTRIBUTES = {"__attribute__", "alignas", "__align__", "__declspec"}
_TYPE_WORDS = {"signed", "unsigned", "short", "long", "int", "char", "float", "double", "bool"}


def parameter_names(text: str) -> list[str | None]:
    """One name for each parameter, or None where it has none."""
    parameters: list[list[str]] = [[]]
    closers: list[str] = []
    for token in _TOKEN.findall(text):
        if closers and token == closers[-1]:
            closers.pop()
        elif token in _OPENERS:
            closers.append(_OPENERS[token])
        # Inside brackets, "<" may be a comparison.
        elif token == "<" and (not closers or closers[-1] == ">"):
            closers.append(">")
        elif not closers and token == ",":
            parameters.append([])
        elif not closers and token not in _QUALIFIERS and token not in _ATTRIBUTES:
            parameters[-1].append(token)
    return [_name(words) for words in parameters]


def _name(words: list[str]) -> str | None:
    if len(words) < 2 or words[-2] == "::" or words[-1] in _TYPE_WORDS:
        return None
    name = unescape(words[-1])
    return name if name.isidentifier() else None


def unescape(name: str) -> str:
    r"""The preprocessor spells an accented letter as \u00e9 or \U000000e9."""
    return _ESCAPE.sub(lambda code: chr(int(code[1] or code[2], 16)), name)
