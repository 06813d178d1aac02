# cython: annotation_typing=False, infer_types=True
"""Makes uninitialised arrays of each kind, from that kind's own allocator."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from cython.cimports.icffi.runtime.array import new_array

from icffi.abi import dtypes
from icffi.errors import ArgumentTypeError
from icffi.runtime.current_streams import CurrentStream, current_stream_of
from icffi.runtime.stream import Stream

Shape = tuple[int, ...]
PAIRS = "float4_e2m1fn_x2"  # torch's dtype; the other frameworks hold such pairs as uint8

_storage_dtypes: dict[Any, np.dtype[Any]] = {}


def storage_dtype(dtype: Any) -> np.dtype[Any]:
    """Every dtype here is a name, or a NumPy dtype if it is structured."""
    found = _storage_dtypes.get(dtype)
    if found is None:
        is_pairs = isinstance(dtype, str) and dtype == PAIRS
        found = _storage_dtypes[dtype] = dtypes.numpy_dtype("uint8" if is_pairs else dtype)
    return found


def dense_strides(shape: Shape) -> Shape:
    strides, step = [1] * len(shape), 1
    for axis in range(len(shape) - 1, -1, -1):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


class Allocator:
    """Makes DeviceArrays. There is one of each kind, which lives as long as the process."""

    if TYPE_CHECKING:
        is_on_host: bool
        converts: bool  # `convert` must follow the work
        streams: CurrentStream | None  # if its memory is ordered on that library's current stream

    def new(self, shape: Shape, dtype: Any, device: int, stream: Stream | None) -> Any:
        """`stream` may be None if it has `streams`, or is on the host."""
        return new_array(shape, storage_dtype(dtype), stream)

    def convert(self, array: Any) -> Any:
        return array

    def address_of(self, array: Any) -> int:
        return int(array.ptr)


class HostAllocator(Allocator):
    def __init__(self) -> None:
        self.is_on_host = True

    def new(self, shape: Shape, dtype: Any, device: int, stream: Stream | None) -> Any:
        return np.empty(shape, storage_dtype(dtype))


class TorchAllocator(Allocator):
    def __init__(self, is_on_host: bool) -> None:
        self.torch = sys.modules["torch"]
        self.is_on_host, self.device_count = is_on_host, 0
        self.dtypes: dict[Any, Any] = {}
        if not is_on_host:
            self.streams = current_stream_of("torch")
            # What Inductor's code allocates with, on the current device, in half of torch.empty's time.
            self.allocate = getattr(self.torch._C._dynamo.guards, "_empty_strided_cuda", None)

    def new(self, shape: Shape, dtype: Any, device: int, stream: Stream | None) -> Any:
        return self.new_strided(shape, dense_strides(shape), dtype, device)

    def new_strided(self, shape: Shape, strides: Shape, dtype: Any, device: int) -> Any:
        item = self.dtype_for(dtype)
        if self.allocate is not None and self.is_current(device):
            return self.allocate(shape, strides, item)
        return self.torch.empty_strided(
            shape, strides, dtype=item, device="cpu" if self.is_on_host else device
        )

    def is_current(self, device: int) -> bool:
        if not self.device_count:  # Asking takes milliseconds, which a call that allocates nothing is spared.
            self.device_count = self.torch.cuda.device_count()
        return bool(self.device_count == 1 or self.torch.cuda.current_device() == device)

    def dtype_for(self, dtype: Any) -> Any:
        item = self.dtypes.get(dtype)
        if item is None:
            if not isinstance(dtype, str) or not hasattr(self.torch, dtype):
                remedy = f": use {PAIRS}" if str(dtype) == "float4_e2m1fn" else ""
                raise ArgumentTypeError(f"torch has no dtype {dtype}{remedy}")
            item = self.dtypes[dtype] = getattr(self.torch, dtype)
        return item

    def address_of(self, array: Any) -> int:
        return int(array.data_ptr())


class CuPyAllocator(Allocator):
    def __init__(self) -> None:
        self.cuda, self.array_type = sys.modules["cupy"].cuda, sys.modules["cupy"].ndarray
        self.streams = current_stream_of("cupy")

    def new(self, shape: Shape, dtype: Any, device: int, stream: Stream | None) -> Any:
        try:
            if self.cuda.runtime.getDevice() == device:
                return self.array_type(shape, storage_dtype(dtype))
            with self.cuda.Device(device):
                return self.array_type(shape, storage_dtype(dtype))
        except ValueError as error:
            raise ArgumentTypeError(f"CuPy cannot hold {dtype}: {error}") from error

    def address_of(self, array: Any) -> int:
        return int(array.data.ptr)


class JaxAllocator(Allocator):
    """Outside a program of XLA's, nothing may write to a JAX array. So JAX is handed a finished one."""

    def __init__(self, is_on_host: bool) -> None:
        self.is_on_host, self.converts = is_on_host, True

    def new(self, shape: Shape, dtype: Any, device: int, stream: Stream | None) -> Any:
        jax, item = sys.modules["jax"], storage_dtype(dtype)
        if item.names or jax.dtypes.canonicalize_dtype(item) != item:
            raise ArgumentTypeError(
                f"JAX cannot hold {dtype}" + ("" if item.names else ": set jax_enable_x64")
            )
        return (NUMPY if self.is_on_host else OWN).new(shape, dtype, device, stream)

    def convert(self, array: Any) -> Any:
        jax = sys.modules["jax"]
        return (
            jax.device_put(array, jax.devices("cpu")[0]) if self.is_on_host else jax.dlpack.from_dlpack(array)
        )


OWN, NUMPY = Allocator(), HostAllocator()


@cache
def framework_allocator(module: str, is_on_host: bool) -> Any:
    """For "torch", "cupy" or "jax", once that has been imported."""
    if module == "cupy":
        return CuPyAllocator()
    return (TorchAllocator if module == "torch" else JaxAllocator)(is_on_host)
