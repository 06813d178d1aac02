# cython: annotation_typing=False, infer_types=True
"""One reader for each kind of foreign array. icffi imports no framework: it finds each by its arrays."""

from __future__ import annotations

import numbers
import sys
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.cpython.buffer import (
    Py_buffer,
    PyBUF_STRIDES,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from cython.cimports.icffi.abi.c_types import (
    CUDA,
    HOST,
    MOST_AXES,
    ROCM,
    Borrowed,
    DLTensor,
    ViewPointer,
)
from cython.cimports.icffi.runtime.dlpack import (
    exchange_api,
    import_array,
    import_through,
    measure,
    read_tensor,
)

from icffi.abi import dtypes
from icffi.abi.scalars import shown
from icffi.errors import ArgumentTypeError, ArgumentValueError, Error
from icffi.launch import allocators
from icffi.runtime.current_streams import ExchangeStream, current_stream_of
from icffi.runtime.dlpack import is_immutable, kind_of, no_memory, refuse_mask
from icffi.runtime.stream import handle_of
from icffi.runtime.targets import runtime_of
from icffi.runtime.torch_state import state_for
from icffi.runtime.tracing import refuse_torch_tracing
from icffi.runtime.work import Framework, Use

if TYPE_CHECKING:
    from cython.cimports.icffi.launch.readers import (
        _LOW_ADDRESSES,
        Py_TYPE,
        Reading,
        ReadingPointer,
    )

HIDDEN_FROM_AUTOGRAD = (
    "requires grad, but autograd cannot see the kernel, so its gradient would be lost: pass tensor.detach(), "
    "or call it under torch.no_grad() or inside a torch.autograd.Function"
)

_readers: dict[type, Reader] = {}
_dtypes: dict[Any, tuple[int, int]] = {}


class Reader(Framework):
    if TYPE_CHECKING:
        is_quick: bool  # reading has no effects, and leaves nothing to keep alive or to stage
        watches_writes: bool

    def __cinit__(self, *arguments: Any) -> None:
        self.device_allocator, self.host_allocator = allocators.OWN, allocators.NUMPY

    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        """Returns what keeps the view valid, if the array alone does not."""
        raise NotImplementedError

    def glance(self, array: Any, reading: ReadingPointer) -> Any:
        """Like `read`, but only the dtype, the shape and the layout need be right."""
        return self.read(array, False, reading)

    def mark_one(self, array: Any) -> int:
        """mark_written without the cost of a list."""
        return 0

    def refresh(self, use: Use) -> int:
        reading = cython.declare(Reading)
        start_reading(cython.address(reading), 0, False)
        try:
            _keeper = self.read(use.array, use.writes, cython.address(reading))
            use.check_unchanged(cython.address(reading.view))
        except Error as error:
            error.args = (f"{use.label} {error}",)
            raise
        if reading.has_stream:
            use.stream = reading.stream
        return 0


class NumPyReader(Reader):
    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        view = cython.address(reading.view)
        set_dtype(view, array.dtype)
        buffer = cython.declare(Py_buffer)
        PyObject_GetBuffer(
            array, cython.address(buffer), PyBUF_STRIDES
        )  # Asking for no format admits ml_dtypes.
        view.address = cython.cast(cython.size_t, buffer.buf)
        view.kind = HOST
        view.read_only = buffer.readonly
        view.ndim = buffer.ndim
        view.count = 1
        for axis in range(min(buffer.ndim, MOST_AXES)):
            reading.axes.shape[axis] = buffer.shape[axis]
            reading.axes.strides[axis] = buffer.strides[axis]
            view.count *= buffer.shape[axis]
        view.shape = reading.axes.shape
        view.strides = cython.NULL
        if not PyBuffer_IsContiguous(cython.address(buffer), b"C"):
            view.strides = reading.axes.strides
        reading.stride_unit = buffer.itemsize
        PyBuffer_Release(cython.address(buffer))
        if view.ndim > MOST_AXES:
            raise ArgumentValueError(f"has {view.ndim} axes, past the limit of {MOST_AXES}")
        return array


class BufferReader(NumPyReader):
    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        try:
            view = np.asarray(memoryview(array))
        except (BufferError, ValueError, TypeError, NotImplementedError) as error:
            raise ArgumentValueError(f"has a buffer that is no plain array: {error}") from error
        return NumPyReader.read(self, view, writes, reading)


class DLPackReader(Reader):
    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        kind = kind_of(array)
        if kind == CUDA and not is_immutable(array):
            # DLPack cannot make the producer wait for the kernel. So the call is ordered both ways with the
            # stream that the older protocol names, or else with the default one.
            reading.stream = named_stream(array)
        return self.read_as(array, kind, reading)

    def read_as(self, array: Any, kind: int, reading: ReadingPointer) -> Any:
        reading.has_stream = kind in (CUDA, ROCM)
        # For CUDA, 0 is forbidden and 1 is the default stream; for ROCm it is the other way round.
        stream: Any = reading.stream if reading.stream or kind == ROCM else 1
        imported = import_array(array, stream if reading.has_stream else None)
        reading.view = imported.view
        return imported


class JaxReader(DLPackReader):
    """An array's sharding decides its __dlpack_device__, which takes about as long as the export."""

    def __init__(self) -> None:
        self.last: tuple[Any, int] = (None, 0)  # a sharding and its kind
        self.device_allocator = allocators.framework_allocator("jax", False)
        self.host_allocator = allocators.framework_allocator("jax", True)

    def glance(self, array: Any, reading: ReadingPointer) -> Any:
        if not isinstance(array.dtype, np.dtype):  # a random key
            return self.read(array, False, reading)
        set_dtype(cython.address(reading.view), array.dtype)
        return set_axes(reading, array.shape, None)

    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        sharding, last = array.sharding, self.last
        if sharding is not last[0] and sharding != last[0]:
            self.last = last = sharding, kind_of(array)
        return self.read_as(array, last[1], reading)

    def refresh(self, use: Use) -> int:
        return 0  # A JAX array cannot change.


class ExchangeReader(Reader):
    """DLPack's C exchange API."""

    def __init__(self, array_type: type) -> None:
        self.api = exchange_api(array_type)
        self.is_quick, self.streams = True, ExchangeStream(array_type)

    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        tensor = cython.declare(DLTensor)
        try:
            self.api.borrow_tensor(array, cython.address(tensor))
        except (BufferError, RuntimeError) as error:
            raise ArgumentValueError(f"has no plain memory: {str(error).partition(chr(10))[0]}") from error
        read_tensor(cython.address(tensor), False, cython.address(reading.view))
        if writes and not self.watches_writes:  # A borrowed tensor has no flags.
            reading.view.read_only = import_through(self.api, array).view.read_only
        return None


class TorchReader(ExchangeReader):
    def __init__(self, sample: Any) -> None:
        ExchangeReader.__init__(self, type(sample))
        self.torch = sys.modules["torch"]
        self.watches_writes, self.streams = True, current_stream_of("torch")
        self.state = state_for(sample)
        self.device_allocator = allocators.framework_allocator("torch", False)
        self.host_allocator = allocators.framework_allocator("torch", True)

    def glance(self, array: Any, reading: ReadingPointer) -> Any:
        return self.read_memory(array, False, reading)

    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        try:
            self.read_memory(array, writes, reading)
        except ArgumentValueError:
            refuse_torch_tracing()  # A tracer's tensors have no memory either.
            if is_instance_of(array, "torch.distributed.tensor", "DTensor"):
                raise ArgumentValueError(
                    "is a DTensor, whose memory is spread over its mesh: pass tensor.to_local()"
                ) from None
            raise
        # The export ignores these flags.
        if self.state.is_neg(array):
            raise ArgumentValueError(
                "is lazily negated, so its memory is not its values: call .resolve_neg()"
            )
        if self.state.is_conj(array):
            raise ArgumentValueError(
                "is lazily conjugated, so its memory is not its values: call .resolve_conj()"
            )
        if reading.is_only_inspected:
            return None
        if self.state.requires_grad(array) and self.torch.is_grad_enabled():
            raise ArgumentValueError(HIDDEN_FROM_AUTOGRAD)
        if self.state.has_tangent(array):
            raise ArgumentValueError(
                "is a dual tensor, but autograd cannot see the kernel, so its tangent would be lost: pass "
                "tensor.detach(), or call it inside a torch.autograd.Function"
            )
        return None

    def read_memory(self, array: Any, writes: bool, reading: ReadingPointer) -> int:
        view = cython.address(reading.view)
        tensor = cython.declare(DLTensor)
        try:
            is_described = self.state.describe(array, cython.address(tensor))
        except Exception:  # The exchange API fails in the same way, and its error is worded.
            is_described = False
        if is_described:
            read_tensor(cython.address(tensor), False, view)
        elif self.api:
            ExchangeReader.read(self, array, writes, reading)
        else:
            self.read_capsule(array, reading)
        # A view into a tensor with no memory has its offset for an address. Real ones are rarely so low.
        if (
            view.address < _LOW_ADDRESSES
            and view.count
            and view.address == array.storage_offset() * view.item_size
        ):
            raise no_memory(view.count)
        return 0

    def read_capsule(self, array: Any, reading: ReadingPointer) -> int:
        """Before torch 2.10. The tensor owns the memory, so the capsule need not outlive this."""
        if array.is_cuda:
            with self.torch.cuda.device(array.device):  # It exports from the current device only.
                imported = import_array(array.detach(), -1)
        else:
            imported = import_array(array.detach(), None)
        view = cython.address(reading.view)
        view[0] = imported.view
        for axis in range(view.ndim):
            reading.axes.shape[axis] = view.shape[axis]
            reading.axes.strides[axis] = view.strides[axis] if view.strides else 0
        view.shape = reading.axes.shape
        if view.strides:
            view.strides = reading.axes.strides
        return 0

    def refuse_tracing(self) -> int:
        if self.state.may_be_tracing():
            refuse_torch_tracing()
        return 0

    def mark_written(self, arrays: list[Any]) -> int:
        for array in arrays:
            self.mark_one(array)
        return 0

    def mark_one(self, array: Any) -> int:
        return self.state.bump_version(array)


class CuPyReader(Reader):
    """Its attributes, which cost a fraction of either protocol. Each descriptor is looked up once."""

    def __init__(self) -> None:
        cupy = sys.modules["cupy"]
        array, pointer = cupy.ndarray, cupy.cuda.MemoryPointer
        self.data, self.dtype, self.size = array.data, array.dtype, array.size
        self.is_contiguous, self.address, self.device = array._c_contiguous, pointer.ptr, pointer.device_id
        self.kind = ROCM if cupy.cuda.runtime.is_hip else CUDA
        self.is_quick, self.streams = True, current_stream_of("cupy")
        self.device_allocator = allocators.framework_allocator("cupy", False)

    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        view = cython.address(reading.view)
        memory = attribute(array, self.data)
        set_dtype(view, attribute(array, self.dtype))
        view.address = attribute(memory, self.address)
        view.kind = self.kind
        view.device = attribute(memory, self.device)
        view.read_only = False
        if not attribute(array, self.is_contiguous):
            set_axes(reading, array.shape, array.strides)
        elif reading.needs_shape:
            set_axes(reading, array.shape, None)
        else:
            view.count = attribute(array, self.size)
            view.ndim, view.shape, view.strides = 1, cython.address(view.count), cython.NULL
        return None


class CudaInterfaceReader(Reader):
    def read(self, array: Any, writes: bool, reading: ReadingPointer) -> Any:
        view = cython.address(reading.view)
        try:
            dtype = self.read_interface(array.__cuda_array_interface__, reading)
        except Error:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RuntimeError) as error:
            raise ArgumentValueError(
                f"has a __cuda_array_interface__ that cannot be read: {error!r}"
            ) from error
        runtime = runtime_of(CUDA)
        view.kind = CUDA
        view.device = runtime.device_of(view.address, 1) if view.count else runtime.current_device()
        if view.device < 0:
            raise ArgumentValueError(f"points at {view.address:#x}, which no device can reach")
        return array, dtype

    def read_interface(self, interface: Any, reading: ReadingPointer) -> Any:
        if interface.get("mask") is not None:
            raise ArgumentValueError("has a mask, which the kernel would not see")
        if interface.get("stream") == 0:
            raise ArgumentValueError("names stream 0, which the CUDA array interface forbids as ambiguous")
        # None is meant to say that no wait is needed, but Numba also says it of the default stream, and
        # producers from before version 3 always do.
        reading.has_stream, reading.stream = True, handle_of(interface.get("stream") or 0)
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V" and any([field[0] for field in interface.get("descr") or ()]):  # noqa: C419
            dtype = np.lib.format.descr_to_dtype(interface["descr"])
        view = cython.address(reading.view)
        set_dtype(view, dtype)
        address, view.read_only = interface["data"]
        view.address = address or 0
        shape, strides = tuple(interface["shape"]), interface.get("strides")
        if min(shape, default=0) < 0 or (strides is not None and len(strides) != len(shape)):
            raise ValueError(f"shape {shape} with strides {strides}")
        set_axes(reading, shape, None if strides is None else tuple(strides))
        return dtype


def start_reading(reading: ReadingPointer, stream: int, is_flat: bool) -> None:
    reading.stride_unit = 1
    reading.has_stream = reading.is_only_inspected = False
    reading.stream = stream
    reading.needs_shape = not is_flat


def attribute(owner: Any, descriptor: Any) -> Any:
    return Py_TYPE(descriptor).tp_descr_get(descriptor, owner, cython.NULL)


def named_stream(array: Any) -> int:
    try:
        stream = array.__cuda_array_interface__.get("stream")
    except Exception:  # Producers refuse in many ways what only DLPack can describe.
        return 0
    return handle_of(stream or 0)


def set_dtype(view: ViewPointer, dtype: Any) -> int:
    known = _dtypes.get(dtype)
    if known is None:
        known = _dtypes[dtype] = dtypes.code_of(dtype), dtype.itemsize
    view.code = known[0]
    view.item_size = known[1]
    view.dtype = cython.cast(Borrowed, dtype)
    return 0


def set_axes(reading: ReadingPointer, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> int:
    """The strides are in bytes."""
    view = cython.address(reading.view)
    view.ndim = len(shape)
    if view.ndim > MOST_AXES:
        raise ArgumentValueError(f"has {view.ndim} axes, past the limit of {MOST_AXES}")
    view.shape = reading.axes.shape
    view.strides = cython.NULL
    for axis in range(view.ndim):
        view.shape[axis] = shape[axis]
        if strides is not None:
            stride = strides[axis]
            if stride % view.item_size and view.shape[axis] > 1:
                raise ArgumentValueError(f"has strides {strides}, which are not whole items: pass a copy")
            view.strides = reading.axes.strides
            view.strides[axis] = stride // view.item_size
    measure(view)
    return 0


def known_reader(array: Any) -> Reader | None:
    return cython.cast(Reader, _readers.get(type(array)))


def reader_for(array: Any) -> Reader:
    reader = known_reader(array)
    if reader is None:
        reader = choose_reader(array)
        # A protocol that the type does not declare may be missing from its next instance.
        if type(reader) is not CudaInterfaceReader or hasattr(type(array), "__cuda_array_interface__"):
            _readers[type(array)] = reader
    return reader


def is_instance_of(array: Any, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def choose_reader(array: Any) -> Reader:
    refuse_mask(array)
    if isinstance(array, np.ndarray):
        return NumPyReader()
    if is_instance_of(array, "torch", "Tensor"):
        return TorchReader(array)
    if is_instance_of(array, "cupy", "ndarray"):
        return CuPyReader()
    if is_instance_of(array, "jax.core", "Tracer"):
        raise ArgumentTypeError(
            "takes an array, got a JAX tracer: call icffi.interop.jax.wrap(kernel) instead"
        )
    if is_instance_of(array, "jax", "Array") and hasattr(type(array), "__dlpack__"):
        return JaxReader()
    if exchange_api(type(array)) and not is_immutable(array):
        return ExchangeReader(type(array))
    is_number = isinstance(array, np.generic)  # NumPy's scalars have a buffer and a __dlpack__.
    if hasattr(type(array), "__dlpack__") and not is_number:
        return DLPackReader()
    if hasattr(array, "__cuda_array_interface__"):
        return CudaInterfaceReader()
    if isinstance(array, numbers.Integral):
        raise ArgumentTypeError(
            f"takes an array, got {shown(array)}: wrap an address as icffi.DevicePointer(address, length, "
            "dtype)"
        )
    if PyObject_CheckBuffer(array) and not is_number:
        return BufferReader()
    raise ArgumentTypeError(
        f"takes an array (NumPy, torch, CuPy, JAX or icffi.DeviceArray), got {shown(array)}"
    )
