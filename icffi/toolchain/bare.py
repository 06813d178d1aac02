"""The text that goes around a source file to export its bare kernels, templates and variables.

include/icffi/bare.h has the other half.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from icffi.abi import instances
from icffi.abi.dtypes import ELEMENTS
from icffi.paths import INCLUDE
from icffi.toolchain.cache import digest
from icffi.toolchain.declarations import Declarations, DeclaredVariable, Function, qualified, scan
from icffi.toolchain.only import has_wrappers
from icffi.toolchain.preprocessed import chunks_of

RUNTIME = str(INCLUDE / "icffi/runtime.cpp")
_EXPORT_OR_VARIABLE = re.compile(
    r"\b(?:ICFFI_EXPORT|__constant__|__managed__)\b|\b__device__\b[^;(){}]*[;=\[]"
)
_SETS_CONSTANT = re.compile(r"(?i)memcpy_?to_?symbol|get_?symbol_?address")
_PROLOGUE = "#define ICFFI_LINKS_RUNTIME 1\n#include <icffi/bare.h>\n"
_HEADERS = ("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h", "cuda/std/complex")


class Surroundings(NamedTuple):
    before: str = ""
    after: str = ""


def source_id(source: str) -> str:
    """Lets a library say which file has a template, without holding that file's path."""
    return digest(source)[:16]


def may_need_surroundings(code: str) -> bool:
    """From a file's own text. Most files with wrappers need none, and are spared the preprocessor."""
    return not has_wrappers(code) or bool(_EXPORT_OR_VARIABLE.search(code))


def likely_needs_runtime(code: str) -> bool:
    return "__global__" in code and not re.search("icffi|ICFFI|iro_cuda_ffi", code)


def surroundings(
    source: str, preprocessed: str, is_users: Callable[[str], bool], wanted: Sequence[str], only_wanted: bool
) -> Surroundings:
    """`wanted` are template instances, of any file. With `only_wanted`, no other kernel is exported."""
    chunks = list(chunks_of(preprocessed))
    files = {chunk.file for chunk in chunks}
    own_files = set(filter(is_users, files)) | {source}
    text = "".join(chunk.text for chunk in chunks if chunk.file in own_files)
    found = scan(text)
    has_header = any(file.endswith("/icffi/bare.h") for file in files)

    lines = list(_instances(found, wanted))
    headers = _headers_for([line for _, line in lines], files)
    lines += _variables(found)
    if not only_wanted:
        lines += _parameter_names(found)
        if not found.has_wrappers:
            lines += _kernels(found, source, has_header, bool(_SETS_CONSTANT.search(text)))
    if not lines:
        return Surroundings()
    # The words are already expanded, so a macro that was defined later must not touch them.
    words = {word for scopes, line in lines for word in re.findall(r"\b[A-Za-z]\w*", f"{scopes} {line}")}
    kept = {word for each in wanted for word in re.findall(r"\w+", each.partition("<")[2])}
    # icffi's header has <stdint.h>, so the file's own types of those names are renamed.
    renamed = [] if has_header else found.own_integers
    kept.update(renamed)
    headers += "".join(f"#define {name} icffi_own_{name}\n" for name in renamed)
    after = [f"#undef {word}" for word in sorted(words - kept) if not _NOT_MACRO.fullmatch(word)]
    for scopes, line in lines:
        after.append("".join(f"namespace {name} {{ " for name in scopes) + line + " }" * len(scopes))
    return Surroundings(("" if has_header else _PROLOGUE) + headers, "\n".join(["", *after, ""]))


_Line = tuple[tuple[str, ...], str]  # namespaces, and what goes inside them
_NOT_MACRO = re.compile(r"defined|(?:and|not|x?or)(?:_eq)?|bitand|bitor|compl|ICFFI_.*")


def _literal(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _definitions(found: Declarations) -> list[Function]:
    return [each for each in found.functions if each.body is not None]


def _kernels(found: Declarations, source: str, has_header: bool, sets_constants: bool) -> Iterator[_Line]:
    numbers = count()
    for function in _definitions(found):
        name = _literal(qualified(function))
        if function.is_internal:
            if not has_header:
                export = f"name, {function.name}<...>" if function.is_template else function.name
                why = f"it has internal linkage: include icffi.h and add ICFFI_EXPORT({export})"
                yield (), f'ICFFI_NOTE_("absent", {name}, {_literal(why)})'
        elif function.is_template:
            written = _written_variable(function, found, sets_constants)
            text = f"{source_id(source)} {digest(function)[:16]} {written}"
            yield (), f'ICFFI_NOTE_("template", {name}, {_literal(text.strip())})'
        else:  # The cast picks it from among the kernels and host functions of that name.
            like = f"icffi_like_{next(numbers)}"
            chosen = f"static_cast<decltype(&{like})>({function.name})"
            export = f"ICFFI_EXPORT_AS_({name}, {_literal(function.parameters)}, {chosen})"
            yield function.scopes, f"void {like}({function.parameters}); {export}"


def _written_variable(template: Function, found: Declarations, sets_constants: bool) -> str:
    """One that the template could write, or else a constant that the file's host code could. An instance
    that is built apart would have its own copy."""
    written = [each.name for each in found.variables if each.space != "constant"] + found.other_variables
    written += [each.name for each in found.variables if sets_constants]
    reached = set(re.findall(r"\w+", " ".join([template.body or "", *found.device_code]))) if written else ()
    return next((name for name in written if name in reached), "")


def _instances(found: Declarations, wanted: Sequence[str]) -> Iterator[_Line]:
    for given, arguments in map(instances.split, wanted):
        templates = [each for each in _definitions(found) if each.is_template]
        for name in dict.fromkeys(qualified(each) for each in templates):
            if instances.is_named_by(name, given):
                first, *others = (each for each in templates if qualified(each) == name)
                whole = _literal(f"{name}<{arguments}>")
                export = f"ICFFI_EXPORT_AS_({whole}, {_literal('' if others else first.parameters)}, "
                # An error in an argument is then reported under the instance's name.
                yield first.scopes, f"\n#line 1 {whole}\n{export}{first.name}<{arguments}>)"


def _headers_for(lines: Sequence[str], included: set[str]) -> str:
    """A template's own file need not include the types that it is given."""
    words = set(re.findall(r"[\w:]+", " ".join(lines)))
    needed = {each.header for name, each in ELEMENTS.items() if name.partition("<")[0] in words}
    missing = [
        each for each in _HEADERS if each in needed and not any(f.endswith(f"/{each}") for f in included)
    ]
    return "".join(f"#include <{each}>\n" for each in missing)


def _variables(found: Declarations) -> Iterator[_Line]:
    defined: dict[str, DeclaredVariable] = {
        qualified(each): each for each in found.variables if not each.is_extern
    }
    for name, variable in defined.items():
        macro = "ICFFI_MANAGED_" if variable.space == "managed" else "ICFFI_VARIABLE_"
        yield variable.scopes, f'{macro}({_literal(name)}, "{variable.space}", {variable.name})'


def _parameter_names(found: Declarations) -> Iterator[_Line]:
    for export in found.exports:
        named = [each for each in found.functions if each.name == export.function]
        candidates = [each for each in named if each.body is not None] or named
        if len({each.parameters for each in candidates}) == 1:
            yield (), f"ICFFI_NAMES_({export.name}, {_literal(candidates[0].parameters)})"
