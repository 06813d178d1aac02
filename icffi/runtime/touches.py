"""What the watch on torch tells the watch on a pipeline's block."""

from typing import Any, NamedTuple

Bounds = tuple[int, int]  # an array's first address, and the one after its last


class Touch(NamedTuple):
    """A torch operation that has run on a tensor, before any recorded call used that."""

    operation: str
    bounds: Bounds
    tensor: Any  # keeps the address from being reused
    is_constant: bool  # The tensor was made from nothing, as by torch.zeros, and nothing has read it.
