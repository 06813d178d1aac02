// Attention on Hopper. Each warpgroup has rows of its own, so one's softmax runs beside another's products.
#pragma once

#include "../common/hopper/device.cuh"
#include "hopper_feed.cuh"
#include "run.cuh"

namespace ops::attention {

template <class S>
struct Consumer {
  Rings<S>& rings;
  int group;
  Lanes<float, S::keys / 2> scores;
  Lanes<float, S::columns / 2> results;
  Pack<typename S::Code, S::keys / 2> probabilities;

  __device__ Ring& values() const { return S::is_latent ? rings.k : S::is_e4m3 ? rings.turned : rings.v; }

  __device__ void await_turn() const {
    if (S::takes_turns) sync_named(1 + group, 2 * group_threads);
  }
  __device__ void pass_turn() const {
    if (S::takes_turns) arrive_named(group + 1 < S::groups ? 2 + group : 1, 2 * group_threads);
  }

  __device__ void start_scores() {
    Descriptor q(rings.base + (S::is_latent ? 0 : group * 64 * line_bytes));
    Descriptor k(rings.base + S::k_tiles + rings.k.stage * S::k_bytes);
    await_turn();
    begin_batch();
#pragma unroll
    for (int i = 0; i < 4 * S::panels; ++i) {
      Wgmma<S::keys>::template start<S::type>(scores.lane, q + (i / 4 * S::q_panel + i % 4 * 32),
                                              k + (i / 4 * S::kv_panel + i % 4 * 32), i > 0);
    }
    end_batch();
  }

  __device__ void start_results() {
    constexpr int half = S::columns / S::panel_columns * S::kv_panel;
    int stage = values().stage;
    Descriptor v(
        rings.base + (S::is_latent ? S::k_tiles + stage * S::k_bytes + group * half
                                   : (S::is_e4m3 ? S::turned_tiles : S::v_tiles) + stage * S::v_bytes),
        S::kv_panel);
    if (!S::is_latent && !S::is_e4m3) values().wait_until_full();
    begin_batch();
#pragma unroll
    for (int i = 0; i < probabilities.words / 4; ++i) {
      Wgmma<S::columns>::template start<S::type, 1>(results.lane, probabilities.word + 4 * i,
                                                    v + i * slice_bytes(!S::is_e4m3), true);
    }
    end_batch();
  }

  __device__ void round_probabilities() {
    if constexpr (S::is_e4m3) {
      // A word is one row's four probabilities among 16 keys.
      Lanes<float, S::keys / 2> sorted;
#pragma unroll
      for (int i = 0; i < S::keys / 2; ++i)
        sorted[i] = scores[i / 8 * 8 + i / 2 % 2 * 4 + i / 4 % 2 * 2 + i % 2];
      probabilities = Minifloat::of(Format::float8_e4m3fn).saturating().encode(sorted);
    } else {
      probabilities = Halves{S::type == Input::bfloat16}.encode(scores);
    }
  }

  __device__ void finish_scores(bool is_last) {
    pin(scores);
    if (!S::is_latent) release(rings.k);
    if (is_last) release(rings.q);
  }

  __device__ void finish_results() { wait_for_batches<0>(), pin(results), release(values()); }

  // The tensor cores keep only 14 bits of a sum of e4m3 products, so every few steps the results move to
  // shared memory, where they are added in float.
  struct Saved {
    static constexpr int steps = 8, packs = S::columns / 8;
    Pack<float>* first;  // a thread's packs are 32 apart, and its rows' maxima of the time follow them

    __device__ explicit Saved(const Rings<S>& rings)
        : first(&at<Pack<float>>(rings.base + S::spare) + threadIdx.x / 32 * 32 * (packs + 1) +
                threadIdx.x % 32) {}

    __device__ void add_to(Lanes<float, S::columns / 2>& sums, const Rows& rows) const {
      auto maxima = first[32 * packs].lanes();
      float shrink[] = {rows.shrink_since(maxima[0], 0), rows.shrink_since(maxima[1], 1)};
#pragma unroll
      for (int i = 0; i < packs; ++i) {
        auto four = first[32 * i].lanes();
        for (int j = 0; j < 4; ++j) sums[4 * i + j] += four[j] * shrink[j / 2];
      }
    }
    __device__ void take(Lanes<float, S::columns / 2>& sums, const Rows& rows) const {
#pragma unroll
      for (int i = 0; i < packs; ++i)
        first[32 * i] = Pack<float>::of({{sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]}});
      first[32 * packs] = Pack<float>::of({{rows.max[0], rows.max[1]}}), sums = {};
    }
  };

  // A step's softmax also runs beside the product of the step before.
  __device__ void run_overlapped(Rows& rows, int key, int steps) {
    rings.k.wait_until_full();
    start_scores(), pass_turn();
    wait_for_batches<0>(), finish_scores(steps == 1);
    rows.mask(scores, key), rows.raise_max(rows.tops_with(scores)), rows.exponentiate(scores);
    round_probabilities();
    if (steps > 1) rings.k.wait_until_full();
#pragma unroll 1
    for (int left = steps - 1; left > 0; --left) {
      start_scores(), start_results(), pass_turn();
      wait_for_batches<1>(), finish_scores(left == 1);
      rows.mask(scores, key += S::keys);
      auto tops = rows.tops_with(scores);
      auto finish_product = [&] {
        // The branch also keeps the assembler from moving the wait above what comes before it.
        if (left > 1) rings.k.wait_until_full();
        finish_results();
      };
      // A short product has ended by now, and all that follows can then hide behind the exponentials.
      if (S::has_short_product) pin(tops), finish_product();
      Lanes<float, 2> shrink;
      bool is_raised = rows.must_raise(tops);
      if (is_raised) shrink = rows.raise_max(tops);
      if (!S::has_short_product) rows.exponentiate(scores), pin(scores), finish_product();
      if (is_raised) Rows::rescale(results, shrink);
      if (S::has_short_product) rows.exponentiate(scores);
      round_probabilities();
    }
    start_results(), finish_results();
  }

  // With e4m3 the softmax sets the pace. One step at a time leaves registers for a third warpgroup.
  __device__ void run_e4m3(Rows& rows, int key, int steps) {
    rings.k.wait_until_full();
#pragma unroll 1
    for (int step = 1; step <= steps; ++step, key += S::keys) {
      // Pinning both each time keeps the assembler from giving them the same registers in turn.
      start_scores();
      values().wait_until_full();
      wait_for_batches<0>(), pin(results), finish_scores(step == steps);
      rows.mask(scores, key);
      auto tops = rows.tops_with(scores);
      if (rows.must_raise(tops)) Rows::rescale(results, rows.raise_max(tops));
      rows.exponentiate(scores), round_probabilities();
      start_results();
      if (step < steps) rings.k.wait_until_full();
      finish_results(), pin(scores);
      if (step % Saved::steps == 0 && step < steps) {
        if (step > Saved::steps) Saved(rings).add_to(results, rows);
        Saved(rings).take(results, rows);
      }
    }
    if (steps > Saved::steps) Saved(rings).add_to(results, rows);
  }

  // From each thread of the first warpgroup to its twin in the second.
  template <class Packs>
  __device__ void hand_over(Packs& many, Lanes<float, 2>& two) {
    constexpr int count = sizeof many / 16;
    Shared own = rings.base + S::spare + threadIdx.x % group_threads * 16;
    float2& pair = at<float2>(rings.base + S::spare + 8192 + threadIdx.x % group_threads * 8);
    auto packs = bit_cast<Lanes<uint4, count>>(many);
    if (group == 0) {
      rings.handover.wait_until_empty();
      for (int i = 0; i < count; ++i) at<uint4>(own + 2048 * i) = packs[i];
      pair = bit_cast<float2>(two);
    } else {
      rings.handover.wait_until_full();
      for (int i = 0; i < count; ++i) packs[i] = at<uint4>(own + 2048 * i);
      many = bit_cast<Packs>(packs), two = bit_cast<Lanes<float, 2>>(pair);
    }
    (group == 0 ? rings.handover.full() : rings.handover.empty()).arrive();
    rings.handover.advance();
  }

  // A latent cache leaves room for only one step at a time.
  __device__ void run_latent(Rows& rows, int key, int steps) {
    Lanes<float, 2> shrink;
#pragma unroll 1
    for (int left = steps; left > 0; --left, key += S::keys) {
      rings.k.wait_until_full();
      if (group == 0) {
        start_scores();
        wait_for_batches<0>(), finish_scores(left == 1);
        rows.mask(scores, key);
        auto tops = rows.tops_with(scores);
        shrink = rows.must_raise(tops) ? rows.raise_max(tops) : Lanes<float, 2>{{1, 1}};
        rows.exponentiate(scores), round_probabilities();
      }
      hand_over(probabilities, shrink);
      if (__any_sync(~0u, shrink[0] != 1 || shrink[1] != 1)) Rows::rescale(results, shrink);
      pin(results);
      start_results(), finish_results();
    }
    Lanes<float, 4> sums{{rows.sum[0], rows.sum[1]}};
    hand_over(sums, shrink);
    rows.sum[0] = sums[0], rows.sum[1] = sums[1];
  }

  // A warpgroup without rows, as in decoding, only keeps the rings and the turns going.
  __device__ void skip(int steps) {
    release(rings.q);
    for (int step = 0; step < steps; ++step) {
      rings.k.wait_until_full(), release(rings.k);
      await_turn(), pass_turn();
      values().wait_until_full(), release(values());
    }
  }

  __device__ void run(const Common& job, const Tiles& tiles, const Plan& plan, int warp) {
    if (group + 1 == S::groups) pass_turn();
    for (int first_row = (S::is_latent ? warp % 4 : warp) * chunk_rows;;) {
      const Work& work = rings.take_work(warp);
      release_by_each_lane(rings.work);
      const int steps = __shfl_sync(~0u, work.steps, 0);
      if (steps < 0) return;
      if (steps > 0 && !(S::is_latent && group > 0)) rings.q.wait_until_full();
      const bool is_idle = __any_sync(~0u, !S::is_latent && 64 * group >= work.tokens * tiles.heads);
      Rows rows(job, tiles, work, first_row, S::is_e4m3);
      results = {};
      if constexpr (S::is_latent) {
        run_latent(rows, work.first_step * S::keys, steps);
      } else if (steps > 0 && !is_idle) {
        if constexpr (S::is_e4m3) {
          run_e4m3(rows, work.first_step * S::keys, steps);
        } else {
          run_overlapped(rows, work.first_step * S::keys, steps);
        }
      }
      rows.store<true, S::is_e4m3>(plan, results, S::is_latent ? group * S::columns : 0);
      if (steps > 0 && is_idle) skip(steps);
    }
  }
};

template <class S>
__global__ void __launch_bounds__(S::threads, 1)
    hopper_kernel(const __grid_constant__ Maps maps, const __grid_constant__ Common job,
                  const __grid_constant__ Tiles tiles, const __grid_constant__ Plan plan) {
  Rings<S> rings;
  const int warp = warp_index();
  rings.init(warp);
  if (threadIdx.x == 7 * 32)
    prefetch_map(maps.q), prefetch_map(maps.k), prefetch_map(S::is_latent ? maps.k : maps.v);
  // A warp's rows raise their maxima together, so what an earlier kernel left in the rows that no query fills
  // would change how the others round.
  for (int byte = 16 * threadIdx.x; byte < S::panels * S::q_panel; byte += 16 * S::threads)
    at<uint4>(rings.base + byte) = {};
  fence_for_engines();
  __syncthreads();
  // Only the dealer waits for the planner. All others touch memory only for an item that it has dealt.
  if (warp >= S::warps) {
    shrink_registers<S::helper_registers>();
    if (warp == S::warps) {
      deal(rings, job, tiles, plan);
    } else if (warp == S::warps + 1) {
      load<S, true, S::is_e4m3>(rings, job, tiles, maps);
    } else if constexpr (S::is_e4m3) {
      transpose_values(rings, warp % 2);
    } else if constexpr (!S::is_latent) {
      if (warp == S::warps + 2) load<S, false, true>(rings, job, tiles, maps);
    }
  } else {
    grow_registers<S::registers>();
    Consumer<S>{rings, warp / 4}.run(job, tiles, plan, warp);
  }
}

// Keys are copied a head at a time, so for them the head's axis goes outside the tokens'.
template <class Code>
Tensor4<const Code> as_tensor(const Array4<const Code>& array, bool is_kv) {
  int a = 1 + is_kv, b = 2 - is_kv;
  return {array.ptr,
          {array.shape[0], array.shape[a], array.shape[b], array.shape[3]},
          {array.strides[0], array.strides[a], array.strides[b], array.strides[3]}};
}

template <class S, class Code = typename S::Code>
Attempt attempt(const icffi::LaunchParams& p, const Problem<Code>& job) {
  // The copy engine fills narrower heads up with zeros.
  bool fits =
      S::is_latent ? job.dim == S::dim && job.v_dim == S::v_dim : job.dim <= S::dim && job.v_dim <= S::v_dim;
  if (!fits || job.v_dim % 4 || job.is_latent != S::is_latent || job.is_mx) return {};
  if ((job.q_tail | job.k_tail) % S::panel_columns || (!S::is_latent && (job.q_tail | job.k_tail))) return {};
  Maps maps;
  maps.q_panels = (job.dim - job.q_tail) / S::panel_columns,
  maps.k_panels = (job.dim - job.k_tail) / S::panel_columns;
  maps.box_keys = job.is_paged() ? least(job.k_tokens & -job.k_tokens, S::keys) : S::keys;
  const auto& out = job.out;
  bool can = current_device().is_hopper && maps.box_keys >= 8 && out.strides[3] == 1 &&
             is_aligned(out.ptr, 8) && (out.strides[0] | out.strides[1] | out.strides[2]) % 4 == 0;
  struct {
    CUtensorMap& map;
    const Array4<const Code>& array;
    bool is_kv, is_used;
  } operands[] = {{maps.q, job.q, false, true},
                  {maps.k, job.k, true, true},
                  {maps.v, job.v, true, !S::is_latent},
                  {maps.q_rest, job.q_rest, false, job.q_tail > 0},
                  {maps.k_rest, job.k_rest, true, job.k_tail > 0}};
  for (auto& each : operands) can = can && (!each.is_used || can_copy(as_tensor(each.array, each.is_kv)));
  if (!can) return {};

  auto start = [&](Tiles tiles, Plan plan, int blocks) {
    for (auto& each : operands) {
      if (!each.is_used) continue;
      ICFFI_TRY(map_lines(each.map, as_tensor(each.array, each.is_kv),
                          each.is_kv ? maps.box_keys : tiles.heads, each.is_kv ? 1 : tiles.tokens));
    }
    icffi::LaunchConfig config = icffi::blocks(p, blocks, S::threads);
    return icffi::launch(config.shared(S::bytes).dependent(), hopper_kernel<S>, maps, Common(job), tiles,
                         plan);
  };
  return {run_planned(p, job, tiles_for(job, S::rows, S::keys, current_device().multiprocessors()), start),
          true};
}

template <Input Type>
Attempt attempt_halves(const icffi::LaunchParams& p, const Problem<uint16_t>& job) {
  for (auto* each : {attempt<Shape<Type, 64, 64, 128, 3>>, attempt<Shape<Type, 128, 128, 128>>,
                     attempt<Shape<Type, 192, 128, 128>>, attempt<Shape<Type, 192, 192, 64>>,
                     attempt<Shape<Type, 256, 256, 64>>, attempt<Shape<Type, 576, 512, 64>>}) {
    if (Attempt result = each(p, job)) return result;
  }
  return {};
}

}  // namespace ops::attention
