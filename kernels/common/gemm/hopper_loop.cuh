// The Hopper main loop. Each block stays on its multiprocessor and takes tiles in turn. A warp for each
// operand feeds a ring of stages through the copy engine; one or two warpgroups multiply them, and hand the
// sums to an epilogue.
//
// A job has:
//   a, b        loads: prefetch(), open(batch, first row, first step) and its cursor's next(to, barrier)
//   math        begin(warp) and run(sums, stream, steps, place). For what it needs beside each stage:
//               extra_bytes, open(place, first step) and its cursor's next(to, barrier); it then releases
//               stages by each lane
//   epilogue    staging_bytes(slabs, columns) for each warp, prefetch(), prepare(place), and
//               finish(sums, place, worker)
#pragma once

#include "../hopper/wgmma.cuh"
#include "output.cuh"

namespace ops::hopper {

// Each of Groups warpgroups has Slabs slabs of 64 rows.
template <int Groups, int Slabs, int Columns>
struct Tile {
  static constexpr int groups = Groups, slabs = Slabs, rows = 64 * Groups * Slabs, columns = Columns;
  static constexpr int warps = 4 * Groups, threads = (Groups + 1) * group_threads;
  using Sums = Lanes<float, Columns / 2>[Slabs];
};

struct alignas(16) Place {
  int batch, row, column;  // of a tile's first sum
};

// A unit is what a cluster takes in one turn: a tile, or for a pair two tiles, one below the other.
struct Schedule {
  Tiling tiling;
  unsigned units, down, across;
  int steps, longer;  // each share of a sum has so many stages, but the first `longer` have one more

  // Down bands of 2048 rows, so that the units that run together share what they read from the cache.
  __device__ Place place(unsigned unit, int rank) const {
    unsigned batch = unit / (down * across), rest = unit - batch * down * across;
    unsigned usual = 2048u / (tiling.rows * tiling.pair), band = rest / (usual * across);
    unsigned height = min(usual, down - band * usual);
    rest -= band * usual * across;
    unsigned column = band % 2 ? across - 1 - rest / height : rest / height;
    unsigned row = (band * usual + rest % height) * tiling.pair + (tiling.pair > 1 ? rank : 0);
    return {int(batch), int(row * tiling.rows), int(column * tiling.columns)};
  }
};

// Offsets into shared memory, which starts with the stages. A stage is a's tile and then b's.
struct Memory {
  int stages, a_bytes, stage_bytes, staging, extras, places, barriers, bytes;
};

// A multiplying warp's view of the ring.
struct Stream {
  Ring ring;
  Shared tiles;
  const Memory& memory;
  int pair, rank, warp;

  __device__ Shared a() const { return tiles + ring.stage * memory.stage_bytes; }
  __device__ Shared b() const { return a() + memory.a_bytes; }
  __device__ Shared extras(int bytes) const { return tiles + memory.extras + ring.stage * bytes; }

  // Both blocks of a pair write to each stage, so both must learn that it is free.
  __device__ void release(Barrier empty) const {
    if (threadIdx.x % 32 < pair) pair > 1 ? empty.arrive_in_block(threadIdx.x % 32) : empty.arrive();
  }

  // For a stage that all lanes have read from.
  __device__ void release_by_each_lane(Barrier empty) const {
    empty.arrive();
    if (pair > 1 && is_elected()) empty.arrive_in_block(rank ^ 1);
  }

  // Of the tile whose first stage this is. The lane that will release the stage reads it.
  __device__ Place place() const {
    int reader = pair > 1 ? rank : 0;
    Place place{};
    if (threadIdx.x % 32 == reader) place = at<Place>(tiles + memory.places + ring.stage * sizeof place);
    return {icffi::shuffle(place.batch, reader), icffi::shuffle(place.row, reader),
            icffi::shuffle(place.column, reader)};
  }
};

// What an epilogue knows of its warp.
struct Worker {
  int warp, rank, splits;
  Shared tiles, staging;
  int stores = 0;
};

template <class Shape, class Job>
__global__ void __launch_bounds__(Shape::threads, 1)
    gemm_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule,
                const __grid_constant__ Memory memory) {
  const int warp = warp_index(), pair = schedule.tiling.pair, splits = schedule.tiling.splits;
  const Cluster cluster;
  const int rank = cluster.rank, share = splits > 1 ? rank : 0;
  const int first_step = share * schedule.steps + min(share, schedule.longer);
  const int steps = schedule.steps + (share < schedule.longer);
  const Shared tiles = shared_memory();
  Ring ring{tiles + memory.barriers, memory.stages};
  constexpr int feeders = 2 + (decltype(job.math)::extra_bytes > 0);
  auto get_ready = [&] {
    pair > 1 ? sync_cluster() : sync_named(0, 32 * (Shape::warps + feeders));
    icffi::wait_for_previous();
  };

  // open(place) gives a cursor, which fill(cursor, place, step) moves through the stages. One warp would take
  // longer over all of a stage's copies than a small tile takes to multiply.
  auto feed = [&](auto open, auto fill) {
#pragma unroll 1
    for (unsigned unit = cluster.index; unit < schedule.units; unit += cluster.count) {
      Place place = schedule.place(unit, rank);
      auto cursor = open(place);
      if (unit == cluster.index) get_ready();
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ring.advance())
        ring.wait_until_empty(), fill(cursor, place, step);
    }
  };
  auto copy = [&](auto& cursor, int offset, int bytes) {
    ring.full().expect(bytes), cursor.next(tiles + ring.stage * memory.stage_bytes + offset, ring.full());
  };

  if (warp >= Shape::warps) {
    if constexpr (Shape::groups > 1) shrink_registers<40>();
    if (warp == Shape::warps) {
      feed([&](Place place) { return job.a.open(place.batch, place.row, first_step); },
           [&](auto& cursor, Place place, int step) {
             if (!is_elected()) return;
             // Finding the place takes the other warps hundreds of cycles, with the tensor cores idle.
             if (step == 0) at<Place>(tiles + memory.places + ring.stage * sizeof place) = place;
             copy(cursor, 0, job.a.bytes);
           });
      // The other block's last arrivals must find this one's memory still there.
      for (int i = 0; pair > 1 && i < memory.stages; ++i, ring.advance()) ring.wait_until_empty();
    } else if (warp == Shape::warps + 1) {
      feed([&](Place place) { return job.b.open(place.batch, place.column, first_step, rank); },
           [&](auto& cursor, Place, int) {
             if (is_elected()) copy(cursor, memory.a_bytes, job.b.bytes);
           });
    } else if (warp == Shape::warps + 3) {
      if (is_elected()) job.a.prefetch(), job.b.prefetch(), job.epilogue.prefetch();
    } else if constexpr (feeders > 2) {
      feed([&](Place place) { return job.math.template open<Shape>(place, first_step); },
           [&](auto& cursor, Place, int) {
             cursor.next(tiles + memory.extras + ring.stage * job.math.extra_bytes, ring.full());
             if (is_elected()) ring.full().arrive();
           });
    }
  } else {
    ring.init(feeders, Shape::warps * (feeders > 2 ? 31 + pair : pair), warp, Shape::warps);
    get_ready();
    if constexpr (Shape::groups > 1) grow_registers<232>();
    Stream stream{ring, tiles, memory, pair, rank, warp};
    job.math.template begin<Shape>(warp);
    Worker worker{warp, rank, splits, tiles,
                  tiles + memory.staging + warp * job.epilogue.staging_bytes(Shape::slabs, Shape::columns)};
    for (unsigned unit = cluster.index; unit < schedule.units; unit += cluster.count) {
      stream.ring.wait_until_full();
      const Place place = stream.place();
      job.epilogue.template prepare<Shape>(place);
      typename Shape::Sums sums;
      job.math.template run<Shape>(sums, stream, steps, place);
      job.epilogue.template finish<Shape>(sums, place, worker);
    }
    wait_for_stores<0>();
  }
}

}  // namespace ops::hopper
