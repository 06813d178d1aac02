// The warps that feed the Hopper attention kernel: one deals items, and the others load, or transpose e4m3.
#pragma once

#include "hopper_memory.cuh"

namespace ops::attention {

template <class S>
__device__ void deal(Rings<S>& rings, const Common& job, const Tiles& tiles, const Plan& plan) {
  Dealer dealer{job, tiles, plan};
  if (!tiles.has_planner()) icffi::wait_for_previous();
  // While the planner runs, one made-up item brings this code into the cache.
#pragma unroll 1
  for (bool is_real = __shfl_sync(~0u, !tiles.has_planner(), 0);; is_real = true) {
    rings.work.wait_until_empty();
    Work work = dealer.work_of(is_real ? dealer.claim() : Planned{{0, 0, 1}, 1, -1});
    if (is_elected()) rings.dealt() = work;
    if (!is_real) {
      icffi::wait_for_previous();
      continue;
    }
    if (is_elected()) rings.work.full().arrive();
    rings.work.advance();
    if (work.steps < 0) return;
  }
}

// One step's keys, or else its values. Each of the first lanes copies a box, which starts at its `key`.
template <class S, bool IsV>
__device__ void load_step(Rings<S>& rings, const Maps& maps, Coordinates key, int real_keys,
                          bool spares_cache) {
  constexpr int panels = IsV ? S::v_panels : S::panels, bytes = panels * S::kv_panel;
  constexpr bool does_each_lane_arrive = IsV && S::is_e4m3;  // Lanes read these tiles, not tensor cores.
  Ring& ring = IsV ? rings.v : rings.k;
  Shared tile = rings.base + (IsV ? S::v_tiles : S::k_tiles) + ring.stage * bytes;
  int lane = threadIdx.x % 32, first = lane * maps.box_keys;

  // Values past a sequence's end may be NaN, which a probability of zero would not hide.
  bool is_edge = (IsV || S::is_latent) && real_keys < S::keys;
  Barrier done = is_edge ? rings.edge.full() : ring.full();
  auto copy = [&](bool spares) {
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
      bool is_rest = S::is_latent && panel >= maps.k_panels;
      key.x = (is_rest ? panel - maps.k_panels : panel) * S::panel_columns;
      const CUtensorMap& map = IsV ? maps.v : is_rest ? maps.k_rest : maps.k;
      load_box(tile + panel * S::kv_panel + first * line_bytes, map, key, done, spares);
    }
  };
  ring.wait_until_empty();
  if (is_elected()) {
    done.expect(bytes);
  } else if (does_each_lane_arrive && !is_edge) {
    done.arrive();
  }
  __syncwarp();
  // Shuffling the boxes to one lane would queue behind the tensor cores' reads of shared memory.
  if (first < S::keys) spares_cache ? copy(true) : copy(false);
  __syncwarp();

  if (is_edge) {
    rings.edge.wait_until_full(), rings.edge.advance();
    for (int panel = 0; panel < panels; ++panel) {
      for (int byte = real_keys * line_bytes + 16 * lane; byte < S::kv_panel; byte += 16 * 32)
        at<uint4>(tile + panel * S::kv_panel + byte) = {};
    }
    fence_for_engines();
    __syncwarp();
    if (does_each_lane_arrive || is_elected()) ring.full().arrive();
  }
  ring.advance();
}

template <class S>
__device__ void load_queries(Rings<S>& rings, const Common& job, const Tiles& tiles, const Maps& maps,
                             const Work& work) {
  rings.q.wait_until_empty();
  if (is_elected()) {
    rings.q.full().expect(S::panels * tiles.rows() * line_bytes);
    Coordinates at{0, work.head, work.sequence.q_first + work.token, job.q_outer(work.sequence)};
#pragma unroll 1
    for (int panel = 0; panel < S::panels; ++panel) {
      bool is_rest = S::is_latent && panel >= maps.q_panels;
      at.x = (is_rest ? panel - maps.q_panels : panel) * S::panel_columns;
      load_box(rings.base + panel * S::q_panel, is_rest ? maps.q_rest : maps.q, at, rings.q.full());
    }
  }
  rings.q.advance();
}

// The queries go with the keys.
template <class S, bool LoadsK, bool LoadsV>
__device__ void load(Rings<S>& rings, const Common& job, const Tiles& tiles, const Maps& maps) {
  int in_step = min(int(threadIdx.x % 32) * maps.box_keys, S::keys - maps.box_keys);
  for (;;) {
    const Work& work = rings.take_work(S::warps + !LoadsK);
    const int steps = work.steps;
    if (!LoadsK || steps <= 0) release_by_each_lane(rings.work);
    if (steps < 0) return;
    bool spares_cache = tiles.per_kv_head == 1 && work.sequence.q_length <= tiles.tokens &&
                        work.all_steps <= short_stream_bytes / (S::k_bytes + S::v_bytes);
    for (int step = 0; step < steps; ++step) {
      // The next item is claimed late, so that it goes to the block that is free first.
      if (LoadsK && step == max(steps - 2, 0)) release_by_each_lane(rings.work);
      int first_key = (work.first_step + step) * S::keys;
      int real_keys = job.is_paged() || job.k_starts ? work.sequence.k_length - first_key : S::keys;
      auto [outer, token] = job.key(work.sequence, first_key + in_step);
      Coordinates key{0, token, work.kv_head, outer};
      if constexpr (LoadsK) load_step<S, false>(rings, maps, key, real_keys, spares_cache);
      if constexpr (LoadsV) load_step<S, true>(rings, maps, key, real_keys, spares_cache);
      if (LoadsK && step == 0) load_queries(rings, job, tiles, maps, work);
    }
  }
}

// Transposes blocks of 32 keys by 16 columns, as pairs of bytes, and then sorts the bytes. Each 16 keys come
// out in the order in which a thread holds its probabilities, and each 16 columns as the even ones, then the
// odd.
template <class S>
__device__ void transpose_values(Rings<S>& rings, int half) {
  static_assert(S::keys == line_bytes && S::v_dim == line_bytes);
  int lane = threadIdx.x % 32;
  for (;;) {
    int steps = rings.take_work(S::warps + 1 + half).steps;
    release_by_each_lane(rings.work);
    if (steps < 0) return;
    for (int step = 0; step < steps; ++step, rings.turned.advance()) {
      Shared from = rings.base + S::v_tiles + rings.v.stage * S::v_bytes;
      Shared to = rings.base + S::turned_tiles + rings.turned.stage * S::v_bytes;
      rings.v.wait_until_full(), rings.turned.wait_until_empty();
#pragma unroll 1
      for (int pack = 4 * half; pack < 4 * half + 4; ++pack) {
        Lanes<uint32_t, 4> words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                       : "=r"(words[i][0]), "=r"(words[i][1]), "=r"(words[i][2]), "=r"(words[i][3])
                       : "r"(swizzled(from, lane, pack) + i * 32 * line_bytes)
                       : "memory");
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const auto& w = words[i];
          uint32_t sorted[] = {__byte_perm(w[0], w[1], 0x6420), __byte_perm(w[0], w[1], 0x7531),
                               __byte_perm(w[2], w[3], 0x6420), __byte_perm(w[2], w[3], 0x7531)};
          write_blocks(to + pack * 16 * line_bytes, 2 * i, sorted);
        }
      }
      fence_for_engines();
      __syncwarp();
      if (lane == 0) rings.turned.full().arrive();
      release_by_each_lane(rings.v);
    }
  }
}

}  // namespace ops::attention
