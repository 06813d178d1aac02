# cython: annotation_typing=False, infer_types=True
"""The current streams of other libraries. They say where shared memory is in use, and whether the caller is
capturing a graph."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.pycapsule import PyCapsule_GetPointer, PyCapsule_IsValid
from cython.cimports.icffi.abi.c_types import CUDA
from cython.cimports.icffi.runtime.dlpack import exchange_api
from cython.cimports.icffi.runtime.driver_queries import is_capturing, note_started

from icffi.runtime.host_tensors import is_tensor

if TYPE_CHECKING:
    from cython.cimports.icffi.runtime.current_streams import (
        CUPY,
        DEFAULT_STREAM,
        OTHER_ARRAYS,
        TORCH,
        StreamFunction,
    )

_modules = sys.modules
_libraries: list[CurrentStream] = []
_found = 0


class CurrentStream:
    """Reads one library's current stream. The default stream is 0."""

    if TYPE_CHECKING:
        bit: int
        has_started: bool  # as of the last `get`

    def get(self, kind: int, device: int) -> int:
        raise NotImplementedError


class ExchangeStream(CurrentStream):
    def __init__(self, array_type: type) -> None:
        self.bit, self.api = OTHER_ARRAYS, exchange_api(array_type)

    def get(self, kind: int, device: int) -> int:
        stream = 0
        self.api.current_stream(kind, device, cython.address(stream))
        return 0 if stream == 1 else stream


class TorchStream(ExchangeStream):
    def __init__(self, torch: Any) -> None:
        ExchangeStream.__init__(self, torch.Tensor)
        self.bit, self.cuda, self.has_started = TORCH, vars(torch.cuda), False

    def get(self, kind: int, device: int) -> int:
        # Asking would start torch's CUDA, which may be absent. is_initialized() would cost 80 ns.
        self.has_started = self.has_started or self.cuda.get("_initialized", True)
        if not self.has_started:
            return 0
        if self.api:
            return ExchangeStream.get(self, kind, device)
        return int(self.cuda["current_stream"](None if device < 0 else device).cuda_stream)


class CuPyStream(CurrentStream):
    def __init__(self, cupy: Any) -> None:
        self.bit, self.has_started, self.get_current_stream = CUPY, True, cupy.cuda.get_current_stream
        # What CuPy's own modules cimport. Cython names such a capsule after the function's type.
        exported = getattr(_modules.get("cupy_backends.cuda.stream"), "__pyx_capi__", {})
        if PyCapsule_IsValid(exported.get("get_stream_ptr"), b"intptr_t (int)"):
            address = PyCapsule_GetPointer(exported["get_stream_ptr"], b"intptr_t (int)")
            self.get_handle = cython.cast(StreamFunction, address)

    def get(self, kind: int, device: int) -> int:
        stream = self.get_handle(device) if self.get_handle else self.get_current_stream(device).ptr
        return 0 if stream == 1 else stream


def current_stream_of(module: str) -> CurrentStream:
    """For "torch" or "cupy", once that has been imported."""
    return TorchStream(_modules[module]) if module == "torch" else CuPyStream(_modules[module])


def imported() -> list[CurrentStream]:
    global _found
    for_torch = not _found & TORCH and "torch" in _modules
    for_cupy = not _found & CUPY and "cupy" in _modules
    # Another thread may be halfway through the import.
    if for_torch and hasattr(_modules["torch"], "cuda") and hasattr(_modules["torch"], "Tensor"):
        _libraries.append(current_stream_of("torch"))
        _found |= TORCH
    if for_cupy and hasattr(_modules["cupy"], "ndarray") and hasattr(_modules["cupy"], "cuda"):
        _libraries.append(current_stream_of("cupy"))
        _found |= CUPY
    return _libraries


def is_undisturbed(device: int, handle: int, partners: int, libraries: int) -> bool:
    """Whether work can simply be queued on a CUDA stream: its memory's `partners` are on that stream too, and
    no library is capturing. `libraries` own its arrays, and are known to be on that stream."""
    note_started()
    for library in imported():
        if library.bit != libraries:  # A library's capture takes care of that library's own arrays.
            stream = library.get(CUDA, device)
            if (stream != handle and partners & library.bit) or is_capturing(stream):
                return False
    return not (handle and partners & DEFAULT_STREAM)


def capturing_stream(device: int) -> int:
    """A library's current stream that is being captured, or 0."""
    for library in imported():
        stream = library.get(CUDA, device)
        if is_capturing(stream):
            return stream
    return 0


def libraries_on(device: int, handle: int) -> int:
    """Those that may have named this stream as theirs."""
    bits = 0
    for library in imported():
        if library.get(CUDA, device) == handle:
            bits |= library.bit
    return bits if handle else bits | cython.cast(cython.int, DEFAULT_STREAM)


def libraries_that_may_share() -> int:
    """For an export whose consumer names no stream."""
    imported()
    return _found | cython.cast(cython.int, DEFAULT_STREAM)


def library_of(array: Any) -> int:
    if is_tensor(array):
        return cython.cast(cython.int, TORCH)
    is_cupy = isinstance(array, getattr(_modules.get("cupy"), "ndarray", ()))
    return cython.cast(cython.int, CUPY if is_cupy else DEFAULT_STREAM)


def streams_of(partners: int, device: int) -> list[int]:
    streams = [0] if partners & DEFAULT_STREAM else []
    for library in imported():
        if partners & library.bit:
            stream = library.get(CUDA, device)
            if library.has_started:
                streams.append(stream)
    return streams
