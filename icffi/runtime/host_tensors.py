"""What copies owe to a torch tensor on the host, which NumPy's view of it knows nothing of."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from icffi.errors import ArgumentValueError

if TYPE_CHECKING:
    from icffi.runtime.work import Use


def _is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def refuse_if_moved(use: Use) -> None:
    """Resizing a tensor in place frees its memory, whatever views of it are alive."""
    tensor, view = use.array, use.host
    if _is_tensor(tensor) and (
        tensor.data_ptr() != view.__array_interface__["data"][0]
        or tensor.shape != view.shape
        or tensor.is_contiguous() != view.flags.c_contiguous
    ):
        raise ArgumentValueError(
            f"{use.label} has moved or changed shape since it was passed: wait for a job before changing its "
            "tensors, and rebind a pipeline's to themselves"
        )


def mark_written(array: Any) -> None:
    """So that autograd notices if it had saved the old values."""
    if _is_tensor(array):
        sys.modules["torch"].autograd.graph.increment_version(array)
