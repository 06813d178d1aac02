"""Finds the names in a parameter list as written. Types never come from here: the compiler reports those."""

import re

_TOKEN = re.compile(
    r"""(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]{0,16})\(.*?\)(?P=delimiter)"
    | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])+'
    | [0-9](?:'?\w)* | (?:[\w$\\]|[^\x00-\x7f])+
    | :: | << | <=> | [<>=!]= | -> | \S""",
    re.VERBOSE,
)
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
    first, *defaults = _pieces(text)
    # In a default argument, "<" may be a comparison. But each later parameter has a default too, so it is
    # found by reading backwards from its "=".
    later = [_declarations(piece[::-1], ">", "<")[0][::-1] for piece in defaults[:-1]]
    return [_name(words) for words in (*_declarations(first, "<", ">"), *later)]


def _pieces(text: str) -> list[list[str]]:
    """The tokens that matter outside all brackets, cut at each "="."""
    pieces: list[list[str]] = [[]]
    closers: list[str] = []
    for token in (match[0] for match in _TOKEN.finditer(text)):
        if closers and token == closers[-1]:
            closers.pop()
        elif token in _OPENERS:
            closers.append(_OPENERS[token])
        elif not closers and token == "=":
            pieces.append([])
        elif not closers and token not in _QUALIFIERS and token not in _ATTRIBUTES:
            pieces[-1].append(token)
    return pieces


def _declarations(tokens: list[str], opener: str, closer: str) -> list[list[str]]:
    """Cuts at the commas, and drops the template arguments."""
    declarations: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        if token == opener or (depth and token == closer):
            depth += 1 if token == opener else -1
        elif not depth and token == ",":
            declarations.append([])
        elif not depth:
            declarations[-1].append(token)
    return declarations


def _name(words: list[str]) -> str | None:
    if len(words) < 2 or words[-2] == "::" or words[-1] in _TYPE_WORDS:
        return None
    name = unescape(words[-1])
    return name if name.isidentifier() else None


def unescape(name: str) -> str:
    r"""The preprocessor spells an accented letter as \u00e9 or \U000000e9."""
    return _ESCAPE.sub(lambda code: chr(int(code[1] or code[2], 16)), name)
