# cython: annotation_typing=False, infer_types=True
"""DLPack capsules, in and out."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.cpython.pycapsule import (
    PyCapsule_Destructor,
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_New,
    PyCapsule_SetName,
)
from cython.cimports.cpython.ref import Py_INCREF, Py_XDECREF
from cython.cimports.icffi.abi.c_types import (
    CPU,
    CUDA,
    HOST,
    MOST_AXES,
    Address,
    Addresses,
    Axes,
    AxesPointer,
    Borrowed,
    DLManagedTensorVersioned,
    ExchangePointer,
    ManagedPointer,
    TensorPointer,
    VersionedPointer,
    ViewPointer,
)
from cython.cimports.libc.stdlib import calloc, free

from icffi.abi import dtypes
from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.runtime import tracing

if TYPE_CHECKING:
    from cython.cimports.icffi.runtime.dlpack import ExportFunction, Py_IsInitialized
    from numpy.typing import NDArray

_VERSION = (1, 1)
_READ_ONLY = 1
_COPIED = 2
_PADDED = 4  # each sub-byte item has a byte of its own


def measure(view: ViewPointer) -> None:
    """Sets the count, and drops strides that only say that the array is contiguous."""
    dense = 1
    is_dense = True
    for axis in range(view.ndim - 1, -1, -1):
        if view.strides and view.shape[axis] != 1 and view.strides[axis] != dense:
            is_dense = False
        dense *= view.shape[axis]
    view.count = dense
    if is_dense or not dense:
        view.strides = cython.NULL


def find_bounds(view: ViewPointer, stride_unit: int, low: Addresses, high: Addresses) -> None:
    """Its bytes lie from `low` to before `high`."""
    low[0] = view.address if view.count else 0
    high[0] = low[0] + (1 if view.strides and view.count else view.count) * view.item_size
    for axis in range(view.ndim if view.strides and view.count else 0):
        unit = view.item_size if stride_unit == 1 else 1
        reach = (view.shape[axis] - 1) * view.strides[axis] * unit
        low[0] += min(reach, 0)
        high[0] += max(reach, 0)


def read_tensor(tensor: TensorPointer, is_padded: bool, view: ViewPointer) -> int:
    bits = (tensor.dtype >> 8 & 0xFF) * (tensor.dtype >> 16)
    if bits % 8 and not is_padded:
        raise ArgumentTypeError(
            f"has {dtypes.name_of(tensor.dtype)} items that share bytes: view them as uint8"
        )
    if tensor.ndim > MOST_AXES:
        raise ArgumentValueError(f"has {tensor.ndim} axes, past the limit of {MOST_AXES}")
    view.address = cython.cast(cython.size_t, tensor.data) + tensor.byte_offset
    view.code = tensor.dtype
    view.item_size = (bits + 7) // 8
    view.kind = kind_for(tensor.device_type)
    view.device = tensor.device_id
    view.ndim = tensor.ndim
    view.read_only = False
    view.shape = tensor.shape
    view.strides = tensor.strides
    view.dtype = cython.NULL
    measure(view)
    if view.count and not tensor.data:
        raise no_memory(view.count)
    return 0


def no_memory(count: int) -> ArgumentValueError:
    return ArgumentValueError(f"has {count} elements but no memory, like a fake or freed tensor")


def kind_for(device_type: int) -> int:
    """Pinned memory (3, 11) is the host's; managed memory (13) is the device's."""
    return cython.cast(
        cython.int, HOST if device_type in (CPU, 3, 11) else CUDA if device_type == 13 else device_type
    )


def host_array(view: ViewPointer, owner: object) -> NDArray[Any]:
    """A NumPy array over host memory that `owner` keeps alive. NumPy's own import lacks the ml_dtypes."""
    axes = range(view.ndim)
    shape = tuple([view.shape[axis] for axis in axes])
    dtype: Any = dtypes.dtype_of(view.code) if not view.dtype else cython.cast(object, view.dtype)
    if not view.count:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (view.address, view.read_only),
        "typestr": f"|V{view.item_size}",
        "shape": shape,
        "strides": tuple([view.strides[axis] * view.item_size for axis in axes]) if view.strides else None,
    }
    array: NDArray[Any] = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)
    return array


class Imported:
    """Owns a producer's tensor, and calls its deleter once."""

    if TYPE_CHECKING:
        managed: ManagedPointer
        versioned: VersionedPointer
        view: Any

    def read_versioned(self) -> int:
        """After another major version, only the deleter may be used."""
        if self.versioned.major != 1:
            raise ArgumentValueError(f"has DLPack version {self.versioned.major}, and icffi reads 1")
        flags = self.versioned.flags
        read_tensor(cython.address(self.versioned.tensor), flags & _PADDED, cython.address(self.view))
        self.view.read_only = flags & (_READ_ONLY | _COPIED)  # A write to a copy would be lost.
        return 0

    def __dealloc__(self) -> None:
        if self.managed and self.managed.deleter:
            self.managed.deleter(self.managed)
        if self.versioned and self.versioned.deleter:
            self.versioned.deleter(self.versioned)


def import_array(array: Any, stream: int | None) -> Imported:
    """The producer makes `stream` wait for the data. It is in DLPack's terms: None on the host, -1 for no
    wait."""
    try:
        if hasattr(array, "is_neg") and array.is_neg():
            raise BufferError("it is lazily negated: call .resolve_neg()")
        try:
            capsule = array.__dlpack__(stream=stream, max_version=_VERSION)
        except TypeError:  # The protocol's way to find a producer from before version 1.
            capsule = array.__dlpack__(stream=stream)
    except Exception as error:  # The protocol asks for a BufferError, but producers raise all kinds.
        raise not_exported(array, error) from error
    imported = Imported.__new__(Imported)
    view = cython.address(imported.view)
    if PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        imported.versioned = cython.cast(
            VersionedPointer, PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        )
        PyCapsule_SetName(capsule, b"used_dltensor_versioned")
        imported.read_versioned()
    elif PyCapsule_IsValid(capsule, b"dltensor"):
        imported.managed = cython.cast(ManagedPointer, PyCapsule_GetPointer(capsule, b"dltensor"))
        PyCapsule_SetName(capsule, b"used_dltensor")
        read_tensor(cython.address(imported.managed.tensor), False, view)
    else:
        raise ArgumentTypeError(f"has a __dlpack__ that returned {capsule!r}, not an unused DLPack capsule")
    if is_immutable(array):
        view.read_only = True
    return imported


def exchange_api(array_type: type) -> ExchangePointer:
    capsule = getattr(array_type, "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, b"dlpack_exchange_api"):
        return cython.NULL
    api = cython.cast(ExchangePointer, PyCapsule_GetPointer(capsule, b"dlpack_exchange_api"))
    while api and api.major != 1:
        api = api.previous
    if api and api.borrow_tensor and api.current_stream:
        return api
    return cython.NULL


def import_through(api: ExchangePointer, array: Any) -> Imported:
    """As import_array with no wait, but through the C exchange API."""
    imported = Imported.__new__(Imported)
    try:
        cython.cast(ExportFunction, api.unused[1])(array, cython.address(imported.versioned))
    except Exception as error:
        raise not_exported(array, error) from error
    imported.read_versioned()
    return imported


def not_exported(array: Any, error: Exception) -> ArgumentValueError:
    is_deleted = is_immutable(array) and hasattr(array, "is_deleted") and array.is_deleted()
    reason = "it has been deleted or donated" if is_deleted else str(error).partition("\n")[0]
    return ArgumentValueError(f"cannot be exported by DLPack: {reason}")


def is_immutable(array: Any) -> bool:
    """JAX's arrays are, though their capsules do not say so."""
    return type(array).__module__.partition(".")[0] in ("jax", "jaxlib")


def kind_of(array: Any) -> int:
    try:
        return kind_for(int(array.__dlpack_device__()[0]))
    except Exception as error:
        raise not_exported(array, error) from error


def is_on_host(array: Any) -> bool:
    return bool(kind_of(array) == HOST)


def refuse_mask(array: Any) -> None:
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise ArgumentTypeError("takes a plain array, got a masked one, whose mask would be ignored")


def as_host_array(array: Any) -> NDArray[Any]:
    """A NumPy view of any host array, or a NumPy array made from a list."""
    if type(array) is np.ndarray:
        return array
    refuse_mask(array)
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return np.asarray(array)
    tracing.refuse_if_traced(array)
    if not is_on_host(array):
        raise ArgumentTypeError(f"this {type(array).__name__} is on a device: wrap it with icffi.from_dlpack")
    imported = import_array(array, None)
    return host_array(cython.address(imported.view), imported)


def export_view(view: ViewPointer, owner: object, is_versioned: bool, is_copy: bool) -> object:
    """A capsule for a contiguous array. It keeps `owner` alive."""
    is_sub_byte = (view.code >> 8 & 0xFF) * (view.code >> 16) < 8
    if view.code == dtypes.OTHER or (not is_versioned and (view.read_only or is_sub_byte)):
        raise BufferError("this DLPack version cannot express the array's dtype, or that it is read-only")
    block = calloc(1, cython.sizeof(DLManagedTensorVersioned) + cython.sizeof(Axes))
    if not block:
        raise MemoryError
    managed = cython.cast(ManagedPointer, block)
    versioned = cython.cast(VersionedPointer, block)
    axes = cython.cast(AxesPointer, versioned + 1)
    Py_INCREF(owner)
    if is_versioned:
        versioned.major, versioned.minor = _VERSION
        versioned.manager = cython.cast(Address, owner)
        versioned.deleter = delete_versioned
        versioned.flags = (_READ_ONLY if view.read_only else 0) | (_PADDED if is_sub_byte else 0)
        versioned.flags |= _COPIED if is_copy else 0
        tensor = cython.address(versioned.tensor)
    else:
        managed.manager = cython.cast(Address, owner)
        managed.deleter = delete_managed
        tensor = cython.address(managed.tensor)
    if view.count:  # DLPack asks for a null pointer otherwise.
        tensor.data = cython.cast(Address, view.address)
    tensor.device_type = view.kind
    tensor.device_id = view.device
    tensor.ndim = view.ndim
    tensor.dtype = view.code
    tensor.shape = axes.shape
    tensor.strides = axes.strides
    dense = 1
    for axis in range(view.ndim - 1, -1, -1):
        axes.shape[axis] = view.shape[axis]
        axes.strides[axis] = dense
        dense *= view.shape[axis]
    if is_versioned:
        return PyCapsule_New(block, b"dltensor_versioned", cython.cast(PyCapsule_Destructor, destroy_capsule))
    return PyCapsule_New(block, b"dltensor", cython.cast(PyCapsule_Destructor, destroy_capsule))


def drop(block: Address, owner: Address) -> None:
    free(block)
    Py_XDECREF(cython.cast(Borrowed, owner))


# A consumer may call these from any thread, and after Python has ended.
def delete_managed(managed: ManagedPointer) -> None:
    if Py_IsInitialized():
        drop(managed, managed.manager)


def delete_versioned(versioned: VersionedPointer) -> None:
    if Py_IsInitialized():
        drop(versioned, versioned.manager)


def destroy_capsule(capsule: Borrowed) -> None:
    """A consumer renames the capsule when it takes the tensor over."""
    if PyCapsule_IsValid(cython.cast(object, capsule), b"dltensor"):
        delete_managed(
            cython.cast(ManagedPointer, PyCapsule_GetPointer(cython.cast(object, capsule), b"dltensor"))
        )
    elif PyCapsule_IsValid(cython.cast(object, capsule), b"dltensor_versioned"):
        pointer = PyCapsule_GetPointer(cython.cast(object, capsule), b"dltensor_versioned")
        delete_versioned(cython.cast(VersionedPointer, pointer))
