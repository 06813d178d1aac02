// What differs between NVIDIA's and AMD's GPUs, under one set of names for the cuda, hip and cpu targets.
#pragma once

#include <stdint.h>

#include "platform.h"

// ICFFI_CUDA_VERSION_GE(12, 4) and the like, in #if or in code. Only the numbers given are compared, so
// EQ(12) and LE(12) hold for all of 12.x. They are the numbers that `nvcc --version` or `hipcc --version`
// prints. On any other target each is false.
#define ICFFI_VERSION_ORDER_(major, minor, patch, a, b, c, ...) \
  ((major) != (a)   ? (major) - (a)                             \
   : (b) < 0        ? 0                                         \
   : (minor) != (b) ? (minor) - (b)                             \
   : (c) < 0        ? 0                                         \
                    : (patch) - (c))

#if defined(ICFFI_TARGET_CUDA) && defined(__CUDACC_VER_MAJOR__)
#define ICFFI_CUDA_IS_(op, ...)                                                                            \
  (ICFFI_VERSION_ORDER_(__CUDACC_VER_MAJOR__, __CUDACC_VER_MINOR__, __CUDACC_VER_BUILD__, __VA_ARGS__, -1, \
                        -1, -1) op 0)
#elif defined(ICFFI_TARGET_CUDA)  // a file for the host compiler, which knows only the headers' version
#define ICFFI_CUDA_IS_(op, ...) \
  (ICFFI_VERSION_ORDER_(CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, 0, __VA_ARGS__, -1, -1, -1) op 0)
#else
#define ICFFI_CUDA_IS_(op, ...) (0)
#endif

#if defined(ICFFI_TARGET_HIP)
#define ICFFI_ROCM_IS_(op, ...)                                                                           \
  (ICFFI_VERSION_ORDER_(HIP_VERSION_MAJOR, HIP_VERSION_MINOR, HIP_VERSION_PATCH, __VA_ARGS__, -1, -1, -1) \
       op 0)
#else
#define ICFFI_ROCM_IS_(op, ...) (0)
#endif

#define ICFFI_CUDA_VERSION_GE(...) ICFFI_CUDA_IS_(>=, __VA_ARGS__)
#define ICFFI_CUDA_VERSION_LE(...) ICFFI_CUDA_IS_(<=, __VA_ARGS__)
#define ICFFI_CUDA_VERSION_EQ(...) ICFFI_CUDA_IS_(==, __VA_ARGS__)
#define ICFFI_ROCM_VERSION_GE(...) ICFFI_ROCM_IS_(>=, __VA_ARGS__)
#define ICFFI_ROCM_VERSION_LE(...) ICFFI_ROCM_IS_(<=, __VA_ARGS__)
#define ICFFI_ROCM_VERSION_EQ(...) ICFFI_ROCM_IS_(==, __VA_ARGS__)

namespace icffi {

#if defined(ICFFI_TARGET_HIP)
constexpr int warp_size = ICFFI_HIP_WARP_SIZE;
using LaneMask = uint64_t;
#else
constexpr int warp_size = 32;
using LaneMask = uint32_t;
#endif

// Bit i stands for lane i.
constexpr LaneMask all_lanes = ~LaneMask{0} >> (8 * sizeof(LaneMask) - warp_size);

#if defined(__CUDACC__) || !defined(ICFFI_TARGET_CUDA)

// The cpu target's errors name the line of the call.
#if defined(ICFFI_TARGET_CPU)
#define ICFFI_SITE_ , cpu::Site site = {}
#define ICFFI_WARP_(name, ...) name##_sync(lanes, __VA_ARGS__, site)
#elif defined(ICFFI_TARGET_HIP)  // a wavefront's lanes move in step, so it needs no mask
#define ICFFI_SITE_
#define ICFFI_WARP_(name, ...) ((void)lanes, name(__VA_ARGS__))
#else
#define ICFFI_SITE_
#define ICFFI_WARP_(name, ...) name##_sync(lanes, __VA_ARGS__)
#endif

// Every lane in `lanes` that has not returned must make the same call. The warp is cut into segments of
// `width` lanes, a power of two, and a lane whose source lies past its segment keeps its own value.
template <class T>
__device__ T shuffle(T value, int source, int width = warp_size, LaneMask lanes = all_lanes ICFFI_SITE_) {
  return ICFFI_WARP_(__shfl, value, source, width);
}

template <class T>
__device__ T shuffle_up(T value, unsigned delta, int width = warp_size,
                        LaneMask lanes = all_lanes ICFFI_SITE_) {
  return ICFFI_WARP_(__shfl_up, value, delta, width);
}

template <class T>
__device__ T shuffle_down(T value, unsigned delta, int width = warp_size,
                          LaneMask lanes = all_lanes ICFFI_SITE_) {
  return ICFFI_WARP_(__shfl_down, value, delta, width);
}

template <class T>
__device__ T shuffle_xor(T value, int flip, int width = warp_size, LaneMask lanes = all_lanes ICFFI_SITE_) {
  return ICFFI_WARP_(__shfl_xor, value, flip, width);
}

// Those of `lanes` that vote true.
__device__ inline LaneMask ballot(bool vote, LaneMask lanes = all_lanes ICFFI_SITE_) {
  return ICFFI_WARP_(__ballot, vote) & lanes;
}

#undef ICFFI_SITE_
#undef ICFFI_WARP_

// The position of the lowest set bit, counting from 1; 0 if there is none.
template <class Integer>
__device__ int find_first_set(Integer bits) {
  static_assert(sizeof(Integer) <= 8, "find_first_set takes an integer of 64 bits at most");
  return sizeof(Integer) <= 4 ? __ffs(static_cast<int>(bits)) : __ffsll(static_cast<long long>(bits));
}

// Stops the kernel with an error. Unlike assert, it stays under NDEBUG.
#if defined(ICFFI_TARGET_CPU)
[[noreturn]] inline void trap(cpu::Site site = {}) { __trap(site); }
#else
[[noreturn]] __device__ inline void trap() {
  __trap();
  __builtin_unreachable();
}
#endif

#endif

}  // namespace icffi
