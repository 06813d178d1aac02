# cython: annotation_typing=False, infer_types=True
"""Streams, the state that icffi keeps for each device, and the `with` blocks that choose among them."""

from __future__ import annotations

import math
import numbers
import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.contextvars import get_value
from cython.cimports.icffi.runtime.current_streams import capturing_stream
from cython.cimports.icffi.runtime.host_claims import deliver_ended
from cython.cimports.icffi.runtime.process import Py_IsInitialized
from cython.cimports.libc.stdlib import getenv
from cython.cimports.libc.string import strcmp

from icffi.errors import ArgumentTypeError, ArgumentValueError, StateError, WaitTimeoutError
from icffi.runtime.backend import KINDS, TARGETS, Backend
from icffi.runtime.faults import cuda_error
from icffi.runtime.switches import is_under_compute_sanitizer
from icffi.runtime.targets import running_target, runtime_of

if TYPE_CHECKING:
    from icffi.runtime.device import Device
    from icffi.runtime.event import Event

_scope: ContextVar[Scope | None] = ContextVar("icffi_scope")
_states: dict[int, DeviceState] = {}
_last_state: DeviceState | None = None
_with_spare: set[weakref.ref[Stream]] = set()  # A WeakSet cannot be listed while another thread adds to it.
_target_text: bytes | None = None
# initcheck would take what a recycled block last held for its new contents.
_largest_spare = 0 if is_under_compute_sanitizer() else 1 << 20
_target_kind = 0


class DeviceState:
    """A device's backend and its standing streams."""

    def __init__(self, kind: int, index: int) -> None:
        self.backend: Backend = runtime_of(kind).open_device(index)
        self.kind = kind
        self.index = index
        self.is_asynchronous = self.backend.is_asynchronous
        self.is_only_device = runtime_of(kind).device_count() == 1
        self.side_streams: dict[str, Stream] = {}
        self.borrowed: dict[int, Stream] = {}
        self.default_stream = wrap(self, 0)

    def __str__(self) -> str:
        return f"{TARGETS[self.kind]}:{self.index}"

    def side_stream(self, purpose: str) -> Stream:
        """A private stream, so that housekeeping never waits behind the user's kernels or holds them up."""
        if purpose not in self.side_streams:
            self.side_streams.setdefault(purpose, Stream(device=self))
        return self.side_streams[purpose]

    def borrow(self, handle: int) -> Stream:
        """A Stream for a handle that someone else owns."""
        if not handle:
            return self.default_stream
        if self.backend.is_capturing(handle):  # Asking for its id would invalidate the capture.
            return wrap(self, handle)
        key = self.backend.stream_id(handle)
        stream = self.borrowed.get(key)
        if stream is None or stream.handle != handle:
            if len(self.borrowed) >= 64:
                self.borrowed.clear()
            stream = self.borrowed[key] = wrap(self, handle)
        return stream


class Stream:
    """A queue of device work that does not wait for the default stream. Calls inside `with stream:` use it.

    A lower `priority` runs first; 0 is the default and the least urgent.
    """

    def __init__(self, priority: int = 0, *, device: Any = None, target: str | None = None) -> None:
        if not isinstance(priority, int) or abs(priority) >= 1 << 31:
            raise ArgumentTypeError(f"priority takes a small integer, such as -1, got {priority!r}")
        self.state: DeviceState = pick_stream(None, device, target).state
        self.priority = priority
        self.handle: int = self.state.backend.create_stream(priority)
        self.is_owned = True
        # Someone else's stream may be destroyed at any time, so its event is recorded at each use. A durable
        # one's is recorded only when another stream has to wait.
        self.is_durable = True
        self.event: int | None = None
        self.spare: dict[int, list[int]] | None = None
        self.spare_bytes = 0

    def __del__(self) -> None:
        if self.state is None or not Py_IsInitialized():
            return
        self.free_spare()
        if self.event is not None:
            self.state.backend.destroy_event(self.event)
        if self.is_owned:
            self.state.backend.destroy_stream(self.handle)

    def __repr__(self) -> str:
        return f"<icffi.Stream {hex(self.handle) if self.handle else 'default'} on {self.state}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("a Stream belongs to its process, and cannot be pickled or copied")

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __enter__(self) -> Stream:
        enter_scope(self, self.state, self, None, None)
        return self

    def __exit__(self, *exception: object) -> None:
        leave_scope(self)

    @property
    def device(self) -> Device:
        from icffi.runtime.device import Device

        return Device(self.state.index, target=TARGETS[self.state.kind])

    def wait(self, other: Any) -> None:
        """Later work on this stream waits for an Event, or for what is now queued on another stream."""
        from icffi.runtime.event import Event

        if not isinstance(other, Event):
            event = Event(timing=False)
            event.record(other if isinstance(other, Stream) else self.state.borrow(handle_of(other)))
            other = event
        other.hold_back(self)

    def record(self) -> Event:
        """A new Event at the end of what is now queued."""
        from icffi.runtime.event import Event

        return Event().record(self)

    def query(self) -> bool:
        """Whether all queued work has ended."""
        has_ended = self.state.backend.wait_for_stream(self.handle, 0)
        if has_ended:
            deliver_ended()
        return has_ended

    def synchronize(self, timeout: float | None = None) -> None:
        """Blocks the host until all queued work has ended."""
        if not self.state.backend.wait_for_stream(self.handle, seconds_allowed(timeout)):
            raise WaitTimeoutError(f"{self} was still busy after {timeout} s")
        deliver_ended()

    def is_capturing(self) -> bool:
        return self.handle != 0 and self.state.backend.is_capturing(self.handle)

    def or_capturing(self) -> Stream:
        """Where work for this stream goes. Inside torch's or CuPy's capture, it must join the graph."""
        handle = capturing_stream(self.state.index) if self.state.is_asynchronous else 0
        return self if not handle or self.is_capturing() else wrap(self.state, handle)

    def mark(self) -> None:
        if self.event is None:
            event = self.state.backend.create_event(False)
            if self.event is None:
                self.event = event
            else:  # Another thread was quicker.
                self.state.backend.destroy_event(event)
        self.state.backend.record(self.event, self.handle)

    def follow(self, other: Stream) -> None:
        """Waits for what is now queued on a stream that is known to exist."""
        # Waiting for outside work invalidates a capture; whoever replays the graph orders it.
        if not self.is_capturing() or other.is_capturing():
            other.mark()
            assert other.event is not None
            self.state.backend.follow_event(self.handle, other.event)

    def follow_last_use(self, other: Stream) -> None:
        if other is not self:
            if other.is_durable:
                other.mark()
            if other.event is not None:
                self.state.backend.follow_event(self.handle, other.event)

    def take_spare(self, nbytes: int) -> int:
        """A block that was freed on this stream, or 0. The driver's pool takes microseconds."""
        blocks = None if self.spare is None else self.spare.get(nbytes)
        if not blocks:
            return 0
        self.spare_bytes -= nbytes + 512
        return blocks.pop()

    def recycle(self, address: int, nbytes: int) -> None:
        backend = self.state.backend  # A free must not become part of a capture.
        if not self.state.is_asynchronous or (nbytes > _largest_spare and backend.runs_work(self.handle)):
            backend.free(address, self.handle)
            return
        if self.spare is None:
            self.spare = {}
            _with_spare.add(weakref.ref(self, _with_spare.discard))
        blocks = self.spare.get(nbytes)
        if blocks is None:
            blocks = self.spare[nbytes] = []
        blocks.append(address)
        self.spare_bytes += nbytes + 512
        if self.spare_bytes > 8 << 20 and backend.runs_work(self.handle):
            self.free_spare()

    def free_spare(self) -> None:
        if self.spare:
            spare, self.spare, self.spare_bytes = self.spare, {}, 0
            for blocks in spare.values():
                for address in blocks:
                    self.state.backend.free(address, self.handle)


def wrap(state: DeviceState, handle: int) -> Stream:
    stream = Stream.__new__(Stream)
    stream.state = state
    stream.handle = handle
    stream.is_durable = handle == 0
    return stream


def free_all_spare() -> None:
    for reference in list(_with_spare):
        if (stream := reference()) is not None:
            stream.free_spare()


def seconds_allowed(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, float | numbers.Real):
        raise ArgumentTypeError(f"timeout takes a number of seconds or None, got {timeout!r}")
    if math.isnan(timeout):
        raise ArgumentValueError("timeout takes a number of seconds or None, got NaN")
    return float(timeout)


class Scope:
    """What the enclosing `with` blocks have chosen, in this thread or task."""

    def __init__(
        self, owner: object, state: DeviceState | None, stream: Stream | None, pipeline: Any, saved: Any
    ) -> None:
        parent = current_scope()
        if parent is not None:
            if stream is None and (state is None or state is parent.state):
                stream = parent.stream
            state = state or parent.state
        self.owner = owner
        self.parent: Scope | None = parent
        self.state: DeviceState | None = state
        self.stream: Stream | None = stream
        self.pipeline: Any = pipeline  # None again once its block has ended
        self.saved = saved

    def recorder(self) -> Any:
        """The innermost Pipeline that is still recording. A task's scope may outlast the block."""
        scope: Scope | None = self
        while scope is not None and scope.pipeline is None:
            scope = scope.parent
        return None if scope is None else scope.pipeline


def current_scope() -> Scope | None:
    return cython.cast(Scope, get_value(_scope))


def recorder() -> Any:
    """The Pipeline whose `with` block this is, or None."""
    scope = current_scope()
    return None if scope is None else scope.recorder()


def enter_scope(
    owner: object, state: DeviceState | None, stream: Stream | None, pipeline: Any, saved: Any
) -> None:
    _scope.set(Scope(owner, state, stream, pipeline, saved))


def leave_scope(owner: object) -> Any:
    """Returns what enter_scope saved."""
    scope = current_scope()
    if scope is None or scope.owner is not owner:
        raise StateError(
            f"the `with` block of {owner} must end in its own thread, after the blocks inside it"
        )
    _scope.set(scope.parent)
    scope.pipeline = None
    return scope.saved


def device_state(kind: int, index: int = -1) -> DeviceState:
    """A negative index means the current device."""
    global _last_state
    state = _last_state
    if state is not None and state.kind == kind and state.is_only_device and index <= 0:
        return state
    if index < 0:
        index = runtime_of(kind).current_device()
    key = index * 16 + kind
    state = _states.get(key)
    if state is None:
        count = runtime_of(kind).device_count()
        if not count:
            raise cuda_error("there is no GPU", 100, "CUDA_ERROR_NO_DEVICE")
        if index >= count:
            raise ArgumentValueError(f"there is no {TARGETS[kind]} device {index}: there are {count}")
        state = _states.setdefault(key, DeviceState(kind, index))
    _last_state = state
    return state


def default_kind() -> int:
    """Read at each call, without the cost of os.environ."""
    global _target_text, _target_kind
    text = getenv(b"ICFFI_TARGET")
    if not text:
        text = b""
    if _target_text is None or strcmp(text, _target_text):
        _target_kind = KINDS[running_target()]
        _target_text = text
    return _target_kind


def pick_stream(stream: Any, device: Any = None, target: str | None = None) -> Stream:
    """The stream for work that has only these hints: the one given, else the enclosing one, else the
    default."""
    scope = current_scope()
    own = stream if isinstance(stream, Stream) else None
    state = own.state if own is not None else None if scope is None else scope.state
    if device is not None and not isinstance(device, int):
        named = device if type(device) is DeviceState else getattr(device, "state", None)
        if type(named) is not DeviceState:
            raise ArgumentTypeError(f"device takes an index or an icffi.Device, got {device!r}")
        state = named
    elif state is None or device is not None or target is not None:
        kind = KINDS[running_target(target)] if target else default_kind() if state is None else state.kind
        if device is not None and device < 0:
            raise ArgumentValueError(f"a device index cannot be negative, got {device}")
        if state is None or state.kind != kind or device is not None:
            state = device_state(kind, -1 if device is None else device)
    if own is not None:
        if own.state is not state:
            raise ArgumentValueError(f"the stream is on {own.state}, but the work is for {state}")
        return own
    if stream is not None:
        return state.borrow(handle_of(stream))
    if scope is not None and scope.stream is not None and scope.state is state:
        return scope.stream
    return state.default_stream


def current_stream() -> Stream:
    """The stream of the enclosing `with` block, or else the current device's default stream."""
    return pick_stream(None)


def handle_of(stream: Any) -> int:
    """The handle of anything that is accepted as a stream."""
    if isinstance(stream, int) and not isinstance(stream, bool):
        handle = stream
    elif hasattr(stream, "cuda_stream"):  # torch; quicker than its __cuda_stream__
        handle = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    elif hasattr(stream, "ptr") and hasattr(stream, "wait_event"):  # CuPy before 14
        handle = stream.ptr
    elif isinstance(stream, numbers.Integral) and not isinstance(stream, bool):
        handle = int(stream)
    else:
        raise ArgumentTypeError(
            "stream takes an icffi, torch, CuPy or cuda.core stream or an integer handle, "
            f"got {type(stream).__name__}"
        )
    # 1 and 2 are CUDA's legacy and per-thread streams; any other handle is an address.
    if handle < 0 or 2 < handle < 4096 or handle >> 63:
        raise ArgumentValueError(f"stream={handle} is not a stream's handle")
    return 0 if handle == 1 else cython.cast(cython.size_t, handle)
