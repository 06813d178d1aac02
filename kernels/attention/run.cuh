// Runs a kernel after the planner and before the merging of shares, where it needs those.
#pragma once

#include "rows.cuh"

namespace ops::attention {

constexpr int merge_warps = 32, merge_columns = 128;

// A warp merges 128 columns of one row.
__device__ inline void merge(const Common& job, const Tiles& tiles, const Plan& plan, const Work& work,
                             unsigned piece) {
  unsigned rows = tiles.rows();
  Query query(tiles, work, piece % rows);
  int column = piece / rows * merge_columns + threadIdx.x % 32 * 4;
  if (!query.is_real || column >= job.v_dim) return;
  unsigned row = (work.slot - work.share) * rows + piece % rows;  // There are few enough slots for 32 bits.
  float top = -FLT_MAX, total = 0;
  Lanes<float, 4> sums{};
#pragma unroll 1
  for (int left = work.shares; left > 0; left -= 8) {
    Lanes<float, 8> lses = filled<8>(-INFINITY);
    Lanes<Pack<float>, 8> shares{};
#pragma unroll
    for (int i = 0; i < 8; ++i, row += rows) {
      if (i < left) lses[i] = plan.lses[row];
      if (i < left) shares[i] = *reinterpret_cast<Pack<float>*>(plan.rows + (row * plan.row_pitch + column));
    }
    float old = top;
    for (float lse : lses.lane) top = Max{}(top, lse);
    float shrink = exp_for<__half>(old - top);
    total *= shrink, sums = each([&](float sum) { return sum * shrink; }, sums);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float weight = exp_for<__half>(lses[i] - top);
      total += weight;
      sums = each([&](float sum, float x) { return fmaf(weight, x, sum); }, sums, shares[i].lanes());
    }
  }
  float factor = total == 0 ? 0 : __fdividef(1, total);
  write_fours<false>(job, query.out(job, work.sequence), column,
                     each([&](float x) { return x * factor; }, sums));
  if (job.lse && column == 0) *query.lse(job, work.sequence) = top + __logf(total);
}

// A tile's pieces are dealt out among its slots.
static __global__ void __launch_bounds__(32 * merge_warps)
    merge_kernel(const __grid_constant__ Common job, Tiles tiles, Plan plan) {
  icffi::wait_for_previous();
  unsigned slots = plan.totals->slots, pieces = tiles.rows() * divide_up(job.v_dim, merge_columns);
#pragma unroll 1
  for (unsigned turn = threadIdx.x / 32 * gridDim.x + blockIdx.x; turn < slots * ((pieces + 1) / 2);
       turn += gridDim.x * merge_warps) {
    const Work work = plan.works[turn % slots];
    merge(job, tiles, plan, work, turn / slots * work.shares + work.share);
  }
}

inline Tiles tiles_for(const Common& job, int rows, int keys, int workers) {
  int per_kv_head = divide_up(job.group(), rows), heads = divide_up(job.group(), per_kv_head);
  return {heads, int(most(least(rows / heads, job.longest_q), 1)), __builtin_ctz(keys), per_kv_head, workers};
}

// start(tiles, plan, blocks) launches the kernel.
template <class Start>
cudaError_t run_planned(const icffi::LaunchParams& p, const Common& job, Tiles tiles, Start start) {
  int64_t down = divide_up(job.q_tokens, tiles.tokens), across = tiles.across(job);
  int64_t most_tiles = count_of(job.q_starts ? down + job.sequences() : down * job.sequences(), across);
  ICFFI_REQUIRE(most_tiles >= 0 && most_tiles < most_items / 2,
                "there are too many sequences, tokens and heads");

  // The planner rounds 1.5 shares up to 2, so it makes a third more than it aims for; 8 covers its rounding.
  int64_t most_shares = (2 * tiles.steps(job.longest_k) / tiles.fewest_steps() + 1) / 2;
  bool is_plenty = !job.q_starts && !job.is_paged() && most_tiles >= shares_per_worker * tiles.workers;
  if (most_shares > 1 && !is_plenty) {
    tiles.slots = tiles.workers * shares_per_worker * 4 / 3 + 8;
    if (!job.q_starts) tiles.slots = least(tiles.slots, most_tiles * most_shares);
  }
  bool are_alike = !job.q_starts && (!job.is_paged() || job.batch == 1);
  int like_shares = tiles.workers / most_tiles;
  if (are_alike && like_shares > 0 &&
      (!tiles.slots || even_enough * like_shares * most_tiles >= tiles.workers)) {
    tiles.like_shares = tiles.slots ? like_shares : 1;
    tiles.slots = tiles.like_shares > 1 ? least(tiles.slots, most_tiles * like_shares) : 0;
  }

  Plan plan{};
  plan.row_pitch = divide_up(job.v_dim, 4) * 4;
  int64_t rows = int64_t{tiles.slots} * tiles.rows();
  int64_t bytes = rows * (plan.row_pitch + 1) * sizeof(float) + tiles.slots * sizeof(Work) +
                  job.sequences() * sizeof(Planned) + sizeof(Plan::Totals);
  icffi::Scratch<char> memory(p, tiles.has_planner() || tiles.slots ? bytes : 0);
  plan.rows = reinterpret_cast<float*>(memory.ptr), plan.lses = plan.rows + rows * plan.row_pitch;
  plan.works = reinterpret_cast<Work*>(plan.lses + rows);
  plan.sequences = reinterpret_cast<Planned*>(plan.works + tiles.slots);
  plan.totals = reinterpret_cast<Plan::Totals*>(plan.sequences + job.sequences());

  if (tiles.has_planner())
    ICFFI_TRY(icffi::launch(icffi::blocks(p, 1, job.sequences() <= 32 ? 32 : plan_threads).dependent(),
                            plan_kernel, job, tiles, plan));
  ICFFI_TRY(start(tiles, plan, int(least(tiles.workers, most_tiles + tiles.slots))));
  int64_t turns = tiles.slots * divide_up(tiles.rows() * divide_up(job.v_dim, merge_columns), 2);
  icffi::LaunchConfig config = icffi::blocks(p, least(turns, tiles.workers), 32 * merge_warps);
  return icffi::launch(config.dependent(), merge_kernel, job, tiles, plan);
}

}  // namespace ops::attention
