"""The one error worth reading in a compiler's output."""

import re
from collections.abc import Callable
from contextlib import suppress

from icffi.errors import BuildError
from icffi.toolchain import double_bytes

_WIDTH = 400
# nvcc writes file(line) and the others file:line:column.
_PLACE = r"(?P<file>[^\n]+?)(?:\((?P<nvcc>\d+)\)|:(?P<gcc>\d+)(?::\d+)?)"
_ERROR = re.compile(rf"{_PLACE}: (?:fatal |catastrophic )?error(?: #[\w-]+)?: (?P<text>.*)", re.IGNORECASE)
_NEXT_MESSAGE = re.compile(r"\S.*\b(?:error|warning)\b|\d+ errors? ")
_CALLER = re.compile(
    rf"{_PLACE}:\s+(?:here$|required from|note: in (?:expansion|instantiation)|note: expanded)"
)
_INCLUDER = re.compile(rf"(?:In file included|\s+) from {_PLACE}[:,]$")
_PREAMBLE = re.compile(r"^In file included |^\s+from |: In |:\s+(?:recursively )?required |in .constexpr")
_NVCC_CALLER = re.compile(r".*?\bat line (?P<nvcc>\d+)(?: of (?P<file>.+?))?\s*$")
_TYPES = re.compile(r"\[with .*\]")
_TOOL_ERROR = re.compile(
    r"undefined reference|multiple definition|cannot find|\b(?:error|fatal)\b", re.IGNORECASE
)
_HINTS = {  # by a pattern in the error's line
    "treated as a static definition": "To share a device variable between files, build with rdc = true.",
    "Unresolved extern function": "To call a device function in another file, build with rdc = true.",
    "undefined reference": "Define it, or name its library in `link`.",
    "cannot find -l": "Check the name in `link`, or add the library's folder to `link_dirs`.",
    "multiple definition": "Two files define it; rename one, or make it static.",
    "Unsupported gpu architecture": "This nvcc is too old for it; give an older `arch`, or a newer nvcc.",
    "than there are binding names|provided for structured binding": (
        "If this line is an ICFFI_STRUCT, it must list every field."
    ),
    r"""["']const ([^"']+?) ?\*["'].*["']\1 ?\*["']|["']([^"']+?) ?\*["'] with .*["']const \2 ?\*["']""": (
        "If this is the ptr of an In, it is const: take it as const T*, or use Out<T> if it is written."
    ),
    r"""icffi::launch" matches|call to '(icffi::)?launch\b|function .* to type 'void \(\*\)\(\)'""": (
        "If the kernel is a template, give its arguments: icffi::launch(config, kernel<float>, ...)."
    ),
    r"\b(Handle|Str|Anywhere|(In|Out|New)Array)\W is ambiguous": (
        "icffi has a type of this name too. Write ::Name for your own, and icffi::Name for icffi's."
    ),
    r"""function "lerp" matches|\blerp\(.*(conflicts with|is ambiguous)""": (
        "C++20 has a lerp too. Put `#define lerp own_lerp` above your own, or above the #include that has it."
    ),
    "'auto' parameter not permitted|template declaration is not allowed here": (
        "If a wrapper's parameter is auto, write ICFFI_GENERIC(name, (T, float, double))(parameters)."
    ),
}


def _clip(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}..."


def _place(match: re.Match[str], file: str) -> str:
    return f"{file}:{match['nvcc'] or match['gcc']}"


def _context(lines: list[str], at: int, is_nvcc: bool) -> list[str]:
    """The lines that belong to the error at `at`, innermost first. GCC puts instantiations before it."""
    after = lines[at + 1 :]
    after = after[: next((i for i, line in enumerate(after) if _NEXT_MESSAGE.match(line)), len(after))]
    if is_nvcc:
        return after
    start = at
    while start and _PREAMBLE.search(lines[start - 1]):
        start -= 1
    return sorted([*lines[start:at], *after], key=lambda line: bool(_INCLUDER.match(line)))


def _located(lines: list[str], at: int, error: re.Match[str], is_users: Callable[[str], bool]) -> list[str]:
    file = error["file"]
    with suppress(OSError), open(file, "rb") as source:
        if b"\0" in source.read(4):  # The compiler's own words for this help nobody.
            return [f"{file}: error: it holds NUL bytes, as UTF-16 text does: save it as UTF-8"]
        try:
            double_bytes.check(file)
        except BuildError as likely_cause:
            return [str(likely_cause)]
    context = _context(lines, at, is_nvcc=bool(error["nvcc"]))
    place, inner = _place(error, file), None
    if not is_users(file):
        for line in context:
            if caller := _CALLER.match(line) or _NVCC_CALLER.match(line) or _INCLUDER.match(line):
                file = caller["file"] or error["file"]
                if is_users(file):
                    place, inner = _place(caller, file), place
                    break
    message = [f"{place}: error: {_clip(error['text'])}"]
    if types := next(filter(None, map(_TYPES.search, context)), None):
        message.append(f"  {_clip(types[0])}")
    if inner:
        message.append(f"  (found in {inner})")
    else:  # the compiler's quotation of the line, with its caret
        quoted = lines[at + 1 : at + 6]
        caret = next((i for i, line in enumerate(quoted) if re.fullmatch(r"[\s|~]*\^[\s~]*", line)), -1)
        if all(len(line) <= _WIDTH for line in quoted[: caret + 1]):
            message += quoted[: caret + 1]
    return message


def summarize(output: str, is_users: Callable[[str], bool]) -> str:
    """The first error, placed at the user's own line where it arose inside someone else's header."""
    lines = [line for line in output.splitlines() if line.strip()]
    for at, line in enumerate(lines):
        if error := _ERROR.match(line):
            message = _located(lines, at, error, is_users)
            break
    else:  # the assembler, the linker or the driver
        errors = [line for line in lines if _TOOL_ERROR.search(line) and "warning" not in line]
        message = [_clip(text) for text in errors[:1] or lines[-3:]]
        line = "\n".join(message)
    return "\n".join(
        [*message, *(hint for sign, hint in _HINTS.items() if re.search(sign, line[: 4 * _WIDTH]))]
    )
