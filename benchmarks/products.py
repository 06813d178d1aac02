"""Matrix products and convolutions beside cuBLAS and cuDNN: python -m benchmarks.products [group ...]"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from benchmarks import torch_ops
from benchmarks.record import attempt, record, run
from benchmarks.tensors import check, normal
from benchmarks.timing import Ways, call_each, medians
from icffi import ops

# M, N and K of x[M, K] @ weight[N, K].T
LINEAR = {
    "square": [(4096, 4096, 4096), (8192, 8192, 8192), (2048, 2048, 2048)],
    "DeepSeek": [
        (4096, 7168, 2048),
        (64, 7168, 16384),
        (128, 24576, 1536),
        (2048, 4096, 7168),
        (16, 7168, 2048),
    ],
    "Llama 8B": [(1, 4096, 4096), (16, 6144, 4096), (32, 28672, 4096), (256, 4096, 14336), (512, 6144, 4096)],
    "Llama 70B": [(8, 8192, 28672), (1024, 10240, 8192), (3000, 8192, 8192)],
}
# The shapes of a and b, both row-major.
PLAIN = {
    "square": [((4096, 4096), (4096, 4096))],
    "ResNet": [((50176, 512), (512, 128)), ((64, 2048), (2048, 1000))],
    "batched": [((32, 1024, 128), (32, 128, 1024)), ((8, 512, 2048), (8, 2048, 1408))],
}
# Rows that the copy engine cannot address: m, n, k, and whether b is a transposed weight.
ODD = {
    "GPT-2": [(1024, 50257, 768, True), (1024, 768, 50257, False), (1, 50257, 768, True)],
    "large": [(2560, 3617, 2017, False), (4099, 4099, 4099, True), (1001, 1001, 1001, False)],
    "thin": [(1, 4097, 4097, False), (4097, 4097, 99, False), (129, 131, 321, False)],
}
# Images, channels, extents, filters, taps and stride.
CONVOLUTIONS = {
    "ResNet": [
        (64, 64, (56, 56), 64, 3, 1),
        (64, 256, (14, 14), 256, 3, 1),
        (64, 3, (224, 224), 64, 7, 2),
        (64, 128, (28, 28), 128, 3, 1),
        (64, 512, (7, 7), 512, 3, 1),
        (64, 256, (56, 56), 64, 1, 1),
        (64, 128, (56, 56), 128, 3, 2),
        (1, 256, (14, 14), 256, 3, 1),
    ],
    "diffusion": [(8, 320, (64, 64), 320, 3, 1), (2, 1280, (16, 16), 1280, 3, 1)],
    "3-D U-Net": [
        (2, 32, (64, 64, 64), 64, 3, 1),
        (2, 128, (32, 32, 32), 128, 3, 1),
        (2, 256, (16, 16, 16), 256, 3, 1),
    ],
}


class Case(NamedTuple):
    name: str
    flop: int
    ours: Callable[[], Any]
    peers: Ways  # the first also gives the right answer


def each_of(table: dict[str, list[Any]]) -> Iterator[tuple[str, Any]]:
    return ((model, shape) for model, shapes in table.items() for shape in shapes)


def product(name: str, a: torch.Tensor, b: torch.Tensor) -> Case:
    flop = 2 * a.numel() * b.shape[-1]
    return Case(name, flop, partial(ops.matmul, a, b), {"cuBLAS": partial(torch.matmul, a, b)})


def matmul() -> Iterator[Case]:
    for model, (m, n, k) in each_of(LINEAR):
        yield product(f"{model} {m}x{n}x{k}", normal(m, k), normal(n, k).T)
    for model, (a, b) in each_of(PLAIN):
        yield product(f"{model} {a} @ {b}", normal(*a), normal(*b))


def odd(dtype: torch.dtype) -> Iterator[Case]:
    for model, (m, n, k, is_weight) in each_of(ODD):
        b = normal(n, k, dtype=dtype).T if is_weight else normal(k, n, dtype=dtype)
        yield product(f"{model} {m}x{n}x{k}", normal(m, k, dtype=dtype), b)


def scaled(scalings: tuple[str, str]) -> Iterator[Case]:
    for model, (m, n, k) in each_of(LINEAR):
        if scalings[0] == "1x128" and m % 4:  # cuBLASLt refuses those.
            continue
        (a, scale_a), (w, scale_w) = (
            ops.quantize(normal(m, k), scalings[0]),
            ops.quantize(normal(n, k), scalings[1]),
        )
        arrays = a, w.T, scale_a, scale_w.T if scale_w.ndim else scale_w
        peers = {"cuBLASLt": torch_ops.scaled_matmul(*arrays)}
        yield Case(f"{model} {m}x{n}x{k}", 2 * m * n * k, partial(ops.scaled_matmul, *arrays), peers)


def matmul_quantize() -> Iterator[Case]:
    for batch, m in (4096, 256), (8192, 128), (16384, 64), (512, 256), (3001, 200):
        arrays = normal(batch, m, 128), normal(128, 128)
        torch.compiler.reset()
        compiled = torch.compile(torch_ops.matmul_quantize, dynamic=False)
        peers = {"eager": partial(torch_ops.matmul_quantize, *arrays), "compile": partial(compiled, *arrays)}
        yield Case(
            f"{batch}x{m}x128x128", 2 * batch * m * 128 * 128, partial(ops.matmul_quantize, *arrays), peers
        )


def conv() -> Iterator[Case]:
    torch.backends.cudnn.benchmark = True
    for model, (images, channels, extents, filters, taps, stride) in each_of(CONVOLUTIONS):
        x = normal(images, *extents, channels).movedim(-1, 1)
        weight, bias = normal(filters, *[taps] * len(extents), channels).movedim(-1, 1), normal(filters)
        ours, theirs = (ops.conv2d, F.conv2d) if len(extents) == 2 else (ops.conv3d, F.conv3d)
        with_bias = partial(theirs, x, weight, bias, stride, taps // 2)
        peers = {
            "eager": lambda with_bias=with_bias: with_bias().relu_(),
            "bare cuDNN": partial(theirs, x, weight, None, stride, taps // 2),
        }
        name = f"{model} n{images} c{channels} {'x'.join(map(str, extents))} k{filters} r{taps} s{stride}"
        flop = 2 * images * prod(extent // stride for extent in extents) * weight.numel()
        yield Case(name, flop, partial(ours, x, weight, bias, stride, taps // 2, 1, "relu"), peers)


GROUPS = {
    "matmul": matmul,
    "odd-bf16": partial(odd, torch.bfloat16),
    "odd-f32": partial(odd, torch.float32),
    "fp8-tensor": partial(scaled, ("tensor", "tensor")),
    "fp8-block": partial(scaled, ("1x128", "128x128")),
    "matmul_quantize": matmul_quantize,
    "conv": conv,
}


def report(title: str, cases: Iterator[Case]) -> None:
    print(f"-- {title}")
    ratios: dict[str, list[float]] = {}
    for case in cases:
        with attempt(f"{title} {case.name}"):
            check(case.ours(), next(iter(case.peers.values()))())
            times = medians({"ours": case.ours, **case.peers}, rounds=15, cold_l2=True)
            seconds = times.pop("ours")
            record(title, case.name, seconds, times)
            line = f"{case.name:52} {seconds * 1e6:8.1f} µs {case.flop / seconds / 1e12:5.0f} TFLOP/s"
            for peer, theirs in times.items():
                ratios.setdefault(peer, []).append(theirs / seconds)
                line += f" {ratios[peer][-1]:5.2f}x {peer}"
            print(line, flush=True)
    for peer, each in ratios.items():
        print(f"against {peer}: geometric mean {geometric_mean(each):.2f}x, least {min(each):.2f}x")


def report_host_time() -> None:
    for name, make in {
        "a @ b": lambda: (normal(64, 64), normal(64, 64)),
        "x[B, T, K] @ weight.T": lambda: (normal(4, 8, 128), normal(256, 128).T),
    }.items():
        sets = [make() for _ in range(8)] * 25
        check(ops.matmul(*sets[0]), torch.matmul(*sets[0]))
        ways = {"ours": partial(call_each, ops.matmul, sets), "torch": partial(call_each, torch.matmul, sets)}
        ours, peer = (each / len(sets) * 1e6 for each in medians(ways, rounds=21, clock="host").values())
        record("matmul", f"host time of {name}", ours / 1e6, {"torch": peer / 1e6})
        print(f"{name}: {ours:.2f} host µs; torch.matmul {peer:.2f}; {peer / ours:.2f}x")


def main() -> None:
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    for name in sys.argv[1:] or ["host", *GROUPS]:
        with attempt(name):
            report_host_time() if name == "host" else report(name, GROUPS[name]())


if __name__ == "__main__":
    run(main)
