// The copy engine (TMA). A tile is lines, usually of 128 bytes, whose 16-byte packs are swizzled across the
// banks.
#pragma once

#include <icffi/tensor_map.h>

#include "sync.cuh"

namespace ops::hopper {

constexpr int line_bytes = 128;

__device__ inline Shared swizzled(Shared tile, int line, int pack) {
  return tile + line * line_bytes + (pack ^ line % 8) * 16;
}

template <class T>
using Tensor4 = icffi::Tensor<T, 4, icffi::Strided>;

template <class T>
bool can_copy(const Tensor4<T>& tensor) {
  bool can = is_aligned(tensor.ptr, 16) && (tensor.strides[3] == 1 || tensor.shape[3] == 1);
  for (int axis = 0; axis < 4; ++axis) {
    int64_t pitch = tensor.strides[axis] * int64_t{sizeof(T)};
    can &= tensor.shape[axis] > 0 && tensor.shape[axis] <= INT32_MAX;
    can &= axis == 3 || tensor.shape[axis] == 1 || (pitch > 0 && pitch % 16 == 0 && pitch < int64_t{1} << 40);
  }
  return can;
}

// How a copy lays out what it moves.
struct Lines {
  int width = line_bytes;  // or half of that
  int fetch_bytes = 256;   // that the cache gets from memory for a line that it lacks
  bool is_tf32 = false;    // floats are rounded on the way, as the tensor cores would only truncate them

  // The driver's name for these items.
  template <class T>
  CUtensorMapDataType type() const {
    return is_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                   : icffi::detail::tensor_map_type<std::remove_const_t<T>>();
  }
};

// A box is `count` lines along the third axis, for each of `planes` along the second.
template <class T>
cudaError_t map_lines(CUtensorMap& map, const Tensor4<T>& tensor, int count, int planes = 1,
                      Lines lines = {}) {
  int64_t box[] = {1, planes, count, lines.width / int{sizeof(T)}};
  CUtensorMapDataType type = lines.template type<T>();
  icffi::detail::TiledTensor tiled{tensor.ptr, sizeof(T), type, false, 4, tensor.shape, tensor.strides, box};
  return icffi::detail::encode_tiled(map, tiled, {lines.width, lines.fetch_bytes});
}

struct Coordinates {
  int x, y, z, w;  // fastest first
};

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// A stream that is read once, and is no longer than this, should not push what else is there out of the
// cache. For a longer one, sparing the cache costs more than refilling it.
constexpr int64_t short_stream_bytes = 160 << 20;

// Elements outside the tensor arrive as zeros, and count as bytes.
__device__ inline void load_box(Shared to, const CUtensorMap& map, Coordinates at, Barrier done,
                                bool spares_cache = false) {
#define OPS_LOAD_BOX(before, hint, policy)                                                                   \
  asm volatile("{" before "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" hint \
               " [%0], [%1, {%2, %3, %4, %5}], [%6]" policy ";}" ::"r"(to),                                  \
               "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address)                      \
               : "memory")
  // Any policy, even the usual one, slows loads that several blocks make at once.
  if (spares_cache) {
    OPS_LOAD_BOX(".reg .b64 first; createpolicy.fractional.L2::evict_first.b64 first;", ".L2::cache_hint",
                 ", first");
  } else {
    OPS_LOAD_BOX("", "", "");
  }
#undef OPS_LOAD_BOX
}

// The same, into both blocks of a cluster of two.
__device__ inline void load_box_for_pair(Shared to, const CUtensorMap& map, Coordinates at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address), "h"(uint16_t{3})
      : "memory");
}

__device__ inline void store_box(const CUtensorMap& map, Coordinates at, Shared from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(from)
      : "memory");
}

// Until all but the last few of this thread's stores have read their shared memory.
template <int Pending>
__device__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// A warp writes two packs of each of 16 lines. A thread's words are for 8 lines each, down and then across.
__device__ inline void write_blocks(Shared tile, int first_pack, const uint32_t* words) {
  int lane = threadIdx.x % 32;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   swizzled(tile, lane % 16, first_pack + lane / 16)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

}  // namespace ops::hopper
