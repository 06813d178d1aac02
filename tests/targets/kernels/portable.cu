// Builds for all three targets.
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <icffi.h>

#if defined(ICFFI_TARGET_CUDA)
#define HERE(test, ...) ICFFI_CUDA_VERSION_##test(__VA_ARGS__)
#define MAJOR __CUDACC_VER_MAJOR__
#define MINOR __CUDACC_VER_MINOR__
#define PATCH __CUDACC_VER_BUILD__
#elif defined(ICFFI_TARGET_HIP)
#define HERE(test, ...) ICFFI_ROCM_VERSION_##test(__VA_ARGS__)
#define MAJOR HIP_VERSION_MAJOR
#define MINOR HIP_VERSION_MINOR
#define PATCH HIP_VERSION_PATCH
#endif

#ifdef HERE
static_assert(HERE(EQ, MAJOR) && HERE(EQ, MAJOR, MINOR) && HERE(EQ, MAJOR, MINOR, PATCH));
static_assert(!HERE(EQ, MAJOR + 1) && !HERE(EQ, MAJOR, MINOR + 1) && !HERE(EQ, MAJOR, MINOR, PATCH + 1));
static_assert(HERE(GE, MAJOR) && HERE(GE, MAJOR - 1, 99) && HERE(GE, MAJOR, MINOR, PATCH));
static_assert(!HERE(GE, MAJOR + 1) && !HERE(GE, MAJOR, MINOR + 1) && !HERE(GE, MAJOR, MINOR, PATCH + 1));
static_assert(HERE(LE, MAJOR) && HERE(LE, MAJOR, MINOR) && HERE(LE, MAJOR + 1, 0, 0));
static_assert(!HERE(LE, MAJOR - 1) && !HERE(LE, MAJOR - 1, 99) && !HERE(LE, MAJOR, MINOR, PATCH - 1));
#if !HERE(GE, 1) || !HERE(LE, 99, 1) || HERE(EQ, 1, 2, 3)
#error "the version macros must work in #if"
#endif
#endif

#ifndef ICFFI_TARGET_CUDA
static_assert(!ICFFI_CUDA_VERSION_GE(0) && !ICFFI_CUDA_VERSION_LE(99, 9) &&
              !ICFFI_CUDA_VERSION_EQ(13, 0, 88));
#endif
#ifndef ICFFI_TARGET_HIP
static_assert(!ICFFI_ROCM_VERSION_GE(0) && !ICFFI_ROCM_VERSION_LE(99, 9) && !ICFFI_ROCM_VERSION_EQ(5, 2, 0));
#endif
static_assert(icffi::warp_size == EXPECTED_WARP_SIZE &&
              __builtin_popcountll(icffi::all_lanes) == icffi::warp_size);

__constant__ float scale;

__global__ void sum_kernel(const __half* x, float4 offset, float* out) {
  extern __shared__ float staged[];
  float value = staged[threadIdx.x] = __half2float(x[threadIdx.x]);
  __syncthreads();
  if (icffi::find_first_set(icffi::ballot(value < 0))) icffi::trap();
  for (int step = icffi::warp_size / 2; step; step /= 2) value += icffi::shuffle_down(value, step);
  value = icffi::shuffle_xor(icffi::shuffle_up(icffi::shuffle(value, 0), 1), 1);
  assert(value >= staged[0]);
  if (threadIdx.x == 9) atomicAdd(out, scale * value + offset.w);
}

ICFFI_KERNEL(warp_sum)(icffi::LaunchParams p, icffi::In<__half> x, icffi::Out<float> out, float4 offset) {
  static const float two = 2;
  int cores;
  ICFFI_TRY(cudaDeviceGetAttribute(&cores, cudaDevAttrMultiProcessorCount, 0));
  ICFFI_TRY(cudaFuncSetAttribute(sum_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 256));
  ICFFI_TRY(cudaMemcpyToSymbolAsync(scale, &two, sizeof two, 0, cudaMemcpyHostToDevice, p.stream));
  ICFFI_TRY(cudaMemsetAsync(out.ptr, 0, sizeof(float), p.stream));
  sum_kernel<<<1, icffi::warp_size, 256, p.stream>>>(x.ptr, offset, out.ptr);
  return cudaGetLastError();
}
