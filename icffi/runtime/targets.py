"""Which target is the default, and each one's runtime."""

import os
import warnings
from functools import cache
from typing import Any

from icffi.errors import ArgumentValueError, StateError
from icffi.runtime.backend import KINDS, Runtime, has_driver


@cache
def runtime_of(kind: int) -> Runtime:
    module: Any
    if kind == KINDS["cuda"]:
        from icffi.runtime import cuda as module
    elif kind == KINDS["cpu"]:
        from icffi.runtime import cpu as module
    else:
        raise StateError(
            "the hip target has no runtime of its own: pass ROCm arrays that are all on one stream, such as "
            "torch's, and no host arrays"
        )
    runtime: Runtime = module
    return runtime


def driver_version() -> int:
    """The newest CUDA that the driver supports, such as 13000."""
    from icffi.runtime import cuda

    return cuda.driver_version()


@cache
def _machine_target() -> str:
    if has_driver():
        return "cuda"
    warnings.warn(
        "there is no NVIDIA driver, so icffi runs kernels on the CPU; set ICFFI_TARGET=cpu to choose that",
        RuntimeWarning,
        stacklevel=5,  # the caller of icffi.load
    )
    return "cpu"


def running_target(target: str | None = None, configured: str | None = None) -> str:
    """The target for whatever runs: the caller's, ICFFI_TARGET, an icffi.toml's, or else the machine's."""
    chosen = target or os.environ.get("ICFFI_TARGET") or configured or _machine_target()
    if chosen not in KINDS:
        source = "target" if target else "ICFFI_TARGET"
        raise ArgumentValueError(f"{source} must be one of {', '.join(KINDS)}, got {chosen!r}")
    return chosen
