"""What copies owe to a torch tensor on the host, which NumPy's view of it knows nothing of."""

from __future__ import annotations

import sys
from typing import Any


def is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def has_moved(tensor: Any, view: Any) -> bool:
    """Resizing a tensor in place frees its memory, whatever views of it are alive."""
    return is_tensor(tensor) and (
        tensor.data_ptr() != view.__array_interface__["data"][0]
        or tensor.shape != view.shape
        or tensor.is_contiguous() != view.flags.c_contiguous
    )


def mark_written(array: Any) -> None:
    """So that autograd notices if it had saved the old values."""
    if is_tensor(array):
        sys.modules["torch"].autograd.graph.increment_version(array)
