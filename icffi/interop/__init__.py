"""Kernels inside torch.compile and jax.jit. A submodule, and its framework, loads on first use."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from icffi.interop import jax, torch

__all__ = ["jax", "torch"]


def _find(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module 'icffi.interop' has no attribute {name!r}")
    return importlib.import_module(f"icffi.interop.{name}")


if not TYPE_CHECKING:  # A type checker would take any name for granted.
    __getattr__ = _find
