"""A library's kernels as a .pyi file.

The stub's own names start with an underscore, so that no kernel, type or field hides one.
"""

from __future__ import annotations

import keyword
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from icffi.abi import instances
from icffi.abi.description import Description
from icffi.abi.dtypes import ELEMENTS, dtype_of
from icffi.abi.signature import Signature, Type, free_name, python_name

FIRST_LINE = "# Written by `icffi stubs`."
_PRELUDE = f"""{FIRST_LINE} It describes a module that sets `lib = icffi.load(...)`.
# mypy: disable-error-code="assignment, misc, overload-cannot-match, overload-overlap, override"
import array as _array
import ctypes as _ctypes
import dataclasses as _dataclasses
import enum as _enum
import mmap as _mmap
import pathlib as _pathlib
import typing as _typing
from builtins import complex as _complex, dict as _dict, list as _list, str as _str, tuple as _tuple
from typing import Any as _Any, Literal as _Literal, overload as _overload

import icffi as _icffi
import numpy as _np
from _typeshed import DataclassInstance as _Dataclass
from icffi.abi.description import Description as _Description
from numpy.typing import NDArray as _NDArray

# NumPy's arrays have no hash, so they do not pass for these two and their dtype is checked.
class _DLPack(_typing.Protocol):
    def __dlpack__(self, *args: _Any, **kwargs: _Any) -> object: ...
    def __hash__(self) -> int: ...

class _Buffer(_typing.Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __hash__(self) -> int: ...

class _Jax(_typing.Protocol):
    def block_until_ready(self) -> object: ...

class _CudaArray(_typing.Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...

_Array: _typing.TypeAlias = (
    _icffi.DeviceArray | _icffi.DevicePointer | _DLPack | _Jax | _CudaArray
    | _Buffer | bytearray | memoryview | _array.array[_Any] | _ctypes.Array[_Any] | _mmap.mmap
)
_Int: _typing.TypeAlias = int | _np.integer[_Any]
_Float: _typing.TypeAlias = float | _np.floating[_Any] | _np.integer[_Any]
_Struct: _typing.TypeAlias = _dict[_str, _Any] | _Dataclass | _ctypes.Structure
_Extent: _typing.TypeAlias = _Int | _typing.Sequence[_Int] | None
"""
_LAUNCH = [
    ("grid", "_Extent = None"),
    ("block", "_Extent = None"),
    ("shared_mem", "_Int = 0"),
    ("stream", "object = None"),
]
_LIBRARY_ATTRIBUTES = {
    "names": "_list[_str]",
    "path": "_pathlib.Path",
    "target": "_str",
    "description": "_Description",
    "globals": "_Any",
}
_CLASSES = {
    "tensor_map": "_icffi.TensorMap",
    "launch_params": "_icffi.LaunchParams",
    "handle": "_icffi.Handle",
    "str": "_str",
    "threads": "_Extent",
}
# By the first letters of a NumPy type's name: what a call takes, and what it returns.
_NUMBERS = {
    "bool": ("bool | _np.bool_", "bool"),
    "int": ("_Int", "int"),
    "uint": ("_Int", "int"),
    "complex": ("_complex | _np.number[_Any]", "_complex"),
}


def _is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _tuple(items: Sequence[str]) -> str:
    return f"_tuple[{', '.join(items)}]"


def _scalar(type_: Type, returned: bool) -> str:
    element = ELEMENTS[type_.name]
    kinds = (kind for start, kind in _NUMBERS.items() if element.numpy_name.startswith(start))
    lane = next(kinds, ("_Float", "float"))[returned]
    if element.is_packed:
        lane = "_Any"  # a byte, or its two numbers
    return _tuple([lane] * element.lanes) if element.is_vector else lane


def _numpy_array(element: Type | None) -> str:
    while element and element.kind in ("array", "enum"):
        element = element.inner
    if element is None or element.is_unlisted:
        return "_NDArray[_Any]"
    if element.kind == "struct":
        return "_NDArray[_np.void]"
    dtypes = {dtype_of(code) for code, _ in ELEMENTS[element.name].accepted}
    if any(dtype.type.__module__ != "numpy" for dtype in dtypes):  # ml_dtypes' types are all one to a checker
        return "_NDArray[_Any]"
    return f"_NDArray[{' | '.join(sorted(f'_np.{dtype.name}'.replace('bool', 'bool_') for dtype in dtypes))}]"


def _methods(name: str, forms: Sequence[str]) -> Iterator[str]:
    for form in forms:
        if len(forms) > 1:
            yield "    @_overload"
        yield f"    def {name}{form}: ..."


def _parameter_list(
    parameters: Sequence[tuple[str, str]],
    keywords: Sequence[tuple[str, str]] = (),
    with_launch_params: bool = False,
) -> str:
    names = {name for name, _ in (*parameters, *keywords)}
    first = [free_name("self", names)]
    if with_launch_params:
        first.append(f"{free_name('p', names)}: _icffi.LaunchParams")
    either, named = (
        [f"{name}: {annotation}" for name, annotation in each] for each in (parameters, keywords)
    )
    return ", ".join([*first, "/", *either, *(["*"] if named else []), *named])


class _Stub:
    def __init__(self, signatures: Iterable[Signature]) -> None:
        parts = (part for each in signatures for _, whole, _ in each.parameters for part in whole.walk())
        named = dict.fromkeys(part for part in parts if part.kind == "enum" or part.fields)
        counts = Counter(type_.name for type_ in named)
        # lib.types does not offer a name that two types share.
        self.types = {
            type_: python_name(type_.name)
            if counts[type_.name] == 1 and type_.name.isidentifier()
            else f"_{index}"
            for index, type_ in enumerate(named)
        }

    def taken(self, type_: Type) -> str:
        if type_.kind == "scalar":
            return _scalar(type_, returned=False)
        if type_.kind == "enum":
            names = f" | _Literal{list(type_.spellings)}" if type_.values else ""
            return f"_Types.{self.types[type_]} | _Int{names}"
        if type_.is_unlisted:
            return "_Struct | _NDArray[_Any]"
        if type_.kind == "struct":
            return f"_Types.{self.types[type_]} | _Struct"
        if type_.kind in ("buffer", "tensor"):
            flat = " | _icffi.BufferDesc" if type_.kind == "buffer" else ""
            return f"{_numpy_array(type_.element)} | _Array{flat}"
        if type_.kind == "anywhere":
            return self.taken(type_.inner)
        if type_.kind == "optional":
            return f"{self.taken(type_.inner)} | None"
        if type_.kind in ("list", "host_in", "array"):
            whole = "" if type_.kind == "list" else f" | {_numpy_array(type_.inner)} | _Array"
            return f"_typing.Sequence[{self.taken(type_.inner)}]{whole}"
        return _CLASSES.get(type_.kind, "_Any")

    def returned(self, type_: Type) -> str:
        if type_.kind == "scalar":
            return _scalar(type_, returned=True)
        if type_.kind == "result":
            return self.returned(type_.inner)
        if type_.kind == "handle":
            return _CLASSES["handle"]
        if type_.is_new_array:  # It is of the kind of the arrays passed.
            return "_Any | None" if type_.is_sized_by_wrapper else "_Any"
        return f"_Types.{self.types[type_]}" if type_ in self.types else "_Any"

    def type_class(self, type_: Type) -> Iterator[str]:
        if type_.kind == "enum":
            yield f"class {self.types[type_]}(_enum.IntEnum):"
            members = [
                f"    {python_name(name, ('mro',))} = {value}"
                for name, value in type_.values
                if name.isidentifier()
            ]
            yield from members or ["    ..."]
            return
        fields = [(python_name(field.name), field) for field in type_.fields if field.name.isidentifier()]
        yield "@_dataclasses.dataclass(init=False)"
        yield f"class {self.types[type_]}:"
        if all(name != "dtype" for name, _ in fields):
            yield "    dtype: _typing.ClassVar[_np.dtype[_np.void]]"
        yield from (f"    {name}: {self.returned(field.type)}" for name, field in fields)
        parameters, optional = [], False
        for name, field in fields:
            optional |= bool(field.default)  # Python lets no required parameter follow such a one.
            parameters.append((name, self.taken(field.type) + (" = ..." if optional else "")))
        yield f"    def __init__({_parameter_list(parameters)}) -> None: ..."

    def _forms(self, signature: Signature) -> Iterator[tuple[str, str]]:
        """The parameters and the result, with launch keywords and with a LaunchParams."""
        names = {
            each.name: each.name if _is_name(each.name) else f"_{position}"
            for position, each in enumerate(signature.parameters)
        }
        passed, omissible, optional = [], signature.omissible, False
        for name, type_, _ in signature.positional:
            optional |= name in omissible  # Python lets no required parameter follow such a one.
            passed.append((names[name], self.taken(type_) + (" = ..." if optional else "")))
        arrays = [
            (names[each.name], f"{self.taken(each.type)} | None = None") for each in signature.new_arrays
        ]
        arrays += [("threads", "_Extent = None")] * signature.is_bare
        results = [self.returned(each.type) for each in signature.returned]
        result = _tuple(results) if len(results) > 1 else results[0] if results else "None"
        yield _parameter_list(passed, [*arrays, *_LAUNCH]), result
        yield _parameter_list(passed, arrays, with_launch_params=True), result

    def kernel_class(self, name: str, signatures: Sequence[Signature]) -> Iterator[str]:
        forms = dict.fromkeys(form for signature in signatures for form in self._forms(signature))
        yield f"class {name}:"
        for method, fixed in (("__call__", ""), ("submit", "_icffi.Job"), ("bind", "_icffi.Pipeline")):
            yield from _methods(
                method, [f"({parameters}) -> {fixed or result}" for parameters, result in forms]
            )
        yield ""


def render(description: Description) -> str:
    signatures = {name: description.signature(name) for name in description.kernel_names}
    callables = {name: [signature] for name, signature in signatures.items()}
    for name, members in description.overloads.items():
        callables[name] = [signatures[member] for member in members if member in signatures]
    stub = _Stub(signatures.values())
    lines = [_PRELUDE, "class _Types:"]
    lines += [f"    {line}" for type_ in stub.types for line in stub.type_class(type_)] or ["    ..."]
    lines.append("")

    # A kernel that this build leaves out has no types to check, but other builds have it.
    classes = dict.fromkeys(sorted({*callables, *description.absent, *description.templates}), "_Any")
    for index, name in enumerate(classes):
        if callables.get(name):
            classes[name] = f"_Kernel_{name}" if f"_{name}".isidentifier() else f"_Kernel{index}"
            lines += stub.kernel_class(classes[name], callables[name])
    spellings = {f"icffi_{name}": own for name, own in classes.items()}
    spellings |= {short: classes[name] for short, name in instances.short_names(classes).items()} | classes
    attributes = spellings | _LIBRARY_ATTRIBUTES
    lines += ["class Library:", "    types = _Types"]
    # These come before the kernels, one of which may be named int or object.
    lines.append("    def __contains__(self, name: object) -> bool: ...")
    lines.append("    def __iter__(self) -> _typing.Iterator[_str]: ...")
    lines.append("    def __len__(self) -> int: ...")
    lines += (f"    {name}: {own}" for name, own in attributes.items() if _is_name(name) and name != "types")
    lookups = [f"(self, name: _Literal[{name!r}]) -> {own}" for name, own in spellings.items()]
    lines += _methods("__getitem__", [*lookups, "(self, name: _str) -> _Any"])
    return "\n".join([*lines, "", "lib: Library", ""])
