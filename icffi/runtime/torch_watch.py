"""Tells the recording pipeline's BlockWatch of each torch operation. Imported only once torch has been."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from icffi.runtime.stream import recorder
from icffi.runtime.touches import Bounds, Touch

_READ_NO_ELEMENT = {"device", "is_pinned", "is_same_size", "is_set_to", "record_stream"}


def _with_memory(values: Any) -> list[tuple[Any, Bounds]]:
    found = []
    for tensor in tree_leaves(values):
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and not tensor.is_nested:
            start = tensor.data_ptr() if tensor.numel() and torch._C._has_storage(tensor) else 0
            reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
            if start:
                found.append((tensor, (start, start + (reach + 1) * tensor.element_size())))
    return found


def _is_view(tensor: Any, inputs: list[tuple[Any, Bounds]]) -> bool:
    return any(tensor.untyped_storage() is each.untyped_storage() for each, _ in inputs)


class WatchingMode(TorchDispatchMode):
    """It has no state, since asyncio tasks that share a thread may leave their blocks in any order."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Else its first use imports Dynamo, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        pipeline, name = recorder(), func.__name__.partition(".")[0]
        tags = getattr(func, "tags", ())
        is_harmless = "empty" in name.split("_") or name in _READ_NO_ELEMENT or torch.Tag.inplace_view in tags
        if pipeline is None or is_harmless:
            return func(*args, **(kwargs or {}))
        watch, operation = pipeline.watch, f"torch's {name}"
        reads_only_shapes = name.endswith("_like") or name.startswith("new_")
        inputs = [] if reads_only_shapes else _with_memory((args, kwargs))
        may_be_view = getattr(func, "is_view", False)
        for _, bounds in [] if may_be_view else inputs:
            watch.refuse_operation(operation, bounds)
        result = func(*args, **(kwargs or {}))
        outputs = _with_memory(result)
        if may_be_view:  # reshape, contiguous and `to` copy only if they must.
            if all(_is_view(tensor, inputs) for tensor, _ in outputs):
                return result
            for _, bounds in inputs:
                watch.refuse_operation(operation, bounds)
        is_constant = not inputs and torch.Tag.nondeterministic_seeded not in tags
        watch.touches += [
            Touch(operation, bounds, tensor, is_constant) for tensor, bounds in inputs + outputs
        ]
        return result


def start_watching() -> Any:
    """Returns the mode, whose `__exit__` ends it."""
    return WatchingMode().__enter__()
