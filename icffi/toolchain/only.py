"""ICFFI_ONLY: a source that limits itself to some targets and architectures."""

import re
from collections.abc import Sequence
from pathlib import Path

from icffi.errors import BuildError
from icffi.toolchain.compiler import TARGETS
from icffi.toolchain.declarations import qualified, scan
from icffi.toolchain.gpus import capability
from icffi.toolchain.options import ARCHITECTURE, suggest

_NOT_CODE = re.compile(
    r"""//(?:\\\n|[^\n])*  |  /\*.*?(?:\*/|\Z)
      | R"(?P<mark>[^\s()\\]{0,16})\(.*?\)(?P=mark)"  |  "(?:\\.|[^"\\\n])*"  |  '(?:\\.|[^'\\\n])'
    """,
    re.DOTALL | re.VERBOSE,
)


def read_code(path: str | Path) -> str:
    """A file's text without its comments and literals."""
    return _NOT_CODE.sub(" ", Path(path).read_text(encoding="utf-8-sig", errors="replace"))


def _without_macros(code: str) -> str:
    return re.sub(r"^[ \t]*#[ \t]*define(?:\\\n|.)*", "", code, flags=re.MULTILINE)


def has_wrappers(code: str) -> bool:
    return bool(re.search(r"\bICFFI_(?:KERNEL|GENERIC)\b", code))


def limits(code: str) -> list[str]:
    """The words of the source's ICFFI_ONLY line; none if it has no such line."""
    lines = re.findall(r"\bICFFI_ONLY\s*\(([^)]*)\)", _without_macros(code))
    if len(lines) > 1:
        raise BuildError("it has several ICFFI_ONLY lines; write one, such as ICFFI_ONLY(cuda, hip);")
    words = [word.strip() for line in lines for word in line.split(",")]
    for word in words:
        if word not in TARGETS and not re.fullmatch(ARCHITECTURE, word):
            choices = [*TARGETS, "sm_80", "sm_90", "sm_90a"]
            raise BuildError(f"ICFFI_ONLY has the unknown word {word!r}; {suggest(word, choices)}")
    return words


def _allowed_as(word: str, arch: str) -> str | None:
    if word.startswith("gfx"):
        return arch if arch.partition(":")[0] == word else None
    have, need = capability(arch), capability(word)
    if word.endswith("a"):
        return word if have == need else None
    if word.endswith("f"):  # a family: later minor versions too
        return word if need <= have and have // 10 == need // 10 else None
    return arch if have >= need else None


def narrow(words: Sequence[str], target: str, architectures: Sequence[str]) -> tuple[str, ...] | None:
    """The architectures to compile such a source for, or None if it is left out of this build."""
    prefix = {"cuda": "sm_", "hip": "gfx"}.get(target)
    named = [word for word in words if prefix and word.startswith(prefix)]
    if not named:
        return tuple(architectures) if not words or target in words else None
    allowed = (_allowed_as(word, arch) for arch in architectures for word in named)
    return tuple(dict.fromkeys(arch for arch in allowed if arch)) or None


def stub(
    code: str, words: Sequence[str], target: str, architectures: Sequence[str], wanted: Sequence[str] = ()
) -> str:
    """A source that stands in for one left out, so that calling its kernels says why they are missing."""
    built = f"{target} ({', '.join(architectures)})" if architectures else target
    reason = f"its source has ICFFI_ONLY({', '.join(words)}) and this library was built for {built}"
    code = _without_macros(code)
    names = re.findall(r"\bICFFI_(?:KERNEL|GENERIC|OVERLOADS|EXPORT)\s*\(\s*(\w+)\s*[,)]", code)
    if not has_wrappers(code):
        functions = scan(re.sub(r"^[ \t]+#", "#", code, flags=re.MULTILINE)).functions
        names += [qualified(each) for each in functions if each.body and not each.is_internal]
    names += [each for each in wanted if re.search(rf"\b{each.partition('<')[0].rpartition(':')[2]}\b", code)]
    return "#include <icffi.h>\n" + "".join(
        f'ICFFI_NOTE_("absent", "{name}", "{reason}")\n' for name in dict.fromkeys(names)
    )
