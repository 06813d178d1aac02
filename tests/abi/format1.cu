// Built with the headers of the last commit that knew only format 1, so it must use nothing newer.
#include <icffi.h>

using namespace icffi;

template <class T>
__global__ void scale_kernel(const T* x, T* y, T factor, uint64_t n) {
  for (uint64_t i : grid_stride(n)) y[i] = factor * x[i];
}

// y = 2 * factor * x, by way of a Scratch.
template <class T>
static cudaError_t scale_twice(LaunchParams p, const T* x, Out<T> y, T factor) {
  Scratch<T> doubled(p, y.len);
  ICFFI_TRY(launch(cover(p, y.len), scale_kernel<T>, x, doubled.ptr, T(2), y.len));
  return launch(cover(p, y.len), scale_kernel<T>, doubled.ptr, y.ptr, factor, y.len);
}

ICFFI_KERNEL(scale_f32)(LaunchParams p, In<float> x, Out<float> y, float factor) {
  ICFFI_REQUIRE(x.len == y.len, "the lengths differ");
  return scale_twice(p, x.ptr, y, factor);
}

ICFFI_KERNEL(scale_f64)(LaunchParams p, InTensor<double, 1> x, Out<double> y, double factor) {
  ICFFI_REQUIRE(uint64_t(x.shape[0]) == y.len, "the lengths differ");
  return scale_twice(p, x.ptr, y, factor);
}

ICFFI_OVERLOADS(scale, scale_f32, scale_f64)
