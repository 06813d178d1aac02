"""Allocation, pipelines and bound kernels, beside the peers: python -m benchmarks.runtime"""

from collections.abc import Callable, Mapping
from typing import Any

import cupy
import torch

import icffi
from benchmarks import peers
from benchmarks.record import record
from benchmarks.timing import medians

SIZE, CHAIN, BATCH, ROUNDS = 1024, 100, 400, 41
SIDE = ", with torch on a side stream"
Function = Callable[[], object]


def report(title: str, seconds: Mapping[str, float], peer_names: list[str]) -> None:
    print(title)
    for name, each in seconds.items():
        ratios = [f"{seconds[peer] / each:5.2f}x {peer}" for peer in peer_names]
        shown = "  ".join(ratios) if name.startswith("icffi") else ""
        if shown:
            record(title, name, each, {peer: seconds[peer] for peer in peer_names})
        print(f"  {name:36} {each * 1e6:8.3f} µs  {shown}")


def repeated(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Function:
    def without_arguments() -> None:
        for _ in range(BATCH):
            function()

    def with_arguments() -> None:
        for _ in range(BATCH):
            function(*arguments, **keywords)

    return with_arguments if arguments else without_arguments


def allocation() -> None:
    """Each array is dropped at once, which frees it."""
    cases = {
        "torch": repeated(torch.empty, SIZE, device=torch.device("cuda")),
        "CuPy": repeated(cupy.empty, SIZE, cupy.float32),
        "icffi": repeated(icffi.empty, SIZE, cupy.float32),
    }
    assert icffi.empty(SIZE, cupy.float32).nbytes == 4096
    seconds = medians(cases, calls=BATCH, rounds=ROUNDS, clock="host")
    report("Allocate and free 4 KiB", seconds, ["torch", "CuPy"])


def chain(where: str = "") -> None:
    """total += step, a hundred times. Timed on the device, to the end of the last kernel."""
    step, total = torch.ones(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
    tvm_add = peers.tvm_add()

    def launch_each() -> None:
        for _ in range(CHAIN):
            tvm_add(total, step, total)

    replay = peers.torch_graph(lambda: [torch.add(total, step, out=total) for _ in range(CHAIN)])
    with icffi.Pipeline() as pipe:
        for _ in range(CHAIN):
            icffi.builtin.vector_add_f32(total, step, total)

    cases: dict[str, Function] = {"tvm-ffi": launch_each, "torch's graph": replay, "icffi": pipe.run}
    for name, run in cases.items():
        total.zero_()
        run()
        assert (total == CHAIN).all(), name
    seconds = medians(cases, rounds=ROUNDS, batch=10, stream=torch.cuda.current_stream())
    report(f"{CHAIN} chained kernels{where}", seconds, ["tvm-ffi", "torch's graph"])


def bound_kernel(where: str = "") -> None:
    a, b, out = tensors = [torch.rand(SIZE, device="cuda") for _ in range(3)]
    add = icffi.builtin.vector_add_f32
    own = [icffi.from_dlpack(tensor) for tensor in tensors]
    stream = icffi.Stream()
    cases = {
        "tvm-ffi": repeated(peers.tvm_add(), *tensors),
        "icffi, torch tensors": repeated(add.bind(*tensors)),
        "icffi, CuPy arrays": repeated(add.bind(*map(cupy.from_dlpack, tensors))),
        "icffi, DeviceArray": repeated(add.bind(*own)),
        "icffi, DeviceArray, own stream": repeated(add.bind(*map(icffi.from_dlpack, tensors), stream=stream)),
    }
    for name, run in cases.items():
        out.fill_(torch.nan)
        icffi.synchronize()
        run()
        icffi.synchronize()
        assert torch.equal(out, a + b), name
    seconds = medians(cases, calls=BATCH, rounds=ROUNDS, clock="host")
    report(f"A bound kernel{where}, host time", seconds, ["tvm-ffi"])


def main() -> None:
    allocation()
    chain()
    bound_kernel()
    with torch.cuda.stream(torch.cuda.Stream()):
        chain(SIDE)
        bound_kernel(SIDE)


if __name__ == "__main__":
    main()
