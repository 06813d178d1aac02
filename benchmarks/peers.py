"""Other launchers around the same add kernel, each written as its own documentation advises."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import icffi

KERNELS = Path(__file__).parent / "kernels"
REGISTERED = Path(__file__).parent / "registered"
ADD_KERNEL = (KERNELS / "add.cuh").read_text()
_TVM_WRAPPERS = """
using tvm::ffi::TensorView;

static cudaStream_t checked_stream(TensorView a, TensorView b, TensorView out) {
  for (const TensorView* each : {&a, &b, &out}) {
    TVM_FFI_ICHECK(each->dtype() == (DLDataType{kDLFloat, 32, 1}) && each->IsContiguous());
    TVM_FFI_ICHECK(each->device().device_type == kDLCUDA && each->numel() == out.numel());
  }
  return static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, out.device().device_id));
}

void check_only(TensorView a, TensorView b, TensorView out) { checked_stream(a, b, out); }

void add(TensorView a, TensorView b, TensorView out) {
  cudaStream_t stream = checked_stream(a, b, out);
  auto data = [](TensorView each) { return static_cast<float*>(each.data_ptr()); };
  add_kernel<<<(out.numel() + 255) / 256, 256, 0, stream>>>(data(a), data(b), data(out), out.numel());
  TVM_FFI_ICHECK(cudaGetLastError() == cudaSuccess);
}
"""


@cache
def tvm_module() -> Any:
    import tvm_ffi.cpp

    sources = ADD_KERNEL + _TVM_WRAPPERS
    return tvm_ffi.cpp.load_inline(name="add", cuda_sources=sources, functions=["add", "check_only"])


def tvm_add() -> Callable[[Any, Any, Any], None]:
    """out = a + b, on torch's current stream."""
    add: Callable[[Any, Any, Any], None] = tvm_module().add
    return add


def cupy_add() -> Any:
    import cupy

    return cupy.RawKernel(ADD_KERNEL, "add_kernel")


@cache
def core_add() -> Any:
    import cuda.core

    device = cuda.core.Device()
    device.set_current()
    options = cuda.core.ProgramOptions(arch=f"sm_{device.arch}")
    return cuda.core.Program(ADD_KERNEL, "c++", options).compile("cubin").get_kernel("add_kernel")


@cache
def _xla_target() -> str:
    import jax

    built = icffi.load(REGISTERED / "xla_add.cu", include=[jax.ffi.include_dir()], target="cuda")
    jax.ffi.register_ffi_target(
        "by_hand", jax.ffi.pycapsule(ctypes.CDLL(built.path).xla_add), platform="CUDA"
    )
    return "by_hand"


def xla_add(n: int) -> Callable[[Any, Any], Any]:
    import jax

    return jax.ffi.ffi_call(_xla_target(), jax.ShapeDtypeStruct((n,), "float32"))


def torch_graph(work: Callable[[], Any]) -> Callable[[], None]:
    import torch

    work()  # What torch sets up at a first call cannot be captured.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def numpy_adds(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> dict[str, Callable[[], Any]]:
    """On the GPU, with the transfers."""
    import cupy
    import torch

    out_tensor = torch.from_numpy(out)
    return {
        "CuPy": lambda: (cupy.asarray(a) + cupy.asarray(b)).get(out=out),
        "torch": lambda: out_tensor.copy_(torch.from_numpy(a).cuda() + torch.from_numpy(b).cuda()),
    }
