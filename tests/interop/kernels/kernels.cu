// One kernel for each kind of parameter that a framework has to carry.
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <icffi.h>

using icffi::In, icffi::LaunchParams, icffi::Out, icffi::Overwrite;

enum class Sign { plus, minus };

struct Step {
  In<float> x;
  Out<float> y;
  float factor;
  Sign sign = Sign::plus;
};
ICFFI_STRUCT(Step, x, y, factor, sign);

namespace {

template <class T>
__global__ void axpy_kernel(const T* x, T* y, T a, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) y[i] += a * x[i];
}

template <class T>
__global__ void widen_kernel(const T* x, float* out, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) out[i] = static_cast<float>(x[i]);
}

__global__ void reverse_kernel(const float* x, float* out, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) out[i] = x[n - 1 - i];
}

__global__ void copy_kernel(const char* x, char* out, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) out[i] = x[i];
}

__global__ void row_sums_kernel(icffi::InTensor<float, 2, icffi::Strided> x, float* sums) {
  for (uint64_t row : icffi::grid_stride(x.shape[0])) {
    for (int64_t column = 0; column < x.shape[1]; ++column) {
      sums[row] += x.ptr[row * x.strides[0] + column * x.strides[1]];
    }
  }
}

__global__ void probe_kernel(int32_t* out, uint64_t seed) {
  if (blockIdx.x || threadIdx.x) return;
  out[0] = gridDim.x;
  out[1] = blockDim.x;
  out[2] = seed >> 48;
}

__global__ void late_fill_kernel(float* out, uint64_t n, float value) {
#ifdef ICFFI_TARGET_CUDA
  for (long long start = clock64(); clock64() - start < 200'000'000;) continue;
#endif
  for (uint64_t i : icffi::grid_stride(n)) out[i] = value;
}

template <class T>
cudaError_t add_scaled(const LaunchParams& p, In<T> x, Out<T> y, T a) {
  ICFFI_REQUIRE(x.len == y.len, "x has ", x.len, " elements but y has ", y.len);
  return icffi::launch(icffi::cover(p, y.len), axpy_kernel<T>, x.ptr, y.ptr, a, y.len);
}

template <class T>
cudaError_t to_float(const LaunchParams& p, In<T> x, Out<float> out) {
  ICFFI_REQUIRE(x.len == out.len, "x has ", x.len, " elements but out has ", out.len);
  return icffi::launch(icffi::cover(p, x.len), widen_kernel<T>, x.ptr, out.ptr, x.len);
}

int notes = 0;

}  // namespace

ICFFI_KERNEL(saxpy)(LaunchParams p, In<float> x, Out<float> y, float a) { return add_scaled(p, x, y, a); }
ICFFI_KERNEL(iaxpy)(LaunchParams p, In<int> x, Out<int> y, int a) { return add_scaled(p, x, y, a); }
ICFFI_OVERLOADS(axpy, saxpy, iaxpy);

ICFFI_KERNEL(widen_bf16)(LaunchParams p, In<__nv_bfloat16> x, Overwrite<float> out) {
  return to_float(p, x, out);
}
ICFFI_KERNEL(widen_fp8)(LaunchParams p, In<__nv_fp8_e4m3> x, Overwrite<float> out) {
  return to_float(p, x, out);
}
ICFFI_OVERLOADS(widen, widen_bf16, widen_fp8);

ICFFI_KERNEL(reverse)(LaunchParams p, In<float> x, Overwrite<float> out) {
  ICFFI_REQUIRE(x.len == out.len, "x has ", x.len, " elements but out has ", out.len);
  return icffi::launch(icffi::cover(p, x.len), reverse_kernel, x.ptr, out.ptr, x.len);
}

ICFFI_KERNEL(copy_bytes)(LaunchParams p, In<void> x, Out<void> out) {
  ICFFI_REQUIRE(x.len == out.len, "x has ", x.len, " bytes but out has ", out.len);
  return icffi::launch(icffi::cover(p, x.len), copy_kernel, static_cast<const char*>(x.ptr),
                       static_cast<char*>(out.ptr), x.len);
}

// Adds each row's sum to `sums`.
ICFFI_KERNEL(row_sums)(LaunchParams p, icffi::InTensor<float, 2, icffi::Strided> x, Out<float> sums) {
  ICFFI_REQUIRE(sums.len == uint64_t(x.shape[0]), "sums needs an element for each row");
  return icffi::launch(icffi::cover(p, sums.len), row_sums_kernel, x, sums.ptr);
}

ICFFI_KERNEL(step)(LaunchParams p, Step step) {
  return add_scaled(p, step.x, step.y, step.sign == Sign::plus ? step.factor : -step.factor);
}

// Each of ys gains its weight times x, and the bias.
ICFFI_KERNEL(spread)
(LaunchParams p, In<float> x, icffi::List<Out<float>> ys, icffi::HostIn<float> weights,
 icffi::Optional<In<float>> bias) {
  ICFFI_REQUIRE(ys.len == weights.len, "each of ys needs a weight");
  for (uint64_t i = 0; i < ys.len; ++i) {
    ICFFI_TRY(add_scaled(p, x, ys[i], weights[i]));
    if (bias) ICFFI_TRY(add_scaled(p, *bias, ys[i], 1.0f));
  }
  return cudaSuccess;
}

// Writes the grid, the block and the seed's top 16 bits.
ICFFI_KERNEL(probe)(LaunchParams p, Overwrite<int32_t> out, uint64_t seed) {
  ICFFI_REQUIRE(out.len == 3, "out needs 3 elements");
  return icffi::launch(p, probe_kernel, out.ptr, seed);
}

// On a GPU it first idles for about a tenth of a second, so that a missing wait shows.
ICFFI_KERNEL(late_fill)(LaunchParams p, Overwrite<float> out, float value) {
  return icffi::launch(icffi::blocks(p, 1, 256), late_fill_kernel, out.ptr, out.len, value);
}

ICFFI_KERNEL(late_copy)(LaunchParams p, In<float> x, Overwrite<float> out) {
  ICFFI_TRY(icffi::launch(icffi::blocks(p, 1, 256), late_fill_kernel, out.ptr, out.len, 0.0f));
  return add_scaled<float>(p, x, out, 1.0f);
}

ICFFI_KERNEL(half_length)(LaunchParams, In<float> x, icffi::Result<int64_t> half) {
  half = x.len / 2;
  return cudaSuccess;
}

ICFFI_KERNEL(address_of)(LaunchParams, In<void> x, icffi::Result<uint64_t> address) {
  address = reinterpret_cast<uint64_t>(x.ptr);
  return cudaSuccess;
}

// Writes no array: only count_notes shows that it ran.
ICFFI_KERNEL(note)(LaunchParams, In<float> x) {
  notes += x.len;
  return cudaSuccess;
}

ICFFI_KERNEL(count_notes)(LaunchParams, icffi::Result<int> count) {
  count = notes;
  return cudaSuccess;
}
