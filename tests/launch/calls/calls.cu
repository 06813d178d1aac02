// Wrappers that show what a call delivered. They run on every target.
#include <icffi.h>

#include <stdexcept>

using namespace icffi;

__global__ void saxpy_kernel(const float* x, float* y, float a, uint64_t n) {
  for (uint64_t i : grid_stride(n)) y[i] += a * x[i];
}

ICFFI_KERNEL(saxpy)(LaunchParams p, In<float> x, Out<float> y, float a) {
  ICFFI_REQUIRE(x.len == y.len, "x has ", x.len, " elements but y has ", y.len);
  return launch(cover(p, y.len), saxpy_kernel, x.ptr, y.ptr, a, y.len);
}

ICFFI_KERNEL(write_then_refuse)(LaunchParams p, In<float> x, Out<float> y) {
  ICFFI_TRY(icffi_saxpy(p, x, y, 1));
  ICFFI_REQUIRE(y.len == 0, "too late");
  return cudaSuccess;
}

ICFFI_KERNEL(scribble_on_input)(LaunchParams p, In<float> x) {
  return cudaMemsetAsync(const_cast<float*>(x.ptr), 0, 4 * x.len, p.stream);
}

__global__ void in_order_kernel(const float* x, float* y, uint64_t n) {
  for (uint64_t i = 0; i < n; ++i) y[i] = x[i] + 1;
}

// One thread, so that overlapping arrays have one right answer.
ICFFI_KERNEL(increment_in_order)(LaunchParams p, In<float> x, Out<float> y) {
  return launch(blocks(p, 1, 1), in_order_kernel, x.ptr, y.ptr, y.len);
}

ICFFI_KERNEL(set_first)(LaunchParams p, Out<float> y) {
  return launch(blocks(p, 1, 1), in_order_kernel, y.ptr, y.ptr, 1);
}

__global__ void write_some_kernel(const uint64_t* count, float* y) {
  for (uint64_t i : grid_stride(*count)) y[i] = 7;
}

// Breaks Overwrite's promise unless `count` is y's length.
ICFFI_KERNEL(write_some)(LaunchParams p, In<uint64_t> count, Overwrite<float> y) {
  return launch(cover_strided(p, y.len), write_some_kernel, count.ptr, y.ptr);
}

__global__ void __launch_bounds__(64) bounded_kernel(float* y) { y[threadIdx.x] = 1; }

ICFFI_KERNEL(bounded)(LaunchParams p, Out<float> y) { return launch(p, bounded_kernel, y.ptr); }

ICFFI_KERNEL(keywords)(LaunchParams p, int32_t in, uint32_t block, bool lambda, Result<int64_t> sum) {
  sum = int64_t{in} + block + lambda;
  return cudaSuccess;
}

ICFFI_KERNEL(stream_of)(LaunchParams p, In<float> x, Result<uint64_t> stream) {
  stream = reinterpret_cast<uint64_t>(p.stream);
  return cudaSuccess;
}

__global__ void geometry_kernel(uint32_t* seen) {
  uint32_t sizes[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
  if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z) return;
  for (int i = 0; i < 6; ++i) seen[i] = sizes[i];
}

ICFFI_KERNEL(as_given)(LaunchParams p, Out<uint32_t> seen) { return launch(p, geometry_kernel, seen.ptr); }

ICFFI_KERNEL(fixed)(LaunchParams p, Out<uint32_t> seen) {
  return launch(blocks(p, {2, 3}, 64), geometry_kernel, seen.ptr);
}

ICFFI_KERNEL(covering)(LaunchParams p, Out<uint32_t> seen, int axes, int64_t nx, int64_t ny, int64_t nz) {
  LaunchConfig config = axes == 1 ? cover(p, nx) : axes == 2 ? cover(p, nx, ny) : cover(p, nx, ny, nz);
  return launch(config, geometry_kernel, seen.ptr);
}

__global__ void count_kernel(uint32_t* visits, uint64_t n) {
  for (uint64_t i : grid_stride(n)) atomicAdd(&visits[i], 1);
}

ICFFI_KERNEL(count_visits)(LaunchParams p, Out<uint32_t> visits) {
  return launch(cover_strided(p, visits.len), count_kernel, visits.ptr, visits.len);
}

__global__ void store_kernel(int32_t* out, int32_t value) { *out = value; }

ICFFI_KERNEL(narrow)(LaunchParams p, Out<int32_t> out, int64_t value) {
  return launch(blocks(p, 1, 1), store_kernel, out.ptr, value);
}

__global__ void shared_kernel(uint32_t* out, uint32_t words) {
  __shared__ uint32_t fixed[1024];
  extern __shared__ uint32_t dynamic[];
  for (uint32_t i = threadIdx.x; i < words; i += blockDim.x) dynamic[i] = i;
  for (uint32_t i = threadIdx.x; i < 1024; i += blockDim.x) fixed[i] = i;
  __syncthreads();
  if (threadIdx.x == 5) *out = dynamic[words - 1] + fixed[words % 1024];
}

ICFFI_KERNEL(use_shared)(LaunchParams p, Out<uint32_t> out, uint32_t words) {
  return launch(blocks(p, 1, 128).shared(4 * words), shared_kernel, out.ptr, words);
}

__global__ void reverse_kernel(const float* x, float* y, uint64_t n) {
  for (uint64_t i : grid_stride(n)) y[i] = x[n - 1 - i];
}

ICFFI_KERNEL(reverse_in_place)(LaunchParams p, Out<float> y, uint64_t scratch_items) {
  Scratch<float> reversed(p, scratch_items);
  Scratch<float>{p, scratch_items};  // Its end must not hide the other's failure.
  ICFFI_TRY(launch(cover(p, y.len), reverse_kernel, y.ptr, reversed.ptr, y.len));
  return cudaMemcpyAsync(y.ptr, reversed.ptr, 4 * y.len, cudaMemcpyDeviceToDevice, p.stream);
}

enum OtherStatus { other_success, other_failure = 7 };
static OtherStatus other_library(int status) { return OtherStatus(status); }

ICFFI_KERNEL(tries)(LaunchParams p, int status) {
  ICFFI_TRY(other_library(status));
  return cudaSuccess;
}

ICFFI_KERNEL(throws)(LaunchParams p, bool standard) {
  if (standard) throw std::runtime_error("the plan is stale");
  throw 5;
}
