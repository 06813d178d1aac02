# cython: annotation_typing=False, infer_types=True
"""What a DeviceArray from `from_dlpack` still owes to the array whose memory it shares."""

from __future__ import annotations

from typing import Any

from cython.cimports.icffi.runtime.host_claims import deliver_overlapping

from icffi.runtime.host_tensors import is_tensor
from icffi.runtime.torch_state import TorchState, state_for
from icffi.runtime.tracing import refuse_if_traced

_torch_states: list[TorchState] = []


class Source:
    def __init__(self, array: Any, host_bounds: tuple[int, int] | None) -> None:
        """`host_bounds` is for the cpu target, where a job may also stage that memory."""
        self.tensor, self.host_bounds = array if is_tensor(array) else None, host_bounds
        if self.tensor is not None:
            if not _torch_states:
                _torch_states.append(state_for(array))
            self.state = _torch_states[0]

    def note_use(self, writes: bool) -> int:
        """Just before work on the memory is queued."""
        if self.host_bounds is not None:
            deliver_overlapping(self.host_bounds[0], self.host_bounds[1])
        if self.tensor is not None:
            if self.state.may_be_tracing():
                refuse_if_traced(self.tensor)
            if writes:
                self.state.bump_version(self.tensor)
        return 0
