"""ICFFI_SYNC and ICFFI_TRACE."""

import os
from contextlib import AbstractContextManager
from typing import Any


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def traced_range(name: str) -> AbstractContextManager[Any] | None:
    """An NVTX range that can be entered again and again, or None unless ICFFI_TRACE is set."""
    if not is_on("ICFFI_TRACE"):
        return None
    import nvtx

    named: AbstractContextManager[Any] = nvtx.annotate(name, domain="icffi")
    return named
