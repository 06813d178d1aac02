// The shapes of the Hopper attention kernel, and its shared memory.
#pragma once

#include "../common/hopper/wgmma.cuh"
#include "rows.cuh"

namespace ops::attention {

using namespace hopper;

// Each of Groups warpgroups has 64 query rows. For a latent cache, whose results are too wide for one, the
// first hands its probabilities to the second, and each has half of the columns.
template <Input Type, int Dim, int VDim, int Keys, int Groups = 2>
struct Shape {
  static constexpr Input type = Type;
  static constexpr bool is_e4m3 = Type == Input::e4m3, is_latent = VDim > 256;
  using Code = std::conditional_t<is_e4m3, uint8_t, uint16_t>;
  static constexpr int dim = Dim, v_dim = VDim, keys = Keys, groups = Groups, warps = 4 * Groups;
  static constexpr int rows = is_latent ? 64 : 64 * Groups, columns = is_latent ? VDim / Groups : VDim;

  static constexpr bool takes_turns = !is_latent && !is_e4m3, has_short_product = VDim <= 128;

  // After those comes a warpgroup that deals and loads, and transposes e4m3.
  static constexpr int threads = (Groups + 1) * group_threads, transposers = is_e4m3 ? 2 : 0;
  static constexpr int registers = Groups == 3 ? 160 : 224, helper_registers = Groups == 3 ? 32 : 56;

  // A tile is panels, each 128 bytes of every row.
  static constexpr int panel_columns = line_bytes / sizeof(Code);
  static constexpr int panels = Dim / panel_columns, v_panels = is_latent ? 0 : VDim / panel_columns;
  static constexpr int q_panel = rows * line_bytes, kv_panel = Keys * line_bytes;
  static constexpr int k_bytes = panels * kv_panel, v_bytes = v_panels * kv_panel;

  // Offsets. The tensor cores read e4m3 values only transposed, so those pass through a third ring.
  static constexpr int turned_stages = is_e4m3 ? 2 : 0, small_bytes = 2048;
  static constexpr int spare = panels * q_panel;  // e4m3's saved results, or what a latent's groups hand over
  static constexpr int k_tiles = spare + (is_e4m3     ? rows * (VDim + 8) * sizeof(float)
                                          : is_latent ? 9 << 10
                                                      : 0);
  static constexpr int stages =
      least((shared_bytes - small_bytes - k_tiles - turned_stages * v_bytes) / (k_bytes + v_bytes), 6);
  static constexpr int v_tiles = k_tiles + stages * k_bytes, turned_tiles = v_tiles + stages * v_bytes;
  static constexpr int barriers = turned_tiles + turned_stages * v_bytes, works = barriers + 512;
  static constexpr int bytes = barriers + small_bytes;
  static_assert(stages >= 2 && 512 + (warps + 4) * sizeof(Work) <= small_bytes);
};

struct Maps {
  CUtensorMap q, k, v, q_rest, k_rest;
  int q_panels, k_panels;  // that are not of the rest
  int box_keys;            // in one copy, which stays within a page
};

template <class S>
struct Rings {
  Shared base = shared_memory();
  Ring work = ring(0, 1), q = ring(1, 1), k = ring(2, S::stages), v = ring(8, S::stages);
  Ring turned = ring(14, S::turned_stages), handover = ring(16, 1);
  Ring edge = ring(17, 1);  // a loader's own

  __device__ Ring ring(int first, int stages) const {
    return {base + S::barriers + first * Ring::bytes_per_stage, stages};
  }

  // By the first few warps, a ring each.
  __device__ void init(int warp) const {
    auto init = [&](int index, const Ring& ring, int producers, int consumers) {
      if (warp == index) ring.init(producers, consumers);
    };
    init(0, work, 1, 32 * (S::warps + (S::is_e4m3 ? 1 + S::transposers : 1 + !S::is_latent)));
    init(1, q, 1, S::is_latent ? 4 : S::warps), init(2, k, 1, S::warps), init(3, edge, 1, 1);
    if (S::is_latent) return init(4, handover, group_threads, group_threads);
    init(4, v, S::is_e4m3 ? 32 : 1, S::is_e4m3 ? 32 * S::transposers : S::warps);
    init(5, turned, S::transposers, S::warps);
  }

  __device__ Work& dealt() const { return at<Work>(base + S::works); }

  // Copies the next item to the warp's own place, where it takes no registers. Each lane then releases it.
  __device__ const Work& take_work(int place) const {
    Shared own = base + S::works + (1 + place) * sizeof(Work), word = threadIdx.x % 32 * 4;
    __syncwarp();
    work.wait_until_full();
    if (word < sizeof(Work)) at<uint32_t>(own + word) = at<uint32_t>(base + S::works + word);
    __syncwarp();
    return at<Work>(own);
  }
};

// Each warp whose tensor cores read a ring arrives once.
__device__ inline void release(Ring& ring) {
  if (threadIdx.x % 32 == 0) ring.empty().arrive();
  ring.advance();
}

__device__ inline void release_by_each_lane(Ring& ring) { ring.empty().arrive(), ring.advance(); }

}  // namespace ops::attention
