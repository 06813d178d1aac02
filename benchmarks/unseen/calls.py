"""out = a + b through each way to call a kernel, beside the other launchers."""

from functools import partial
from typing import Any

import cuda.core
import cupy
import numpy as np
import torch
import tvm_ffi
from torch import Tensor

import icffi
from benchmarks import peers
from benchmarks.sizes import Sizes
from benchmarks.tensors import F32, normal
from benchmarks.unseen.comparison import Way, compare, fills

BLOCK = 256


class Sum:
    """The same three arrays, as each framework's."""

    def __init__(self, n: int) -> None:
        self.n = n
        self.tensors = a, b, out = [normal(n, dtype=F32) for _ in range(3)]
        self.own = list(map(icffi.from_dlpack, self.tensors))
        self.verify = fills(out, a + b)
        self.torch_add = partial(torch.add, a, b, out=out)

    def on_tensors(self) -> dict[str, Way]:
        return {"tvm-ffi": partial(peers.tvm_add(), *self.tensors), "torch.add": self.torch_add}

    def on_own_arrays(self) -> dict[str, Way]:
        arrays = map(tvm_ffi.from_dlpack, self.tensors)
        return {"tvm-ffi": partial(peers.tvm_add(), *arrays), "torch.add": self.torch_add}

    def compare(self, name: str, ours: Way, others: dict[str, Way]) -> None:
        compare("calls", f"{name}, {self.n} floats", ours, others, self.verify)


def _drawn(sizes: Sizes) -> Sum:
    return Sum(sizes.side() * sizes.side())


def arrays(sizes: Sizes) -> None:
    case, add = _drawn(sizes), icffi.builtin.vector_add_f32
    a, b, out = case.tensors
    case.compare("torch tensors", partial(add, a, b, out), case.on_tensors())
    case.compare("keywords", partial(add, a=a, b=b, out=out, block=BLOCK), case.on_tensors())
    case.compare("DeviceArray", partial(add, *case.own), case.on_own_arrays())


def cupy_arrays(sizes: Sizes) -> None:
    case = _drawn(sizes)
    views = list(map(cupy.from_dlpack, case.tensors))
    others = {
        "RawKernel": partial(peers.cupy_add(), (-(-case.n // BLOCK),), (BLOCK,), (*views, np.uint64(case.n))),
        "cupy.add": partial(cupy.add, *views),
    }
    case.compare("CuPy arrays", partial(icffi.builtin.vector_add_f32, *views), others)


def raw_pointers(sizes: Sizes) -> None:
    case, add = _drawn(sizes), icffi.builtin.vector_add_f32
    addresses = list(map(Tensor.data_ptr, case.tensors))
    kernel = peers.core_add()
    launch = cuda.core.Stream.from_handle(0), cuda.core.LaunchConfig(grid=-(-case.n // BLOCK), block=BLOCK)
    others = case.on_own_arrays()
    others["cuda.core"] = partial(cuda.core.launch, *launch, kernel, *addresses, np.uint64(case.n))
    pointers = [icffi.DevicePointer(each, case.n, "float32") for each in addresses]
    case.compare("DevicePointer", partial(add, *pointers), others)
    case.compare("BufferDesc", partial(add, *[icffi.BufferDesc(each, case.n) for each in addresses]), others)


def structs(sizes: Sizes) -> None:
    """This wrapper launches tvm-ffi's own kernel, which gets its three arrays one by one."""
    case, lib = _drawn(sizes), icffi.load(peers.KERNELS)
    fields = dict(zip(("a", "b", "out"), case.tensors, strict=True))
    for name, struct in {"a dict": fields, "lib.types": lib.types.Operands(**fields)}.items():
        others = {"tvm-ffi": case.on_tensors()["tvm-ffi"]}
        case.compare(f"a struct as {name}", partial(lib.add_struct, struct), others)


def jobs(sizes: Sizes) -> None:
    def with_event(launch: Way) -> Any:
        launch()
        event = cupy.cuda.Event(disable_timing=True)
        event.record()
        return event

    case = _drawn(sizes)
    others = {f"{name} and an event": partial(with_event, way) for name, way in case.on_own_arrays().items()}
    case.compare("a job", partial(icffi.builtin.vector_add_f32.submit, *case.own), others)


def pipelines(sizes: Sizes) -> None:
    case, add = _drawn(sizes), icffi.builtin.vector_add_f32
    others = {**case.on_own_arrays(), "torch's graph": peers.torch_graph(case.torch_add)}
    case.compare("a bound kernel", add.bind(*case.own), others)

    def chain(add: Any, a: Any, b: Any, out: Any) -> None:
        add(a, b, out=out)
        for _ in range(length - 1):
            add(out, b, out=out)

    length, (a, b, out) = sizes.between(4, 20), case.tensors
    with icffi.Pipeline() as pipe:
        chain(add, *case.own)
    others = {"torch's graph": peers.torch_graph(partial(chain, torch.add, a, b, out))}
    name = f"a pipeline of {length}, {case.n} floats"
    compare("calls", name, pipe.run, others, fills(out, sum([b] * length, a)))


def numpy_arrays(sizes: Sizes) -> None:
    n = sizes.draw((400, 40_000), (1_000_000, 10_000_000))
    a, b, out = np.random.default_rng(n).random((3, n), np.float32)
    ours, verify = (
        partial(icffi.builtin.vector_add_f32, a, b, out),
        fills(*map(torch.from_numpy, (out, a + b))),
    )
    compare("calls", f"NumPy arrays, {n} floats", ours, peers.numpy_adds(a, b, out), verify)


PARTS = [arrays, cupy_arrays, raw_pointers, structs, jobs, pipelines, numpy_arrays]
