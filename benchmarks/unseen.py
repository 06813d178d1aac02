"""Each op, and each way to call a kernel, at sizes drawn from a seed: python -m benchmarks.unseen

Nothing is tuned on these. Calls run back to back, so a small size measures the host and a large one the GPU.
"""

import os
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np
import torch
import torch.nn.functional as F

import icffi
from benchmarks import peers
from benchmarks.record import SEED_VARIABLE, record
from icffi import ops

BF16 = torch.bfloat16
Case = tuple[str, Callable[[], Any], Callable[[], Any]]  # a name, ours, and torch's or another peer's


def normal(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def memory_bound(rows: int, columns: int) -> Iterator[Case]:
    x, y, w = normal(rows, columns), normal(rows, columns).exp(), normal(columns)
    pairs = {
        **{name: (getattr(ops, name), getattr(torch, name), x, y) for name in ("add", "sub", "mul", "div")},
        **{
            name: (getattr(ops, name), getattr(F, name), x)
            for name in ("relu", "sigmoid", "tanh", "silu", "gelu")
        },
        "add a row": (ops.add, torch.add, x, w),
        "sum": (ops.sum, torch.sum, y),
        "max of rows": (ops.max, torch.amax, x, 1),
        "min of columns": (ops.min, torch.amin, x, 0),
        "softmax": (ops.softmax, partial(torch.softmax, dim=-1), x),
        "layer_norm": (ops.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), x, w, w),
        "rms_norm": (ops.rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), x, w),
        "transpose": (ops.transpose, lambda x: x.T.contiguous(), x),
        "contiguous": (ops.contiguous, torch.Tensor.contiguous, x[:, 1:]),
        "cast": (ops.cast, torch.Tensor.to, x, torch.float32),
    }
    for name, (ours, peer, *arguments) in pairs.items():
        yield f"{name} {rows}x{columns}", partial(ours, *arguments), partial(peer, *arguments)


def products(m: int, n: int, k: int) -> Iterator[Case]:
    m, n, k = (size // 16 * 16 for size in (m, n, k))
    for name, dtype, odd in ("bf16", BF16, 0), ("bf16, odd rows", BF16, 1), ("f32", torch.float32, 0):
        arrays = normal(m, k + odd, dtype=dtype), normal(k + odd, n + odd, dtype=dtype)
        yield f"matmul {name} {m}x{n}x{k}", partial(ops.matmul, *arrays), partial(torch.matmul, *arrays)
    (a, scale_a), (w, scale_w) = ops.quantize(normal(m, k), "row"), ops.quantize(normal(n, k), "row")
    arrays = a, w.T, scale_a, scale_w.T
    yield (
        f"scaled_matmul by rows {m}x{n}x{k}",
        partial(ops.scaled_matmul, *arrays),
        partial(torch._scaled_mm, *arrays, out_dtype=BF16),
    )


def convolutions(images: int, channels: int, side: int) -> Iterator[Case]:
    for layout in torch.channels_last, torch.contiguous_format:
        x, weight = (
            normal(*shape).to(memory_format=layout)
            for shape in [(images, channels, side, side), (channels, channels, 3, 3)]
        )
        arguments = x, weight, normal(channels), 1, 1
        yield (
            f"conv2d {tuple(x.shape)} {layout}",
            partial(ops.conv2d, *arguments),
            partial(F.conv2d, *arguments),
        )


def attention(batch: int, tokens: int) -> Iterator[Case]:
    for dim in 128, 96:
        arrays = [normal(batch, tokens, 12, dim) for _ in range(3)]
        peer = partial(
            F.scaled_dot_product_attention, *[each.transpose(1, 2) for each in arrays], is_causal=True
        )
        yield (
            f"attention b{batch} s{tokens} d{dim}",
            partial(ops.attention, *arrays, True),
            lambda peer=peer: peer().transpose(1, 2),
        )


def interfaces(n: int) -> Iterator[Case]:
    """out = a + b"""
    add, tvm = icffi.builtin.vector_add_f32, peers.tvm_add()
    a, b, out = tensors = [normal(n, dtype=torch.float32) for _ in range(3)]
    pointers = [icffi.DevicePointer(each.data_ptr(), n, "float32") for each in tensors]
    own, cupys = list(map(icffi.from_dlpack, tensors)), list(map(cupy.from_dlpack, tensors))
    calls = {
        "torch tensors": partial(add, *tensors),
        "keywords": partial(add, a=a, b=b, out=out, block=128),
        "DeviceArray": partial(add, *own),
        "CuPy arrays": partial(add, *cupys),
        "raw pointers": partial(add, *pointers),
        "a job": partial(add.submit, *own),
        "a bound kernel": add.bind(*own),
        "ops.add on DeviceArrays": partial(ops.add, *own[:2], out=own[2]),
        "ops.add on CuPy arrays": partial(ops.add, *cupys[:2], out=cupys[2]),
    }
    for name, call in calls.items():
        out.fill_(np.nan)
        yield (
            f"{name}, {n} floats",
            lambda call=call: (call(), out)[1],
            lambda: (tvm(a, b, tensors[2]), out)[1],
        )


def report(feature: str, peer_name: str, cases: Iterator[Case]) -> None:
    for name, ours, peer in cases:
        actual = ours().clone().float()
        wanted = peer().float()
        assert torch.dist(actual, wanted) <= 1e-2 * wanted.norm(), name
        timings = icffi.benchmark({"ours": ours, "peer": peer}, rounds=7, warmup=1, batch=10)
        seconds, peer_seconds = timings["ours"].median, timings["peer"].median
        record(feature, name, seconds, {peer_name: peer_seconds})
        print(f"{name:60} {seconds * 1e6:9.1f} µs {peer_seconds / seconds:6.2f}x {peer_name}", flush=True)


def main() -> None:
    seed = int(os.environ.get(SEED_VARIABLE, random.randrange(10**6)))
    between = random.Random(seed).randrange
    print(f"{icffi.Device().name}, seed {seed}")
    for low, high in (20, 200), (2000, 9000):
        report("ops", "torch", memory_bound(between(low, high), between(low, high)))
        report("ops", "torch", products(*[between(low, high // 2) for _ in range(3)]))
        report(
            "ops", "torch", convolutions(1 + high // 500, 32 * between(2, 9), between(10, 20 + high // 200))
        )
        report("ops", "torch", attention(between(1, 5), between(low, high // 2)))
        report("calls", "tvm-ffi", interfaces(between(low**2, high**2)))


if __name__ == "__main__":
    main()
