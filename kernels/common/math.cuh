// Arithmetic that several families share.
#pragma once

#include "pack.cuh"

namespace ops {

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// Unlike fmax, a NaN wins, as in NumPy.
struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
#if OPS_ARCH >= 800
    if constexpr (std::is_same_v<T, float>) {
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      return a;
    }
#endif
    return a > b || a != a ? a : b;
  }
};

// One instruction, good to 2 units in the last place. A result below 2^-126 is zero.
__device__ inline float quick_exp2(float x) {
#if OPS_ARCH >= 800
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

// exp(x) and a / b, as exact as a result of type T needs. A kernel on 16-bit numbers can spend only about 30
// instructions on each before arithmetic, not memory, limits it.
template <class T>
__device__ Wide<T> exp_for(Wide<T> x) {
  if constexpr (is_half<T>) return quick_exp2(x * float(M_LOG2E));
  return exp(x);
}

template <class T>
__device__ Wide<T> divide_for(Wide<T> a, Wide<T> b) {
  if constexpr (is_half<T>) return __fdividef(a, b);
  return a / b;
}

}  // namespace ops
