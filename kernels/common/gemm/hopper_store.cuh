// The way from the Hopper main loop's sums to memory.
#pragma once

#include "../team.cuh"
#include "hopper_matrix.cuh"

namespace ops::hopper {

// Each warp writes 16 lines at a time to a slot of its own, and goes on while the engine stores them.
struct LineStores {
  static constexpr int slot_bytes = chunk_rows * line_bytes;
  CUtensorMap map;
  BatchAxes batch;

  template <class T>
  static bool can_store(const Copyable<T>& out) {
    return out && !out.is_transposed && out.tensor.shape[3] * sizeof(T) % 16 == 0;
  }
  template <class T>
  cudaError_t open(const Copyable<T>& out) {
    batch = out.batch;
    return map_lines(map, out.tensor, chunk_rows);
  }

  // By the elected lane, after publish().
  __device__ void start(Place place, Shared slot) const {
    store_box(map, batch.at(place.batch, place.column, place.row), slot);
  }

  __device__ static void publish() {
    fence_for_engines();
    __syncwarp();
  }

  // Through two slots in turn.
  template <class Write>
  __device__ void store(Worker& worker, Place place, Write write) const {
    Shared slot = worker.staging + worker.stores++ % 2u * slot_bytes;
    wait_for_stores<1>();
    __syncwarp();
    write(slot), publish();
    if (is_elected()) start(place, slot);
  }
};

// A warp's sums as Chunks. If the width is not a multiple of 64, a slab's last chunk overlaps the one before.
template <class Shape>
struct Chunks {
  static constexpr int across = divide_up(Shape::columns, chunk_columns), count = Shape::slabs * across;

  __device__ static constexpr int column(int index) {
    return least(index % across * chunk_columns, Shape::columns - chunk_columns);
  }
  __device__ static Place place(Place tile, int warp, int index) {
    int row = (warp / 4 * Shape::slabs + index / across) * 64 + warp % 4 * chunk_rows;
    return {tile.batch, tile.row + row, tile.column + column(index)};
  }
  // The index must be known when compiling.
  __device__ static Chunk of(const typename Shape::Sums& sums, int index) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 32; ++i) chunk[i] = sums[index / across][column(index) / 2 + i];
    return chunk;
  }
  // Registers cannot be indexed, but a loop over the chunks should be compiled only once.
  template <int Index = 0>
  __device__ static void pick(const typename Shape::Sums& sums, int index, Chunk& chunk) {
    if constexpr (Index + 1 < count) {
      if (index != Index) return pick<Index + 1>(sums, index, chunk);
    }
    Chunk picked = of(sums, Index);
#pragma unroll
    for (int i = 0; i < 32; ++i) asm volatile("mov.f32 %0, %1;" : "=f"(chunk[i]) : "f"(picked[i]));
  }
};

// The usual epilogue: an Output. The blocks that split a tile add up their sums here, always in one order.
template <class Codec>
struct StoreOutput {
  using Code = typename Codec::Code;
  // A thread's two floats and its neighbours' fill a sector, so they need no staging.
  static constexpr bool may_stage = sizeof(Code) == 2;

  // A slot for every chunk, so that one fence serves them all; but four would cost the ring a stage.
  __host__ __device__ static constexpr int staging_bytes(int slabs, int columns) {
    int chunks = slabs * divide_up(columns, chunk_columns);
    return may_stage * (chunks < 4 ? chunks : 2) * LineStores::slot_bytes;
  }

  LineStores lines;
  bool has_lines;
  Output<Codec> out;

  cudaError_t open(const Output<Codec>& output) {
    Copyable<Code> copyable(out = output);
    has_lines = may_stage && LineStores::can_store(copyable);
    return has_lines ? lines.open(copyable) : cudaSuccess;
  }

  __device__ void prefetch() const {
    if (has_lines) prefetch_map(lines.map);
  }

  template <class Shape>
  __device__ void prepare(Place place) const {
    int column = place.column + 64 * threadIdx.x;
    if (out.bias && threadIdx.x <= Shape::columns / 64 && column < out.columns)
      ops::prefetch(out.bias + column);
  }

  __device__ bool is_inside(Place place) const { return place.row < out.rows && place.column < out.columns; }

  __device__ static void stage(Shared slot, const Pack<Code, 32>& results) {
#pragma unroll
    for (int pack = 0; pack < 8; pack += 2) write_blocks(slot, pack, results.word + 2 * pack);
  }

  // For rows that the engine cannot address. The warp writes one at a time, and so mostly whole sectors.
  __device__ void store_rows(Shared slot, Place place, const Pack<Code, 32>& results) const {
    int lane = threadIdx.x % 32, count = min(out.columns - place.column, chunk_columns);
    int rows = min(out.rows - place.row, chunk_rows);
    Code* starts = out.row(place.batch, place.row + lane % chunk_rows);
    __syncwarp();
    stage(slot, results);
    __syncwarp();
#pragma unroll 4
    for (int row = 0; row < rows; ++row) {
      Code* to =
          shuffle_words(starts, [&](uint32_t word) { return icffi::shuffle(word, row); }) + place.column;
      auto read = [&](unsigned column) {
        return at<Code>(swizzled(slot, row, column / 8 % 8) + column % 8 * 2);
      };
      // If the pairs start at the second column, the last lane wraps round to the first.
      int skew = !is_aligned(to, 2 * sizeof(Code)), first = 2 * lane + skew;
      Lanes<Code, 2> pair{{read(first), read(first + 1)}};
      if (first + 1 < count) *reinterpret_cast<Pack<Code, 2>*>(to + first) = Pack<Code, 2>::of(pair);
      if (first + 1 == count) to[first] = pair[0];
      if (first + 1 == chunk_columns) *to = pair[1];
    }
  }

  // With splits a block has one tile only, so the stages are free to hold its sums.
  __device__ static Shared partial(const Worker& worker, int chunk) {
    return worker.tiles + chunk * 32 * sizeof(Chunk) + threadIdx.x % 32 * 16;
  }

  template <class Shape>
  __device__ void share_sums(const typename Shape::Sums& sums, Place tile, const Worker& worker) const {
    using Parts = Chunks<Shape>;
    sync_named(1, Shape::warps * 32);
#pragma unroll
    for (int index = 0; index < Parts::count; ++index) {
      if (!is_inside(Parts::place(tile, worker.warp, index))) continue;
      auto packs = bit_cast<Lanes<Pack<float>, 8>>(Parts::of(sums, index));
      for (int i = 0; i < 8; ++i)
        at<Pack<float>>(partial(worker, worker.warp * Parts::count + index) + 512 * i) = packs[i];
    }
    fence_for_cluster(), sync_cluster();
  }

  template <class Shape>
  __device__ void finish(const typename Shape::Sums& sums, Place tile, Worker& worker) const {
    using Parts = Chunks<Shape>;
    constexpr bool has_all_slots =
        staging_bytes(Shape::slabs, Shape::columns) == Parts::count * LineStores::slot_bytes;
    if (has_all_slots) wait_for_stores<0>(), __syncwarp();
    uint32_t written = 0;
    auto store_lines = [&](int index, Place place, const Pack<Code, 32>& results) {
      auto write = [&](Shared slot) { stage(slot, results); };
      if constexpr (has_all_slots) {
        write(worker.staging + index * LineStores::slot_bytes), written |= 1 << index;
      } else {
        lines.store(worker, place, write);
      }
    };

    // The tensor cores wait for this, so the plainest case is spelled out.
    if (may_stage && has_lines && !out.bias && !out.activation && worker.splits == 1) {
#pragma unroll
      for (int index = 0; index < Parts::count; ++index) {
        Place place = Parts::place(tile, worker.warp, index);
        if (is_inside(place)) store_lines(index, place, out.codec.encode(Parts::of(sums, index)));
      }
    } else {
      if (worker.splits > 1) share_sums<Shape>(sums, tile, worker);
#pragma unroll 1
      for (int index = 0; index < Parts::count; ++index) {
        Place place = Parts::place(tile, worker.warp, index);
        unsigned in_tile = worker.warp * Parts::count + index;
        if (!is_inside(place) || (worker.splits > 1 && in_tile % worker.splits != worker.rank)) continue;
        Chunk chunk;
        if (worker.splits > 1) {
          chunk = sum_of_blocks<Shape>(partial(worker, in_tile), worker.splits);
        } else {
          Parts::pick(sums, index, chunk);
        }
        Pack<Code, 32> results = out.finish(chunk, place.column);
        if (may_stage && has_lines) [[likely]] {
          store_lines(index, place, results);
        } else if (may_stage && out.step == 1) {
          store_rows(worker.staging, place, results);
        } else {
          out.store(results, place.batch, place.row, place.column);
        }
      }
    }

    if (written) LineStores::publish();
#pragma unroll
    for (int index = 0; has_all_slots && index < Parts::count; ++index) {
      if (written >> index & 1 && is_elected())
        lines.start(Parts::place(tile, worker.warp, index), worker.staging + index * LineStores::slot_bytes);
    }
    if (worker.splits > 1) sync_cluster();
  }

  // Another block's memory is slow to answer, so as many are asked at once as the registers allow.
  template <class Shape>
  __device__ static Chunk sum_of_blocks(Shared partial, int blocks) {
    constexpr int held = Shape::slabs * Shape::columns / 2, at_once = held > 96 ? 1 : held > 64 ? 2 : 4;
    Chunk total{};
#pragma unroll 1
    for (int first = 0; first < blocks; first += at_once) {
      Chunk parts[at_once];
#pragma unroll
      for (int i = 0; i < 32 * at_once; i += 4) {
        float* to = &parts[i / 32][i % 32];
        to[0] = to[1] = to[2] = to[3] = 0;
        if (first + i / 32 >= blocks) continue;
        asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
                     : "r"(in_block(partial, first + i / 32) + 128 * (i % 32))
                     : "memory");
      }
#pragma unroll
      for (const Chunk& part : parts) total = each(Plus{}, total, part);
    }
    return total;
  }
};

}  // namespace ops::hopper
