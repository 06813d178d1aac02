# cython: annotation_typing=False, infer_types=True
"""What a launch asks the driver about contexts, streams and pointers. None of it starts CUDA or imports
cuda.bindings."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.icffi.runtime.process import generation

from icffi.errors import ArgumentValueError
from icffi.runtime.faults import cuda_error

if TYPE_CHECKING:
    from cython.cimports.icffi.runtime.driver_queries import (
        CONTEXT_ATTRIBUTE,
        MEMORY_TYPE_ATTRIBUTE,
        MOST_DEVICES,
        DriverFunction,
        _driver,
        _primary_contexts,
    )

_has_looked = False
_started_in = 0  # the generation of the process that first used CUDA


def find(library: Any, name: str) -> DriverFunction:
    address = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    return cython.cast(DriverFunction, cython.cast(cython.size_t, address))


def has_driver() -> bool:
    global _has_looked
    if not _has_looked:
        try:
            library = ctypes.CDLL("libcuda.so.1")
        except OSError:
            _has_looked = True
            return False
        _driver.capture_status = find(library, "cuStreamIsCapturing")
        _driver.pointer_attributes = find(library, "cuPointerGetAttributes")
        _driver.primary_state = find(library, "cuDevicePrimaryCtxGetState")
        _driver.retain_primary = find(library, "cuDevicePrimaryCtxRetain")
        _driver.release_primary = find(library, "cuDevicePrimaryCtxRelease_v2")
        _driver.get_context = find(library, "cuCtxGetCurrent")
        _has_looked = True
    return cython.cast(cython.size_t, _driver.get_context) != 0


def note_started() -> int:
    """Before each use of CUDA."""
    global _started_in
    if not _started_in and has_driver():
        _started_in = generation()
    return refuse_after_fork()


def is_forked() -> bool:
    """Whether a parent process used CUDA. The driver may then crash on any call."""
    return bool(_started_in and _started_in != generation())


def refuse_after_fork() -> int:
    if is_forked():
        raise cuda_error("this process was forked after CUDA had started", 3, "CUDA_ERROR_NOT_INITIALIZED")
    return 0


def current_context() -> int:
    context = 0
    _driver.get_context(cython.cast(cython.size_t, cython.address(context)), 0, 0, 0, 0)
    return context


def is_capturing(stream: int) -> bool:
    status = 0
    if stream and _driver.capture_status and not is_forked():
        _driver.capture_status(stream, cython.cast(cython.size_t, cython.address(status)), 0, 0, 0)
    return status != 0


def pointer_attribute(address: int, attribute: int) -> int:
    """0 for memory that the driver does not know."""
    answer = 0
    place = cython.declare(cython.p_void, cython.address(answer))
    if has_driver() and not is_forked():
        asked = cython.cast(cython.size_t, cython.address(attribute))
        _driver.pointer_attributes(1, asked, cython.cast(cython.size_t, cython.address(place)), address, 0)
    return answer


def is_page_locked(address: int) -> bool:
    """Whether a device can copy to and from this host memory by itself."""
    return pointer_attribute(address, MEMORY_TYPE_ATTRIBUTE) != 0


def is_foreign(context: int, device: int) -> bool:
    """Whether there is a context, and it is not the device's primary one."""
    if not context or not 0 <= device < MOST_DEVICES:
        return False
    if not _primary_contexts[device]:
        flags = is_active = 0
        _driver.primary_state(
            device,
            cython.cast(cython.size_t, cython.address(flags)),
            cython.cast(cython.size_t, cython.address(is_active)),
            0,
            0,
        )
        place = cython.cast(cython.size_t, cython.address(_primary_contexts[device]))
        if is_active and not _driver.retain_primary(place, device, 0, 0, 0):
            _driver.release_primary(device, 0, 0, 0, 0)
    return bool(context != _primary_contexts[device])


def is_in_foreign_context(device: int) -> bool:
    """If so, torch and CuPy allocate there."""
    return has_driver() and not is_forked() and is_foreign(current_context(), device)


def refuse_foreign_memory(address: int, device: int) -> int:
    if is_foreign(pointer_attribute(address, CONTEXT_ATTRIBUTE), device):
        raise ArgumentValueError(
            "belongs to a CUDA context other than the device's primary one, whose work a kernel cannot be "
            "ordered with: allocate it in the primary context (with PyCUDA, import pycuda.autoprimaryctx)"
        )
    return 0
