"""Finds the kernels and device variables that preprocessed CUDA declares at namespace scope.

It finds only their names and where they are. The compiler works out every type.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_LITERAL = r"""(?:u8|[uUL])?R"(?P<fence>[^(\s]*)\((?s:.*?)\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|^\#.*"""
_CHARACTER = r"(?:u8|[uUL])?'(?:\\.|[^'\\\n])+'"
_NUMBER = r"\.?\d(?:[eEpP][-+]|[\w.]|'\w)*"
_OPERATOR = r"::|->|\.\.\.|&&|\|\||<<|[<>=!]="
_TOKEN = re.compile(rf"{_LITERAL}|{_CHARACTER}|{_NUMBER}|(?:[\w$]|\\[uU])+|{_OPERATOR}|\S", re.MULTILINE)
_BRACE = re.compile(rf"[{{}}]|{_LITERAL}|\b\d(?:[\w.]|'\w)*|{_CHARACTER}", re.MULTILINE)
_EXPORT = re.compile(r'export_kernel \( (?P<name>".*?") , "" , (?:\S+ :: |:: |& )*(?P<function>\S+)')
# A writable variable in a function. The brackets of __shared__'s attribute keep that from matching.
_STATIC = re.compile(r"\bstatic\s(?![^;=]*\b(?:const|constexpr|__shared__)\b)[^;(){}=]*?(\w+)\s*[;=\[{]")
_CLOSERS = {"(": ")", "[": "]"}
# Each takes brackets that say nothing of what is declared.
_ANNOTATIONS = {
    *("__attribute__", "__attribute", "alignas", "__declspec", "asm", "__asm", "__asm__"),
    *("__launch_bounds__", "__cluster_dims__", "__block_size__", "__maxnreg__"),
}
_SPACE_NAMES = ("global", "device", "constant", "managed", "shared")
_SPACES = {spelling: name for name in _SPACE_NAMES for spelling in (name, f"__{name}__")}


class Function(NamedTuple):
    """A __global__ function, or a template of one."""

    scopes: tuple[str, ...]  # its namespaces; "" for an unnamed one
    name: str
    parameters: str
    is_template: bool
    is_internal: bool
    body: str | None  # None for a declaration


class DeclaredVariable(NamedTuple):
    scopes: tuple[str, ...]
    name: str
    space: str  # "constant", "device" or "managed"
    is_extern: bool


class ExportLine(NamedTuple):
    """One ICFFI_EXPORT."""

    name: str  # as a string literal
    function: str  # without namespaces or template arguments


@dataclass
class Declarations:
    functions: list[Function] = field(default_factory=list)
    variables: list[DeclaredVariable] = field(default_factory=list)
    exports: list[ExportLine] = field(default_factory=list)
    device_code: list[str] = field(default_factory=list)  # all that a kernel could call
    # Writable device state that cannot be exported: variable templates, function pointers and the like.
    other_variables: list[str] = field(default_factory=list)
    # Global typedefs of names from <stdint.h> that clash with it, as sources for NVRTC have.
    own_integers: list[str] = field(default_factory=list)
    has_wrappers: bool = False


def qualified(declared: Function | DeclaredVariable) -> str:
    return "::".join([*filter(None, declared.scopes), declared.name])


def _closer(words: list[str], at: int) -> int:
    """Where the bracket that opens at `at` closes."""
    opener, depth = words[at], 0
    for end in range(at, len(words)):
        depth += (words[end] == opener) - (words[end] == _CLOSERS[opener])
        if not depth:
            return end
    return len(words) - 1


def _outermost(words: list[str], start: int = 0) -> Iterator[int]:
    """Positions outside all brackets. Past an "=", "<" compares, as far as the next comma."""
    at, angles, is_in_value = start, 0, False
    while at < len(words):
        word = words[at]
        if not angles:
            yield at
            is_in_value = word == "=" or (is_in_value and word != ",")
        if word in _CLOSERS:
            at = _closer(words, at)
        elif not is_in_value and words[at - 1] != "operator":
            angles = max(angles + (word == "<") - (word == ">"), 0)
        at += 1


class _Head:
    """One declaration without its body, template header and annotations."""

    def __init__(self, written: list[str]) -> None:
        self.spaces: set[str] = set()
        words, at = [], 0
        while at < len(written):
            end = at
            if written[at] in _ANNOTATIONS and written[at + 1 : at + 2] == ["("]:
                end = _closer(written, at + 1)
                self.spaces.update(_SPACES[each] for each in written[at : at + 4] if each in _SPACES)
            elif written[at : at + 2] == ["[", "["]:
                end = _closer(written, at)
            elif written[at].startswith("__") and written[at] in _SPACES:
                self.spaces.add(_SPACES[written[at]])
            else:
                words.append(written[at])
            at = end + 1
        self.is_template = "template" in words[:3]
        # An explicit instantiation or specialization declares no new name.
        self.is_instance = False
        if self.is_template:
            start = words.index("template") + 1
            self.is_instance = words[start : start + 1] != ["<"] or words[start + 1 : start + 2] == [">"]
            words = words[next((at for at in _outermost(words, start) if at > start), len(words)) :]
        self.words = words
        self.parameters_at = self._find_parameters()

    def _find_parameters(self) -> int | None:
        """None if it is no function. `int x(5)` and `int (*f)()` are variables."""
        words = self.words
        for at in _outermost(words):
            if words[at] == "operator":
                return at
            if words[at] == "=":
                break
            if words[at] == "(" and at and words[at - 1] != "decltype":
                first = "".join(words[at + 1 : at + 2])
                return None if first[:1] in "*-0123456789" else at
        return None

    def name_before(self, end: int) -> tuple[tuple[str, ...], str]:
        start = end - 1
        while start >= 2 and self.words[start - 1] == "::" and self.words[start - 2] != "void":
            start -= 2
        return tuple(self.words[start : end - 1 : 2]), self.words[end - 1]


class _Scanner:
    def __init__(self) -> None:
        self.found = Declarations()
        self.scopes: list[list[str]] = []  # the namespaces that each open brace entered

    def scan(self, text: str) -> Declarations:
        words: list[str] = []
        at = depth = 0
        while token := _TOKEN.search(text, at):
            word, at = token[0], token.end()
            if word.startswith("#"):
                continue
            depth = max(depth + (word in "([") - (word in ")]"), 0)
            if word == "{":
                if not depth and self._enters_scope(words):
                    words = []
                    continue
                start, at = at, _after_block(text, at)
                head = None if depth else _Head(words)
                if head is None or (head.spaces - {"global"} and head.parameters_at is None):
                    words.append("{}")  # a value, or a variable's own type
                    continue
                self._declared(head, text[start:at])
                words = []
            elif word == "}":
                del self.scopes[-1:]
                words, depth = [], 0
            elif word == ";":
                self._declared(_Head(words), None)
                words, depth = [], 0
            else:
                words.append(word)
        return self.found

    def _enters_scope(self, words: list[str]) -> bool:
        if "namespace" in words[:2]:
            names = [each for each in _Head(words).words if each not in ("inline", "namespace", "::")]
            self.scopes.append(names or [""])
        elif len(words) == 2 and words[0] == "extern" and words[1].startswith('"'):
            self.scopes.append([])
        else:
            return False
        return True

    def _declared(self, head: _Head, body: str | None) -> None:
        words, found = head.words, self.found
        scopes = tuple(name for names in self.scopes for name in names)
        found.has_wrappers |= any(
            each == "icffi_name_at" or each.startswith("IcffiGeneric_") for each in words
        )
        if export := _EXPORT.search(" ".join(words)) if "export_kernel" in words else None:
            found.exports.append(ExportLine(export["name"], export["function"]))
        elif "global" in head.spaces:
            if (at := head.parameters_at) and not head.is_instance and words[at] == "(":
                inner, name = head.name_before(at)
                parameters = " ".join(words[at + 1 : _closer(words, at)]).replace("> >", ">>")
                is_internal = "static" in words[:at] or "" in scopes
                found.functions.append(
                    Function(scopes + inner, name, parameters, head.is_template, is_internal, body)
                )
        elif head.spaces and head.parameters_at is None:
            if "shared" not in head.spaces:
                for variable, is_plain in _variables(head, scopes):
                    if is_plain and not head.is_template:
                        found.variables.append(variable)
                    elif variable.space != "constant":
                        found.other_variables.append(variable.name)
            found.device_code.append(" ".join(words[[*words, "="].index("=") :]))
        elif body is not None and (head.spaces or head.parameters_at is None or "constexpr" in words):
            found.device_code.append(body)
            if "device" in head.spaces or re.search(r"\b(?:__)?device(?:__)?\b", body):
                found.other_variables += _STATIC.findall(re.sub(r"__attribute__\(\(device\)\)", "", body))
        elif not scopes and words[:1] in (["typedef"], ["using"]) and words.count("long") == 2:
            found.own_integers += [each for each in words if re.fullmatch(r"u?int(?:64|ptr|max)_t", each)]


def _after_block(text: str, at: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, at):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return brace.end()
    return len(text)


def _variables(head: _Head, scopes: tuple[str, ...]) -> Iterator[tuple[DeclaredVariable, bool]]:
    """Each with whether its name stands outside brackets. Constants are left out, since the compiler may have
    put their values into the code."""
    words = head.words
    space = next(each for each in ("managed", "constant", "device") if each in head.spaces)
    has_name = False
    for at in [*_outermost(words), len(words)]:
        word = words[at] if at < len(words) else ","
        is_value = word == "{}" and words[at + 1 : at + 2] in ([], [","])
        if not has_name and at and (word in ("[", "=", ",", "(") or is_value):
            has_name = True
            inner, name = head.name_before(at)
            is_constant = "constexpr" in words[:at] or ("const" in words[:at] and "*" not in words[:at])
            if is_nested := words[at : at + 2] == ["(", "*"]:
                name = next(filter(str.isidentifier, words[at + 2 :]), "")
            if name != "decltype" and name.isidentifier() and not is_constant:
                is_extern = "extern" in words[:at] and "=" not in words
                yield DeclaredVariable(scopes + inner, name, space, is_extern), not is_nested
        has_name &= word != ","


def scan(text: str) -> Declarations:
    return _Scanner().scan(text)
