// Chooses a Tiling for the Hopper main loop, lays out its shared memory and starts it.
#pragma once

#include "../hopper/device.cuh"
#include "hopper_store.cuh"

namespace ops::hopper {

struct Extents {
  int64_t batch, rows, columns, steps;
  int64_t bytes = batch * (rows + columns) * steps * line_bytes;  // of the operands
  float row_cost = 1, column_cost = 1;                            // for the cache, of a line of a and of b
  float math_cost = 1;  // of a step, against one on the tensor cores
  int column_unit = 1;  // b's tile is fetched in whole panels of so many

  bool operator==(const Extents&) const = default;
  int64_t down(const Tiling& tiling) const { return divide_up(rows, tiling.rows * tiling.pair); }
  int64_t across(const Tiling& tiling) const { return divide_up(columns, tiling.columns); }
  int64_t units(const Tiling& tiling) const { return batch * down(tiling) * across(tiling); }
};

inline float cost_of(Arithmetic arithmetic) { return arithmetic == Arithmetic::float32 ? 10 : 1; }

// A line that straddles two of the cache's costs more than both.
template <class T>
float cost_of_lines(const Copyable<T>& matrix) {
  int64_t pitch = matrix.tensor.strides[2] * sizeof(T) % line_bytes;
  return pitch ? 1 + 1.83f * (1 - float(pitch & -pitch) / line_bytes) : 1;
}

template <class T>
Extents extents_of(int batch, const Copyable<T>& a, const Copyable<T>& b) {
  constexpr int depth = line_bytes / sizeof(T);
  Extents extents{batch, a.along(0), b.along(0), divide_up(a.along(1), depth)};
  extents.row_cost = cost_of_lines(a), extents.column_cost = cost_of_lines(b);
  extents.column_unit = b.is_transposed ? depth : 1;
  return extents;
}

// In nanoseconds, fitted to timings on an H100: a soft maximum of what the multiprocessors, the cache and
// the memory each need, and the cost of a cluster.
inline float estimate(const Extents& job, const Tiling& tiling, const Device& device) {
  float units = job.units(tiling), area = tiling.rows * tiling.columns;
  float rows = rows_to_fetch(tiling.rows, job.rows),
        columns = divide_up(tiling.columns, job.column_unit) * job.column_unit;
  float step = fmaxf(job.math_cost * (0.0148f * area + 0.4f * (tiling.rows + tiling.columns)),
                     fmaxf(1.49f * (rows + columns) + 44, 151));
  float tile = divide_up(job.steps, tiling.splits) * step + 0.105f * area;
  float working = ceilf(units / device.clusters[tiling.pair * tiling.splits]) * tile;
  float cache = 0.0083f * units * job.steps * (tiling.pair * rows * job.row_cost + columns * job.column_cost);
  auto fourth = [](float x) { return x * x * x * x; };
  float time = sqrtf(sqrtf(fourth(working) + fourth(cache) + fourth(0.0005f * job.bytes)));
  if (tiling.splits > 1) time += 370 * tiling.splits + 0.267f * least(tiling.rows, job.rows) * tiling.columns;
  return tiling.pair > 1 ? time + 1120 : time;
}

// A split tile uses the stages for its sums, so its blocks can take no second one.
inline bool is_possible(const Extents& job, const Tiling& tiling, const Device& device) {
  if (tiling.splits == 1) return (tiling.pair == 1 || tiling.pair == 2) && device.clusters[tiling.pair] > 0;
  return tiling.pair == 1 && tiling.splits > 1 && tiling.splits <= least(most_cluster_blocks, job.steps) &&
         device.clusters[tiling.splits] > 0;
}

template <class... Shape>
struct Tiles {
  static_assert(((Shape::slabs * Chunks<Shape>::across <= 4) && ...),
                "a split tile's sums must fit in the stages");

  struct Choice {
    Extents job;
    const Device* device;
    Tiling tiling;
    float time;
  };

  // Choosing takes a microsecond, and a model repeats its shapes.
  static const Choice& choose(const Extents& job, const Device& device) {
    static thread_local Choice recent[31];
    Choice& best = recent[uint64_t(job.rows + 3 * job.columns + 7 * job.steps) % 31];
    if (best.device == &device && best.job == job) return best;
    best = {job, &device, {}, INFINITY};
    for (Tiling tiling : {Tiling{Shape::rows, Shape::columns, 1, 1}...}) {
      auto consider = [&](int pair, int splits) {
        Tiling candidate{tiling.rows, tiling.columns, pair, splits};
        float time = is_possible(job, candidate, device) ? estimate(job, candidate, device) : INFINITY;
        if (time < best.time) best.tiling = candidate, best.time = time;
      };
      consider(1, 1);
      if (job.rows > tiling.rows) consider(2, 1);
      int64_t tiles = job.units(tiling);
      for (int splits = 2; splits <= least(most_cluster_blocks, job.steps / 4); ++splits) {
        if (tiles <= device.clusters[splits]) consider(1, splits);
      }
    }
    return best;
  }

  // open(tiling) makes the job's loads.
  template <class Job, class Open>
  static cudaError_t launch(const icffi::LaunchParams& p, Job& job, const Extents& extents,
                            const icffi::Optional<Tiling>& given, Open open) {
    const Device& device = current_device();
    const Choice& choice = choose(extents, device);
    Tiling tiling = given ? *given : choice.tiling;
    void (*kernel)(Job, Schedule, Memory) = nullptr;
    int warps = 0;
    auto match = [&]<class Each>(Each) {
      if (tiling.rows == Each::rows && tiling.columns == Each::columns)
        kernel = gemm_kernel<Each, Job>, warps = Each::warps;
    };
    (match(Shape{}), ...);
    ICFFI_REQUIRE(kernel && is_possible(extents, tiling, device), "there is no such tiling");
    bool is_short_stream = extents.bytes <= short_stream_bytes;
    job.b.spares_cache = is_short_stream && extents.rows <= tiling.rows;
    if constexpr (requires { job.a.spares_cache; })
      job.a.spares_cache = is_short_stream && extents.columns <= tiling.columns;
    ICFFI_TRY(open(tiling));

    Memory memory{};
    memory.a_bytes = job.a.bytes, memory.stage_bytes = job.a.bytes + job.b.bytes;
    int staging = warps * job.epilogue.staging_bytes(tiling.rows / (16 * warps), tiling.columns);
    int beside = job.math.extra_bytes + sizeof(Place) + Ring::bytes_per_stage;
    memory.stages =
        least((shared_bytes - staging - memory.stage_bytes % 1024) / (memory.stage_bytes + beside), 16);
    memory.staging = divide_up(memory.stages * memory.stage_bytes, 1024) * 1024;
    memory.extras = memory.staging + staging;
    memory.places = memory.extras + memory.stages * job.math.extra_bytes;
    memory.barriers = memory.places + memory.stages * sizeof(Place);
    memory.bytes = memory.barriers + memory.stages * Ring::bytes_per_stage;

    int64_t units = extents.units(tiling), cluster = tiling.pair * tiling.splits;
    ICFFI_REQUIRE(units <= INT32_MAX, "the product has too many tiles: ", units);
    Schedule schedule{tiling,
                      unsigned(units),
                      unsigned(extents.down(tiling)),
                      unsigned(extents.across(tiling)),
                      int(extents.steps / tiling.splits),
                      int(extents.steps % tiling.splits)};
    int64_t clusters = tiling.splits > 1 ? units : least(units, device.clusters[cluster]);
    icffi::LaunchConfig config =
        icffi::blocks(p, clusters * cluster, 32 * warps + group_threads).shared(memory.bytes);
    if (cluster > 1) config.cluster(cluster);
    // A short kernel gains more from the cached graph's quicker launch than from an early start.
    bool is_short = cluster == 1 && choice.time < 1200;
    config.dependent(is_short ? icffi::Overlap::in_graphs : icffi::Overlap::always);
    return icffi::launch(config, kernel, job, schedule, memory);
  }
};

template <class A, class B, class Math, class Epilogue>
struct Job {
  A a;
  B b;
  Math math;
  Epilogue epilogue;
};

}  // namespace ops::hopper
