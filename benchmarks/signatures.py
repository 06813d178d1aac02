"""What shapes, generics, overload sets and results cost: python -m benchmarks.signatures"""

import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import icffi
from benchmarks import peers
from benchmarks.dispatch_types import array_makers
from benchmarks.record import record
from benchmarks.timing import medians

KERNELS = Path(__file__).parent / "signature_kernels"
CALLS = 1000
# A set, its member, and the arguments.
SETS = [
    ("by_dtype", "matrix", "x"),
    ("by_dtype", "matrix", "x=x"),
    ("by_rank", "matrix", "x"),
    ("by_size", "matrix", "x"),
    ("by_list", "list", "items"),
    ("by_last_dtype", "three", "x, y, x"),
    ("generic", "generic_float_float", "x, weight, y, 0.1"),
    ("generic", "generic_float_float", "x=x, weight=weight, out=y, eps=0.1"),
]


def host_seconds(statements: list[str], names: dict[str, Any], calls: int = CALLS) -> dict[str, float]:
    """Each statement runs in a loop of its own, as a program would write it."""
    loops: dict[str, Callable[[], Any]] = {
        each: partial(timeit.Timer(each, globals=names).timeit, calls) for each in statements
    }
    return medians(loops, calls=calls, rounds=41, clock="host")


def dispatch(lib: icffi.Library, kind: str, make: Callable[[], Any]) -> None:
    x, y = make(), make()
    names = {name: lib[name] for name in lib} | {"x": x, "y": y, "weight": x[0], "items": [x, y]}
    flat = "flat(x, weight, y, 0.1)"
    pairs = {f"{whole}({arguments})": f"{member}({arguments})" for whole, member, arguments in SETS}
    seconds = host_seconds([flat, *pairs, *pairs.values()], names)
    for call, member in pairs.items():
        record("dispatch alone", f"{kind}, {call}", seconds[call], {})
        over = f", {(seconds[call] - seconds[flat]) * 1e9:+.0f} ns over flat" * call.startswith("generic")
        print(
            f"{kind:12} {call:44} {seconds[call] * 1e9:5.0f} ns {seconds[call] / seconds[member]:5.2f}x its "
            f"member{over}"
        )


def results(lib: icffi.Library, shape: tuple[int, ...]) -> None:
    import torch

    a, b = torch.randn(2, *shape, device="cuda")
    names = {"torch": torch, "a": a, "b": b, "add": lib.add, "relu": lib.relu, "tvm_add": peers.tvm_add()}
    assert torch.equal(lib.add(a, b), a + b)
    assert torch.equal(lib.relu(a), torch.relu(a))
    pairs = {"relu(a)": "torch.relu(a)", "add(a, b)": "tvm_add(a, b, torch.empty_like(a))"}
    for label, stream in {"a created": torch.cuda.Stream(), "the default": None}.items():
        with torch.cuda.stream(stream):
            seconds = host_seconds([*pairs, *pairs.values()], names, 300)
        for call, peer in pairs.items():
            record(
                "a returned tensor", f"{call}, {shape}, {label} stream", seconds[call], {peer: seconds[peer]}
            )
            print(
                f"{call:10} {shape!s:14} {label:11} stream {seconds[call] * 1e6:5.2f} µs "
                f"{seconds[peer] / seconds[call]:5.2f}x {peer}"
            )


def indexing(lib: icffi.Library) -> None:
    import torch

    x, y = torch.randn(2, 5000, 7001, device="cuda")
    ways = {"x(i, j)": partial(lib.flip, x, y, False), "raw pointers": partial(lib.flip, x, y, True)}
    for way in ways.values():
        y.zero_()
        way()
        assert torch.equal(y, x.flip(0))
    seconds = medians(ways, batch=5)
    record("indexing", "flip 5000x7001", seconds["x(i, j)"], {"raw pointers": seconds["raw pointers"]})
    print(", ".join(f"{name} {each * 1e6:.1f} µs" for name, each in seconds.items()))


def main() -> None:
    lib = icffi.load(KERNELS)
    for kind, make in (array_makers(lib.target) | {"NumPy": partial(np.ones, (16, 64), "float32")}).items():
        dispatch(lib, kind, make)
    if lib.target == "cuda":
        for shape in (1024,), (3, 7, 5, 11):
            results(lib, shape)
        indexing(lib)


if __name__ == "__main__":
    main()
