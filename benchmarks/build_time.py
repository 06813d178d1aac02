"""A first build against bare nvcc, and a cached load. Needs no GPU: python -m benchmarks.build_time"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.record import record
from icffi.toolchain.nvcc import Nvcc, gencode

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
TIMED = (
    "import numpy, time; start = time.perf_counter(); import icffi; {}; print(time.perf_counter() - start)"
)


def in_fresh_process(statement: str, folder: Path, cache: str) -> float:
    """Seconds for `import icffi` and the statement, with bytecode cached as it is in an installed package."""
    variables = {**os.environ, "ICFFI_CACHE": str(folder / cache), "PYTHONPYCACHEPREFIX": str(folder / "pyc")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return float(subprocess.check_output([sys.executable, "-c", TIMED.format(statement)], env=variables))


def bare_build(nvcc: Nvcc, arch: tuple[str, ...], folder: Path) -> float:
    libraries = f"-L{nvcc.path.parent.parent}/lib"  # for NVIDIA's wheels
    flags = ["-shared", "-std=c++20", "-O3", "-Xcompiler=-fPIC", libraries, *gencode(arch)]
    start = time.perf_counter()
    subprocess.run([nvcc.path, *flags, "bare.cu", "-o", "bare.so"], cwd=folder, check=True)
    return time.perf_counter() - start


def main() -> None:
    nvcc = Nvcc()
    print(f"{nvcc.version()}; {len(os.sched_getaffinity(0))} cores; medians")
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
                (bare_build(nvcc, arch, folder), in_fresh_process(build, folder, f"cold-{len(arch)}-{turn}"))
                for turn in range(BUILDS)
            ]
            bare, ours = map(median, zip(*pairs, strict=True))
            record("first build", ", ".join(arch), ours, {"bare nvcc": bare})
            times = f"{ours:.2f} s, bare nvcc {bare:.2f} s ({ours / bare - 1:+.0%})"
            print(f"first build for {', '.join(arch)}: {times}")

        seconds = median(in_fresh_process(load, folder, "warm") for _ in range(LOADS))
        record("load", "import and a cached library", seconds, {})
        print(f"import icffi and load a cached library, past importing NumPy: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
