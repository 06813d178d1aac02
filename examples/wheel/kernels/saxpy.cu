#include <icffi.h>

__global__ void saxpy_kernel(const float* x, float* y, float a, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) y[i] += a * x[i];
}

ICFFI_KERNEL(saxpy)(icffi::LaunchParams p, icffi::In<float> x, icffi::Out<float> y, float a) {
  ICFFI_REQUIRE(x.len == y.len, "x has ", x.len, " elements but y has ", y.len);
  return icffi::launch(icffi::cover(p, y.len), saxpy_kernel, x.ptr, y.ptr, a, y.len);
}
