"""A few ops on DeviceArrays, CuPy arrays and NumPy arrays, beside each framework's own way."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cupy
import numpy as np
import torch

import icffi
from benchmarks.sizes import Sizes
from benchmarks.tensors import DEVICE, F16, F32, normal
from benchmarks.unseen.comparison import Way, compare, returns
from icffi import ops


class Sample(NamedTuple):
    op: str
    size: str
    tensors: tuple[torch.Tensor, ...]
    constants: tuple[Any, ...] = ()

    def call(self, function: Callable[..., Any], convert: Callable[[torch.Tensor], Any]) -> Way:
        return partial(function, *map(convert, self.tensors), *self.constants)

    def by_torch(self) -> Way:
        return self.call(torch_function(self.op), lambda tensor: tensor)

    def compare(self, kind: str, ours: Way, peers: dict[str, Way]) -> None:
        compare(f"ops on {kind}", f"{self.op} {self.size}", ours, peers, returns(self.by_torch()))


def samples(rows: int, columns: int, product_dtype: torch.dtype = F16) -> Iterator[Sample]:
    x, y = normal(rows, columns, dtype=F32), normal(rows, columns, dtype=F32)
    yield Sample("add", f"{rows}x{columns}", (x, y))
    yield Sample("sum", f"of rows {rows}x{columns}", (x,), (1,))
    yield Sample("softmax", f"{rows}x{columns}", (x,))
    m, n = rows // 32 * 16, columns // 32 * 16
    yield Sample(
        "matmul", f"{m}x{n}x{n}", (normal(m, n, dtype=product_dtype), normal(n, n, dtype=product_dtype))
    )


def torch_function(op: str) -> Callable[..., Any]:
    return partial(torch.softmax, dim=-1) if op == "softmax" else getattr(torch, op)


def _numpy_like_function(module: Any, op: str) -> Callable[..., Any]:
    def softmax(x: Any) -> Any:
        powers = module.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    return softmax if op == "softmax" else getattr(module, op)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def device_arrays(sizes: Sizes) -> None:
    for sample in samples(sizes.side(), sizes.side()):
        ours = sample.call(getattr(ops, sample.op), icffi.from_dlpack)
        sample.compare("DeviceArrays", ours, {"torch": sample.by_torch()})


def cupy_arrays(sizes: Sizes) -> None:
    for sample in samples(sizes.side(), sizes.side()):
        ours, peer = (
            sample.call(function, cupy.from_dlpack)
            for function in (getattr(ops, sample.op), _numpy_like_function(cupy, sample.op))
        )
        sample.compare("CuPy arrays", ours, {"CuPy": peer})


def numpy_arrays(sizes: Sizes) -> None:
    def through_torch(function: Callable[..., Any], *arguments: Any) -> np.ndarray:
        moved = [
            torch.from_numpy(each).to(DEVICE) if type(each) is np.ndarray else each for each in arguments
        ]
        return to_numpy(function(*moved))

    # NumPy has no BLAS for float16.
    for sample in samples(*[sizes.draw((32, 200), (1000, 2500)) for _ in range(2)], F32):
        peers = {
            "NumPy, on the host": sample.call(_numpy_like_function(np, sample.op), to_numpy),
            "torch": sample.call(partial(through_torch, torch_function(sample.op)), to_numpy),
        }
        sample.compare("NumPy arrays", sample.call(getattr(ops, sample.op), to_numpy), peers)


PARTS = [device_arrays, cupy_arrays, numpy_arrays]
