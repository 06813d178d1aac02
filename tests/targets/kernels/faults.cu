// Mistakes that the cpu target must report.
#include <icffi.h>

using icffi::LaunchParams, icffi::Out;

enum Mistake {
  none,
  failed_assert,
  trap,
  split_barrier,
  absent_lane,
  lane_outside_mask,
  zero_divisor,
  wide_shift,
  wild_cast,
  huge_quotient,
  huge_remainder
};

__global__ void mistaken_kernel(int* out, int mistake) {
  __syncthreads();
  const bool culprit = blockIdx.x == 40 && threadIdx.x == 3;
  assert(!culprit || mistake != failed_assert);                         // line: failed_assert
  if (culprit && mistake == trap) icffi::trap();                        // line: trap
  if (culprit && mistake == split_barrier) __syncthreads();             // line: split_barrier
  if (culprit && mistake == absent_lane) __syncwarp();                  // line: absent_lane
  if (culprit && mistake == lane_outside_mask) __syncwarp(1);           // line: lane_outside_mask
  atomicAdd(out, 1 + out[1] / (culprit ? mistake - zero_divisor : 1));  // line: zero_divisor
  if (culprit && mistake == wide_shift) out[1] = 1u << (32 + out[1]);   // line: wide_shift
  if (culprit && mistake == wild_cast) out[1] = int(1e20f + out[1]);    // line: wild_cast
  const int lowest = INT32_MIN + out[1], minus_one = out[1] - 1;
  if (culprit && mistake == huge_quotient) out[1] = lowest / minus_one;  // line: huge_quotient
  if (culprit && mistake == huge_remainder)
    out[1] = (INT64_MIN + out[1]) % minus_one;  // line: huge_remainder
  __syncthreads();
}

ICFFI_KERNEL(mistaken)(LaunchParams p, Out<int> out, int mistake) {
  mistaken_kernel<<<64, 64, 0, p.stream>>>(out.ptr, mistake);
  (void)cudaGetLastError();  // this must not hide the failure
  return cudaSuccess;
}

__global__ void nothing() {}
__global__ void with_barrier() { __syncthreads(); }
__global__ void __launch_bounds__(64) bounded() {}

__global__ void with_static_shared() {
  __shared__ volatile char bytes[40 * 1024];
  bytes[threadIdx.x] = 0;
}

ICFFI_KERNEL(chevrons)(LaunchParams p, int kernel, unsigned grid_y, unsigned threads, unsigned bytes) {
  void (*kernels[])() = {nothing, bounded, with_static_shared, with_barrier};
  kernels[kernel]<<<dim3(1, grid_y), threads, bytes, p.stream>>>();
  return cudaGetLastError();
}

__device__ int variable[4];

ICFFI_KERNEL(on_default_stream)(LaunchParams p, Out<int> out, int work) {
  int host[8] = {};
  if (work == 0) nothing<<<1, 1>>>();
  if (work == 1) cudaMemsetAsync(out.ptr, 0, 4);
  if (work == 2) cudaMemcpy(host, out.ptr, 4, cudaMemcpyDeviceToHost);
  if (work == 3) cudaMemcpyToSymbol(variable, host, 4);
  return cudaSuccess;
}

ICFFI_KERNEL(copy_after_waiting)(LaunchParams p, Out<int> out, unsigned bytes) {
  const int host[8] = {7};
  ICFFI_TRY(cudaStreamSynchronize(p.stream));
  ICFFI_TRY(cudaMemcpyToSymbol(variable, host, bytes));
  return cudaMemcpyFromSymbol(out.ptr, variable, 4);
}

__shared__ float outer;

__global__ void fresh_kernel(float* out, const float* allocated) {
  __shared__ float fixed[2];
  extern __shared__ float dynamic[];
  for (float value : {fixed[1], dynamic[1], outer, allocated[1]}) out++ [4 * blockIdx.x] = value;
  fixed[1] = dynamic[1] = outer = 1;  // the next block must not find these
}

ICFFI_KERNEL(fresh_memory)(LaunchParams p, Out<float> out) {
  icffi::Scratch<float> allocated(p, 2);
  fresh_kernel<<<out.len / 4, 1, 8, p.stream>>>(out.ptr, allocated.ptr);
  return cudaGetLastError();
}

__global__ void greet_kernel() { printf("thread %u of %d\n", threadIdx.x, blockDim.x); }

ICFFI_KERNEL(greet)(LaunchParams p) { return icffi::launch(icffi::blocks(p, 1, 2), greet_kernel); }

template <class T>
__global__ void overrun_kernel(T* out, int place, int index) {
  __shared__ T fixed[10], neighbour[10];
  extern __shared__ T dynamic[];
  __syncthreads();
  if (place == 0) out[index] = 1;                                    // line: buffer
  if (place == 1) fixed[index] = 1;                                  // line: static
  if (place == 2) out[0] = dynamic[index];                           // line: dynamic
  if (place == 3) *reinterpret_cast<float2*>(out + index - 2) = {};  // line: misaligned
  neighbour[0] = 0;
}

ICFFI_KERNEL(overrun)(LaunchParams p, Out<float> out, int place, int index) {
  overrun_kernel<<<1, 2, 10 * sizeof(float), p.stream>>>(out.ptr, place, index);
  return cudaGetLastError();
}
