"""Host time of one launch of out = a + b, beside the peers: python -m benchmarks.launch"""

import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import cuda.core
import cupy
import numpy as np
import torch
import tvm_ffi

import icffi
from benchmarks import peers
from benchmarks.record import record
from benchmarks.timing import medians

SIZE, BATCH, ROUNDS, SETS = 1024, 400, 41, 8
TVM, CORE = "tvm-ffi, torch tensors", "cuda.core, raw pointers, no checks"
TVM_SIZES, TVM_DISPATCH = "tvm-ffi, new size each call", "tvm-ffi, dispatch alone, own arrays"
TVM_TORCH_DISPATCH = "tvm-ffi, dispatch alone, torch tensors"
TVM_FEW = "tvm-ffi, four sizes in turn"
_NOWHERE = nullcontext()


class Cases:
    """Each case is a batch of calls that cycle through several sets of arrays."""

    def __init__(self) -> None:
        self.batches: dict[str, Callable[[], None]] = {}
        self.peer_of: dict[str, str | None] = {}

    def add(
        self,
        name: str,
        function: Callable[..., Any],
        argument_sets: Sequence[Sequence[Any]],
        tensors: Sequence[Sequence[torch.Tensor]] = (),
        peer: str | None = None,
        calls: int = BATCH,
        inside: AbstractContextManager[Any] = _NOWHERE,
    ) -> None:
        """`tensors` share the arguments' memory, and must hold the sums afterwards."""
        batch = [tuple(argument_sets[index % len(argument_sets)]) for index in range(calls)]

        def run() -> None:
            with inside:
                for arguments in batch:
                    function(*arguments)

        for _, _, out in tensors:
            out.fill_(np.nan)
        torch.cuda.synchronize()
        run()
        torch.cuda.synchronize()
        assert all(torch.equal(out, a + b) for a, b, out in tensors), name
        self.batches[name], self.peer_of[name] = run, peer

    def report(self, feature: str, stream: icffi.Stream) -> None:
        """The host's time for each call, and the time until the device is done as well."""
        seconds = medians(self.batches, calls=BATCH, rounds=ROUNDS, clock="host")
        done = medians(self.batches, calls=BATCH, rounds=ROUNDS // 4, stream=stream)
        for name, peer in self.peer_of.items():
            record(f"{feature}, until done", name, done[name], {peer: done[peer]} if peer else {})
            record(feature, name, seconds[name], {peer: seconds[peer]} if peer else {})
            ratio = f"{seconds[peer] / seconds[name]:5.2f}x {peer}" if peer else ""
            print(f"{name:44} {seconds[name] * 1e6:6.3f} µs, done in {done[name] * 1e6:6.3f}  {ratio}")


def tensors_of(sizes: Sequence[int]) -> list[list[torch.Tensor]]:
    return [[torch.rand(size, device="cuda") for _ in range(3)] for size in sizes]


def each(convert: Callable[[torch.Tensor], Any], sets: list[list[torch.Tensor]]) -> list[list[Any]]:
    return [[convert(tensor) for tensor in tensors] for tensors in sets]


def compare_on(stream: icffi.Stream) -> None:
    lib, tvm, cases = icffi.load(peers.KERNELS), peers.tvm_module(), Cases()
    # Far more grids than icffi::launch keeps graphs for.
    sizes = [256 * blocks - 3 for blocks in random.Random(1).sample(range(2, 2 + BATCH // 2), BATCH // 2)]
    same, few, mixed = tensors_of([SIZE] * SETS), tensors_of(sizes[:4] * 3), tensors_of(sizes)
    own = each(icffi.from_dlpack, same)
    pointers = each(lambda tensor: icffi.DevicePointer(tensor.data_ptr(), SIZE, "float32"), same)
    own_scope = stream if stream.handle else _NOWHERE
    torch_stream = torch.cuda.ExternalStream(stream.handle) if stream.handle else None

    with torch.cuda.stream(torch_stream), cupy.cuda.Stream.from_external(stream):
        cases.add(TVM, tvm.add, same, same)
        cases.add("icffi, torch tensors", lib.add, same, same, TVM)
        cases.add("icffi.builtin, torch tensors", icffi.builtin.vector_add_f32, same, same, TVM)
        cases.add("icffi, torch tensors, <<<>>> wrapper", lib.add_chevrons, same, same, TVM)
        cases.add("torch.add(out=)", lambda a, b, out: torch.add(a, b, out=out), same, same)
        cases.add("C++ loop, plain launches", lib.add_in_a_loop, [[*same[0], BATCH]], same[:1], calls=1)

        cases.add(TVM_FEW, tvm.add, few, few)
        cases.add("icffi, four sizes in turn", lib.add, few, few, TVM_FEW)
        cases.add(TVM_SIZES, tvm.add, mixed, mixed)
        cases.add("icffi, new size each call, cover", lib.add, mixed, mixed, TVM_SIZES)
        cases.add("icffi, new size each call, cover_strided", lib.add_strided, mixed, mixed, TVM_SIZES)

        launch = cuda.core.Stream.from_handle(stream.handle), cuda.core.LaunchConfig(grid=4, block=256)
        kernel, size = peers.core_add(), np.uint64(SIZE)
        raw = [[*launch, kernel, *addresses, size] for addresses in each(torch.Tensor.data_ptr, same)]
        cases.add(CORE, cuda.core.launch, raw, same)
        cases.add("icffi, DeviceArray", lib.add, own, same, CORE, inside=own_scope)
        cases.add("icffi, DevicePointer", lib.add, pointers, same, CORE, inside=own_scope)

        cupy_arrays = each(cupy.from_dlpack, same)
        raw = [[(4,), (256,), (*arrays, size)] for arrays in cupy_arrays]
        cases.add("CuPy RawKernel", peers.cupy_add(), raw, same)
        cases.add("icffi, CuPy arrays", lib.add, cupy_arrays, same, "CuPy RawKernel")

        cases.add(TVM_DISPATCH, tvm.check_only, each(tvm_ffi.from_dlpack, same))
        name = "icffi, dispatch alone, own arrays"
        cases.add(name, lib.check_only, own, peer=TVM_DISPATCH, inside=own_scope)
        cases.add(TVM_TORCH_DISPATCH, tvm.check_only, same)
        cases.add("icffi, dispatch alone, torch tensors", lib.check_only, same, peer=TVM_TORCH_DISPATCH)
        cases.report(f"launch on {'a created' if stream.handle else 'the default'} stream", stream)


def main() -> None:
    for name, stream in {"a created": icffi.Stream(), "the default": icffi.current_stream()}.items():
        print(f"-- {icffi.Device().name}, on {name} stream")
        compare_on(stream)


if __name__ == "__main__":
    main()
