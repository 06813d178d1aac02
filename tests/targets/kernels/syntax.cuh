// A kernel and its launch, both inside a header.
#pragma once

#define LAUNCH_ONE_WARP(kernel, stream, ...) kernel<<<1, 32, 0, stream>>>(__VA_ARGS__)

namespace header {

template <class T, int Step>
__global__ void add(T* out) {
  out[threadIdx.x] += Step;
}

inline void add_seven(int* out, cudaStream_t stream) { add<int, 7><<<1, 32, 0, stream>>>(out); }

// Nothing calls this, so it must not stop a build for the cpu target.
__device__ unsigned lane_by_ptx() {
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

}  // namespace header
