"""Refuses work on torch tensors while a torch tracer is recording, since it would not see that work."""

from __future__ import annotations

import sys
from typing import Any

from icffi.errors import StateError
from icffi.runtime.host_tensors import is_tensor


def is_making_fx_graph() -> bool:
    """Under make_fx or a non-strict torch.export. A custom op's implementation runs outside them."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return proxies is not None and proxies.get_proxy_mode() is not None


def refuse_torch_tracing() -> None:
    if sys.modules["torch"].jit.is_tracing():
        tracer, remedy = "torch.jit.trace", "use torch.export"
    elif is_making_fx_graph():
        tracer = "torch.export or make_fx"
        remedy = "make a plain call, of a library that icffi.interop.torch.register has had"
    else:
        return
    raise StateError(
        f"cannot be traced by {tracer}, which would leave the call out of the graph: {remedy}, or make the "
        "call inside a torch.library.custom_op"
    )


def refuse_if_traced(array: Any) -> None:
    if is_tensor(array):
        try:
            refuse_torch_tracing()
        except StateError as error:
            raise StateError(f"icffi's use of a tensor {error}") from None
