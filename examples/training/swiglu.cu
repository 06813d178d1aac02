// out = silu(gate) * up, where each row of x holds its gates and then its ups. One kernel each way.
#include <icffi.h>

using icffi::InArray, icffi::LaunchParams, icffi::NewArray;
using Input = icffi::InTensor<float, 2>;
using Output = icffi::OutTensor<float, 2>;

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__global__ void forward_kernel(Input x, Output out) {
  int64_t width = out.size(1);
  for (int64_t i : icffi::grid_stride(element_count(out))) {
    int64_t row = i / width, column = i % width;
    float gate = x(row, column), up = x(row, width + column);
    out[i] = gate * sigmoid(gate) * up;
  }
}

__global__ void backward_kernel(Input x, Input grad_out, Output grad_x) {
  int64_t width = grad_out.size(1);
  for (int64_t i : icffi::grid_stride(element_count(grad_out))) {
    int64_t row = i / width, column = i % width;
    float gate = x(row, column), up = x(row, width + column), s = sigmoid(gate);
    grad_x(row, column) = grad_out[i] * up * s * (1 + gate * (1 - s));
    grad_x(row, width + column) = grad_out[i] * gate * s;
  }
}

ICFFI_KERNEL(forward)(LaunchParams p, InArray<float, "rows n"> x, NewArray<float, "rows n/2"> out) {
  return icffi::launch(icffi::cover(p, element_count(out)), forward_kernel, x, out);
}

ICFFI_KERNEL(backward)(LaunchParams p, InArray<float, "rows n"> x, InArray<float, "rows n/2"> grad_out,
                       NewArray<float, "rows n"> grad_x) {
  return icffi::launch(icffi::cover(p, element_count(grad_out)), backward_kernel, x, grad_out, grad_x);
}
