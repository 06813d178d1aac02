// A Matrix as the copy engine sees it, and the loads of one that is an operand.
#pragma once

#include "hopper_math.cuh"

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
  bool is_regular = false;  // `tensor` describes it, even if the engine cannot address that

  explicit operator bool() const { return is_valid; }
  int64_t along(int axis) const { return tensor.shape[2 + (axis ^ is_transposed)]; }  // the matrix's axis

  explicit Copyable(const Matrix<T>& matrix) {
    Axes rest = matrix.starts;
    int64_t row_stride;
    if (!rest.take(matrix.rows, row_stride) || rest.rank > 2) return;
    tensor = {matrix.starts.ptr, {1, 1, matrix.rows, matrix.columns}, {0, 0, row_stride, matrix.step}};
    for (int i = 0; i < rest.rank; ++i) {
      batch.moves[i] = rest.axes[i].stride != 0;
      if (batch.moves[i])
        tensor.shape[1 - i] = rest.axes[i].size.value, tensor.strides[1 - i] = rest.axes[i].stride;
    }
    if (rest.rank > 0) batch.inner = rest.axes[0].size.value;
    is_regular = true;
    if (!can_copy(tensor)) transpose();
    is_valid = can_copy(tensor);
  }

  void transpose() {
    Tensor4<T> old = tensor;
    for (int i = 2; i < 4; ++i) tensor.shape[i] = old.shape[5 - i], tensor.strides[i] = old.strides[5 - i];
    is_transposed = !is_transposed;
  }
};

struct MatrixLoads {
  CUtensorMap map;
  BatchAxes batch;
  int depth, panels;  // of a stage; only a transposed tile is several panels, each a square
  int lines, width;   // of a panel, that this block fetches; and the bytes of one
  int bytes;          // of a stage
  bool is_transposed, is_shared, spares_cache = false;

  // Each block of a pair fetches half of every panel, for both. A tile may stack several matrices.
  template <class T>
  cudaError_t open(const Copyable<const T>& source, int rows, int pair, Lines format = {}, int matrices = 1) {
    batch = source.batch, is_transposed = source.is_transposed, is_shared = pair > 1, width = format.width;
    depth = width / sizeof(T), panels = is_transposed ? divide_up(rows, depth) : 1;
    lines = (is_transposed ? depth : rows) / pair, bytes = matrices * panels * lines * pair * width;
    spares_cache &= batch.inner == 1 || batch.moves[0];
    // The next line would be gone again before its turn, or is not wholly the next stage's.
    if (spares_cache || source.tensor.strides[2] * sizeof(T) % line_bytes) format.fetch_bytes = line_bytes;
    return map_lines(map, source.tensor, lines, matrices, format);
  }

  __device__ void prefetch() const { prefetch_map(map); }

  struct Cursor {
    const MatrixLoads& loads;
    Coordinates at;
    int offset;  // of this block's half

    __device__ void fetch(Shared to, Barrier done) const {
      auto each_panel = [&](auto load) {
        Coordinates place = at;
        int left = loads.panels;
#pragma unroll 1
        do {
          load(to + offset, place);
          to += loads.depth * line_bytes, place.x += loads.depth;
        } while (--left);
      };
      if (loads.is_shared)
        return each_panel([&](Shared to, Coordinates at) { load_box_for_pair(to, loads.map, at, done); });
      each_panel([&](Shared to, Coordinates at) { load_box(to, loads.map, at, done, loads.spares_cache); });
    }
    __device__ void next(Shared to, Barrier done) {
      fetch(to, done);
      at.x += loads.is_transposed ? 0 : loads.depth, at.y += loads.is_transposed ? loads.depth : 0;
    }
  };

  __device__ Cursor cursor(Coordinates at, int rank) const {
    int first_line = is_shared ? rank * lines : 0;
    return {*this, {at.x, at.y + first_line, at.z, at.w}, first_line * width};
  }
  __device__ Cursor open(int index, int row, int step, int rank = 0) const {
    return cursor(batch.at(index, is_transposed ? row : step * depth, is_transposed ? step * depth : row),
                  rank);
  }
};

// The rows of a's tile that are worth fetching. The tensor cores then read on into b's tile, which only
// spoils sums that nobody stores.
inline int rows_to_fetch(int tile_rows, int64_t rows) {
  return least(tile_rows, most(divide_up(rows, 8) * 8, tile_rows - 56));
}

}  // namespace ops::hopper
