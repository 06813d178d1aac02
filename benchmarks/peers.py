"""Other launchers around the same add kernel, each written as its own documentation advises."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

KERNELS = Path(__file__).parent / "kernels"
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


def core_add() -> Any:
    import cuda.core

    device = cuda.core.Device()
    device.set_current()
    options = cuda.core.ProgramOptions(arch=f"sm_{device.arch}")
    return cuda.core.Program(ADD_KERNEL, "c++", options).compile("cubin").get_kernel("add_kernel")
