// Copies between any two layouts, which is both transpose and contiguous.
#include "../common/map.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;

namespace {

// out[batch][column, row] = x[batch][row, column], where the last index of each is dense.
template <class T>
struct Transposition {
  static constexpr int N = pack_size<T>;
  static constexpr int lanes = 16, lines = 16;  // of threads: along a line of the output, and across lines
  static constexpr int tile_rows = lanes * N, tile_columns = (sizeof(T) < 4 ? 128 : 256) / sizeof(T);
  // Two blocks that each wrote half of a 32-byte sector would make the cache fetch it.
  static constexpr int sector = least(32 / sizeof(T), lines);

  View<const T> x;  // each indexed by batch, giving a matrix's first element
  View<T> out;
  int64_t rows, columns, row_stride, column_stride;
  int halo;  // 0 if every line of the output starts a sector, else a sector
  Divisor tiles_down, tiles_across;
};

template <class T>
__device__ int past_alignment(const T* address, int elements = pack_size<T>) {
  return reinterpret_cast<uintptr_t>(address) / sizeof(T) % elements;
}

// Every global access is an aligned pack, whatever the strides. So each row of the tile starts as far before
// the tile as alignment demands, and so does each line of the output, which draws on a halo of earlier rows.
template <class T, class Job = Transposition<T>>
__global__ void __launch_bounds__(Job::lanes* Job::lines) transpose_kernel(const __grid_constant__ Job job) {
  constexpr int N = Job::N, pitch = Job::tile_columns / N + 1;
  // Neighbouring threads read rows N apart, which the skew puts in different banks.
  auto start_of = [](unsigned row) { return row * pitch + row / N; };
  __shared__ Pack<T> tile[(Job::tile_rows + Job::sector) * (N * pitch + 1) / N];
  icffi::wait_for_previous();

  int64_t band = job.tiles_across.quotient(blockIdx.x), batch = job.tiles_down.quotient(band);
  int64_t first_column = (blockIdx.x - band * job.tiles_across.value) * Job::tile_columns;
  int64_t first_row = (band - batch * job.tiles_down.value) * Job::tile_rows - job.halo;
  int width = least(job.columns - first_column, Job::tile_columns);
  int top = first_row < 0 ? -first_row : 0, bottom = least(job.rows - first_row, Job::tile_rows + job.halo);
  const T* from = &job.x[batch] + first_row * job.row_stride + first_column;

  // Load the rows.
  int left = first_column ? -N : 0, right = least(job.columns - first_column, Job::tile_columns + N);
  for (unsigned i = top * pitch + threadIdx.x; i < bottom * pitch; i += Job::lanes * Job::lines) {
    unsigned row = i / pitch, pack = i % pitch;
    const T* line = from + row * job.row_stride;
    int column = int(pack) * N - past_alignment(line);
    Pack<T>* slot = &tile[start_of(row) + pack];
    if (column >= width) continue;
    if (column >= left && column + N <= right) {
      start_copy(slot, line + column);
    } else {
#pragma unroll
      for (int k = 0; k < N; ++k) {
        if (column + k >= 0 && column + k < width) reinterpret_cast<T*>(slot)[k] = line[column + k];
      }
    }
  }

  // A thread's lines are whole sectors apart, so they are aligned alike and read the same rows.
  int column = threadIdx.x / Job::lanes;
  T* to = &job.out[batch] + (first_column + column) * job.column_stride + first_row;
  int row = job.halo + threadIdx.x % Job::lanes * N - past_alignment(to, Job::sector);
  Lanes<int, N> places;
#pragma unroll
  for (int k = 0; k < N; ++k)
    places[k] = start_of(row + k) * N + past_alignment(from + (row + k) * job.row_stride);
  finish_copies();
  __syncthreads();

  // Store the columns.
  const T* elements = reinterpret_cast<const T*>(tile);
#pragma unroll 2
  for (; column < width; column += Job::lines, to += Job::lines * job.column_stride) {
    if (row >= top && row + N <= bottom) {
      *reinterpret_cast<Pack<T>*>(to + row) =
          Pack<T>::of(each([&](int at) { return elements[at + column]; }, places));
    } else {
#pragma unroll
      for (int k = 0; k < N; ++k) {
        if (row + k >= top && row + k < bottom) to[row + k] = elements[places[k] + column];
      }
    }
  }
}

// Its dense axis, if that is long enough to fill a fair part of a tile; else -1.
int dense_axis(const Axes& view) {
  for (int i = 0; i < view.rank; ++i) {
    if (view.axes[i].stride == 1 && view.axes[i].size.value >= 8) return i;
  }
  return -1;
}

// Leaves the batch axes.
void drop_axes(Axes& view, int one, int other) {
  int kept = 0;
  for (int i = 0; i < view.rank; ++i) {
    if (i != one && i != other) view.axes[kept++] = view.axes[i];
  }
  view.rank = kept;
}

template <class T>
cudaError_t transpose(const LaunchParams& p, int64_t n, View<const T> x, int across, View<T> out, int down) {
  using Job = Transposition<T>;
  int64_t rows = x.axes[down].size.value, columns = x.axes[across].size.value;
  bool is_packed = is_aligned(out.ptr, Job::sector * sizeof(T));
  for (int i = 0; i < out.rank; ++i) is_packed &= i == down || out.axes[i].stride % Job::sector == 0;
  int halo = is_packed ? 0 : Job::sector;
  Divisor tiles_down(divide_up(rows + halo, Job::tile_rows)),
      tiles_across(divide_up(columns, Job::tile_columns));
  Job job{x,    out,        rows,        columns, x.axes[down].stride, out.axes[across].stride,
          halo, tiles_down, tiles_across};
  drop_axes(job.x, down, across);
  drop_axes(job.out, down, across);
  int64_t tiles = n / (rows * columns) * tiles_down.value * tiles_across.value;
  return icffi::launch(icffi::blocks(p, tiles, Job::lanes * Job::lines).dependent(overlap_for(n * sizeof(T))),
                       transpose_kernel<T>, job);
}

struct Same {
  template <class Pack>
  __device__ Pack operator()(Pack x) const {
    return x;
  }
};

template <class T>
cudaError_t copy_as(const LaunchParams& p, int64_t n, In<void> x, const MaybeLayout& x_layout,
                    Overwrite<void> out, const MaybeLayout& out_layout) {
  View<const T> from;
  View<T> to;
  ICFFI_TRY(from.open("x", x, x_layout, n));
  ICFFI_TRY(to.open("out", out, out_layout, n));
  int across = dense_axis(from), down = dense_axis(to);
  bool crosses = across >= 0 && down >= 0 && across != down && from.rank == to.rank;
  for (int i = 0; i < from.rank; ++i) crosses &= from.axes[i].size.value == to.axes[i].size.value;
  return crosses ? transpose(p, n, from, across, to, down) : map_alike(p, Same{}, n, to, from);
}

}  // namespace

// Copies n elements of any dtype. A transposition is fast only if both layouts are given, with one shape.
ICFFI_KERNEL(copy)
(LaunchParams p, int32_t item_size, int64_t n, In<void> x, MaybeLayout x_layout, Overwrite<void> out,
 MaybeLayout out_layout) {
  if (item_size == 1) return copy_as<uint8_t>(p, n, x, x_layout, out, out_layout);
  if (item_size == 2) return copy_as<uint16_t>(p, n, x, x_layout, out, out_layout);
  if (item_size == 4) return copy_as<uint32_t>(p, n, x, x_layout, out, out_layout);
  ICFFI_REQUIRE(item_size == 8, "elements must be 1, 2, 4 or 8 bytes, not ", item_size);
  return copy_as<uint64_t>(p, n, x, x_layout, out, out_layout);
}
