"""Sources of any size."""

from pathlib import Path

from icffi.toolchain.cache import make_folder

_PRELUDE = """#include <icffi.h>
using namespace icffi;
enum class Mode { fast, exact, careful };
struct Tiling { int rows, columns; float scale = 1; Mode mode = Mode::fast; };
ICFFI_STRUCT(Tiling, rows, columns, scale, mode)
"""
_EXTRAS = ("float a", "InTensor<float, 2, Rows> weights, int n", "Mode mode", "Tiling tiling")
_FILL = """
__global__ void fill_{index}(float* y, uint64_t n) {{
  uint64_t i = uint64_t{{blockIdx.x}} * blockDim.x + threadIdx.x;
  if (i < n) y[i] = {index} + 1;
}}
"""
_WRAPPER = """ICFFI_KERNEL(kernel_{index})(LaunchParams p, In<float> x, Out<float> y, {extra}) {{
  return launch(cover(p, y.len), fill_{index}, y.ptr, y.len);
}}
"""
_BARE_WRAPPER = """extern "C" cudaError_t kernel_{index}(float* y, uint64_t n, cudaStream_t stream) {{
  fill_{index}<<<(n + 255) / 256, 256, 0, stream>>>(y, n);
  return cudaGetLastError();
}}
"""


def many_kernels(indices: range) -> str:
    """kernel_<i> fills y with i + 1."""
    return _PRELUDE + "".join(
        (_FILL + _WRAPPER).format(index=index, extra=_EXTRAS[index % len(_EXTRAS)]) for index in indices
    )


def bare_kernels(indices: range) -> str:
    """The same without icffi."""
    return "#include <stdint.h>\n" + "".join((_FILL + _BARE_WRAPPER).format(index=index) for index in indices)


def wide_kernels(n: int) -> str:
    """`parameters` and `fields` return the sum of n integers. `ranked` returns x's rank, of up to n / 8."""
    names, ranks = [f"v{index}" for index in range(n)], range(1, n // 8 + 1)
    members = "".join(
        f"ICFFI_KERNEL(rank_{rank})(LaunchParams, InTensor<float, {rank}> x, Result<int> rank) {{\n"
        f"  return rank = {rank}, cudaSuccess;\n}}\n"
        for rank in ranks
    )
    return f"""#include <icffi.h>
using namespace icffi;
struct Wide {{ int {", ".join(names)}; }};
ICFFI_STRUCT(Wide, {", ".join(names)})
ICFFI_KERNEL(fields)(LaunchParams, Wide wide, Result<int> sum) {{
  return sum = wide.{" + wide.".join(names)}, cudaSuccess;
}}
ICFFI_KERNEL(parameters)(LaunchParams, int {", int ".join(names)}, Result<int> sum) {{
  return sum = {" + ".join(names)}, cudaSuccess;
}}
{members}ICFFI_OVERLOADS(ranked, {", ".join(f"rank_{rank}" for rank in ranks)})
"""


def kept(name: str, text: str) -> Path:
    """At a path that does not change, so that the next run finds its build in the cache."""
    path = make_folder("benchmarks") / name
    path.write_text(text)
    return path
