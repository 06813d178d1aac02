# cython: annotation_typing=False, infer_types=True
"""DeviceArray and DevicePointer."""

from __future__ import annotations

import math
import operator
import sys
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.icffi.abi.c_types import CPU, CUDA, MOST_AXES, Borrowed
from cython.cimports.icffi.runtime.current_streams import libraries_on, libraries_that_may_share, library_of
from cython.cimports.icffi.runtime.dlpack import export_view, import_array
from cython.cimports.icffi.runtime.driver_queries import refuse_foreign_memory
from cython.cimports.icffi.runtime.host_reads import claim_now, use_of
from cython.cimports.icffi.runtime.job import perform, refuse_capture
from cython.cimports.icffi.runtime.memory import allocate, lent_memory
from cython.cimports.icffi.runtime.stream import device_state, handle_of, pick_stream, recorder
from cython.cimports.icffi.runtime.transfer import transfer
from cython.cimports.icffi.runtime.work import new_use

from icffi.abi import dtypes, scalars
from icffi.errors import ArgumentTypeError, ArgumentValueError, StateError
from icffi.runtime import dlpack, host_tensors, tracing
from icffi.runtime.backend import KINDS, TARGETS, Backend
from icffi.runtime.memory import FREED, Export, Memory
from icffi.runtime.shapes import as_extents, checked_dtype, checked_shape
from icffi.runtime.sources import Source
from icffi.runtime.stream import Stream
from icffi.runtime.targets import running_target, runtime_of
from icffi.runtime.work import Use, Work

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from icffi.runtime.device import Device

_known_dtypes: dict[Any, tuple[np.dtype[Any], int, int]] = {}


class Resident:
    """A contiguous array on a device, in the form that the dispatcher reads."""

    if TYPE_CHECKING:
        view: Any
        extents: Any
        dtype: np.dtype[Any]
        memory: Memory

    def set_layout(self, shape: Any, dtype: Any) -> int:
        known = None if isinstance(dtype, list | dict) else _known_dtypes.get(dtype)
        if known is None:
            item = checked_dtype(dtype)
            known = item, dtypes.code_of(item), item.itemsize
            if item.names is None:
                _known_dtypes[dtype] = known
        self.dtype, self.view.code, self.view.item_size = known
        self.view.dtype = cython.cast(Borrowed, self.dtype)
        self.view.shape = self.extents
        extents = shape if type(shape) is tuple else (shape,)
        # Small plain integers need no closer look.
        count = 1
        is_plain = len(extents) <= MOST_AXES
        for each in extents:
            is_plain = is_plain and type(each) is int and 0 < each < 1 << 30 and count < 1 << 20
            count *= cython.cast(cython.longlong, each) if is_plain else 1
        if not is_plain or self.view.item_size > 4096:
            extents = checked_shape(shape, self.view.item_size)
        self.view.ndim = len(extents)
        self.view.count = 1
        for axis in range(self.view.ndim):
            self.extents[axis] = extents[axis]
            self.view.count *= self.extents[axis]
        return 0

    def set_place(self, address: int, kind: int, device: int) -> int:
        self.view.address = address
        self.view.kind = kind
        self.view.device = device
        return 0

    def __repr__(self) -> str:
        freed = ", freed" if self.memory is not None and self.memory.is_freed else ""
        place = f"{TARGETS[self.view.kind]}:{self.view.device}"
        return f"<icffi.{type(self).__name__} {self.shape} {self.dtype} on {place}{freed}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("device memory cannot be pickled: send array.numpy(), or use array.copy()")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([self.extents[axis] for axis in range(self.view.ndim)])

    @property
    def ndim(self) -> int:
        return int(self.view.ndim)

    @property
    def size(self) -> int:
        return int(self.view.count)

    @property
    def nbytes(self) -> int:
        return int(self.view.count * self.view.item_size)

    @property
    def ptr(self) -> int:
        if self.memory is not None and self.memory.is_freed:
            raise ArgumentValueError(FREED)
        return int(self.view.address)

    @property
    def device(self) -> Device:
        from icffi.runtime.device import Device

        return Device(self.view.device, target=TARGETS[self.view.kind])


class DevicePointer(Resident):
    """Someone else's device memory, by address. The range is checked once; streams are the caller's to order.

    `shape` may be a plain length. `owner` is kept alive for as long as the pointer is.
    """

    def __init__(
        self,
        address: int,
        shape: Any,
        dtype: DTypeLike,
        *,
        read_only: bool = False,
        owner: object = None,
        target: str | None = None,
    ) -> None:
        self.set_layout(shape, dtype)
        if isinstance(address, bool) or not hasattr(address, "__index__"):
            raise ArgumentTypeError(f"DevicePointer takes an integer address, got {address!r}")
        start = operator.index(address)
        kind = KINDS[running_target(target)]
        device = -1
        if 0 <= start <= 2**64 - 1 - self.nbytes:
            device = (
                runtime_of(kind).device_of(start, self.nbytes)
                if self.nbytes
                else runtime_of(kind).current_device()
            )
        if device < 0:
            raise ArgumentValueError(
                f"DevicePointer: the {self.nbytes} bytes at {start:#x} are not in one allocation that a "
                f"{TARGETS[kind]} device can reach; pass a host array itself, not its address"
            )
        if kind == CUDA:
            refuse_foreign_address("DevicePointer: its memory", start, device)
        self.set_place(start, kind, device)
        self.view.read_only = read_only
        self.owner = owner


class DeviceArray(Resident):
    """A C-contiguous array on a device. Make one with icffi.empty, zeros, to_device or from_dlpack.

    It remembers the streams that used it, so using, reading, exporting or freeing it needs no events.
    """

    def __init__(self) -> None:
        raise StateError("a DeviceArray comes from icffi.empty, zeros, to_device or from_dlpack")

    def __len__(self) -> int:
        if not self.view.ndim:
            raise ArgumentTypeError("an array with no axes has no length")
        return int(self.extents[0])

    def __array__(self, *arguments: Any, **keywords: Any) -> Any:
        raise ArgumentTypeError("a DeviceArray is not copied to the host silently: call .numpy()")

    def __getitem__(self, index: int | slice) -> DeviceArray:
        """A view of one row, or of a run of rows."""
        if type(index) is bool or not isinstance(index, slice | int | np.integer):
            raise ArgumentTypeError(
                f"only the first axis can be indexed, by an integer or a slice; got {index!r}"
            )
        rows = range(len(self))[index]
        row_shape = self.shape[1:]
        row_bytes = math.prod(row_shape) * self.view.item_size
        if not isinstance(rows, range):
            return self.window(row_shape, rows * row_bytes)
        if rows.step != 1:
            raise ArgumentValueError(f"a view must be contiguous, so its step must be 1, not {rows.step}")
        return self.window((len(rows), *row_shape), rows.start * row_bytes)

    def reshape(self, *shape: Any) -> DeviceArray:
        """A view. One extent may be -1."""
        extents = as_extents(shape[0] if len(shape) == 1 else shape)
        known = math.prod([extent for extent in extents if extent != -1])
        if extents.count(-1) == 1 and known:
            extents = tuple([self.size // known if extent == -1 else extent for extent in extents])
        if math.prod(extents) != self.size:
            raise ArgumentValueError(
                f"cannot reshape {self.shape} to {shape[0] if len(shape) == 1 else shape}"
            )
        return self.window(extents, 0)

    def window(self, shape: Any, offset: int) -> DeviceArray:
        array = DeviceArray.__new__(DeviceArray)
        array.set_layout(shape, self.dtype)
        array.set_place(self.ptr + offset, self.view.kind, self.view.device)
        array.view.code = self.view.code
        array.view.read_only = self.view.read_only
        array.memory = self.memory
        return array

    def stream_of(self, stream: Any) -> Stream:
        chosen: Stream = pick_stream(stream, self.memory.writer.state)
        return chosen

    def check_writable(self) -> int:
        if self.view.read_only:
            raise ArgumentValueError(f"{self} is read-only")
        return 0

    def copy_now(self, host: NDArray[Any], uploads: bool, stream: Stream) -> int:
        """From any NumPy array, or to a contiguous one. The copy has ended when this returns."""
        if recorder() is None:
            refuse_capture(stream.or_capturing())
        self.memory.note_use(uploads)
        own = claim_now(use_of(host), not uploads, stream)
        try:
            dense = np.ascontiguousarray(host)
            transfer(self.memory, self.view.address, address_of(dense), self.nbytes, uploads, dense)
        finally:
            own.release()
        return 0

    def free(self) -> None:
        """Gives the memory back, after the work that uses it. Its views go with it; an export keeps it."""
        self.memory.free()

    def fill(self, value: Any, *, stream: Any = None) -> DeviceArray:
        self.check_writable()
        perform(MemoryWork([self], scalars.item_bytes(value, self.dtype)), self.stream_of(stream))
        return self

    def copy(self, *, stream: Any = None) -> DeviceArray:
        array = new_array(self.shape, self.dtype, self.stream_of(stream))
        array.view.code = self.view.code
        return array.copy_from(self, stream=stream)

    def copy_from(self, source: Any, *, stream: Any = None) -> DeviceArray:
        """From a DeviceArray or a host array of the same shape and dtype."""
        self.check_writable()
        chosen = self.stream_of(stream)
        if isinstance(source, DeviceArray):
            other = cython.cast(DeviceArray, source)
            check_alike(self, other)
            if other.view.kind != self.view.kind:
                return self.copy_from(other.numpy(), stream=stream)
            if overlap(self, other):
                source = other.copy(stream=stream)  # The driver's copy is undefined for an overlap.
            perform(MemoryWork([self, source]), chosen)
            return self
        host = dlpack.as_host_array(source)
        check_alike(self, host)
        if recorder() is not None:
            perform(MemoryWork([self, source]), chosen)
        else:
            self.copy_now(host, True, chosen)
        return self

    def copy_to(self, destination: Any, *, stream: Any = None) -> Any:
        """To a DeviceArray or a host array of the same shape and dtype, which it returns."""
        if isinstance(destination, DeviceArray):
            return destination.copy_from(self, stream=stream)
        if not hasattr(destination, "__dlpack__"):
            raise ArgumentTypeError(f"cannot copy into a {type(destination).__name__}: pass an array")
        host = dlpack.as_host_array(destination)
        check_alike(host, self)
        if not host.flags.writeable:
            raise ArgumentValueError("the destination is read-only")
        if recorder() is not None or not host.flags.c_contiguous:
            perform(MemoryWork([destination, self]), self.stream_of(stream))
        else:
            self.copy_now(host, False, self.stream_of(stream))
        host_tensors.mark_written(destination)
        return destination

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, made after the work that last wrote the array."""
        if recorder() is not None:
            raise StateError(
                "nothing runs inside a Pipeline's block: record array.copy_to(host_array) instead"
            )
        host = np.empty(self.shape, self.dtype)
        self.copy_now(host, False, self.stream_of(None))
        return host

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.view.kind, self.view.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.memory.is_freed:
            raise ArgumentValueError(FREED)
        is_versioned = max_version is not None and max_version[0] >= 1
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != (CPU, 0) or copy is False:
                raise BufferError(f"{self} cannot be exported to DLPack device {dl_device} without a copy")
            host, view = self.numpy(), self.view
            view.address, view.kind, view.device, view.read_only = address_of(host), CPU, 0, False
            return export_view(cython.address(view), host, is_versioned, True)
        array = cython.cast(DeviceArray, self.copy()) if copy else self
        memory = array.memory
        consumer = memory.writer.state.borrow(0 if stream is None or stream == -1 else handle_of(stream))
        if stream != -1 and consumer.is_durable:
            memory.claim(consumer, True)
        else:
            memory.has_unseen_users = True
            if stream != -1 and not consumer.is_capturing():
                memory.order(consumer, True)
        memory.was_exported = True
        if self.view.kind == CUDA:
            device = self.view.device
            memory.partners |= (
                libraries_that_may_share() if stream == -1 else libraries_on(device, consumer.handle)
            )
        return export_view(cython.address(array.view), Export(memory), is_versioned, array is not self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.view.kind != CUDA:
            raise AttributeError("only an array on the cuda target has a __cuda_array_interface__")
        if self.dtype.isbuiltin == 2:  # from ml_dtypes
            raise AttributeError(f"the CUDA array interface cannot express {self.dtype}: use DLPack")
        address = self.ptr if self.view.count else 0
        # The default stream outlives the consumer, and is the one that most consumers are on anyway.
        self.memory.claim(self.memory.writer.state.default_stream, True)
        self.memory.has_unseen_users = True
        self.memory.partners |= libraries_that_may_share()
        self.memory.exports += 1  # Its consumer holds the array, and never says when it has finished.
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "data": (address, bool(self.view.read_only)),
            "strides": None,
            "stream": 1,
        }

    def __cupy_get_ndarray__(self) -> Any:
        """What cupy.asarray calls for a dtype that the CUDA array interface lacks."""
        try:
            return sys.modules["cupy"].from_dlpack(self)
        except (BufferError, TypeError, ValueError) as error:
            raise ArgumentTypeError(f"CuPy cannot hold {self}: {error}") from error


class MemoryWork(Work):
    """A copy between `ends`, destination first, or a fill of one array with a pattern of bytes."""

    if TYPE_CHECKING:
        pointers: Any

    def __init__(self, ends: list[Any], pattern: bytes = b"") -> None:
        own = cython.cast(DeviceArray, ends[0] if isinstance(ends[0], DeviceArray) else ends[1])
        self.ends = ends
        self.backend: Backend = own.memory.writer.state.backend
        self.nbytes = own.nbytes
        self.pattern = pattern
        self.uses = [self.use_of(each, index) for index, each in enumerate(ends)] if self.nbytes else []

    def use_of(self, argument: Any, index: int) -> Use:
        at = cython.cast(cython.size_t, cython.address(self.pointers[index]))
        label = "the source" if index else "the destination"
        use: Use = new_use(argument, label, index == 1, index == 0, at)
        if isinstance(argument, DeviceArray):
            array = argument
            if use.writes:
                array.check_writable()
            use.memory, use.address, use.nbytes = array.memory, array.ptr, array.nbytes
            use.point_at(use.address)
        else:
            # A subclass is kept as it is: a plain view of it would not show that it has been changed.
            host = dlpack.as_host_array(argument)
            use.set_host(argument if isinstance(argument, np.ndarray) else host)
            if use.writes and (not use.host.flags.writeable or use.nbytes < use.host.nbytes):
                raise ArgumentValueError("the destination is read-only or a broadcast")
        return use

    def duplicate(self, replacements: dict[int, Any]) -> Work:
        ends = [replacements.get(id(each), each) for each in self.ends]
        if not any([isinstance(each, DeviceArray) for each in ends]):  # noqa: C419
            raise ArgumentTypeError("a fill or a copy needs a DeviceArray")
        arrays = [each if isinstance(each, DeviceArray) else dlpack.as_host_array(each) for each in ends]
        if len(ends) == 2:
            check_alike(*arrays)
            if overlap(*arrays):
                raise ArgumentValueError("a copy's ends would overlap: record it again")
        elif arrays[0].dtype != self.ends[0].dtype:
            raise ArgumentTypeError(f"a fill was recorded for {self.ends[0].dtype}, not {arrays[0].dtype}")
        for before, after in zip(self.ends, ends, strict=True):
            if isinstance(after, DeviceArray) and after is not before:
                state = cython.cast(DeviceArray, after).memory.writer.state
                if state.backend is not self.backend:
                    raise ArgumentValueError(f"{after} is not on the pipeline's device")
        return MemoryWork(ends, self.pattern)

    def enqueue(self, stream: int) -> None:
        destination, backend, pattern = self.pointers[0], self.backend, self.pattern
        if not self.nbytes:
            return
        if not pattern:
            backend.copy(destination, self.pointers[1], self.nbytes, stream)
            return
        for width in (4, 2, 1):
            if (destination | self.nbytes) % width == 0 and pattern * 4 == (pattern * 4)[:width] * (
                4 * len(pattern) // width
            ):
                value = int.from_bytes((pattern * 4)[:width], "little")
                backend.set_words(destination, value, width, self.nbytes // width, stream)
                return
        # A longer pattern is written once, then doubled.
        width = math.gcd(4, destination, len(pattern))
        for offset in range(0, len(pattern), width):
            backend.set_words(
                destination + offset,
                int.from_bytes(pattern[offset : offset + width], "little"),
                width,
                1,
                stream,
            )
        done = len(pattern)
        while done < self.nbytes:
            backend.copy(destination + done, destination, min(done, self.nbytes - done), stream)
            done *= 2


def check_alike(destination: Any, source: Any) -> None:
    if destination.dtype != source.dtype:
        raise ArgumentTypeError(f"a copy converts nothing, but {source.dtype} is not {destination.dtype}")
    if destination.shape != source.shape:
        raise ArgumentValueError(f"cannot copy shape {source.shape} into shape {destination.shape}")


def overlap(one: Any, other: Any) -> bool:
    """For arrays of one size. Two imports of the same memory count too."""
    both = isinstance(one, DeviceArray) and isinstance(other, DeviceArray)
    return both and abs(one.ptr - other.ptr) < one.nbytes


def address_of(host: NDArray[Any]) -> int:
    return int(host.__array_interface__["data"][0])


def refuse_foreign_address(subject: str, address: int, device: int) -> None:
    try:
        refuse_foreign_memory(address, device)
    except ArgumentValueError as error:
        raise ArgumentValueError(f"{subject} {error}") from None


def new_array(shape: Any, dtype: Any, stream: Stream) -> DeviceArray:
    array = DeviceArray.__new__(DeviceArray)
    array.set_layout(shape, dtype)
    array.memory = allocate(array.view.count * array.view.item_size, stream)
    array.set_place(array.memory.address, stream.state.kind, stream.state.index)
    return array


def empty(
    shape: Any,
    dtype: DTypeLike = "float32",
    *,
    device: Any = None,
    stream: Any = None,
    target: str | None = None,
) -> DeviceArray:
    """An uninitialised array."""
    return new_array(shape, dtype, pick_stream(stream, device, target))


def zeros(
    shape: Any,
    dtype: DTypeLike = "float32",
    *,
    device: Any = None,
    stream: Any = None,
    target: str | None = None,
) -> DeviceArray:
    """An array whose every byte is zero."""
    chosen = pick_stream(stream, device, target)
    array = new_array(shape, dtype, chosen)
    perform(MemoryWork([array], b"\0"), chosen)
    return array


def to_device(
    array: Any, *, device: Any = None, stream: Any = None, target: str | None = None
) -> DeviceArray:
    """A copy of a host array, or of a DeviceArray. The source has been read when this returns."""
    chosen = pick_stream(stream, device, target)
    if isinstance(array, DeviceArray):
        return new_array(array.shape, array.dtype, chosen).copy_from(array, stream=chosen)
    host = dlpack.as_host_array(array)
    # On a side stream, so that the upload does not wait for kernels.
    own = new_array(host.shape, host.dtype, chosen.state.side_stream("allocation"))
    own.copy_now(host, True, chosen)
    own.memory.settle(chosen)
    return own


def device_variable(address: int, shape: Any, dtype: Any, stream: Stream) -> DeviceArray:
    """A view of a library's variable. Kernels use it unseen, so it is ordered with every current stream."""
    array = cython.cast(DeviceArray, DeviceArray.__new__(DeviceArray))
    array.set_layout(shape, dtype)
    array.set_place(address, stream.state.kind, stream.state.index)
    array.memory = lent_memory(address, array.nbytes, stream, address)
    if stream.state.kind == CUDA:
        array.memory.partners = libraries_that_may_share()
    if not stream.is_durable and not stream.is_capturing():
        stream.mark()
    return array


def is_being_recorded(stream: Stream) -> bool:
    """Whether work for this stream goes into a pipeline or a graph."""
    return recorder() is not None or cython.cast(Stream, stream).or_capturing().is_capturing()


def wait_for_every_kernel(stream: Stream) -> None:
    """On its device, before a variable is read. Inside a pipeline's block, the read itself is refused."""
    if recorder() is None:
        refuse_capture(stream.or_capturing())
        stream.state.backend.synchronize()


def from_dlpack(array: Any, *, stream: Any = None) -> DeviceArray:
    """Shares a contiguous device array's memory, ordered after the work that its owner has queued so far."""
    if not hasattr(array, "__dlpack__"):
        raise ArgumentTypeError(f"a {type(array).__name__} has no __dlpack__")
    if isinstance(array, DeviceArray):
        return array.reshape(array.shape)
    tracing.refuse_if_traced(array)
    is_on_host = dlpack.is_on_host(array)
    if is_on_host and running_target() != "cpu":
        raise ArgumentValueError(f"this {type(array).__name__} is on the host: copy it with icffi.to_device")
    _, index = array.__dlpack_device__()
    state = device_state(CPU, 0) if is_on_host else device_state(dlpack.kind_of(array), index)
    chosen = pick_stream(stream, state)
    imported = import_array(array, None if is_on_host else chosen.handle or 1)
    if imported.view.strides:
        raise ArgumentValueError(f"a DeviceArray is contiguous, and this {type(array).__name__} is not")
    shared = cython.cast(DeviceArray, DeviceArray.__new__(DeviceArray))
    shape = tuple([imported.view.shape[axis] for axis in range(imported.view.ndim)])
    shared.set_layout(shape, dtypes.dtype_of(imported.view.code))
    shared.set_place(imported.view.address, state.kind, state.index)
    shared.view.code = imported.view.code
    shared.view.read_only = imported.view.read_only
    shared.memory = lent_memory(imported.view.address, shared.nbytes, chosen, imported)
    shared.memory.source = Source(array, (shared.ptr, shared.ptr + shared.nbytes) if is_on_host else None)
    if state.kind == CUDA:
        refuse_foreign_address(f"this {type(array).__name__}", imported.view.address, state.index)
        shared.memory.partners = 0 if dlpack.is_immutable(array) else library_of(array)
    if not chosen.is_durable and not chosen.is_capturing():
        chosen.mark()
    return shared
