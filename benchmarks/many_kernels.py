"""Loading and verifying a library of 1,000 kernels. Needs no GPU: python -m benchmarks.many_kernels"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.record import record
from icffi.toolchain.builder import build

FILES, KERNELS_PER_FILE, RUNS = 10, 100, 11
PRELUDE = """#include <icffi.h>
using namespace icffi;
enum class Mode { fast, exact, careful };
struct Tiling { int rows, columns; float scale = 1; Mode mode = Mode::fast; };
ICFFI_STRUCT(Tiling, rows, columns, scale, mode)
"""
EXTRAS = ("float a", "InTensor<float, 2, Rows> weights, int n", "Mode mode", "Tiling tiling")
KERNEL = """
__global__ void fill_{index}(float* y, uint64_t n) {{ for (uint64_t i : grid_stride(n)) y[i] = {index}; }}
ICFFI_KERNEL(kernel_{index})(LaunchParams p, In<float> x, Out<float> y, {extra}) {{
  return launch(cover(p, y.len), fill_{index}, y.ptr, y.len);
}}
"""
LOAD = """
import sys, time, icffi
load = icffi.load
start = time.perf_counter()
load(sys.argv[1])
print(time.perf_counter() - start)
"""


def write_sources(folder: Path) -> None:
    for file in range(FILES):
        indices = range(file * KERNELS_PER_FILE, (file + 1) * KERNELS_PER_FILE)
        kernels = (KERNEL.format(index=index, extra=EXTRAS[index % len(EXTRAS)]) for index in indices)
        (folder / f"part_{file}.cu").write_text(PRELUDE + "".join(kernels))


def python(folder: Path, *arguments: str | Path) -> tuple[float, str]:
    """Seconds and output, with bytecode cached as it is in an installed package."""
    variables = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder / "pyc")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *arguments], env=variables, text=True)
    return time.perf_counter() - start, output


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sources(folder)
        library, lock = build(folder, folder / "many.so", arch="sm_90"), folder / "abi.json"
        python(folder, "-m", "icffi", "lock", library, "-o", lock)
        print(
            f"{FILES * KERNELS_PER_FILE} kernels, {library.stat().st_size / 2**20:.1f} MiB; medians of {RUNS}"
        )

        seconds = median(float(python(folder, "-c", LOAD, library)[1]) for _ in range(RUNS))
        print(f"icffi.load of the .so, past imports: {seconds * 1e3:.1f} ms")
        record("1,000 kernels", "load", seconds, {})
        for command, *options in ["verify", "--against", lock], ["list"], ["lock"], ["stubs"], ["header"]:
            seconds = median(
                python(folder, "-m", "icffi", command, library, *options)[0] for _ in range(RUNS)
            )
            record("1,000 kernels", f"icffi {command}", seconds, {})
            print(f"icffi {command}, the whole command: {seconds:.2f} s")


if __name__ == "__main__":
    main()
