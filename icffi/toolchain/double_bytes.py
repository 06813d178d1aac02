"""Refuses Shift-JIS, Big5 or GBK text in which the compiler takes half of a character for a backslash.

The second byte of a character in those encodings can be 0x5C. At the end of a line it joins the next line on,
and in a literal it starts an escape sequence. Anywhere else, text that is not UTF-8 does no harm.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from icffi.errors import BuildError

_SUSPECT = re.compile(rb"[\x81-\xfe]\\")
_PIECE = re.compile(
    rb"""(?P<harmless>/\*.*?\*/ | R"(?P<mark>[^\s()\\]{0,16})\(.*?\)(?P=mark)" | \b\d(?:'?\w)*)
      | (?P<literal>"(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'?)
      | //(?:\\[ \t]*\n|[^\n])* | [\x81-\xfe]\\[ \t]*\n
    """,
    re.DOTALL | re.VERBOSE,
)
_JOINS_CODE = re.compile(rb"[\x81-\xfe]\\[ \t]*\n(?![ \t]*(?://|\n|\Z))")
_CHARACTER = re.compile(
    rb"""[A-Za-z][\xc0-\xff](?=\\[abfnrtv0"'])      # Latin-1's accented letter, before a real escape
      | [\x81-\xfe]\\\\                             # the usual workaround, a second backslash
      | (?P<split>[\x81-\xfe]\\ | [\x81-\xfe]{2}\\(?![abefnrtvxuU0-7"'?\\\n]))
      | [\x81-\xfe][\x40-\xfe] | \\.
    """,
    re.DOTALL | re.VERBOSE,
)


def _is_utf_8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def _faults(text: bytes) -> Iterator[tuple[int, str]]:
    for piece in _PIECE.finditer(text):
        if piece["literal"]:
            if not _is_utf_8(piece[0]) and any(each["split"] for each in _CHARACTER.finditer(piece[0])):
                yield piece.start(), "change this literal"
        elif not piece["harmless"]:
            for suspect in _SUSPECT.finditer(text, *piece.span()):
                if _JOINS_CODE.match(text, suspect.start()):
                    yield suspect.start(), "join the next line to this one"


def check(path: str) -> None:
    text = Path(path).read_bytes()
    if _is_utf_8(text) or not _SUSPECT.search(text):
        return
    text = re.sub(rb"\r\n?", b"\n", text)
    for offset, effect in _faults(text):
        line = text.count(b"\n", 0, offset) + 1
        raise BuildError(
            f"{path}:{line}: error: the file is not UTF-8, and a character here ends in the byte 0x5C, as "
            f"some do in Shift-JIS, Big5 and GBK. The compiler would read it as a backslash, and {effect}. "
            "Save the file as UTF-8"
        )
