"""What the environment asks for while debugging."""

import os
from contextlib import AbstractContextManager
from typing import Any


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def is_under_compute_sanitizer() -> bool:
    return "NV_SANITIZER_INJECTION_PORT_BASE" in os.environ


def traced_range(name: str) -> AbstractContextManager[Any] | None:
    """An NVTX range that can be entered again and again, or None unless ICFFI_TRACE is set."""
    if not is_on("ICFFI_TRACE"):
        return None
    import nvtx

    named: AbstractContextManager[Any] = nvtx.annotate(name, domain="icffi")
    return named
