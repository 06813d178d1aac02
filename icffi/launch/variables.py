"""`lib.globals`: a library's __constant__, __device__ and __managed__ variables."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from icffi.abi import instances
from icffi.abi.description import Variable
from icffi.abi.record_layout import dtype_for
from icffi.abi.shared_object import SharedObject
from icffi.abi.signature import Signature, Type
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error, UnknownKernelError
from icffi.launch import wording
from icffi.launch.bare_slots import encoded
from icffi.launch.python_types import reader_for
from icffi.launch.shape_match import Matcher
from icffi.launch.slots import SlotMaker
from icffi.runtime import dlpack
from icffi.runtime.array import (
    DeviceArray,
    device_variable,
    from_dlpack,
    is_being_recorded,
    wait_for_every_kernel,
)
from icffi.runtime.backend import KINDS
from icffi.runtime.stream import Stream, pick_stream


class Variables:
    """Those of a library, and their copies in the libraries of its later template instances."""

    def __init__(self, library: SharedObject) -> None:
        self.libraries = [library]
        self.target = library.description.target
        self.described = library.description.variables
        self.names = instances.short_names(self.described) | {name: name for name in self.described}
        self.assigned: set[tuple[str, int]] = set()  # each with its device
        # Constants that a graph assigns, which it cannot do for a later instance.
        self.recorded: set[str] = set()

    def _find(self, name: str) -> tuple[str, Variable]:
        if name not in self.names:
            raise UnknownKernelError(
                f"the library has no variable {name!r}{wording.suggestion(name, self.names)}"
            )
        first, *others = self.described[self.names[name]]
        if any((each.space, each.type) != ("constant", first.type) for each in others):
            raise ArgumentValueError(
                f"{1 + len(others)} files each have their own variable {name}: rename them, or share one "
                "with rdc = true"
            )
        return self.names[name], first

    def _copies(self, library: SharedObject, name: str, stream: Stream, like: Any = None) -> Iterator[Any]:
        """One for each file that defines it, as bytes or with the shape and dtype of `like`."""
        device = stream.state.index
        for variable in library.description.variables.get(name, ()):
            status, (address, *_) = library.inspect(variable.lookup, device)
            if status:
                raise wording.explainer(library, Signature(name, ()))(status, device, False)
            shape, dtype = (variable.type.size, "uint8") if like is None else (like.shape, like.dtype)
            yield device_variable(address, shape, dtype, stream)

    def read(self, name: str) -> Any:
        name, variable = self._find(name)
        return _value_of(variable.type, self._bytes_of(name, None))

    def write(self, name: str, value: Any) -> None:
        name, variable = self._find(name)
        stream = pick_stream(None, None, self.target)
        try:
            source = _source_for(variable.type, value, name, self.target)
        except Error as error:
            path = vars(error).pop("path", "")
            error.args = (f"the variable {variable.type} {name}{path} {error}",)
            raise
        self._assign(name, source, stream)

    def _assign(self, name: str, source: Any, stream: Stream) -> None:
        for library in self.libraries:
            for copy in self._copies(library, name, stream, source):
                copy.copy_from(source, stream=stream)
        self.assigned.add((name, stream.state.index))
        if is_being_recorded(stream) and self.described[name][0].space == "constant":
            self.recorded.add(name)

    def _bytes_of(self, name: str, device: int | None) -> Any:
        stream = pick_stream(None, device, self.target)
        wait_for_every_kernel(stream)
        return next(self._copies(self.libraries[0], name, stream)).numpy()

    def adopt(self, library: SharedObject) -> None:
        """Gives a template instance's library the values that have been assigned so far."""
        copies = variables_of(library)
        for name, device in sorted(self.assigned):
            if name in copies.described and self.described[name][0].space == "constant":
                copies._assign(name, self._bytes_of(name, device), pick_stream(None, device, self.target))
        copies.assigned = self.assigned
        self.libraries.append(library)

    def assigned_values(self) -> dict[str, bytes]:
        """For a pickle. The current device's value counts, if it has one."""
        current = pick_stream(None, None, self.target).state.index if self.assigned else 0
        places = sorted(self.assigned, key=lambda place: place[1] == current)
        return {name: self._bytes_of(name, at).tobytes() for name, at in places if name in self.described}

    def restore(self, values: dict[str, bytes]) -> None:
        for name, value in values.items():
            self._assign(name, np.frombuffer(value, np.uint8), pick_stream(None, None, self.target))


@cache
def variables_of(library: SharedObject) -> Variables:
    """One file may be loaded as two Library objects."""
    return Variables(library)


def _value_of(type_: Type, data: Any) -> Any:
    if type_.kind != "array" and not type_.is_unlisted:
        return reader_for(type_)(data.tobytes())
    dtype = dtype_for(type_)
    values = data.view(dtype.base if dtype.base.names != () else f"V{dtype.base.itemsize}")
    values.flags.writeable = False  # It is a copy, so a write to it would be lost.
    return values.reshape(dtype.shape)[()]


def _source_for(type_: Type, value: Any, name: str, target: str) -> Any:
    """A host or device array of exactly the variable's bytes."""
    is_exporter = hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)
    if not (isinstance(value, DeviceArray) or (is_exporter and not dlpack.is_on_host(value))):
        slot = SlotMaker(name, Matcher({})).slot_for(type_, name)
        return np.frombuffer(encoded(slot, value, KINDS[target]), np.uint8)
    array, dtype = from_dlpack(value), dtype_for(type_)
    if array.dtype != dtype.base:
        raise ArgumentTypeError(f"takes an array of {dtype.base}, got one of {array.dtype}")
    if array.nbytes != type_.size or (array.ndim > 1 and array.shape != dtype.shape):
        raise ArgumentValueError(f"takes shape {dtype.shape}, got {array.shape}")
    return array


class Globals:
    """Reading `lib.globals.name` or `lib.globals["name"]` gives a copy of the variable's value on the current
    device. Assigning to it checks the type and the size, and is ordered on the current stream."""

    __slots__ = ("_icffi_variables",)
    _icffi_variables: Variables

    def __init__(self, variables: Variables) -> None:
        object.__setattr__(self, "_icffi_variables", variables)

    def __getitem__(self, name: str) -> Any:
        return self._icffi_variables.read(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._icffi_variables.write(name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "_icffi_variables":
            raise AttributeError(name)
        return self[name]

    __setattr__ = __setitem__

    def __contains__(self, name: object) -> bool:
        return name in self._icffi_variables.names

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._icffi_variables.described))

    def __dir__(self) -> list[str]:
        return sorted(self._icffi_variables.names)

    def __repr__(self) -> str:
        return f"<icffi globals: {', '.join(self) or 'none'}>"
