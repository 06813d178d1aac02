"""The benchmarks' inputs, and the check of their answers."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F

DEVICE = "cuda"
BF16, F16, F32, E4M3 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn


def normal(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, dtype=dtype)


def ints(values: Iterable[int]) -> torch.Tensor:
    return torch.tensor(list(values), device=DEVICE, dtype=torch.int32)


def paged(page: int, *arrays: torch.Tensor) -> list[torch.Tensor]:
    """Caches with shuffled pages, and their table."""
    batch, tokens = arrays[0].shape[:2]
    width = -(-tokens // page)
    table = torch.randperm(batch * width, device=DEVICE)
    caches = [
        F.pad(each, (0, 0, 0, 0, 0, -tokens % page)).view(batch * width, page, *each.shape[2:])
        for each in arrays
    ]
    return [*[each[table.argsort()] for each in caches], table.view(batch, width).int()]


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def check(ours: Any, wanted: Any, tolerance: float = 1e-2) -> None:
    """Each is a tensor or a tuple of them. NaN fails."""
    for one, other in zip(as_tuple(ours), as_tuple(wanted), strict=True):
        assert one.shape == other.shape, f"the shape is {tuple(one.shape)}, not {tuple(other.shape)}"
        error = torch.dist(one.float(), other.float()) / other.float().norm()
        assert error < tolerance, f"the relative error is {error}"
