"""Devices."""

from __future__ import annotations

from icffi.runtime.backend import KINDS, TARGETS, has_driver
from icffi.runtime.host_claims import deliver_ended
from icffi.runtime.memory import release_postponed
from icffi.runtime.stream import DeviceState, enter_scope, free_all_spare, leave_scope, pick_stream
from icffi.runtime.targets import running_target, runtime_of


class Device:
    """One device; the current one by default. Inside `with device:` it is current, for CUDA as for icffi."""

    def __init__(self, index: int | None = None, *, target: str | None = None) -> None:
        self.state = pick_stream(None, index, target).state
        self.index = self.state.index
        self.target = TARGETS[self.state.kind]
        self.name, self.capability, self.sm_count, self.memory, self.l2_bytes = (
            self.state.backend.properties()
        )

    def __repr__(self) -> str:
        return f"<icffi.Device {self.state}: {self.name}, {self.memory / 2**30:.0f} GiB>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.state is self.state

    def __hash__(self) -> int:
        return hash(self.state)

    def __enter__(self) -> Device:
        enter_scope(self, self.state, None, None, self.state.backend.make_current())
        return self

    def __exit__(self, *exception: object) -> None:
        self.state.backend.restore(leave_scope(self))

    @property
    def free_memory(self) -> int:
        return self.state.backend.free_memory()

    @property
    def used_memory(self) -> int:
        """The bytes that this process's arrays and staging hold. Waits for the device."""
        release_postponed()
        free_all_spare()
        self.synchronize()
        return self.state.backend.used_memory()

    def synchronize(self) -> None:
        """Blocks until all work on this device has ended, whoever queued it."""
        _synchronize(self.state)


def device_count(target: str = "cuda") -> int:
    """The number of GPUs: 0 with no driver."""
    if target == "cuda" and not has_driver():
        return 0
    return runtime_of(KINDS[running_target(target)]).device_count()


def devices(target: str = "cuda") -> list[Device]:
    return [Device(index, target=target) for index in range(device_count(target))]


def synchronize() -> None:
    """Blocks until all work on the current device has ended."""
    _synchronize(pick_stream(None).state)


def _synchronize(state: DeviceState) -> None:
    state.backend.synchronize()
    deliver_ended()
    release_postponed()
