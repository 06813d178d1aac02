// out = silu(gate) * up, where each row of x holds its gates and then its ups. One kernel each way.
#include <icffi.h>

using Input = icffi::InTensor<float, 2>;
using Output = icffi::OutTensor<float, 2>;

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__global__ void forward_kernel(const float* x, float* out, uint64_t n, uint64_t width) {
  for (uint64_t i : icffi::grid_stride(n)) {
    uint64_t at = i + i / width * width;
    out[i] = x[at] * sigmoid(x[at]) * x[at + width];
  }
}

__global__ void backward_kernel(const float* x, const float* grad_out, float* grad_x, uint64_t n,
                                uint64_t width) {
  for (uint64_t i : icffi::grid_stride(n)) {
    uint64_t at = i + i / width * width;
    float gate = x[at], s = sigmoid(gate);
    grad_x[at] = grad_out[i] * x[at + width] * s * (1 + gate * (1 - s));
    grad_x[at + width] = grad_out[i] * gate * s;
  }
}

ICFFI_KERNEL(forward)(icffi::LaunchParams p, Input x, Output out) {
  ICFFI_REQUIRE(x.shape[0] == out.shape[0] && x.shape[1] == 2 * out.shape[1],
                "out must be half as wide as x");
  uint64_t n = element_count(out);
  return icffi::launch(icffi::cover(p, n), forward_kernel, x.ptr, out.ptr, n, out.shape[1]);
}

ICFFI_KERNEL(backward)(icffi::LaunchParams p, Input x, Input grad_out, Output grad_x) {
  ICFFI_REQUIRE(x.shape[0] == grad_out.shape[0] && x.shape[1] == 2 * grad_out.shape[1],
                "grad_out must be half as wide as x");
  ICFFI_REQUIRE(x.shape[0] == grad_x.shape[0] && x.shape[1] == grad_x.shape[1],
                "grad_x must be shaped like x");
  uint64_t n = element_count(grad_out);
  return icffi::launch(icffi::cover(p, n), backward_kernel, x.ptr, grad_out.ptr, grad_x.ptr, n,
                       grad_out.shape[1]);
}
