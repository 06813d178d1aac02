"""Bare kernels, CUB, and what the graph route costs the device: python -m benchmarks.existing"""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import cupy
import numpy as np
import torch

import icffi
from benchmarks import peers
from benchmarks.record import record
from benchmarks.timing import call_each, medians

CUB = Path(__file__).parent / "cub_kernels"
CALLS, SETS = 400, 8


def launching_plainly(lib: icffi.Library, first_call: Callable[[icffi.Library], Any]) -> icffi.Library:
    """A copy of the library under ICFFI_LAUNCH=direct, which it reads at its first launch."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, ICFFI_LAUNCH="direct"):
        copy = icffi.load(shutil.copy(lib.path, folder))
        first_call(copy)
    return copy


def bare_kernel(size: int) -> None:
    ours, raw, grid = icffi.load_source(peers.ADD_KERNEL).add_kernel, peers.cupy_add(), -(-size // 256)
    sets = [[cupy.random.rand(size, dtype="float32") for _ in range(3)] for _ in range(SETS)]
    batch, length = sets * (CALLS // SETS), np.uint64(size)

    def with_raw_kernel() -> None:
        for a, b, out in batch:
            raw((grid,), (256,), (a, b, out, length))

    def with_grid() -> None:
        for a, b, out in batch:
            ours(a, b, out, size, grid=grid, block=256)

    def with_threads() -> None:
        for a, b, out in batch:
            ours(a, b, out, size, threads=size)

    ways = {"RawKernel": with_raw_kernel, "grid= and block=": with_grid, "threads=": with_threads}
    for way in ways.values():
        for _, _, out in sets:
            out.fill(np.nan)
        way()
        assert all(bool((out == a + b).all()) for a, b, out in sets)
    for label, stream in {"a created": cupy.cuda.Stream(), "the default": cupy.cuda.Stream.null}.items():
        with stream:
            seconds = medians(ways, calls=CALLS, rounds=41, clock="host")
        peer = seconds.pop("RawKernel")
        for name, own in seconds.items():
            record("a bare kernel", f"{size} floats, {name}, {label} stream", own, {"RawKernel": peer})
            case = f"bare kernel {size:7} {name:17} {label:11} stream"
            print(f"{case} {own * 1e6:5.2f} µs {peer / own:5.2f}x RawKernel")


def cub_sum(size: int) -> None:
    room = torch.empty(1 << 20, dtype=torch.int8, device="cuda")
    inputs = torch.randint(100, (SETS, size), dtype=torch.int32, device="cuda")
    sets = [(x.clone(), x.new_zeros(1), room) for x in inputs]
    lib = icffi.load(CUB)
    lib.sum(*sets[0])
    kernels = {"icffi": lib.sum, "direct": launching_plainly(lib, lambda copy: copy.sum(*sets[0])).sum}
    ways = {name: partial(call_each, kernel, sets * 12) for name, kernel in kernels.items()}
    for way in ways.values():
        for _, total, _ in sets:
            total.zero_()
        way()
        assert all(total == x.sum() for x, total, _ in sets)
    seconds = medians(ways, calls=SETS * 12, rounds=41, clock="host")
    record(
        "cub::DeviceReduce", f"{size} integers", seconds["icffi"], {"ICFFI_LAUNCH=direct": seconds["direct"]}
    )
    ratio = seconds["direct"] / seconds["icffi"]
    print(f"cub::DeviceReduce {size:8} {seconds['icffi'] * 1e6:5.2f} µs {ratio:5.2f}x ICFFI_LAUNCH=direct")


def device_cost(size: int) -> None:
    """The launches queue up behind a long kernel, so that the host's time does not count."""
    sets = [[torch.rand(size, device="cuda") for _ in range(3)] for _ in range(2)]
    lib = icffi.load(peers.KERNELS)
    lib.add_chevrons(*sets[0])
    libraries = {"graph": lib, "plain": launching_plainly(lib, lambda copy: copy.add_chevrons(*sets[0]))}
    times: dict[str, list[float]] = {name: [] for name in libraries}
    for _ in range(11):
        for name, each in libraries.items():
            torch.cuda._sleep(10**7)
            start = icffi.Event().record()
            call_each(each.add_chevrons, sets * 50)
            times[name].append(start.elapsed_time(icffi.Event().record()) / 1e5)
    graph, plain = median(times["graph"]), median(times["plain"])
    record("device time of a launch", f"{size} floats", graph, {"a plain launch": plain})
    print(f"device time {size:8} {graph * 1e6:5.2f} µs, {(graph - plain) * 1e6:+.2f} µs over a plain launch")


def main() -> None:
    for size in (1024, 70_001):
        bare_kernel(size)
    for size in (1000, 100_003, 1_000_000):
        cub_sum(size)
    for size in (1024, 1 << 20):
        device_cost(size)


if __name__ == "__main__":
    main()
