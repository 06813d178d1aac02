# cython: annotation_typing=False, infer_types=True
"""Handle: a C++ object that Python holds between calls."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.abi.c_types import Addresses, Bytes
from cython.cimports.icffi.runtime.current_streams import OTHER_ARRAYS
from cython.cimports.icffi.runtime.driver_queries import is_forked
from cython.cimports.icffi.runtime.memory import lent_memory
from cython.cimports.icffi.runtime.process import Py_IsInitialized
from cython.cimports.icffi.runtime.work import new_use
from cython.cimports.libc.string import memcpy

from icffi.abi.scalars import shown
from icffi.abi.shared_object import SharedObject
from icffi.abi.signature import Type
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error, StateError
from icffi.launch.call import Call, Slot
from icffi.runtime.memory import Export, Memory
from icffi.runtime.stream import Stream

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.handle import DestroyFunction


class Owner:
    """Destroys the object when it is dropped, which its Memory does after the last work that used it."""

    if TYPE_CHECKING:
        function: Any
        pointer: int
        destructor: int
        device: int
        is_on_gpu: bool

    def __dealloc__(self) -> None:
        if Py_IsInitialized():
            self.destroy()

    def destroy(self) -> int:
        pointer, self.pointer, status = self.pointer, 0, 0
        if pointer and not (self.is_on_gpu and is_forked()):
            with cython.nogil:
                status = self.function(self.device, pointer, self.destructor)
        return status


class Handle:
    """A C++ object that a kernel returned. `close()`, the end of a `with` block or garbage collection
    destroys it, after the work that used it. Calls that take it are ordered as if each wrote it."""

    if TYPE_CHECKING:
        type: Type
        library: SharedObject
        memory: Memory  # stands for the object, to track the streams that use it
        fields: Any
        device: int

    def __init__(self) -> None:
        raise StateError("a Handle comes from a kernel with a Result<Handle<T>>")

    def __repr__(self) -> str:
        return f"<icffi.{self.type} on {self.memory.writer.state}{', closed' if self.closed else ''}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("a Handle belongs to its process, and cannot be pickled or copied")

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self.memory.is_freed

    def close(self) -> None:
        """Waits for the work that used the object, and destroys it. If a pipeline, a captured graph or
        another thread's call still has it, that happens once they have gone."""
        memory = self.memory
        if memory.is_freed:
            return
        memory.is_freed, owner, status = True, cython.cast(Owner, memory.lender), 0
        if not memory.exports:
            stream = memory.writer.state.side_stream("release")
            memory.order(stream, True)
            stream.state.backend.wait_for_stream(stream.handle, inf)
            status = owner.destroy()
        memory.free()
        if status:
            raise Error(f"destroying a {self.type} failed: {self.library.last_error()[1]}")


def adopt(fields: Addresses, type_: Type, library: SharedObject, stream: Stream) -> Handle:
    """Takes over the object that a wrapper has just made on this stream."""
    owner = Owner.__new__(Owner)
    owner.function = cython.cast(DestroyFunction, cython.cast(cython.size_t, library.destroy_address))
    owner.pointer, owner.destructor = fields[0], fields[1]
    owner.device, owner.is_on_gpu = stream.state.index, stream.state.is_asynchronous
    handle = Handle.__new__(Handle)
    handle.type, handle.library, handle.device = type_, library, owner.device
    memcpy(handle.fields, fields, 16)
    handle.memory = lent_memory(owner.pointer, 1, stream, owner)
    if not stream.is_durable and not stream.is_capturing():
        stream.mark()
    return handle


class HandleSlot(Slot):
    def __init__(self, type_: Type, label: str) -> None:
        Slot.__init__(self, type_, label)
        self.name = type_.name

    def fill(self, value: Any, at: Bytes, call: Call) -> int:
        if type(value) is not Handle:
            raise ArgumentTypeError(f"takes a {self.type}, got {shown(value)}")
        handle = value
        if handle.type.name != self.name:
            raise ArgumentTypeError(f"takes a {self.type}, got a {handle.type}")
        if handle.library is not call.wrapper.library:
            raise ArgumentValueError(
                f"takes a {self.type} that this library made, got one from {handle.library.path}"
            )
        if handle.memory.is_freed:
            raise ArgumentValueError(f"is a {self.type} that has been closed")
        if call.device >= 0 and call.device != handle.device:
            raise ArgumentValueError(
                f"was made on device {handle.device}, but the stream or an earlier argument is on device "
                f"{call.device}"
            )
        memcpy(at, handle.fields, 16)
        call.device = handle.device
        call.keep(Export(handle.memory))  # Another thread may close it while the wrapper runs.
        call.meet_memory(handle.memory, True)
        call.libraries |= OTHER_ARRAYS
        if call.uses is not None:
            use = new_use(value, self.label, True, True, cython.cast(cython.size_t, at))
            use.slot, use.memory, use.address, use.nbytes = self, handle.memory, handle.fields[0], 1
            call.uses.append(use)
        return 0
