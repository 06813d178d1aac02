"""ICFFI_SYNC and ICFFI_TRACE. They are read when a kernel is first looked up, and cost nothing when off."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from icffi.abi.description import Signature
from icffi.abi.shared_object import SharedObject
from icffi.errors import CudaError
from icffi.launch.call import Call
from icffi.runtime.backend import KINDS
from icffi.runtime.stream import device_state


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def watcher(library: SharedObject, signature: Signature) -> Callable[[Call, int], None] | None:
    waits = _is_on("ICFFI_SYNC") and library.description.target == "cuda"
    traces = _is_on("ICFFI_TRACE")
    if not waits and not traces:
        return None
    named_range: Any = nullcontext()
    if traces:
        import nvtx

        named_range = nvtx.annotate(signature.name, domain="icffi")

    def watch(call: Call, handle: int) -> None:
        with named_range:
            call.enqueue_unwatched(handle)
        if not waits:
            return
        stream = device_state(KINDS["cuda"], call.device).borrow(handle)
        try:
            if not stream.is_capturing():
                stream.synchronize()
        except CudaError as error:
            message = (
                f"{signature.name} faulted on the device ({error.name}), which is fatal to the CUDA context"
            )
            raise CudaError(message, error.code, error.name) from None

    return watch
