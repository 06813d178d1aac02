#include <icffi.h>

#include "map.cuh"

using icffi::In, icffi::LaunchParams, icffi::Out, icffi::Overwrite;

namespace {

struct Add {
  __device__ float operator()(float a, float b) const { return a + b; }
};

template <class T>
struct Axpy {
  T a;
  __device__ T operator()(T x, T y) const { return a * x + y; }
};

struct Scale {
  float factor;
  __device__ float operator()(float x) const { return factor * x; }
};

struct FmaChain {
  float mul, add;
  uint32_t iterations;
  __device__ float operator()(float x) const {
    for (uint32_t i = 0; i < iterations; ++i) x = fmaf(x, mul, add);
    return x;
  }
};

template <class T>
cudaError_t axpy(const LaunchParams& p, In<T> x, Out<T> y, T a) {
  ICFFI_REQUIRE(x.len == y.len, "x has ", x.len, " elements but y has ", y.len);
  return reference::map(p, Axpy<T>{a}, y, x.ptr, y.ptr);
}

template <class Op>
cudaError_t unary(const LaunchParams& p, Op op, In<float> x, Out<float> out) {
  ICFFI_REQUIRE(x.len == out.len, "x has ", x.len, " elements but out has ", out.len);
  return reference::map(p, op, out, x.ptr);
}

}  // namespace

// out = a + b
ICFFI_KERNEL(vector_add_f32)(LaunchParams p, In<float> a, In<float> b, Overwrite<float> out) {
  ICFFI_REQUIRE(a.len == b.len && a.len == out.len, "a has ", a.len, " elements, b has ", b.len,
                " and out has ", out.len);
  return reference::map(p, Add{}, out, a.ptr, b.ptr);
}

// y += a * x
ICFFI_KERNEL(saxpy_f32)(LaunchParams p, In<float> x, Out<float> y, float a) { return axpy(p, x, y, a); }

ICFFI_KERNEL(daxpy_f64)(LaunchParams p, In<double> x, Out<double> y, double a) { return axpy(p, x, y, a); }

// out = factor * x
ICFFI_KERNEL(scale_f32)(LaunchParams p, In<float> x, Overwrite<float> out, float factor) {
  return unary(p, Scale{factor}, x, out);
}

// Applies x = x * mul + add, rounded once, `iterations` times: a kernel bound by arithmetic, not by memory.
ICFFI_KERNEL(fma_chain_f32)
(LaunchParams p, In<float> x, Overwrite<float> out, float mul, float add, uint32_t iterations) {
  return unary(p, FmaChain{mul, add, iterations}, x, out);
}
