"""The cpu target's speed, beside a plain C loop and Numba's CUDA simulator.

python -m benchmarks.cpu_target [--numba-python PATH]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import icffi
from benchmarks.record import record

BLOCK = 256
SIMULATED = 2**12  # the simulator would take minutes on the full size

SOURCE = """
#include <icffi.h>
using icffi::In, icffi::LaunchParams, icffi::Out;

__global__ void sum_kernel(const float* x, float* sums) {
  __shared__ float partial[256];
  partial[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
  __syncthreads();
  for (unsigned half = 128; half; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

ICFFI_KERNEL(block_sums)(LaunchParams p, In<float> x, Out<float> sums) {
  return icffi::launch(icffi::blocks(p, sums.len, 256), sum_kernel, x.ptr, sums.ptr);
}

__global__ void saxpy_kernel(const float* x, float* y, float a, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

ICFFI_KERNEL(saxpy)(LaunchParams p, In<float> x, Out<float> y, float a) {
  return icffi::launch(icffi::cover(p, y.len), saxpy_kernel, x.ptr, y.ptr, a, y.len);
}

__global__ void strided_kernel(const float* x, float* y, float a, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) y[i] += a * x[i];
}

ICFFI_KERNEL(strided)(LaunchParams p, In<float> x, Out<float> y, float a) {
  return icffi::launch(icffi::cover_strided(p, y.len), strided_kernel, x.ptr, y.ptr, a, y.len);
}

ICFFI_KERNEL(loop)(LaunchParams, In<float> x, Out<float> y, float a) {
  for (uint64_t i = 0; i < y.len; ++i) y.ptr[i] += a * x.ptr[i];
  return cudaSuccess;
}
"""

SIMULATION = f"""
import time
import numpy as np
from numba import cuda, float32

@cuda.jit
def sum_kernel(x, sums):
    partial = cuda.shared.array({BLOCK}, float32)
    thread = cuda.threadIdx.x
    partial[thread] = x[cuda.grid(1)]
    cuda.syncthreads()
    half = {BLOCK // 2}
    while half:
        if thread < half:
            partial[thread] += partial[thread + half]
        cuda.syncthreads()
        half //= 2
    if thread == 0:
        sums[cuda.blockIdx.x] = partial[0]

sums = np.zeros({SIMULATED // BLOCK}, np.float32)
start = time.perf_counter()
sum_kernel[sums.size, {BLOCK}](np.ones({SIMULATED}, np.float32), sums)
print(time.perf_counter() - start)
assert (sums == {BLOCK}).all()
"""


def seconds(call: Callable[[], object], repeats: int = 15) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def host_memory(array: np.ndarray) -> icffi.DevicePointer:
    """The array itself, so that no staging copy is timed."""
    return icffi.DevicePointer(array.ctypes.data, array.size, "float32")


def reduction(lib: icffi.Library, n: int) -> float:
    x, sums = np.ones(n, np.float32), np.zeros(n // BLOCK, np.float32)
    arguments = host_memory(x), host_memory(sums)
    taken = seconds(lambda: lib.block_sums(*arguments))
    assert (sums == BLOCK).all()
    return taken


def saxpy(kernel: Callable[..., object], n: int) -> float:
    x, y = np.ones(n, np.float32), np.zeros(n, np.float32)
    arguments = host_memory(x), host_memory(y), 2.0
    taken = seconds(lambda: kernel(*arguments), 50)
    assert (y == 100).all()
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--numba-python", default=sys.executable, help="a Python that has Numba")
    options = parser.parse_args()
    os.environ["ICFFI_TARGET"] = "cpu"  # for DevicePointer too
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "benchmark.cu")
        source.write_text(SOURCE)
        start = time.perf_counter()
        lib = icffi.load(source)
        print(f"{len(os.sched_getaffinity(0))} cores; build and load: {time.perf_counter() - start:.2f} s")

    print(f"shared-memory reduction of 2^20: {1e3 * reduction(lib, 2**20):.1f} ms")
    loop = saxpy(lib.loop, 2**22)
    print(f"saxpy of 2^22, plain C loop on one core: {1e3 * loop:.2f} ms")
    for name, kernel in {"a thread an element": lib.saxpy, "grid-stride loop": lib.strided}.items():
        taken = saxpy(kernel, 2**22)
        print(f"saxpy of 2^22, {name}: {1e3 * taken:.2f} ms, {taken / loop:.1f} times the loop")

    variables = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run(
        [options.numba_python, "-c", SIMULATION], env=variables, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"Numba's simulator did not run: {done.stderr.splitlines()[-1]}")
    ours, theirs = reduction(lib, SIMULATED), float(done.stdout)
    record("cpu target", f"reduction of {SIMULATED}", ours, {"Numba's simulator": theirs})
    print(f"reduction of {SIMULATED}: {1e3 * ours:.2f} ms")
    print(f"the same in Numba's simulator: {theirs:.2f} s, {theirs / ours:.0f} times as long")


if __name__ == "__main__":
    main()
