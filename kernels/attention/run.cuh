// Runs a kernel between the planner and the merging of shares.
#pragma once

#include "rows.cuh"

namespace ops::attention {

constexpr int merge_warps = 8, merge_columns = 128;

// Block x merges the tile whose first share is in slot x. A warp takes 128 columns of a row at a time.
static __global__ void __launch_bounds__(32 * merge_warps)
    merge_kernel(const __grid_constant__ Common job, Tiles tiles, Plan plan) {
  icffi::wait_for_previous();
  if (blockIdx.x >= plan.totals->slots) return;
  const Work work = plan.works[blockIdx.x];
  int lane = threadIdx.x % 32, panels = divide_up(job.v_dim, merge_columns), rows = tiles.rows();
  for (int unit = blockIdx.y * merge_warps + threadIdx.x / 32; work.shares && unit < rows * panels;
       unit += gridDim.y * merge_warps) {
    Query query(tiles, work, unit / panels);
    if (!query.is_real) continue;
    int64_t first = int64_t{blockIdx.x} * rows + unit / panels;
    int column = unit % panels * merge_columns + 4 * lane;
    float top = -FLT_MAX, total = 0;
    for (int i = lane; i < work.shares; i += 32) top = Max{}(top, plan.lses[first + i * rows]);
    top = warp_reduce(top, Max{}, 32);
    if (column >= job.v_dim) continue;
    Lanes<float, 4> sums{};
#pragma unroll 8
    for (int i = 0; i < work.shares; ++i) {
      float weight = __expf(plan.lses[first + i * rows] - top);
      auto share = *reinterpret_cast<Pack<float>*>(plan.rows + (first + i * rows) * plan.row_pitch + column);
      sums = each([&](float sum, float x) { return fmaf(weight, x, sum); }, sums, share.lanes());
      total += weight;
    }
    float factor = total == 0 ? 0 : 1 / total;
    write_fours<false>(job, query.out(job, work.sequence), column, each([&](float x) { return x * factor; }, sums));
    if (job.lse && column == 0) *query.lse(job, work.sequence) = top + logf(total);
  }
}

inline Tiles tiles_for(const Common& job, int rows, int keys, int workers) {
  int per_kv_head = divide_up(job.group(), rows), heads = divide_up(job.group(), per_kv_head);
  return {heads, int(most(least(rows / heads, job.longest_q), 1)), keys, per_kv_head, workers};
}

// start(tiles, plan, blocks) launches the kernel.
template <class Start>
cudaError_t run_planned(const icffi::LaunchParams& p, const Common& job, Tiles tiles, Start start) {
  int64_t down = divide_up(job.q_tokens, tiles.tokens), across = tiles.across(job);
  int64_t most_tiles = count_of(job.sequences(), down, across);
  ICFFI_REQUIRE(most_tiles >= 0 && most_tiles < INT32_MAX / 2, "there are too many sequences, tokens and heads");
  if (job.q_starts) most_tiles = (down + job.sequences()) * across;

  // The planner rounds 1.5 shares up to 2, so it makes a third more than it aims for; 8 covers its rounding.
  int64_t most_shares = (2 * tiles.steps(job.longest_k) / tiles.fewest_steps() + 1) / 2;
  bool is_plenty = !job.q_starts && !job.is_paged() && most_tiles >= shares_per_worker * tiles.workers;
  if (most_shares > 1 && !is_plenty) {
    tiles.slots = tiles.workers * shares_per_worker * 4 / 3 + 8;
    if (!job.q_starts) tiles.slots = least(tiles.slots, most_tiles * most_shares);
  }

  Plan plan{};
  plan.row_pitch = divide_up(job.v_dim, 4) * 4;
  int64_t rows = int64_t{tiles.slots} * tiles.rows();
  int64_t bytes = rows * (plan.row_pitch + 1) * sizeof(float) + tiles.slots * sizeof(Work) +
                  job.sequences() * sizeof(Planned) + sizeof(Plan::Totals);
  icffi::Scratch<char> memory(p, bytes);
  plan.rows = reinterpret_cast<float*>(memory.ptr), plan.lses = plan.rows + rows * plan.row_pitch;
  plan.works = reinterpret_cast<Work*>(plan.lses + rows);
  plan.sequences = reinterpret_cast<Planned*>(plan.works + tiles.slots);
  plan.totals = reinterpret_cast<Plan::Totals*>(plan.sequences + job.sequences());

  ICFFI_TRY(icffi::launch(icffi::blocks(p, 1, plan_threads).dependent(), plan_kernel, job, tiles, plan));
  ICFFI_TRY(start(tiles, plan, int(least(tiles.workers, most_tiles + tiles.slots))));
  int64_t helpers = least(divide_up(tiles.rows() * divide_up(job.v_dim, merge_columns), merge_warps), 8);
  return icffi::launch(icffi::blocks(p, {tiles.slots, helpers}, 32 * merge_warps).dependent(), merge_kernel, job, tiles, plan);
}

}  // namespace ops::attention
