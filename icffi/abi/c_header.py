"""A library's kernels as a C11 header.

Each struct here holds the same kinds of numbers at the same offsets as its C++ twin, with no filler, so the
calling convention puts both in the same registers.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from icffi.abi.description import Description
from icffi.abi.dtypes import ELEMENTS
from icffi.abi.signature import Signature, Type, free_name, without_anonymous_namespaces
from icffi.paths import INCLUDE

# Words that C++ leaves to the user, but C, its standard headers or GNU's dialect do not.
_RESERVED = {
    *("restrict", "typeof", "typeof_unqual", "complex", "imaginary", "noreturn", "I", "linux", "unix"),
    *("_Alignas", "_Alignof", "_Atomic", "_Bool", "_Generic", "_Noreturn", "_Static_assert", "_Thread_local"),
    *("size_t", *ELEMENTS, "IcffiStream", "IcffiLaunchParams", "IcffiBufferDesc"),
    *("IcffiNewArray", "IcffiAllocator", "IcffiDestroy"),
}
_SHARED_HEADERS = ("abi.h", "interface.h")
FIRST_LINE = "// Written by `icffi header`."


class _Member(NamedTuple):
    name: str
    offset: int
    type: Type
    pointer: str = ""  # "*" or "const *" for a pointer to that type


def _number(cxx: str) -> Type:
    return Type("scalar", ELEMENTS[cxx].size, ELEMENTS[cxx].align, cxx)


_VOID = Type("scalar", 1, 1, "void")
_CHAR = Type("scalar", 1, 1, "char")
_REQUEST = Type("scalar", 8, 8, "IcffiNewArray")
_DESTROY = Type("scalar", 8, 8, "IcffiDestroy")
_NATIVE = {"void": "void", "bool": "bool", "float": "float", "double": "double", "icffi::tf32": "float"}
_NATIVE |= {"char": "char", "IcffiNewArray": "IcffiNewArray", "IcffiDestroy": "IcffiDestroy"}
_NATIVE |= {cxx: cxx for cxx, element in ELEMENTS.items() if element.header == "cstdint"}


def _array(element: Type, length: int) -> Type:
    return Type("array", element.size * length, element.align, length=length, element=element)


def _scalar_members(type_: Type) -> list[_Member]:
    element = ELEMENTS[type_.name]
    if element.name.startswith("complex"):
        part = _number("float" if type_.size == 8 else "double")
        return [_Member("real", 0, part), _Member("imag", part.size, part)]
    for cxx, lane in ELEMENTS.items():
        if element.name == f"{lane.name}x{element.lanes}":
            return [_Member("xyzw"[at], at * lane.size, _number(cxx)) for at in range(element.lanes)]
    # C has no half, fp8 and the like; CUDA holds them as integers.
    return [_Member("bits", 0, _number(f"uint{8 * type_.size}_t"))]


def _members(type_: Type) -> list[_Member]:
    if type_.is_unlisted:
        return [_Member("bytes", 0, _array(_number("uint8_t"), type_.size))]
    if type_.kind == "threads":
        return [_Member(name, 8 * at, _number("int64_t")) for at, name in enumerate(("x", "y", "z", "axes"))]
    if type_.kind == "struct":
        return [_Member(*field[:3]) for field in type_.fields]
    if type_.kind == "scalar":
        return _scalar_members(type_)
    if type_.kind == "tensor_map":
        return [_Member("opaque", 0, _array(_number("uint64_t"), type_.size // 8))]
    if type_.kind in ("optional", "anywhere"):
        flag = "present" if type_.kind == "optional" else "on_host"
        return [_Member("value", 0, type_.inner), _Member(flag, type_.inner.size, _number("bool"))]
    if type_.kind == "handle":
        return [_Member("ptr", 0, _VOID, "*"), _Member("destroy", 8, _DESTROY)]
    is_const = type_.kind != "result" and type_.access in ("", "in")
    pointer = _Member(
        "ptr", 0, type_.element or (_CHAR if type_.kind == "str" else _VOID), "const " * is_const + "*"
    )
    if type_.kind == "tensor":
        return [pointer, *_axes_members(type_)]
    return [pointer] if type_.kind == "result" else [pointer, _Member("len", 8, _number("uint64_t"))]


def _axes_members(tensor: Type) -> list[_Member]:
    axes = _array(_number("int64_t"), tensor.length)
    names = ["shape"] if tensor.layout == "contiguous" else ["shape", "strides"]
    members = [_Member(name, 8 + at * axes.size, axes) for at, name in enumerate(names) if tensor.length]
    end = 8 + len(members) * axes.size
    if tensor.is_variadic:
        members.append(_Member("ndim", end, _number("int64_t")))
    if tensor.is_sized_by_wrapper:
        members.append(_Member("request", end + 8, _REQUEST, "*"))
    return members


def _as_c_sees(type_: Type) -> Type:
    """Arrays of one layout are one type in C, so that a change of shape renames nothing there."""
    if type_.shape is not None:
        access = "in" if type_.access == "in" else "out"
        type_ = type_._replace(access=access, shape="" if type_.is_variadic else None)
    if type_.kind == "handle":
        return type_._replace(name=without_anonymous_namespaces(type_.name))
    fields = tuple(field._replace(type=_as_c_sees(field.type)) for field in type_.fields)
    return type_._replace(
        element=type_.element and _as_c_sees(type_.element), fields=fields, by_address=False
    )


def _identifier(spelling: str) -> str:
    return re.sub(r"[^\w$]+", "_", spelling).removesuffix("_" if spelling.endswith((">", "]")) else "")


def _round_up(offset: int, align: int) -> int:
    return -(-offset // align) * align


def _literal(value: int) -> str:
    if value == -(2**63):
        return "INT64_MIN"
    return f"{value}u" if value >= 2**63 else str(value)


class _Header:
    def __init__(self, signatures: Sequence[Signature]) -> None:
        self._taken = _RESERVED | {f"icffi_{signature.name}" for signature in signatures}
        self._names: dict[Type, str] = {}
        self._constants: dict[Type, list[str]] = {}
        self._parts: dict[Type, list[_Member]] = {}
        for signature in signatures:
            for parameter in signature.parameters:
                self._collect(_as_c_sees(parameter.type))

    def _claim(self, name: str) -> str:
        name = free_name(name, self._taken)
        self._taken.add(name)
        return name

    def _collect(self, type_: Type) -> None:
        """Name every type before writing any, so that no field or parameter takes a type's name."""
        if type_ in self._names:
            return
        if type_.kind == "array":
            self._collect(type_.inner)
        elif type_.kind == "launch_params":
            self._names[type_] = "IcffiLaunchParams"
        elif type_.kind == "scalar" and type_.name in _NATIVE:
            self._names[type_] = _NATIVE[type_.name]
        elif type_.kind == "enum":
            name = self._names[type_] = self._claim(_identifier(type_.name))
            self._constants[type_] = [self._claim(f"{name}_{value}") for value, _ in type_.values]
        else:
            members = _members(type_)
            for member in members:
                self._collect(member.type)
            spelling = re.sub(r"\b__(nv_)?|cuda::std::|icffi::|, \"\"", "", str(type_))
            prefix = "" if type_.kind == "struct" else "Icffi_" if type_.kind == "scalar" else "Icffi"
            self._names[type_] = self._claim(_identifier(prefix + spelling))
            self._parts[type_] = members

    def _local_names(self, wanted: Iterable[str]) -> list[str]:
        names: list[str] = []
        for name in wanted:
            while name in self._taken or name in names:
                name += "_"
            names.append(name)
        return names

    def _declare(self, type_: Type, name: str, pointer: str = "") -> str:
        lengths = ""
        while type_.kind == "array":
            type_, lengths = type_.inner, f"{lengths}[{type_.length}]"
        base = pointer.removesuffix("*") + self._names[type_]
        if pointer:
            return f"{base} (*{name}){lengths}" if lengths else f"{base}* {name}"
        return f"{base} {name}{lengths}"

    def _struct(self, type_: Type) -> list[str]:
        name, members = self._names[type_], self._parts[type_]
        lines, checks, end = [f"typedef struct {name} {{"], [], 0
        for member, own in zip(members, self._local_names(each.name for each in members), strict=True):
            size, natural = (8, 8) if member.pointer else (member.type.size, member.type.align)
            # C can align a struct only through a member; the first is at offset 0 whatever its alignment.
            choices = [min(natural, type_.align), *(2**power for power in range(type_.align.bit_length()))]
            fitting = [each for each in choices if _round_up(end, each) == member.offset]
            if not fitting:  # an unnamed bit-field, which travels as an integer does
                lines.append(f"  unsigned char icffi_gap_{end}[{member.offset - end}];")
            align = type_.align if not member.offset else fitting[0] if fitting else 1
            text = self._declare(member.type, own, member.pointer)
            if align > natural:
                text = f"alignas({align}) {text}"
            elif align < natural:
                text += f" __attribute__((packed, aligned({align})))"
            lines.append(f"  {text};")
            checks.append(f"offsetof({name}, {own}) == {member.offset}")
            end = member.offset + size
        if _round_up(end, type_.align) < type_.size:
            lines.append(f"  unsigned char icffi_gap_{end}[{type_.size - end}];")
        checks.insert(0, f"sizeof({name}) == {type_.size} && alignof({name}) == {type_.align}")
        return [*lines, f"}} {name};", *(f'static_assert({check}, "as in the library");' for check in checks)]

    def _enum(self, type_: Type) -> list[str]:
        name = self._names[type_]
        constants = zip(self._constants[type_], type_.values, strict=True)
        return [
            f"typedef {_NATIVE[type_.inner.name]} {name};",
            *(f"#define {constant} (({name}){_literal(value)})" for constant, (_, value) in constants),
        ]

    def definitions(self) -> Iterable[str]:
        for type_ in self._names:
            if type_ in self._parts or type_ in self._constants:
                text = "\n".join(self._enum(type_) if type_.kind == "enum" else self._struct(type_))
                # Two libraries' headers can then be included together, unless they disagree about a type.
                guard = f"ICFFI_TYPE_{zlib.crc32(text.encode()):08X}"
                yield f"#ifndef {guard}\n#define {guard}\n{text}\n#endif\n"

    def prototype(self, signature: Signature, lookup: str) -> str:
        *names, launch = self._local_names([*(each.name for each in signature.parameters), "p"])
        declared = [f"IcffiLaunchParams {launch}"]
        shapes: list[str] = []
        for name, (_, type_, _) in zip(names, signature.parameters, strict=True):
            is_pointer = type_.by_address and signature.is_exported
            declared.append(self._declare(_as_c_sees(type_), name, "*" if is_pointer else ""))
            # A shape that parses holds no quote or backslash, and split() drops its line breaks.
            words = (each.shape.split() for each in type_.layers() if each.shape is not None)
            shapes += (f'{name} "{" ".join(each)}"' for each in words)
        lines = [f"// The caller must pass the shapes {', '.join(shapes)}."] if shapes else []
        if signature.is_exported:
            return "\n".join([*lines, f"int icffi_{signature.name}({', '.join(declared)});"])
        return "\n".join([*lines, f'// Through icffilib_run("{lookup}", ...): {", ".join(declared)}'])


def render(description: Description) -> str:
    signatures = [description.signature(name) for name in description.kernel_names]
    header = _Header(signatures)
    return "\n".join(
        [
            f"{FIRST_LINE} Compiles as C11 and as C++.\n",
            *((INCLUDE / "icffi" / name).read_text("utf-8") for name in _SHARED_HEADERS),
            "#include <stdbool.h>\n",
            "typedef void (*IcffiDestroy)(void*);\n",
            *header.definitions(),
            '#ifdef __cplusplus\nextern "C" {\n#endif\n#pragma GCC visibility push(default)\n',
            "// Each returns 0 or a cudaError_t. A parameter that is a pointer here is a value in C++, which",
            "// passes it by address: point it at a copy that the kernel may change.",
            *(header.prototype(each, description.lookup_name(each.name)) for each in signatures),
            "\n#pragma GCC visibility pop\n#ifdef __cplusplus\n}\n#endif\n",
        ]
    )
