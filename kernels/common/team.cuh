// A team is the threads that differ only in threadIdx.x: part of a warp, or several warps.
#pragma once

#include "pack.cuh"

namespace ops {

// The block for teams of this size, a power of two. Small teams share one.
inline icffi::Extent team_block(int64_t size) { return {size, size <= 32 ? 128 / size : 1}; }

__device__ inline int64_t team_index() { return int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

// Applies a shuffle to each word of a number or a struct.
template <class T, class Shuffle>
__device__ T shuffle_words(T value, Shuffle shuffle) {
  return bit_cast<T>(each(shuffle, bit_cast<Lanes<uint32_t, sizeof(T) / 4>>(value)));
}

// Over each run of `width` lanes, a power of two. All of them get the result.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine, int width) {
#pragma unroll
  for (int flip = 16; flip > 0; flip /= 2) {
    auto from_partner = [=](uint32_t word) { return icffi::shuffle_xor(word, flip); };
    if (flip < width) value = combine(value, shuffle_words(value, from_partner));
  }
  return value;
}

// The order depends only on the team's size, so every run gives the same bits.
template <class T, class Combine>
__device__ T team_reduce(T value, Combine combine) {
  value = warp_reduce(value, combine, blockDim.x);
  if (blockDim.x <= 32) return value;
  __shared__ T of_warp[32];
  int warps = blockDim.x / 32, first = threadIdx.y * warps;
  if (threadIdx.x % 32 == 0) of_warp[first + threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[first + (threadIdx.x & (warps - 1))];
  __syncthreads();
  return warp_reduce(value, combine, warps);
}

}  // namespace ops
