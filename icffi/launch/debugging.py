"""ICFFI_SYNC and ICFFI_TRACE. They are read when a kernel is first looked up, and cost nothing when off."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext

from icffi.abi.shared_object import SharedObject
from icffi.abi.signature import Signature
from icffi.errors import CudaError
from icffi.launch.call import Call
from icffi.runtime.backend import KINDS
from icffi.runtime.stream import device_state
from icffi.runtime.switches import is_on, traced_range


def watcher(library: SharedObject, signature: Signature) -> Callable[[Call, int], None] | None:
    waits = is_on("ICFFI_SYNC") and library.description.target == "cuda"
    named_range = traced_range(signature.name)
    if not waits and named_range is None:
        return None

    def launch(call: Call, handle: int) -> None:
        with named_range or nullcontext():
            call.enqueue_unwatched(handle)

    def launch_and_wait(call: Call, handle: int) -> None:
        stream = device_state(KINDS["cuda"], call.device).borrow(handle)
        if stream.is_capturing():
            launch(call, handle)
            return
        stream.synchronize()  # A fault in the work ahead of it is not this kernel's.
        launch(call, handle)
        try:
            stream.synchronize()
        except CudaError as error:
            message = (
                f"{signature.name} faulted on the device ({error.name}), which is fatal to the CUDA context"
            )
            raise CudaError(message, error.code, error.name) from None

    return launch_and_wait if waits else launch
