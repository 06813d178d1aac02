"""A first build against bare nvcc, and a cached load. Needs no GPU: python -m benchmarks.build_time"""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.processes import bare_build, timed
from benchmarks.record import record
from icffi.toolchain.nvcc import Nvcc

BUILDS, LOADS = 7, 21
KERNEL = """
__global__ void saxpy_kernel(const float* x, float* y, float a, uint64_t n) {
  uint64_t i = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
"""
BARE = f"""#include <stdint.h>
{KERNEL}
extern "C" cudaError_t saxpy(const float* x, float* y, float a, uint64_t n, cudaStream_t stream) {{
  saxpy_kernel<<<(n + 255) / 256, 256, 0, stream>>>(x, y, a, n);
  return cudaGetLastError();
}}
"""
OURS = f"""#include <icffi.h>
{KERNEL}
ICFFI_KERNEL(saxpy)(icffi::LaunchParams p, icffi::In<float> x, icffi::Out<float> y, float a) {{
  ICFFI_REQUIRE(x.len == y.len, "x has ", x.len, " elements but y has ", y.len);
  return icffi::launch(icffi::cover(p, y.len), saxpy_kernel, x.ptr, y.ptr, a, y.len);
}}
"""
PLAIN = (
    KERNEL.replace("uint64_t", "size_t")
    + """
template <class T, int Step>
__global__ void scale(T* x, T a, int n) {
  for (int i = threadIdx.x; i < n; i += Step) x[i] *= a;
}
"""
)
TIMED = (
    "import numpy, time; start = time.perf_counter(); import icffi; {}; print(time.perf_counter() - start)"
)


def in_fresh_process(statement: str, folder: Path, cache: str) -> float:
    """Seconds for `import icffi` and the statement."""
    command = sys.executable, "-c", TIMED.format(statement)
    return float(timed(*command, ICFFI_CACHE=str(folder / cache)).output)


def existing_cuda(folder: Path, wrapped: str) -> None:
    """Each cache starts empty. An instance is built into the one that its library has just filled."""
    plain = folder / "plain.cu"
    plain.write_text(PLAIN)
    load = "icffi.load({!r}, target='cuda', arch='sm_90')".format
    statements = {"wrapped": load(wrapped), "bare": load(str(plain))}
    rounds = []
    for turn in range(BUILDS):
        times = [in_fresh_process(each, folder, f"{name}-{turn}") for name, each in statements.items()]
        instance = f"lib = {statements['bare']}; lib.scale, lib.saxpy_kernel; start = time.perf_counter()"
        rounds.append(
            [*times, in_fresh_process(f"{instance}; lib.scale['float', 4]", folder, f"bare-{turn}")]
        )
    saxpy, *others = map(median, zip(*rounds, strict=True))
    for name, seconds in zip(("a bare kernel", "a template instance"), others, strict=True):
        record("first build", name, seconds, {"saxpy with a wrapper": saxpy})
        print(f"first build of {name}: {seconds:.2f} s, {seconds / saxpy:.2f}x saxpy's {saxpy:.2f} s")


def main() -> None:
    print(f"{Nvcc().version()}; {len(os.sched_getaffinity(0))} cores; medians")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, output = str(folder / "ours.cu"), str(folder / "ours.so")
        Path(source).write_text(OURS)
        (folder / "bare.cu").write_text(BARE)
        load = f"icffi.load({source!r}, target='cuda')"
        in_fresh_process(load, folder, "warm")

        for arch in (("sm_90",), ("sm_80", "sm_90")):
            build = f"icffi.build({source!r}, {output!r}, arch={arch})"
            pairs = [
                (
                    bare_build(folder / "bare.cu", arch),
                    in_fresh_process(build, folder, f"cold-{len(arch)}-{turn}"),
                )
                for turn in range(BUILDS)
            ]
            bare, ours = map(median, zip(*pairs, strict=True))
            record("first build", ", ".join(arch), ours, {"bare nvcc": bare})
            times = f"{ours:.2f} s, bare nvcc {bare:.2f} s ({ours / bare - 1:+.0%})"
            print(f"first build for {', '.join(arch)}: {times}")

        existing_cuda(folder, source)
        seconds = median(in_fresh_process(load, folder, "warm") for _ in range(LOADS))
        record("load", "import and a cached library", seconds, {})
        print(f"import icffi and load a cached library, past importing NumPy: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
