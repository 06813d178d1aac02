// Cuts the work into items on the device, where the lengths are. An item is a tile of query rows with all
// its keys or, if the tile would otherwise hold up the rest, a share of them.
#pragma once

#include "../common/team.cuh"
#include "problem.cuh"

namespace ops::attention {

// A tile's rows are `tokens` runs of `heads` query heads, which all read one KV head.
struct Tiles {
  int heads, tokens;
  int key_shift;    // log2 of the keys in a step
  int per_kv_head;  // tiles side by side
  int workers;      // blocks that run at once
  int slots;        // for the results of shares
  // If the sequences are alike and each worker gets one item at most, there is nothing to plan: a tile then
  // has up to so many shares. Else zero.
  int like_shares;

  __host__ __device__ bool has_planner() const { return like_shares == 0; }
  __host__ __device__ int rows() const { return heads * tokens; }
  __host__ __device__ int across(const Common& job) const { return job.kv_heads * per_kv_head; }
  __device__ int down(const Sequence& each) const { return unsigned(each.q_length + tokens - 1) / tokens; }
  __host__ __device__ int steps(int length) const { return (length + (1 << key_shift) - 1) >> key_shift; }
  // Below this, writing a share's result takes about as long as computing it.
  __host__ __device__ int fewest_steps() const { return 2 + rows() / 16; }
};

struct Planned {
  Sequence sequence;
  int shares, first_item, end_item, first_slot;
  float all_steps;  // of the whole call
};

struct Work {
  Sequence sequence;
  int token, tokens, head, heads, kv_head;  // the tile: `token` counts from the sequence's first
  int first_step, steps;                    // negative steps: there is no more work
  int slot, share, shares;                  // the slot is -1 if there is one share
  float all_steps;
};

struct Plan {
  struct Totals {
    int claimed, slots;
  }* totals;
  Planned* sequences;
  // For each slot: what it holds, each row's log-sum-exp, and the normalised rows.
  Work* works;
  float *lses, *rows;
  int row_pitch;
};

constexpr int plan_threads = 256, most_items = 1 << 30;
constexpr int shares_per_worker = 3;  // if lengths differ: the last item then holds up little
constexpr float even_enough = 1.4f;   // the longest item, against a fair share of the whole

// The sum over the threads before this one, added to `total`, which then also gets all the others'.
__device__ inline int2 running_sum(int2 own, int2& total) {
  __shared__ int2 of_warp[plan_threads / 32];
  int2 sum = own;
  for (int step = 1; step < 32; step *= 2) {
    int2 before{icffi::shuffle_up(sum.x, step), icffi::shuffle_up(sum.y, step)};
    if (threadIdx.x % 32 >= step) sum.x += before.x, sum.y += before.y;
  }
  __syncthreads();
  if (threadIdx.x % 32 == 31) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  int2 result;
#pragma unroll 1
  for (int warp = 0; warp < blockDim.x / 32; ++warp) {
    if (warp == threadIdx.x / 32) result = {total.x + sum.x - own.x, total.y + sum.y - own.y};
    total.x += of_warp[warp].x, total.y += of_warp[warp].y;
  }
  return result;
}

static __global__ void __launch_bounds__(plan_threads)
    plan_kernel(const __grid_constant__ Common job, Tiles tiles, Plan plan) {
  icffi::wait_for_previous();
  // One item for each worker is best, if those come out about equal. Else smaller ones even out.
  float fair = INFINITY;
  auto at_once = [&](float steps) { return fmaxf(floorf(__fdividef(steps, fair) + 1e-3f), 1); };
  // Two passes in one loop, since fetching the instructions takes longer than running them.
  struct Load {
    float steps, items, longest;
  } load{};
#pragma unroll 1
  for (int pass = 0; pass < 1 + (tiles.slots > 0); ++pass) {
    auto combine = [](Load a, Load b) {
      return Load{a.steps + b.steps, a.items + b.items, fmaxf(a.longest, b.longest)};
    };
    load = {};
#pragma unroll 1
    for (int i = threadIdx.x; i < job.sequences(); i += blockDim.x) {
      Sequence each = job.sequence(i);
      float count = tiles.down(each) * tiles.across(job), steps = tiles.steps(each.k_length);
      load = combine(load,
                     {count * steps, count * at_once(steps), count ? __fdividef(steps, at_once(steps)) : 0});
      if (job.q_starts && i < job.batch && job.q_starts[i + 1] < job.q_starts[i]) load.items = INFINITY;
    }
    load = team_reduce(load, combine);
    fair = fmaxf(__fdividef(load.steps, tiles.workers), tiles.fewest_steps());
  }
  bool is_even = load.items <= tiles.workers && load.longest <= even_enough * fair;
  float small = fmaxf(fair * (1.0f / shares_per_worker), tiles.fewest_steps());

  int2 totals{};
#pragma unroll 1
  for (int first = 0; first < job.sequences(); first += blockDim.x) {
    int i = first + threadIdx.x;
    Sequence each = i < job.sequences() ? job.sequence(i) : Sequence{};
    // Packed queries whose offsets fall overlap each other. One bad sequence then takes them all.
    if (load.items > most_items) each = {0, 0, i == 0 ? job.q_tokens : 0, 0, 0, true};
    float steps = tiles.steps(each.k_length);
    int shares = !tiles.slots ? 1
                 : is_even    ? at_once(steps)
                              : fmaxf(floorf(__fdividef(steps, small) + 0.5f), 1);
    int count = tiles.down(each) * tiles.across(job) * shares;
    int2 before = running_sum({count, shares > 1 ? count : 0}, totals);
    if (i < job.sequences())
      plan.sequences[i] = {each, shares, before.x, before.x + count, before.y, load.steps};
  }
  if (threadIdx.x == 0) *plan.totals = {0, totals.y};
}

// A warp that hands out its block's items, in rising order.
struct Dealer {
  const Common& job;
  const Tiles& tiles;
  const Plan& plan;
  int item = -1, first_candidate = 0;

  // The sequence of the next item. It has no shares if there is none.
  __device__ Planned claim() { return tiles.has_planner() ? claim_planned() : claim_own(); }

  __device__ Planned claim_own() {
    if (item >= 0) return {};
    item = blockIdx.x;
    Sequence each = job.sequence(0);
    int steps = tiles.steps(each.k_length), count = tiles.down(each) * tiles.across(job);
    int shares = max(min(steps / tiles.fewest_steps(), tiles.like_shares), 1);
    if (item == 0 && tiles.slots) plan.totals->slots = shares > 1 ? job.batch * count * shares : 0;
    each.batch = unsigned(item) / (count * shares);
    int first = each.batch * count * shares;
    return {each, each.batch < job.batch ? shares : 0, first, 0, first, float(job.batch * count) * steps};
  }

  __device__ Planned claim_planned() {
    int lane = threadIdx.x % 32;
    if (lane == 0) item = item < 0 ? blockIdx.x : gridDim.x + atomicAdd(&plan.totals->claimed, 1);
    item = icffi::shuffle(item, 0);
    for (; first_candidate < job.sequences(); first_candidate += 32) {
      Planned own{};
      if (first_candidate + lane < job.sequences()) own = plan.sequences[first_candidate + lane];
      if (int found = icffi::find_first_set(icffi::ballot(item < own.end_item))) {
        return shuffle_words(own, [&](uint32_t word) { return icffi::shuffle(word, found - 1); });
      }
    }
    return {};
  }

  __device__ Work work_of(const Planned& planned) const {
    if (planned.shares == 0) return {{}, 0, 0, 0, 0, 0, 0, -1};
    const Sequence& each = planned.sequence;
    // Heads go in sections whose keys and values fit 32 MiB of the cache. Within one, the longest tiles go
    // first.
    unsigned across = tiles.across(job), down = tiles.down(each), shares = planned.shares;
    float bytes = 2.0f * job.kv_heads * each.k_length * (job.dim + job.v_dim);
    unsigned sections = down > 1 ? fminf(ceilf(bytes * 0x1p-25f + 1e-9f), across) : 1;
    unsigned usual = (across + sections - 1) / sections, index = item - planned.first_item;
    unsigned section = index / (usual * down * shares), width = min(usual, across - section * usual);
    index -= section * usual * down * shares;
    unsigned column = section * usual + index % width, share = index / width % shares;
    unsigned row = down - 1 - index / width / shares;

    Work work{each, int(row * tiles.tokens)};
    work.tokens = min(tiles.tokens, each.q_length - work.token);
    work.kv_head = column / tiles.per_kv_head;
    int in_group = column % tiles.per_kv_head * tiles.heads;
    work.head = work.kv_head * job.group() + in_group, work.heads = min(tiles.heads, job.group() - in_group);
    int hidden = job.causal ? each.q_length - work.token - work.tokens : 0;
    unsigned steps = tiles.steps(max(each.k_length - hidden, 0)), even = steps / shares,
             extra = steps % shares;
    work.first_step = share * even + min(share, extra), work.steps = even + (share < extra);
    work.slot = shares > 1 ? planned.first_slot + int((row * across + column) * shares + share) : -1;
    work.share = share, work.shares = shares, work.all_steps = planned.all_steps;

    // The last share also checks the pages that causality hides, so that a bad one spoils the whole sequence.
    if (job.is_paged() && each.k_length > 0) {
      int end = share + 1 == shares ? each.k_length
                                    : min((work.first_step + work.steps) << tiles.key_shift, each.k_length);
      bool is_bad = false;
      int entries = (unsigned(end) + job.k_tokens - 1) / job.k_tokens;
#pragma unroll 4
      for (int i = (work.first_step << tiles.key_shift) / job.k_tokens + threadIdx.x % 32; i < entries;
           i += 32)
        is_bad |= unsigned(*job.table.at(0, 0, each.batch, i)) >= unsigned(job.pages);
      work.sequence.is_bad = icffi::ballot(is_bad);
    }
    return work;
  }
};

}  // namespace ops::attention
