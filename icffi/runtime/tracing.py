"""Refuses work on torch tensors while a torch tracer is recording, since it would not see that work."""

from __future__ import annotations

import sys
from typing import Any

from icffi.errors import StateError
from icffi.runtime.host_tensors import is_tensor


def refuse_torch_tracing() -> None:
    """A custom op's implementation runs outside the tracer, and so passes."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if sys.modules["torch"].jit.is_tracing():
        tracer = "torch.jit.trace"
    elif proxies is not None and proxies.get_proxy_mode() is not None:
        tracer = "torch.export or make_fx"
    else:
        return
    raise StateError(
        f"cannot be traced by {tracer}, which would leave the call out of the graph: use torch.compile, or "
        "make the call inside a torch.library.custom_op"
    )


def refuse_if_traced(array: Any) -> None:
    if is_tensor(array):
        try:
            refuse_torch_tracing()
        except StateError as error:
            raise StateError(f"icffi's use of a tensor {error}") from None
