"""What a target's runtime provides."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from icffi.runtime.graph import Graph

# Each target's DLPack device type.
KINDS = {"cpu": 1, "cuda": 2, "hip": 10}
TARGETS = {kind: target for target, kind in KINDS.items()}


class Properties(NamedTuple):
    name: str
    capability: tuple[int, int]
    sm_count: int
    memory: int
    l2_bytes: int


class Backend(Protocol):
    """One device. Addresses, streams and events are plain integers; stream 0 is the default one."""

    # False where memory is the host's own and work has ended when its call returns: nothing is then pinned,
    # cached or captured.
    is_asynchronous: bool

    def properties(self) -> Properties: ...
    def free_memory(self) -> int: ...
    def used_memory(self) -> int:
        """The bytes that `allocate` has handed out and not yet got back."""

    def make_current(self) -> int:
        """Returns what `restore` takes."""

    def restore(self, previous: int) -> None: ...
    def synchronize(self) -> None: ...

    def allocate(self, nbytes: int, stream: int) -> int:
        """Returns 0 when memory has run out."""

    def free(self, address: int, stream: int) -> None: ...
    def allocate_pinned(self, nbytes: int) -> int: ...
    def free_pinned(self, address: int) -> None: ...
    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None: ...
    def set_words(self, address: int, value: int, width: int, count: int, stream: int) -> None: ...

    def create_stream(self, priority: int) -> int: ...
    def destroy_stream(self, stream: int) -> None: ...
    def stream_id(self, stream: int) -> int:
        """Unlike a handle, never reused."""

    def is_capturing(self, stream: int) -> bool: ...
    def runs_work(self, stream: int) -> bool:
        """False while a capture keeps work on it from running."""

    def wait_for_stream(self, stream: int, timeout: float) -> bool:
        """Whether it became idle in time. Releases the GIL and yields to Ctrl-C."""

    def create_event(self, timing: bool) -> int: ...
    def destroy_event(self, event: int) -> None: ...
    def record(self, event: int, stream: int) -> None: ...
    def follow_event(self, stream: int, event: int) -> None: ...
    def follow_all_streams(self, stream: int, event: int) -> None:
        """Overwrites the event. This and the next do nothing with a driver from before CUDA 12.5."""

    def hold_back_all_streams(self, event: int) -> None: ...
    def wait_for_event(self, event: int, timeout: float) -> bool: ...
    def milliseconds_between(self, start: int, end: int) -> float: ...

    def rehearse(self, stream: int, enqueue: Callable[[int], None]) -> None:
        """Calls `enqueue` with a stream on which nothing runs."""

    def capture(self, stream: int, enqueue: Callable[[int], None]) -> Graph:
        """The same, and returns the work as a graph."""


class CapturingBackend(Backend, Protocol):
    """An asynchronous backend. Each stream here is one that is being captured."""

    def begin_capture(self, stream: int) -> None: ...
    def abandon_capture(self, stream: int) -> None: ...
    def has_captured_nothing(self, stream: int) -> bool: ...
    def capture_id(self, stream: int) -> int: ...
    def graph_lifetime(self, stream: int) -> Any:
        """An object whose `has_ended()` is true once the captured graph has been destroyed."""


class Runtime(Protocol):
    """The module that holds a target's backend."""

    def device_count(self) -> int: ...
    def current_device(self) -> int: ...
    def open_device(self, index: int) -> Backend: ...
    def device_of(self, address: int, nbytes: int) -> int:
        """The device that can reach this whole range, or -1."""


@cache
def has_driver() -> bool:
    """Whether an NVIDIA driver is installed, working or not. Does not start it."""
    if os.path.exists("/dev/nvidiactl"):  # Loading the library takes much longer.
        return True
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
