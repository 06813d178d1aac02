# cython: annotation_typing=False, infer_types=True
"""The cuda target's backend, on cuda.bindings. Calls on the launch path go through its function pointers."""

from __future__ import annotations

import atexit
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import cython
from cuda.bindings import driver
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.posix.time import CLOCK_MONOTONIC, clock_gettime, timespec
from cython.cimports.posix.unistd import usleep

from icffi.errors import CudaError
from icffi.runtime.backend import Properties, has_driver
from icffi.runtime.faults import cuda_error
from icffi.runtime.graph import Graph
from icffi.runtime.switches import is_under_compute_sanitizer

if TYPE_CHECKING:
    from cython.cimports.icffi.runtime.cuda import DriverFunction, Entered, EnteredPointer, hot
    from cython.cimports.icffi.runtime.stream import Py_IsInitialized

_OUT_OF_MEMORY = 2
_NO_DEVICE = 100
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_FILLS = {1: driver.cuMemsetD8Async, 2: driver.cuMemsetD16Async, 4: driver.cuMemsetD32Async}


def _error(status: int, what: str) -> CudaError:
    result = driver.CUresult(status)
    text = driver.cuGetErrorString(result)[1] or b"unknown error"
    return cuda_error(f"{what} failed: {text.decode()}", status, result.name)


def _checked(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise _error(int(status), function.__name__)
    return results[0] if results else None


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing a dead array may wait for the device, which would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def find(name: str) -> DriverFunction:
    legacy_default_stream = 1
    address = int(_checked(driver.cuGetProcAddress, name.encode(), 12000, legacy_default_stream))
    if not address:
        raise CudaError(f"the NVIDIA driver has no {name}: icffi needs one for CUDA 12.0 or later")
    return cython.cast(DriverFunction, cython.cast(cython.size_t, address))


def seconds() -> float:
    now = cython.declare(timespec)
    clock_gettime(CLOCK_MONOTONIC, cython.address(now))
    return cython.cast(cython.double, now.tv_sec + 1e-9 * now.tv_nsec)


def driver_version() -> int:
    try:
        return int(_checked(driver.cuDriverGetVersion))
    except RuntimeError as error:  # cuda.bindings could not load the library
        raise cuda_error(f"the NVIDIA driver is missing or broken: {error}", 35, "no driver") from error


@cache
def device_count() -> int:
    if not has_driver():
        return 0
    driver_version()
    if int(driver.cuInit(0)[0]) == _NO_DEVICE:
        return 0
    _checked(driver.cuInit, 0)
    hot.get_context = find("cuCtxGetCurrent")
    hot.push_context = find("cuCtxPushCurrent")
    hot.pop_context = find("cuCtxPopCurrent")
    hot.exchange_capture_mode = find("cuThreadExchangeStreamCaptureMode")
    hot.copy = find("cuMemcpyAsync")
    hot.record = find("cuEventRecord")
    hot.follow_event = find("cuStreamWaitEvent")
    hot.query_stream = find("cuStreamQuery")
    hot.query_event = find("cuEventQuery")
    hot.stream_id = find("cuStreamGetId")
    hot.capture_status = find("cuStreamIsCapturing")
    hot.launch_graph = find("cuGraphLaunch")
    return int(_checked(driver.cuDeviceGetCount))


def current_device() -> int:
    if device_count() < 2:
        return 0
    status, device = driver.cuCtxGetDevice()
    return 0 if status else int(device)


def device_of(address: int, nbytes: int) -> int:
    if not device_count():
        return -1
    attribute = driver.CUpointer_attribute
    asked = [
        attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        attribute.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    ]
    first, last = (
        [int(value) for value in _checked(driver.cuPointerGetAttributes, len(asked), asked, byte)]
        for byte in (address, address + nbytes - 1)
    )
    return first[1] if first[0] and first == last else -1


def open_device(index: int) -> CudaBackend:
    return CudaBackend(index)


class CudaBackend:
    def __init__(self, index: int) -> None:
        self.is_asynchronous = True
        self.device = _checked(driver.cuDeviceGet, index)
        self.context = int(_checked(driver.cuDevicePrimaryCtxRetain, self.device))
        self.capture_lock = threading.RLock()
        self.has_context_events = driver_version() >= 12050
        self.memory = self.properties().memory
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = index
        self.pool = self.call(driver.cuMemPoolCreate, properties)
        option = driver.CUmemPool_attribute
        # Keep enough that a loop need not map its memory again, and little enough to share the card.
        kept = driver.cuuint64_t(self.memory // 16)
        self.call(driver.cuMemPoolSetAttribute, self.pool, option.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept)
        # Otherwise an allocation may make its stream wait for another one.
        waits = option.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES
        self.call(driver.cuMemPoolSetAttribute, self.pool, waits, 0)
        if is_under_compute_sanitizer():
            atexit.register(self.let_sanitizer_report)

    def let_sanitizer_report(self) -> None:
        """racecheck reads its records at the driver's own waits, and icffi's waits only poll."""
        with suppress(CudaError):  # After a fault or a fork there is nothing to wait for.
            self.synchronize()

    def enter(self, entered: EnteredPointer) -> None:
        """Makes the primary context current, in the mode that leaves other captures alone."""
        current = 0
        hot.get_context(cython.cast(cython.size_t, cython.address(current)), 0, 0, 0)
        entered.pushed = current != self.context and not hot.push_context(self.context, 0, 0, 0)
        entered.capture_mode = 2
        hot.exchange_capture_mode(cython.cast(cython.size_t, cython.address(entered.capture_mode)), 0, 0, 0)

    def leave(self, entered: EnteredPointer) -> None:
        popped = 0
        hot.exchange_capture_mode(cython.cast(cython.size_t, cython.address(entered.capture_mode)), 0, 0, 0)
        if entered.pushed:
            hot.pop_context(cython.cast(cython.size_t, cython.address(popped)), 0, 0, 0)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Any function of cuda.bindings.driver, on this device. Returns its first result."""
        entered = cython.declare(Entered)
        self.enter(cython.address(entered))
        try:
            return _checked(function, *arguments)
        finally:
            self.leave(cython.address(entered))

    def run(self, function: DriverFunction, what: str, a: int, b: int, c: int = 0, d: int = 0) -> int:
        entered = cython.declare(Entered)
        with cython.nogil:
            self.enter(cython.address(entered))
            status = function(a, b, c, d)
            self.leave(cython.address(entered))
        if status:
            raise _error(status, what)
        return 0

    def wait(self, query: DriverFunction, handle: int, timeout: float) -> bool:
        """Polls, since the driver's own waits have no timeout and ignore Ctrl-C."""
        entered = cython.declare(Entered)
        not_ready = 600
        started = seconds()
        while True:
            with cython.nogil:
                self.enter(cython.address(entered))
                status = query(handle, 0, 0, 0)
                waited = seconds() - started
                # Spin at first, for latency. Later naps add at most a hundredth to the wait.
                while status == not_ready and waited < timeout and waited < 0.01:
                    status = query(handle, 0, 0, 0)
                    waited = seconds() - started
                self.leave(cython.address(entered))
                if status == not_ready and waited < timeout:
                    usleep(cython.cast(cython.uint, 1e4 * min(waited, 0.1)))
            if status and status != not_ready:
                raise _error(status, "waiting for the device")
            if not status or waited >= timeout:
                return not status
            PyErr_CheckSignals()

    def attribute(self, name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(driver.cuDeviceGetAttribute, which, self.device))

    def properties(self) -> Properties:
        return Properties(
            _checked(driver.cuDeviceGetName, 256, self.device).partition(b"\0")[0].decode(),
            (self.attribute("COMPUTE_CAPABILITY_MAJOR"), self.attribute("COMPUTE_CAPABILITY_MINOR")),
            self.attribute("MULTIPROCESSOR_COUNT"),
            _checked(driver.cuDeviceTotalMem, self.device),
            self.attribute("L2_CACHE_SIZE"),
        )

    def free_memory(self) -> int:
        return int(self.call(driver.cuMemGetInfo))

    def used_memory(self) -> int:
        used = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return int(self.call(driver.cuMemPoolGetAttribute, self.pool, used))

    def make_current(self) -> int:
        previous = int(_checked(driver.cuCtxGetCurrent))
        _checked(driver.cuCtxSetCurrent, self.context)
        return previous

    def restore(self, previous: int) -> None:
        _checked(driver.cuCtxSetCurrent, previous)

    def synchronize(self) -> None:
        with self.capture_lock:  # It would invalidate another thread's capture, in any mode.
            self.call(driver.cuCtxSynchronize)

    def allocate(self, nbytes: int, stream: int) -> int:
        address = 0
        if nbytes <= self.memory:  # The pool would take the whole card before it gave up.
            address = self._address_or_zero(driver.cuMemAllocFromPoolAsync, nbytes, self.pool, stream)
        if not address:  # What it has taken in vain would be missing for others, and from the error's figure.
            self.call(driver.cuMemPoolTrimTo, self.pool, 0)
            self.call(driver.cuDeviceGraphMemTrim, self.device)  # A pipeline's Scratch outlives the pipeline.
        return address

    def allocate_pinned(self, nbytes: int) -> int:
        everywhere = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
        return self._address_or_zero(driver.cuMemHostAlloc, nbytes, everywhere)

    def _address_or_zero(self, function: Callable[..., Any], *arguments: Any) -> int:
        try:
            return int(self.call(function, *arguments))
        except CudaError as error:
            if error.code != _OUT_OF_MEMORY:
                raise
        return 0

    def free(self, address: int, stream: int) -> None:
        self.call(driver.cuMemFreeAsync, address, stream)

    def free_pinned(self, address: int) -> None:
        with self.capture_lock:  # It waits for the whole device.
            self.call(driver.cuMemFreeHost, address)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self.run(hot.copy, "a copy", destination, source, nbytes, stream)

    def set_words(self, address: int, value: int, width: int, count: int, stream: int) -> None:
        self.call(_FILLS[width], address, value, count, stream)

    def create_stream(self, priority: int) -> int:
        non_blocking = 1
        return int(self.call(driver.cuStreamCreateWithPriority, non_blocking, priority))

    def destroy_stream(self, stream: int) -> None:
        self.call(driver.cuStreamDestroy, stream)

    def stream_id(self, stream: int) -> int:
        answer = cython.declare(cython.size_t, 0)
        self.run(
            hot.stream_id, "reading a stream", stream, cython.cast(cython.size_t, cython.address(answer))
        )
        return answer

    def is_capturing(self, stream: int) -> bool:
        status = cython.declare(cython.int, 0)
        if stream:
            self.run(
                hot.capture_status,
                "reading a stream",
                stream,
                cython.cast(cython.size_t, cython.address(status)),
            )
        return status != 0

    def wait_for_stream(self, stream: int, timeout: float) -> bool:
        return self.wait(hot.query_stream, stream, timeout)

    def create_event(self, timing: bool) -> int:
        no_timing = 2
        return int(self.call(driver.cuEventCreate, 0 if timing else no_timing))

    def destroy_event(self, event: int) -> None:
        self.call(driver.cuEventDestroy, event)

    def record(self, event: int, stream: int) -> None:
        self.run(hot.record, "recording an event", event, stream)

    def follow_event(self, stream: int, event: int) -> None:
        self.run(hot.follow_event, "ordering two streams", stream, event)

    def follow_all_streams(self, stream: int, event: int) -> None:
        if self.has_context_events:
            self.call(driver.cuCtxRecordEvent, self.context, event)
            self.follow_event(stream, event)

    def hold_back_all_streams(self, event: int) -> None:
        if self.has_context_events:
            self.call(driver.cuCtxWaitEvent, self.context, event)

    def wait_for_event(self, event: int, timeout: float) -> bool:
        return self.wait(hot.query_event, event, timeout)

    def milliseconds_between(self, start: int, end: int) -> float:
        return float(self.call(driver.cuEventElapsedTime, start, end))

    def rehearse(self, stream: int, enqueue: Callable[[int], None]) -> None:
        self.call(driver.cuGraphDestroy, self._captured(stream, enqueue))

    def capture(self, stream: int, enqueue: Callable[[int], None]) -> Graph:
        # Always a new one: cuGraphExecUpdate keeps a kernel's old cluster size, and reports no error.
        captured = self._captured(stream, enqueue)
        try:
            return CudaGraph(self, int(self.call(driver.cuGraphInstantiate, captured, 0)))
        finally:
            self.call(driver.cuGraphDestroy, captured)

    def _captured(self, stream: int, enqueue: Callable[[int], None]) -> Any:
        with self.capture_lock, _no_collection():
            self.call(driver.cuStreamBeginCapture, stream, _RELAXED)
            try:
                enqueue(stream)
            except BaseException:
                with suppress(CudaError):  # The failure may have invalidated the capture.
                    self.call(driver.cuGraphDestroy, self.call(driver.cuStreamEndCapture, stream))
                raise
            return self.call(driver.cuStreamEndCapture, stream)


class CudaGraph(Graph):
    def __init__(self, backend: CudaBackend, handle: int) -> None:
        self.backend = backend
        self.handle = handle

    def __del__(self) -> None:
        if Py_IsInitialized():
            with suppress(CudaError):  # After a fault or a fork there is nothing left to give back.
                self.backend.call(driver.cuGraphExecDestroy, self.handle)

    def launch(self, stream: int) -> bool:
        current = capture = 0
        if stream:  # A graph cannot be launched into a capture.
            hot.capture_status(stream, cython.cast(cython.size_t, cython.address(capture)), 0, 0)
            if capture:
                return False
        hot.get_context(cython.cast(cython.size_t, cython.address(current)), 0, 0, 0)
        if current != self.backend.context:
            self.backend.run(hot.launch_graph, "launching a pipeline", self.handle, stream)
            return True
        with cython.nogil:  # A launch disturbs no capture, so it needs no change of mode.
            status = hot.launch_graph(self.handle, stream, 0, 0)
        if status:
            raise _error(status, "launching a pipeline")
        return True
