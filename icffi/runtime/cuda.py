# cython: annotation_typing=False, infer_types=True
"""The cuda target's backend, on cuda.bindings. Calls on the launch path go through its function pointers."""

from __future__ import annotations

import atexit
import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import cython
from cuda.bindings import driver
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.icffi.abi.c_types import Address
from cython.cimports.icffi.runtime.driver_queries import (
    DriverFunction,
    current_context,
    is_capturing,
    is_forked,
    note_started,
    refuse_after_fork,
)
from cython.cimports.icffi.runtime.process import Py_IsInitialized, seconds
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.posix.unistd import usleep

from icffi.errors import CudaError
from icffi.runtime.backend import Properties, has_driver
from icffi.runtime.faults import cuda_error
from icffi.runtime.graph import Graph
from icffi.runtime.switches import is_under_compute_sanitizer

if TYPE_CHECKING:
    from cython.cimports.icffi.runtime.cuda import Entered, EnteredPointer, hot

_OUT_OF_MEMORY = 2
_NOT_INITIALIZED = 3
_NO_DEVICE = 100
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_FILLS = {1: driver.cuMemsetD8Async, 2: driver.cuMemsetD16Async, 4: driver.cuMemsetD32Async}


def _error(status: int, what: str) -> CudaError:
    refuse_after_fork()
    result = driver.CUresult(status)
    text = driver.cuGetErrorString(result)[1] or b"unknown error"
    return cuda_error(f"{what} failed: {text.decode()}", status, result.name)


def _checked(function: Callable[..., Any], *arguments: Any) -> Any:
    refuse_after_fork()
    status, *results = function(*arguments)
    if status:
        raise _error(int(status), function.__name__)
    return results[0] if results else None


def find(name: str) -> DriverFunction:
    legacy_default_stream = 1
    address = int(_checked(driver.cuGetProcAddress, name.encode(), 12000, legacy_default_stream))
    if not address:
        raise CudaError(f"the NVIDIA driver has no {name}: icffi needs one for CUDA 12.0 or later")
    return cython.cast(DriverFunction, cython.cast(cython.size_t, address))


def driver_version() -> int:
    try:
        return int(_checked(driver.cuDriverGetVersion))
    except RuntimeError as error:  # cuda.bindings could not load the library
        raise cuda_error(f"the NVIDIA driver is missing or broken: {error}", 35, "no driver") from error


@cache
def device_count() -> int:
    if not has_driver():
        return 0
    note_started()
    driver_version()
    if int(driver.cuInit(0)[0]) == _NO_DEVICE:
        return 0
    _checked(driver.cuInit, 0)
    hot.push_context = find("cuCtxPushCurrent")
    hot.pop_context = find("cuCtxPopCurrent")
    hot.exchange_capture_mode = find("cuThreadExchangeStreamCaptureMode")
    hot.synchronize = find("cuCtxSynchronize")
    hot.allocate = find("cuMemAllocFromPoolAsync")
    hot.free = find("cuMemFreeAsync")
    hot.allocate_pinned = find("cuMemHostAlloc")
    hot.free_pinned = find("cuMemFreeHost")
    hot.copy = find("cuMemcpyAsync")
    hot.create_stream = find("cuStreamCreateWithPriority")
    hot.destroy_stream = find("cuStreamDestroy")
    hot.query_stream = find("cuStreamQuery")
    hot.stream_id = find("cuStreamGetId")
    hot.capture_status = find("cuStreamIsCapturing")
    hot.create_event = find("cuEventCreate")
    hot.destroy_event = find("cuEventDestroy")
    hot.record = find("cuEventRecord")
    hot.follow_event = find("cuStreamWaitEvent")
    hot.query_event = find("cuEventQuery")
    hot.wait_for_event = find("cuEventSynchronize")
    hot.launch_graph = find("cuGraphLaunch")
    hot.destroy_graph = find("cuGraphExecDestroy")
    return int(_checked(driver.cuDeviceGetCount))


def current_device() -> int:
    if device_count() < 2:
        return 0
    refuse_after_fork()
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
        self.pool = int(self.call(driver.cuMemPoolCreate, properties))
        option = driver.CUmemPool_attribute
        # Keep enough that a loop need not map its memory again, and little enough to share the card.
        kept = driver.cuuint64_t(self.memory // 16)
        self.call(driver.cuMemPoolSetAttribute, self.pool, option.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept)
        # Otherwise an allocation may make its stream wait for another one.
        waits = option.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES
        self.call(driver.cuMemPoolSetAttribute, self.pool, waits, 0)
        self.idle_event = self.create_event(False)
        if is_under_compute_sanitizer():
            atexit.register(self.let_sanitizer_report)

    def let_sanitizer_report(self) -> None:
        """racecheck reads its records at the driver's own waits, and icffi's waits only poll."""
        with suppress(CudaError):  # After a fault or a fork there is nothing to wait for.
            self.synchronize()

    def enter(self, entered: EnteredPointer) -> None:
        """Makes the primary context current, in the mode that leaves other captures alone."""
        entered.pushed = current_context() != self.context and not hot.push_context(self.context, 0, 0, 0, 0)
        entered.capture_mode = 2
        mode = cython.cast(cython.size_t, cython.address(entered.capture_mode))
        hot.exchange_capture_mode(mode, 0, 0, 0, 0)

    def leave(self, entered: EnteredPointer) -> None:
        popped = 0
        mode = cython.cast(cython.size_t, cython.address(entered.capture_mode))
        hot.exchange_capture_mode(mode, 0, 0, 0, 0)
        if entered.pushed:
            hot.pop_context(cython.cast(cython.size_t, cython.address(popped)), 0, 0, 0, 0)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Any function of cuda.bindings.driver, on this device. Returns its first result."""
        refuse_after_fork()
        entered = cython.declare(Entered)
        self.enter(cython.address(entered))
        try:
            return _checked(function, *arguments)
        finally:
            self.leave(cython.address(entered))

    def attempt(self, function: DriverFunction, a: int, b: int, c: int, d: int) -> int:
        """Returns the status. A destructor ignores it: after a fault or a fork there is nothing to give
        back."""
        if is_forked():
            return _NOT_INITIALIZED
        entered = cython.declare(Entered)
        with cython.nogil:
            self.enter(cython.address(entered))
            status = function(a, b, c, d, 0)
            self.leave(cython.address(entered))
        return cython.cast(cython.int, status)

    def run(self, function: DriverFunction, what: str, a: int, b: int, c: int = 0, d: int = 0) -> int:
        if status := self.attempt(function, a, b, c, d):
            raise _error(status, what)
        return 0

    def make(self, function: DriverFunction, what: str, a: int, b: int = 0, c: int = 0) -> int:
        """For a function whose first parameter receives a new handle or address. 0 if memory has run out."""
        made = 0
        status = self.attempt(function, cython.cast(cython.size_t, cython.address(made)), a, b, c)
        if status and (status != _OUT_OF_MEMORY or function not in (hot.allocate, hot.allocate_pinned)):
            raise _error(status, what)
        return 0 if status else made

    def wait(self, query: DriverFunction, handle: int, timeout: float) -> bool:
        """Polls, since the driver's own waits have no timeout and ignore Ctrl-C."""
        refuse_after_fork()
        entered = cython.declare(Entered)
        not_ready = 600
        started = seconds()
        while True:
            with cython.nogil:
                self.enter(cython.address(entered))
                status = query(handle, 0, 0, 0, 0)
                waited = seconds() - started
                # Spin at first, for latency. Later naps add at most a hundredth to the wait.
                while status == not_ready and waited < timeout and waited < 0.01:
                    status = query(handle, 0, 0, 0, 0)
                    waited = seconds() - started
                if not status and timeout > 0:  # Only a real wait prints what kernels gave to printf.
                    hot.wait_for_event(self.idle_event, 0, 0, 0, 0)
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
        refuse_after_fork()
        with self.capture_lock:  # It would invalidate another thread's capture, in any mode.
            self.run(hot.synchronize, "waiting for the device", 0, 0)

    def allocate(self, nbytes: int, stream: int) -> int:
        address = 0
        if nbytes <= self.memory:  # The pool would take the whole card before it gave up.
            address = self.make(hot.allocate, "allocating", nbytes, self.pool, stream)
        if not address:  # What it has taken in vain would be missing for others, and from the error's figure.
            self.call(driver.cuMemPoolTrimTo, self.pool, 0)
            self.call(driver.cuDeviceGraphMemTrim, self.device)  # A pipeline's Scratch outlives the pipeline.
        return address

    def allocate_pinned(self, nbytes: int) -> int:
        everywhere = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
        return self.make(hot.allocate_pinned, "allocating pinned memory", nbytes, everywhere)

    def free(self, address: int, stream: int) -> None:
        self.attempt(hot.free, address, stream, 0, 0)

    def free_pinned(self, address: int) -> None:
        if not is_forked():  # The lock's holder may not exist here.
            with self.capture_lock:  # It waits for the whole device.
                self.attempt(hot.free_pinned, address, 0, 0, 0)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self.run(hot.copy, "a copy", destination, source, nbytes, stream)

    def set_words(self, address: int, value: int, width: int, count: int, stream: int) -> None:
        self.call(_FILLS[width], address, value, count, stream)

    def create_stream(self, priority: int) -> int:
        non_blocking = 1
        return self.make(hot.create_stream, "making a stream", non_blocking, priority % 2**32)

    def destroy_stream(self, stream: int) -> None:
        self.attempt(hot.destroy_stream, stream, 0, 0, 0)

    def stream_id(self, stream: int) -> int:
        answer = cython.declare(cython.size_t, 0)
        self.run(
            hot.stream_id, "reading a stream", stream, cython.cast(cython.size_t, cython.address(answer))
        )
        return answer

    def is_capturing(self, stream: int) -> bool:
        return bool(is_capturing(stream))

    def runs_work(self, stream: int) -> bool:
        """Asking about the default stream fails while a blocking stream is being captured."""
        status = cython.declare(cython.int, 0)
        place = cython.cast(cython.size_t, cython.address(status))
        return not self.attempt(hot.capture_status, stream, place, 0, 0) and not status

    def wait_for_stream(self, stream: int, timeout: float) -> bool:
        return self.wait(hot.query_stream, stream, timeout)

    def create_event(self, timing: bool) -> int:
        no_timing = 2
        return self.make(hot.create_event, "making an event", 0 if timing else no_timing)

    def destroy_event(self, event: int) -> None:
        self.attempt(hot.destroy_event, event, 0, 0, 0)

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
        refuse_after_fork()
        with self.capture_lock:
            was_collecting = gc.isenabled()
            gc.disable()  # Freeing a dead array may wait for the device, which would invalidate the capture.
            try:
                self.begin_capture(stream)
                enqueue(stream)
                return self.call(driver.cuStreamEndCapture, stream)
            except BaseException:
                self.abandon_capture(stream)
                raise
            finally:
                if was_collecting:
                    gc.enable()

    def begin_capture(self, stream: int) -> None:
        self.call(driver.cuStreamBeginCapture, stream, _RELAXED)

    def abandon_capture(self, stream: int) -> None:
        with suppress(CudaError):  # It may have been invalidated.
            self.call(driver.cuGraphDestroy, self.call(driver.cuStreamEndCapture, stream))

    def _capture_of(self, stream: int) -> tuple[int, Any]:
        """Its id, and its graph unless it has been invalidated."""
        refuse_after_fork()
        status, progress, capture, graph, *_ = driver.cuStreamGetCaptureInfo(stream)
        if status:
            raise _error(int(status), "reading a capture")
        is_active = progress == driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE
        return int(capture), graph if is_active else None

    def capture_id(self, stream: int) -> int:
        return self._capture_of(stream)[0]

    def has_captured_nothing(self, stream: int) -> bool:
        graph = self._capture_of(stream)[1]
        return graph is not None and not driver.cuGraphGetNodes(graph, 0)[2]

    def graph_lifetime(self, stream: int) -> GraphLifetime:
        graph = self._capture_of(stream)[1]
        if graph is None:
            raise cuda_error("the stream's capture has failed", 901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")
        lifetime = GraphLifetime()
        owned = self.call(
            driver.cuUserObjectCreate,
            cython.cast(cython.size_t, lifetime.flag),
            driver.CUhostFn(cython.cast(cython.size_t, cython.cast(Address, set_flag))),
            1,
            int(driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        )
        moves = int(driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        self.call(driver.cuGraphRetainUserObject, graph, owned, 1, moves)
        return lifetime


def set_flag(flag: Address) -> None:
    cython.cast(cython.p_int, flag)[0] = 1


class GraphLifetime:
    """The driver sets the flag, from its own thread, once a graph and all launches of it are gone."""

    def __init__(self) -> None:
        self.flag = cython.cast(cython.p_int, calloc(1, cython.sizeof(cython.int)))
        if not self.flag:
            raise MemoryError

    def __dealloc__(self) -> None:
        if self.flag and self.flag[0]:  # At exit the graph may outlive this.
            free(self.flag)

    def has_ended(self) -> bool:
        return bool(self.flag[0])


class CudaGraph(Graph):
    def __init__(self, backend: CudaBackend, handle: int) -> None:
        self.backend = backend
        self.handle = handle

    def __del__(self) -> None:
        if Py_IsInitialized():
            self.backend.attempt(hot.destroy_graph, self.handle, 0, 0, 0)

    def launch(self, stream: int) -> bool:
        refuse_after_fork()
        if is_capturing(stream):  # A graph cannot be launched into a capture.
            return False
        if current_context() != self.backend.context:
            self.backend.run(hot.launch_graph, "launching a pipeline", self.handle, stream)
            return True
        with cython.nogil:  # A launch disturbs no capture, so it needs no change of mode.
            status = hot.launch_graph(self.handle, stream, 0, 0, 0)
        if status:
            raise _error(status, "launching a pipeline")
        return True
