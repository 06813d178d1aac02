// The Hopper main loop. Each block stays on its multiprocessor and takes tiles in turn. One warp feeds a ring
// of stages through the copy engine; one or two warpgroups multiply them, and hand the sums to an epilogue.
//
// A job has:
//   a, b        loads: prefetch(), open(batch, first row, first step) and its cursor's next(to, barrier)
//   math        begin(warp) and run(sums, stream, steps, place). For what it needs beside each stage:
//               extra_bytes, open(place, first step) and its cursor's next(to, barrier)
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
  int steps;  // stages in a whole sum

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
  int pair, warp;

  __device__ Shared a() const { return tiles + ring.stage * memory.stage_bytes; }
  __device__ Shared b() const { return a() + memory.a_bytes; }
  __device__ Shared extras(int bytes) const { return tiles + memory.extras + ring.stage * bytes; }

  // Both blocks of a pair write to each stage, so both must learn that it is free.
  __device__ void release(Barrier empty) const {
    if (threadIdx.x % 32 < pair) pair > 1 ? empty.arrive_in_block(threadIdx.x % 32) : empty.arrive();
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
  const unsigned cluster = pair * splits, rank = blockIdx.x % cluster;
  const int share = splits > 1 ? rank : 0;
  const int first_step = share * schedule.steps / splits;
  const int steps = (share + 1) * schedule.steps / splits - first_step;
  const Shared tiles = shared_memory();
  Ring ring{tiles + memory.barriers, memory.stages};
  if (warp == 0) ring.init(1, Shape::warps * pair);
  if (threadIdx.x == Shape::warps * 32) job.a.prefetch(), job.b.prefetch(), job.epilogue.prefetch();
  __syncthreads();
  if (pair > 1) sync_cluster();
  icffi::wait_for_previous();

  if (warp >= Shape::warps) {
    if constexpr (Shape::groups > 1) shrink_registers<40>();
    if (warp > Shape::warps) return;
    for (unsigned unit = blockIdx.x / cluster; unit < schedule.units; unit += gridDim.x / cluster) {
      Place place = schedule.place(unit, rank);
      auto a = job.a.open(place.batch, place.row, first_step);
      auto b = job.b.open(place.batch, place.column, first_step, rank);
      auto extras = job.math.template open<Shape>(place, first_step);
      for (int step = 0; step < steps; ++step, ring.advance()) {
        ring.wait_until_empty();
        extras.next(tiles + memory.extras + ring.stage * job.math.extra_bytes, ring.full());
        if (is_elected()) {
          Shared stage = tiles + ring.stage * memory.stage_bytes;
          // Finding the place takes the other warps hundreds of cycles, with the tensor cores idle.
          if (step == 0) at<Place>(tiles + memory.places + ring.stage * sizeof place) = place;
          ring.full().expect(memory.stage_bytes);
          a.next(stage, ring.full());
          b.next(stage + memory.a_bytes, ring.full());
        }
      }
    }
    // The other block's last arrivals must find this one's memory still there.
    for (int i = 0; pair > 1 && i < memory.stages; ++i, ring.advance()) ring.wait_until_empty();
  } else {
    if constexpr (Shape::groups > 1) grow_registers<232>();
    Stream stream{ring, tiles, memory, pair, warp};
    job.math.template begin<Shape>(warp);
    Worker worker{warp, int(rank), splits, tiles,
                  tiles + memory.staging + warp * job.epilogue.staging_bytes(Shape::slabs, Shape::columns)};
    for (unsigned unit = blockIdx.x / cluster; unit < schedule.units; unit += gridDim.x / cluster) {
      stream.ring.wait_until_full();
      const Place place = at<Place>(tiles + memory.places + stream.ring.stage * sizeof place);
      __syncwarp();
      job.epilogue.template prepare<Shape>(place);
      typename Shape::Sums sums;
      job.math.template run<Shape>(sums, stream, steps, place);
      job.epilogue.template finish<Shape>(sums, place, worker);
    }
    wait_for_stores<0>();
  }
}

constexpr int panel_bytes = 64 * line_bytes;

// Sums so many stages on the tensor cores.
template <class Shape, Input Type, bool TransposedA = false, bool TransposedB = false>
__device__ void sum_stages(typename Shape::Sums& sums, Stream& stream, int steps) {
  Barrier previous;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, stream.ring.advance()) {
    Descriptor a(stream.a() + stream.warp / 4 * Shape::slabs * panel_bytes), b(stream.b(), panel_bytes);
    stream.ring.wait_until_full();
    begin_batch();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int s = 0; s < Shape::slabs; ++s) {
        Wgmma<Shape::columns>::template start<Type, TransposedA, TransposedB>(
            sums[s].lane, a + (s * panel_bytes + k * slice_bytes(TransposedA)),
            b + k * slice_bytes(TransposedB), k > 0 || step > 0);
      }
    }
    end_batch();
    // One batch stays under way, so the tensor cores never wait for this warp.
    wait_for_batches<1>();
    if (step > 0) stream.release(previous);
    previous = stream.ring.empty();
  }
  wait_for_batches<0>();
  for (auto& slab : sums) pin(slab);
  stream.release(previous);
}

// Math that needs only the operands.
struct WithoutExtras {
  static constexpr int extra_bytes = 0;

  __device__ void next(Shared, Barrier) const {}
  template <class Shape>
  __device__ WithoutExtras open(Place, int) const {
    return {};
  }
  template <class Shape>
  __device__ void begin(int) const {}
};

// The math of 16-bit operands. Their type and layouts are chosen at run time, since the loop is a small part
// of a kernel.
template <bool MayTransposeA, bool MayTransposeB>
struct HalfMath : WithoutExtras {
  bool is_bfloat, is_a_transposed, is_b_transposed;

  template <class Shape>
  __device__ void run(typename Shape::Sums& sums, Stream& stream, int steps, Place) const {
    auto with_type = [&]<Input Type>() {
      if (MayTransposeA && is_a_transposed) {
        is_b_transposed ? sum_stages<Shape, Type, MayTransposeA, MayTransposeB>(sums, stream, steps)
                        : sum_stages<Shape, Type, MayTransposeA, false>(sums, stream, steps);
      } else if (MayTransposeB && is_b_transposed) {
        sum_stages<Shape, Type, false, MayTransposeB>(sums, stream, steps);
      } else {
        sum_stages<Shape, Type, false, false>(sums, stream, steps);
      }
    };
    is_bfloat ? with_type.template operator()<Input::bfloat16>()
              : with_type.template operator()<Input::float16>();
  }
};

}  // namespace ops::hopper
