"""The cpu target's speed, beside a plain C loop and Numba's CUDA simulator.

python -m benchmarks.cpu_target [--numba-python PATH]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import icffi
from benchmarks.record import report
from benchmarks.sizes import small_and_large
from benchmarks.timing import medians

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


def host_memory(array: np.ndarray) -> icffi.DevicePointer:
    """The array itself, so that no staging copy is timed."""
    return icffi.DevicePointer(array.ctypes.data, array.size, "float32")


def reduction(lib: icffi.Library, n: int) -> float:
    x, sums = np.ones(n, np.float32), np.zeros(n // BLOCK, np.float32)
    arguments = host_memory(x), host_memory(sums)
    taken = icffi.benchmark(lambda: lib.block_sums(*arguments), rounds=15, warmup=0, clock="host").median
    assert (sums == BLOCK).all()
    return taken


def saxpy(lib: icffi.Library, n: int) -> None:
    x, rounds = np.ones(n, np.float32), 25
    sums = {name: np.zeros(n, np.float32) for name in ("loop", "saxpy", "strided")}
    ways = {name: partial(lib[name], host_memory(x), host_memory(y), 2.0) for name, y in sums.items()}
    times = medians(ways, rounds=rounds, warmup=0, clock="host")
    assert all((y == 2 * rounds).all() for y in sums.values())
    for name, how in {"saxpy": "a thread an element", "strided": "a grid-stride loop"}.items():
        report("cpu target", f"saxpy of {n}, {how}", times[name], {"a C loop on one core": times["loop"]})


def simulated(python: str) -> float:
    variables = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run([python, "-c", SIMULATION], env=variables, capture_output=True, text=True)
    assert not done.returncode, f"Numba's simulator did not run: {done.stderr.splitlines()[-1]}"
    return float(done.stdout)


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

    for n in 2**22, *[sizes.draw((500, 5000), (10**6, 10**7)) for sizes in small_and_large("cpu target")]:
        saxpy(lib, n)
    report("cpu target", f"reduction of {2**20}", reduction(lib, 2**20), {})
    ours, peers = reduction(lib, SIMULATED), {"Numba's simulator": simulated(options.numba_python)}
    report("cpu target", f"reduction of {SIMULATED}", ours, peers)


if __name__ == "__main__":
    main()
