"""Refuses other libraries' work on a pipeline's arrays inside its block. It would run once, before any of the
recorded calls, and never again."""

from __future__ import annotations

import sys
import zlib
from typing import Any, cast

import numpy as np

from icffi.errors import StateError
from icffi.runtime import host_claims
from icffi.runtime.backend import CapturingBackend
from icffi.runtime.stream import DeviceState, Stream
from icffi.runtime.touches import Bounds, Touch
from icffi.runtime.work import Use

_REMEDY = "It would run once, now, and not when the pipeline runs: move it out of the block, or use icffi.ops"


def _overlap(one: Bounds, other: Bounds) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _checksum(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def _refusal(what: str, label: str) -> StateError:
    return StateError(f"{label} is also used by {what} inside the Pipeline's block. {_REMEDY}")


class BlockWatch:
    """torch's operations are seen through a dispatch mode, CuPy's by capturing its stream, and NumPy's writes
    by a checksum."""

    def __init__(self) -> None:
        self.used: dict[Bounds, str] = {}  # with a label for each
        self.written: dict[Bounds, str] = {}
        self.checksums: dict[Bounds, tuple[Use, int]] = {}
        self.copied: list[Bounds] = []  # host arrays whose values went into a call's arguments
        self.touches: list[Touch] = []
        self.read_constants: list[Touch] = []
        self.cupy_trap: CuPyTrap | None = None
        self.torch_mode: Any = None
        if "torch" in sys.modules:
            from icffi.runtime.torch_watch import start_watching

            self.torch_mode = start_watching()

    def note_work(self, uses: list[Use], state: DeviceState) -> None:
        if self.cupy_trap is not None:
            self.cupy_trap.check()
        for use in sorted(uses, key=lambda use: not use.reads):
            bounds = use.address, use.address + use.nbytes
            self._check_touches(use, bounds)
            self.used.setdefault(bounds, use.label)
            if use.writes:
                self.written.setdefault(bounds, use.label)
                if any(_overlap(bounds, each) for each in self.copied):
                    raise StateError(
                        f"{use.label} is written at each run, but a call inside the Pipeline's block has "
                        "taken "
                        "its values once, as a HostIn: pass it as an In"
                    )
            if use.host is not None and bounds not in self.checksums:
                host_claims.deliver_overlapping(*bounds)
                self.checksums[bounds] = use, _checksum(use.host)
            if self.cupy_trap is None and state.is_asynchronous and use.is_shared_with_cupy():
                self.cupy_trap = CuPyTrap(state)

    def _check_touches(self, use: Use, bounds: Bounds) -> None:
        """A constant is the same at each run, unless the pipeline reads it and then writes it."""
        for touch in self.touches[:]:
            if _overlap(bounds, touch.bounds):
                if not touch.is_constant:
                    raise _refusal(touch.operation, use.label)
                if use.reads:
                    self.read_constants.append(touch)
                if use.reads or bounds == touch.bounds:
                    self.touches = [each for each in self.touches if each is not touch]
        for touch in self.read_constants if use.writes else ():
            if _overlap(bounds, touch.bounds):
                raise _refusal(touch.operation, use.label)

    def refuse_operation(self, operation: str, bounds: Bounds) -> None:
        for used, label in self.used.items():
            if _overlap(bounds, used):
                raise _refusal(operation, label)

    def refuse_early_read(self, low: int, high: int) -> None:
        for written, label in self.written.items():
            if _overlap((low, high), written):
                raise StateError(
                    f"a host array is read now, inside the Pipeline's block, but {label} writes it only when "
                    "the pipeline runs: record array.copy_from(host), or pass it as an In"
                )

    def close(self, checks: bool) -> None:
        if self.torch_mode is not None:
            self.torch_mode.__exit__(None, None, None)
        try:
            if checks and self.cupy_trap is not None:
                self.cupy_trap.check()
        finally:
            if self.cupy_trap is not None:
                self.cupy_trap.close()
        for use, checksum in self.checksums.values() if checks else ():
            use.check_host_unchanged()  # Else its memory may be gone.
            if _checksum(use.host) != checksum:
                raise _refusal("a write on the host", use.label)


_idle_traps: dict[DeviceState, list[Stream]] = {}  # CuPy's pool keeps freed memory for each stream.


class CuPyTrap:
    """Makes a capturing stream CuPy's current one, so that its work is seen and does not run.

    A wait for the whole device fails meanwhile, in any thread. So only a pipeline with CuPy's arrays has one.
    """

    def __init__(self, state: DeviceState) -> None:
        idle = _idle_traps.setdefault(state, [])
        self.stream = idle.pop() if idle else Stream(device=state)
        self.backend = cast(CapturingBackend, state.backend)
        cuda = sys.modules["cupy"].cuda
        if hasattr(cuda.Stream, "from_external"):
            self.current = cuda.Stream.from_external(self.stream)
        else:  # before CuPy 14
            self.current = cuda.ExternalStream(self.stream.handle, state.index)
        self.current.__enter__()
        self.backend.begin_capture(self.stream.handle)

    def check(self) -> None:
        if sys.modules["cupy"].cuda.get_current_stream() is not self.current:
            raise StateError(
                "CuPy's current stream was changed inside the Pipeline's block, which hides its work: "
                "choose a "
                "branch with icffi's streams or stream="
            )
        if not self.backend.has_captured_nothing(self.stream.handle):
            raise StateError(
                f"CuPy queued work inside the Pipeline's block, or a thread waited for the device. {_REMEDY}"
            )

    def close(self) -> None:
        self.backend.abandon_capture(self.stream.handle)
        self.current.__exit__(None, None, None)
        _idle_traps[self.stream.state].append(self.stream)
