// A Matrix as the copy engine sees it: an operand of the main loop, or its output.
#pragma once

#include "hopper_loop.cuh"

namespace ops::hopper {

// The engine has two axes for the batch. One that broadcasts stays at zero.
struct BatchAxes {
  unsigned inner = 1;
  bool moves[2] = {};

  __device__ Coordinates at(int batch, int x, int y) const {
    if (!moves[0] && !moves[1]) return {x, y, 0, 0};
    return {x, y, moves[0] ? int(batch % inner) : 0, moves[1] ? int(batch / inner) : 0};
  }
};

template <class T>
struct Copyable {
  Tensor4<T> tensor;
  BatchAxes batch;
  bool is_transposed = false, is_valid = false;

  explicit operator bool() const { return is_valid; }

  explicit Copyable(const Matrix<T>& matrix) {
    Axes rest = matrix.starts;
    int64_t row_stride;
    if (!rest.take(matrix.rows, row_stride) || rest.rank > 2) return;
    tensor = {matrix.starts.ptr, {1, 1, matrix.rows, matrix.columns}, {0, 0, row_stride, matrix.step}};
    for (int i = 0; i < rest.rank; ++i) {
      batch.moves[i] = rest.axes[i].stride != 0;
      if (batch.moves[i]) tensor.shape[1 - i] = rest.axes[i].size.value, tensor.strides[1 - i] = rest.axes[i].stride;
    }
    if (rest.rank > 0) batch.inner = rest.axes[0].size.value;
    if ((is_valid = can_copy(tensor))) return;
    tensor.shape[2] = matrix.columns, tensor.shape[3] = matrix.rows;
    tensor.strides[2] = matrix.step, tensor.strides[3] = row_stride;
    is_valid = is_transposed = can_copy(tensor);
  }
};

struct MatrixLoads {
  CUtensorMap map;
  BatchAxes batch;
  int depth, panels;  // of a stage; only a transposed tile is several panels
  int lines;          // of a panel, that this block fetches
  int bytes;          // of a stage
  bool is_transposed, is_shared, spares_cache = false;

  // Each block of a pair fetches half of every panel, for both.
  template <class T>
  cudaError_t open(const Copyable<const T>& source, int rows, int pair) {
    batch = source.batch, is_transposed = source.is_transposed, is_shared = pair > 1;
    depth = line_bytes / sizeof(T), panels = is_transposed ? divide_up(rows, 64) : 1;
    lines = (is_transposed ? depth : rows) / pair, bytes = panels * lines * pair * line_bytes;
    return map_lines(map, source.tensor, lines);
  }

  __device__ void prefetch() const { prefetch_map(map); }

  __device__ void fetch(Shared to, Coordinates at, int half, Barrier done) const {
    to += half * lines * line_bytes, at.y += half * lines;
#pragma unroll 1
    for (int i = 0; i < panels; ++i, to += 64 * line_bytes, at.x += 64)
      is_shared ? load_box_for_pair(to, map, at, done) : load_box(to, map, at, done, spares_cache);
  }

  struct Cursor {
    const MatrixLoads& loads;
    Coordinates at;
    int half;

    __device__ void next(Shared to, Barrier done) {
      loads.fetch(to, at, half, done);
      at.x += loads.is_transposed ? 0 : loads.depth, at.y += loads.is_transposed ? loads.depth : 0;
    }
  };

  __device__ Cursor open(int index, int row, int step, int rank = 0) const {
    Coordinates at = batch.at(index, is_transposed ? row : step * depth, is_transposed ? step * depth : row);
    return {*this, at, is_shared ? rank : 0};
  }
};

// The rows of a's tile that are worth fetching. The tensor cores then read on into b's tile, which only
// spoils sums that nobody stores.
inline int rows_to_fetch(int tile_rows, int64_t rows) {
  return least(tile_rows, most(divide_up(rows, 8) * 8, tile_rows - 56));
}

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
  __device__ void start(Place place, Shared slot) const { store_box(map, batch.at(place.batch, place.column, place.row), slot); }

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
  // Registers cannot be indexed, but a loop over the chunks should be compiled only once.
  template <int Index = 0>
  __device__ static void pick(const typename Shape::Sums& sums, int index, Chunk& chunk) {
    if constexpr (Index + 1 < count) {
      if (index != Index) return pick<Index + 1>(sums, index, chunk);
    }
#pragma unroll
    for (int i = 0; i < 32; ++i)
      asm volatile("mov.f32 %0, %1;" : "=f"(chunk[i]) : "f"(sums[Index / across][column(Index) / 2 + i]));
  }
};

// The usual epilogue: an Output. The blocks that split a tile add up their sums here, always in one order.
struct StoreOutput {
  // A slot for every chunk, so that one fence serves them all; but four would cost the ring a stage.
  __host__ __device__ static constexpr int staging_bytes(int slabs, int columns) {
    int chunks = slabs * divide_up(columns, chunk_columns);
    return (chunks < 4 ? chunks : 2) * LineStores::slot_bytes;
  }

  LineStores lines;
  bool has_lines;
  Output<Halves> out;

  cudaError_t open(const Output<Halves>& output) {
    Copyable<uint16_t> copyable(out = output);
    has_lines = LineStores::can_store(copyable);
    return has_lines ? lines.open(copyable) : cudaSuccess;
  }

  __device__ void prefetch() const {
    if (has_lines) prefetch_map(lines.map);
  }

  template <class Shape>
  __device__ void prepare(Place place) const {
    int column = place.column + 64 * threadIdx.x;
    if (out.bias && threadIdx.x <= Shape::columns / 64 && column < out.columns) ops::prefetch(out.bias + column);
  }

  template <class Shape>
  __device__ void finish(const typename Shape::Sums& sums, Place tile, Worker& worker) const {
    using Parts = Chunks<Shape>;
    auto is_inside = [&](Place place) { return place.row < out.rows && place.column < out.columns; };
    // With splits a block has one tile only, so the stages are free to hold its sums.
    auto partial = [&](int index) {
      return worker.tiles + (worker.warp * Parts::count + index) * 32 * sizeof(Chunk) + threadIdx.x % 32 * 16;
    };
    Chunk chunk;
    if (worker.splits > 1) [[unlikely]] {
      sync_named(1, Shape::warps * 32);
#pragma unroll 1
      for (int index = 0; index < Parts::count; ++index) {
        if (!is_inside(Parts::place(tile, worker.warp, index))) continue;
        Parts::pick(sums, index, chunk);
        auto packs = bit_cast<Lanes<Pack<float>, 8>>(chunk);
        for (int i = 0; i < 8; ++i) at<Pack<float>>(partial(index) + 512 * i) = packs[i];
      }
      fence_for_cluster(), sync_cluster();
    }
    constexpr bool has_all_slots = staging_bytes(Shape::slabs, Shape::columns) == Parts::count * LineStores::slot_bytes;
    if (has_all_slots) wait_for_stores<0>(), __syncwarp();
    uint32_t written = 0;
#pragma unroll 1
    for (int index = 0; index < Parts::count; ++index) {
      Place place = Parts::place(tile, worker.warp, index);
      if (!is_inside(place)) continue;
      if (worker.splits == 1) [[likely]] {
        Parts::pick(sums, index, chunk);
      } else if ((worker.warp * Parts::count + index) % worker.splits == worker.rank) {
        chunk = sum_of_blocks(partial(index), worker.splits);
      } else {
        continue;
      }
      Pack<uint16_t, 32> results = out.finish(chunk, place.column);
      auto write = [&](Shared slot) {
#pragma unroll
        for (int pack = 0; pack < 8; pack += 2) write_blocks(slot, pack, results.word + 2 * pack);
      };
      if (!has_lines) [[unlikely]] {
        out.store(results, place.batch, place.row, place.column);
      } else if constexpr (has_all_slots) {
        write(worker.staging + index * LineStores::slot_bytes), written |= 1 << index;
      } else {
        lines.store(worker, place, write);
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

  __device__ static Chunk sum_of_blocks(Shared partial, int blocks) {
    Chunk total{}, part;
#pragma unroll 1
    for (int rank = 0; rank < blocks; ++rank) {
#pragma unroll
      for (int i = 0; i < 32; i += 4) {
        asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(part[i]), "=f"(part[i + 1]), "=f"(part[i + 2]), "=f"(part[i + 3])
                     : "r"(in_block(partial, rank) + 128 * i)
                     : "memory");
      }
      total = each(Plus{}, total, part);
    }
    return total;
  }
};

}  // namespace ops::hopper
