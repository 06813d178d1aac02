// A torch operator for the add kernel, written by hand in C++.
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "../kernels/add.cuh"

static void add(const at::Tensor& a, const at::Tensor& b, at::Tensor& out) {
  for (const at::Tensor& each : {a, b, out}) TORCH_CHECK(each.is_contiguous() && each.numel() == out.numel());
  c10::cuda::CUDAGuard guard(out.device());
  add_kernel<<<(out.numel() + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
      a.const_data_ptr<float>(), b.const_data_ptr<float>(), out.data_ptr<float>(), out.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

TORCH_LIBRARY(in_cpp, library) { library.def("add(Tensor a, Tensor b, Tensor(a!) out) -> ()"); }
TORCH_LIBRARY_IMPL(in_cpp, CUDA, library) { library.impl("add", add); }
