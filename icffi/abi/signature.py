"""The one model of a type and of a kernel's signature. A description and a lock file both read into it."""

from __future__ import annotations

import json
import keyword
import re
import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

from icffi.abi.dtypes import ELEMENTS
from icffi.errors import LoadError

LAUNCH_KEYWORDS = ("grid", "block", "shared_mem", "stream")
MOST_PARAMETERS = 256
MOST_DEPTH = 32
VARIADIC_RANK = 16  # the room for axes in an array whose rank is not fixed

ACCESS_NAMES = {"in": "In", "out": "Out", "overwrite": "Overwrite", "new": "New"}
HOLDER_NAMES = {
    "optional": "Optional",
    "list": "List",
    "host_in": "HostIn",
    "result": "Result",
    "anywhere": "Anywhere",
}
FIXED_NAMES = {
    "launch_params": "LaunchParams",
    "tensor_map": "CUtensorMap",
    "str": "Str",
    "threads": "Threads",
}
KINDS = {"scalar", "enum", "struct", "array", "buffer", "tensor", "handle", *HOLDER_NAMES, *FIXED_NAMES}

_CXX_KEYWORD = re.compile(
    """alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|char8_t|char16_t|char32_t
    |class|co_await|co_return|co_yield|compl|concept|const|const_cast|consteval|constexpr|constinit|continue
    |decltype|default|delete|do|double|dynamic_cast|else|enum|explicit|export|extern|false|float|for|friend
    |goto|if|inline|int|long|mutable|namespace|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private
    |protected|public|register|reinterpret_cast|requires|return|short|signed|sizeof|static|static_assert
    |static_cast|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename|union
    |unsigned|using|virtual|void|volatile|wchar_t|while|xor|xor_eq""",
    re.VERBOSE,
)
# Compilers spell it each in their own way, and nvcc differently in each build.
_ANONYMOUS_NAMESPACE = re.compile(r"(?:\{anonymous\}|\(anonymous namespace\)|<unnamed>|\b_GLOBAL__N_\w*)::")


class Field(NamedTuple):
    name: str
    offset: int
    type: Type
    default: str = ""  # its share of the struct's `defaults`, with "--" for padding too; empty for none


class Type(NamedTuple):
    """A C++ type as the compiler saw it. str() spells it in C++."""

    kind: str
    size: int
    align: int
    # A scalar's row in dtypes.ELEMENTS, a struct's or enum's name without namespaces, or a handle's with.
    name: str = ""
    access: str = ""  # of a buffer or tensor: a key of ACCESS_NAMES
    layout: str = ""  # of a tensor: "contiguous", "rows" or "strided"
    length: int = 0  # a C array's length, or a tensor's rank; VARIADIC_RANK if that is not fixed
    element: Type | None = None  # what it holds, or an enum's integer; None in a buffer of void
    fields: tuple[Field, ...] = ()  # by offset
    values: tuple[tuple[str, int], ...] = ()  # an enum's names and values
    defaults: str = ""  # a struct's bytes in hex after its default member initializers, "--" where unset
    by_address: bool = False  # C++ passes it through a hidden pointer
    shape: str | None = None  # of an InArray, OutArray or NewArray, in the notation of shapes.py
    is_variadic: bool = False  # a tensor whose rank is not fixed, so that it carries `ndim`

    @property
    def inner(self) -> Type:
        """The element of a type that must have one."""
        if self.element is None:
            raise LoadError(f"a {self.kind} is described without its element type")
        return self.element

    @property
    def is_unlisted(self) -> bool:
        """Whether it is a bare kernel's struct, of which only the size and alignment are known."""
        return self.kind == "struct" and not self.fields

    @property
    def is_new_array(self) -> bool:
        return self.access == "new"

    @property
    def is_sized_by_wrapper(self) -> bool:
        """Whether it is a NewArray with no shape, which the wrapper allocates."""
        return self.is_new_array and self.shape is None

    @property
    def spellings(self) -> dict[str, int]:
        """An enum's values by every string that names one: "auto" names `auto_`, and "in_" names `in`."""
        named = {
            name[:-1]: value
            for name, value in self.values
            if name.endswith("_") and _CXX_KEYWORD.fullmatch(name[:-1])
        }
        return named | {python_name(name): value for name, value in self.values} | dict(self.values)

    def walk(self) -> Iterator[Type]:
        """Every type that this one is made of, each before what holds it, and then this one."""
        for part in [self.element] if self.element else [field.type for field in self.fields]:
            yield from part.walk()
        yield self

    def layers(self) -> Iterator[Type]:
        """This type, its element, and so on inwards. A struct or an enum ends it."""
        yield self
        if self.element and self.kind != "enum":
            yield from self.element.layers()

    @property
    def named(self) -> Type | None:
        """The struct or enum that this type is or holds, not counting fields. There is at most one."""
        *_, last = self.layers()
        return last if last.kind in ("struct", "enum") else None

    def __str__(self) -> str:
        if self.kind == "buffer":
            return f"{ACCESS_NAMES[self.access]}<{self.element or 'void'}>"
        if self.kind == "tensor":
            return self._tensor_spelling()
        if self.kind == "array":
            base, lengths = self, ""
            while base.kind == "array":
                base, lengths = base.inner, f"{lengths}[{base.length}]"
            return f"{base}{lengths}"
        if self.kind == "handle":
            return f"Handle<{without_anonymous_namespaces(self.name)}>"
        if self.kind in HOLDER_NAMES:
            return f"{HOLDER_NAMES[self.kind]}<{self.element}>"
        return FIXED_NAMES.get(self.kind, self.name)

    def _tensor_spelling(self) -> str:
        access = ACCESS_NAMES[self.access]
        layout = "" if self.layout == "contiguous" else f", {self.layout.title()}"
        if self.is_sized_by_wrapper:
            return f"NewArray<{self.element}>"
        if self.shape is None:
            return f"{access}Tensor<{self.element}, {self.length}{layout}>"
        return f"{access}Array<{self.element}, {json.dumps(self.shape, ensure_ascii=False)}{layout}>"


class Parameter(NamedTuple):
    name: str  # as Python spells it
    type: Type
    default: bytes | None = None  # the default argument's bytes, with zeros for padding; for a Str, its text


class Signature(NamedTuple):
    """One kernel. LaunchParams is not among its parameters; each Result and NewArray is."""

    name: str
    parameters: tuple[Parameter, ...]
    text: str = ""  # the parameter list as written
    architectures: tuple[int, ...] = ()  # such as (80, 90)
    is_exported: bool = True  # as the symbol icffi_<name>; if not, C calls it through icffilib_run

    @property
    def returned(self) -> tuple[Parameter, ...]:
        """The Results and NewArrays, in the order in which a call returns them."""
        return tuple(each for each in self.parameters if _is_returned(each.type))

    @property
    def passed(self) -> tuple[Parameter, ...]:
        """All the others, which Python passes by name or in this order."""
        return tuple(each for each in self.parameters if not _is_returned(each.type))

    @property
    def is_bare(self) -> bool:
        """Whether it is a __global__ function with no wrapper. Its last parameter is then `threads`."""
        return bool(self.parameters) and self.parameters[-1].type.kind == "threads"

    @property
    def positional(self) -> tuple[Parameter, ...]:
        """Those of `passed` that may go by position."""
        return self.passed[:-1] if self.is_bare else self.passed

    @property
    def new_arrays(self) -> tuple[Parameter, ...]:
        """Python leaves these out, or passes them by name."""
        return tuple(each for each in self.parameters if each.type.is_new_array)

    @property
    def omissible(self) -> frozenset[str]:
        """The names in `passed` that a call may leave out: those with a default, and trailing Optionals.

        An Optional with no default is then None. A bare kernel's pointers must all be given.
        """
        if self.is_bare:
            return frozenset(["threads"])
        names, is_trailing = [], True
        for name, type_, default in reversed(self.passed):
            if default is not None or (is_trailing and type_.kind == "optional"):
                names.append(name)
            else:
                is_trailing = False
        return frozenset(names)

    def __str__(self) -> str:
        declared = (
            f"{as_declared(each.type) if self.is_bare else each.type} {each.name}"
            + ("" if each.default is None else f" = {default_text(each)}")
            for each in self.parameters[: len(self.parameters) - self.is_bare]
        )
        return f"{self.name}({', '.join(declared)})"

    @property
    def c_declaration(self) -> str:
        return f"cudaError_t icffi_{self.name}({self.text})"


def as_declared(type_: Type) -> str:
    """A bare kernel's pointer, as its source has it."""
    if type_.kind != "optional" or type_.inner.kind != "buffer":
        return str(type_)
    return f"{'const ' * (type_.inner.access == 'in')}{type_.inner.element or 'void'}*"


def default_text(slot: Parameter | Field) -> str:
    type_ = slot.type.inner if slot.type.kind == "optional" else slot.type
    if isinstance(slot.default, bytes) and slot.type.kind == "str":
        return f"{slot.default.decode('utf-8', 'replace')!r:.64}"
    digits = slot.default.hex() if isinstance(slot.default, bytes) else slot.default or ""
    number = type_.inner if type_.kind == "enum" else type_
    if number.kind == "scalar":
        element = ELEMENTS[number.name]
        flag = "01.*" if slot.type.kind == "optional" else ""
        if value := re.fullmatch(f"([0-9a-f]{{{2 * element.size}}}){flag}", digits):
            import numpy as np  # Slow to import, and the commands seldom need it.

            return ", ".join(map(str, np.frombuffer(bytes.fromhex(value[1]), element.dtype)))
    return f"bytes {digits:.64}" if digits else "none"


def _is_returned(type_: Type) -> bool:
    return type_.kind == "result" or type_.is_new_array


def without_anonymous_namespaces(name: str) -> str:
    return _ANONYMOUS_NAMESPACE.sub("", name)


def as_python_reads(name: str) -> str:
    """Python normalises the identifiers in its source, so a micro sign arrives as a Greek mu."""
    return unicodedata.normalize("NFKC", name)


def python_name(name: str, reserved: tuple[str, ...] = ()) -> str:
    name = as_python_reads(name)
    return f"{name}_" if keyword.iskeyword(name) or name in reserved else name


def free_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
