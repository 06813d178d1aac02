"""icffi.ops beside a copy, torch eager and torch.compile: python -m benchmarks.ops [word ...]

Words pick the cases whose names hold one of them; "host" is the host time of a small call.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from benchmarks import torch_ops
from benchmarks.record import attempt, record, run
from benchmarks.tensors import BF16, E4M3, F32, as_tuple, check, normal
from benchmarks.timing import medians
from icffi import ops

ROWS = [(32768, 1024), (16384, 4096), (4096, 32768), (1024, 131072)]
ODD_ROWS = [(65537, 1001), (16383, 4099), (2049, 50257), (513, 131071)]
NORMS = {
    "softmax": (ops.softmax, lambda x: torch.softmax(x, -1), 0),
    "rms_norm": (ops.rms_norm, torch_ops.rms_norm, 1),
    "layer_norm": (ops.layer_norm, torch_ops.layer_norm, 2),
}
LARGE = 256e6  # bytes moved, from which a copy's bandwidth is the measure


class Case(NamedTuple):
    name: str
    make: Callable[[], tuple[torch.Tensor, ...]]
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    is_compiled: bool = False
    reads: int = 1  # how often any method must read the input


def random(dtype: torch.dtype, *shapes: tuple[int, ...]) -> Callable[[], tuple[torch.Tensor, ...]]:
    return lambda: tuple(normal(*shape, dtype=dtype) for shape in shapes)


def label(name: str, dtype: torch.dtype, shape: tuple[int, ...]) -> str:
    return f"{name} {'bf16' if dtype == BF16 else 'f32'} {'x'.join(map(str, shape))}"


def cases() -> Iterator[Case]:
    for name, (ours, peer, vectors) in NORMS.items():
        for shape in ROWS + ODD_ROWS:
            yield Case(
                label(name, BF16, shape), random(BF16, shape, *[shape[1:]] * vectors), ours, peer, True
            )
        yield Case(label(name, F32, ROWS[1]), random(F32, ROWS[1], *[ROWS[1][1:]] * vectors), ours, peer)
    for shape in ROWS[1], ODD_ROWS[1]:
        make = random(BF16, shape, shape, shape[1:])
        yield Case(
            label("rms_norm+residual", BF16, shape),
            make,
            lambda x, r, w: ops.rms_norm(x, w, residual=r),
            partial(torch_ops.added_norm, torch_ops.rms_norm),
        )

    for dtype, shape in (F32, (2**28,)), (F32, (2**26 + 1,)), (BF16, (2**27,)), (BF16, (2**27 - 3,)):
        yield Case(label("add", dtype, shape), random(dtype, shape, shape), ops.add, torch.add)
        yield Case(label("sum", dtype, shape), random(dtype, shape), ops.sum, torch.sum)
    for name, peer in [("relu", F.relu), ("tanh", F.tanh), ("silu", F.silu), ("gelu", F.gelu)]:
        for dtype, shape in (F32, (2**26,)), (BF16, (2**27,)), (BF16, (2**27 - 3,)):
            yield Case(label(name, dtype, shape), random(dtype, shape), getattr(ops, name), peer)
    for shape in (32768, 4096), (32767, 4099):
        yield Case(
            label("div", BF16, shape),
            lambda s=shape: (normal(*s).exp(), normal(*s).exp()),
            ops.div,
            torch.div,
        )
        yield Case(label("add row", BF16, shape), random(BF16, shape, shape[1:]), ops.add, torch.add)
        yield Case(label("mul column", BF16, shape), random(BF16, shape, (shape[0], 1)), ops.mul, torch.mul)
        yield Case(
            label("contiguous [:, 8:]", BF16, shape),
            lambda s=shape: (normal(*s)[:, 8:],),
            ops.contiguous,
            torch.Tensor.contiguous,
        )
        for axis in 0, 1:
            for name, peer in ("sum", torch.sum), ("max", torch.amax):
                ours = partial(getattr(ops, name), axis=axis)
                yield Case(
                    label(f"{name} axis {axis}", BF16, shape),
                    random(BF16, shape),
                    ours,
                    partial(peer, dim=axis),
                )
        for old, new in (F32, BF16), (BF16, F32), (BF16, E4M3):
            name = label(f"cast to {str(new).removeprefix('torch.')}", old, shape)
            yield Case(
                name, random(old, shape), partial(ops.cast, dtype=new), partial(torch.Tensor.to, dtype=new)
            )
        for scaling in "tensor", "row", "1x128", "128x128", "mx":
            ours, peer = partial(ops.quantize, scaling=scaling), partial(torch_ops.quantize, scaling=scaling)
            yield Case(
                label(f"quantize {scaling}", BF16, shape),
                random(BF16, shape),
                ours,
                peer,
                reads=1 + (scaling == "tensor"),
            )
        for scaling in "1x128", "mx":
            ours, peer = (
                partial(ops.dequantize, scaling=scaling, dtype=BF16),
                partial(torch_ops.dequantize, scaling=scaling),
            )
            yield Case(
                label(f"dequantize {scaling}", BF16, shape),
                lambda s=shape, how=scaling: ops.quantize(normal(*s), how),
                ours,
                peer,
            )
    for dtype in F32, BF16:
        for shape in (8192, 8192), (8191, 8195), (64, 1000, 1203):
            yield Case(
                label("transpose", dtype, shape),
                random(dtype, shape),
                ops.transpose,
                lambda x: x.mT.contiguous(),
            )


def compiled(case: Case) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(case.peer, dynamic=False, fullgraph=True)


def measure(case: Case, rounds: int = 11) -> tuple[int, dict[str, float]]:
    """The bytes that must move, and the seconds that each way takes."""
    inputs = case.make()
    results = as_tuple(case.ours(*inputs))
    for ours, peer in zip(results, as_tuple(case.peer(*inputs)), strict=True):
        check(ours, peer, 1e-4 if ours.dtype == F32 else 5e-3)
    nbytes = case.reads * sum(each.nbytes for each in inputs) + sum(each.nbytes for each in results)
    source = normal(nbytes // 8, dtype=F32)
    ways = {
        "ours": partial(case.ours, *inputs),
        "copy": partial(torch.empty_like(source).copy_, source),
        "eager": partial(case.peer, *inputs),
    }
    if case.is_compiled:
        ways["compile"] = partial(compiled(case), *inputs)
    # Clearing the cache leaves it full of lines to write back. A batch spreads that cost, and the events'.
    return nbytes, medians(ways, rounds=rounds, warmup=2, batch=4, cold_l2=True)


def report_bandwidth(chosen: list[Case]) -> None:
    print(f"{'':44} {'µs':>7} {'GB/s':>6} {'of copy':>8} {'eager':>7} {'compile':>8}")
    shares, against = [], {"eager": [], "compile": []}
    for case in chosen:
        with attempt(case.name):
            nbytes, seconds = measure(case)
            record(
                "ops",
                case.name,
                seconds["ours"],
                {f"torch {name}": seconds[name] for name in against if name in seconds},
            )
            speedups = {name: each / seconds["ours"] for name, each in seconds.items()}
            line = f"{case.name:44} {seconds['ours'] * 1e6:7.1f} {nbytes / seconds['ours'] / 1e9:6.0f}"
            line += f" {speedups['copy']:8.0%} {speedups['eager']:6.2f}x"
            print(line + (f" {speedups['compile']:7.2f}x" if case.is_compiled else ""), flush=True)
            if nbytes >= LARGE:
                shares.append(speedups["copy"])
            for peer in against if case.is_compiled else ():
                against[peer].append(speedups[peer])
    if shares:
        print(
            f"of a copy, from 256 MB on: least {min(shares):.0%}, geometric mean {geometric_mean(shares):.0%}"
        )
    for peer, speedups in against.items():
        if speedups:
            print(
                f"softmax and the norms against torch {peer}: geometric mean {geometric_mean(speedups):.2f}x"
            )


def report_host_time() -> None:
    """The calls cycle through several sets of arrays, as a program's would."""
    sets = [[normal(1024, dtype=F32) for _ in range(3)] for _ in range(8)] * 50

    def filling(function: Callable[..., Any]) -> None:
        for a, b, out in sets:
            function(a, b, out=out)

    def allocating(function: Callable[..., Any]) -> None:
        for a, b, _ in sets:
            function(a, b)

    filling(ops.add)
    assert all(torch.equal(out, a + b) and torch.equal(ops.add(a, b), out) for a, b, out in sets)
    for calls in filling, allocating:
        ways = {"ours": partial(calls, ops.add), "torch": partial(calls, torch.add)}
        ours, peer = (each / len(sets) * 1e6 for each in medians(ways, rounds=31, clock="host").values())
        record("ops", f"host time of add, {calls.__name__}", ours / 1e6, {"torch": peer / 1e6})
        print(f"add of 1,024, {calls.__name__}: {ours:.2f} host µs; torch {peer:.2f}; {peer / ours:.2f}x")


def main() -> None:
    words = sys.argv[1:] or [""]
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    if any(word in "host" for word in words):
        report_host_time()
    if chosen := [case for case in cases() if any(word in case.name for word in words)]:
        report_bandwidth(chosen)


if __name__ == "__main__":
    run(main)
