"""What richer parameters cost to dispatch, against three flat buffers: python -m benchmarks.dispatch_types

Each wrapper returns at once, so no launch hides the difference.
"""

import dataclasses
from collections.abc import Callable
from importlib.util import find_spec
from itertools import cycle, starmap
from typing import Any

import icffi
from benchmarks.record import record
from benchmarks.timing import medians

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <icffi.h>
using namespace icffi;

enum class Mode { fast, exact };
struct Job {
  In<float> a, b;
  Out<float> out;
  int32_t rows, columns, depth;
  int64_t seed;
  float alpha, beta;
  double epsilon;
  bool transpose;
  Mode mode;
};
ICFFI_STRUCT(Job, a, b, out, rows, columns, depth, seed, alpha, beta, epsilon, transpose, mode)

#define FLAT(name, T) \\
  ICFFI_KERNEL(name)(LaunchParams, In<T> a, In<T> b, Out<T> out) { \\
    ICFFI_REQUIRE(a.len + b.len + out.len == 3072); \\
    return cudaSuccess; \\
  }
FLAT(flat_f16, __half)
FLAT(flat_bf16, __nv_bfloat16)
FLAT(flat_f64, double)
FLAT(flat, float)
ICFFI_OVERLOADS(overloaded, flat_f16, flat_bf16, flat_f64, flat)

ICFFI_KERNEL(tensors)(LaunchParams, InTensor<float, 2> a, InTensor<float, 2, Rows> b,
                      OutTensor<float, 2, Strided> out) {
  ICFFI_REQUIRE(a.shape[0] == 16 && b.strides[0] == 64 && out.shape[1] == 64);
  return cudaSuccess;
}

ICFFI_KERNEL(job)(LaunchParams, Job job) {
  ICFFI_REQUIRE(job.out.len == 1024 && job.depth == 300 && job.beta == 0.5f && job.mode == Mode::exact);
  return cudaSuccess;
}
"""
LIMIT = 2.0


def array_makers(target: str) -> dict[str, Callable[[], Any]]:
    makers: dict[str, Callable[[], Any]] = {"DeviceArray": lambda: icffi.zeros((16, 64))}
    if target == "cuda" and find_spec("torch"):
        import torch

        makers["torch"] = lambda: torch.zeros(16, 64, device="cuda")
    if target == "cuda" and find_spec("cupy"):
        import cupy

        makers["CuPy"] = lambda: cupy.zeros((16, 64), "float32")
    return makers


def repeated(kernel: icffi.Kernel, *arguments: tuple[Any, ...]) -> Callable[[], object]:
    """Calls with each tuple in turn. A lambda's own time would flatter every ratio."""
    return starmap(kernel, cycle(arguments)).__next__


def calls(lib: icffi.Library, a: Any, b: Any, out: Any) -> dict[str, Callable[[], object]]:
    job = lib.types.Job(a, b, out, 100, 200, 300, 2**40, 1.5, 0.5, 1e-6, True, lib.types.Mode.exact)
    fields = {field.name: getattr(job, field.name) for field in dataclasses.fields(job)}
    own_class = dataclasses.make_dataclass("Job", fields)
    numbers = {"rows": 101, "columns": 201, "seed": 2**41, "alpha": 2.5, "epsilon": 1e-5, "transpose": False}
    return {
        "three flat buffers": repeated(lib.flat, (a, b, out)),
        "three tensors": repeated(lib.tensors, (a, b, out)),
        "last of four overloads": repeated(lib.overloaded, (a, b, out)),
        "12 fields, lib.types": repeated(lib.job, (job,)),
        "12 fields, dict": repeated(lib.job, (fields,)),
        "12 fields, own dataclass": repeated(lib.job, (own_class(**fields),)),
        "12 fields, 6 changing": repeated(lib.job, (job,), (dataclasses.replace(job, **numbers),)),
    }


def main() -> None:
    lib = icffi.load_source(SOURCE)
    print(
        f"Dispatch alone on {icffi.Device().name}; the struct holds the three buffers. The limit is {LIMIT}x."
    )
    for kind, make in array_makers(lib.target).items():
        # The wrappers refuse wrong values, so every timed call is also checked.
        seconds = medians(calls(lib, make(), make(), make()), clock="host", batch=2000, rounds=60)
        for name, each in seconds.items():
            record("dispatch alone", f"{kind}, {name}", each, {})
            ratio = each / seconds["three flat buffers"]
            print(f"{kind:12} {name:25} {each * 1e9:6.0f} ns {ratio:5.2f}x{' over' * (ratio > LIMIT)}")


if __name__ == "__main__":
    main()
