// matmul_quantize on Hopper, as one kernel, for products that fit in a tile.
#include "../common/gemm/hopper_launch.cuh"
#include "../common/quantize.cuh"
#include "product.cuh"

ICFFI_ONLY(sm_90a);

using namespace ops;
using namespace ops::hopper;

namespace {

// Short matrices are stacked in a tile, each in a power of two of its rows. Place::batch counts such stacks.
struct StackLoads : MatrixLoads {
  int matrices;

  __device__ Cursor open(int stack, int row, int step) const {
    return MatrixLoads::open(stack * matrices, row, step);
  }
};

struct Quantize {
  // After its slots a warp keeps its largest magnitude, for this tile and the one before.
  static constexpr int slots_bytes = 2 * LineStores::slot_bytes;
  __host__ __device__ static constexpr int staging_bytes(int = 0, int = 0) { return slots_bytes + 1024; }

  LineStores lines;
  View<float> scales;
  int batch, rows, columns;
  int warps_shift;  // log2 of the warps that a matrix has

  __device__ void prefetch() const { prefetch_map(lines.map); }

  template <class Shape>
  __device__ void prepare(Place) const {}

  // Over the warps of this one's matrix. Warpgroups with matrices of their own do not wait for each other, so
  // one multiplies while the other is here.
  __device__ float largest(float amax, int stack, const Worker& worker) const {
    Shared own = worker.staging + slots_bytes + 4 * (stack / gridDim.x % 2);
    amax = warp_reduce(amax, Max{}, 32);
    if (is_elected()) at<float>(own) = amax;
    warps_shift > 2 ? sync_named(1, 2 * group_threads) : sync_named(1 + worker.warp / 4, group_threads);
    int other = worker.warp ^ (threadIdx.x & ((1 << warps_shift) - 1));
    return warp_reduce(at<float>(own + (other - worker.warp) * staging_bytes()), Max{}, 8);
  }

  template <class Shape>
  __device__ void finish(typename Shape::Sums& sums, Place tile, Worker& worker) const {
    Minifloat codec = Minifloat::of(Format::float8_e4m3fn).saturating();
    int matrix = tile.batch * (Shape::warps >> warps_shift) + (worker.warp >> warps_shift);
    int warp = worker.warp & ((1 << warps_shift) - 1);
    auto first_row = [&](int slab) {
      return Chunks<Shape>::place(tile, warp, slab * Chunks<Shape>::across).row;
    };

    // Past the last column b is zero, of which an infinity in a makes NaN.
    if (columns < Shape::columns) {
#pragma unroll
      for (int i = 0; i < Shape::slabs * Shape::columns / 2; ++i) {
        int slab = i / (Shape::columns / 2), j = i % (Shape::columns / 2);
        if (j / 4 * 8 + j % 2 >= columns - fragment_column()) sums[slab][j] = 0;
      }
    }

    Pack<__nv_bfloat16, Shape::columns / 2> rounded[Shape::slabs];
    float amax = 0;
#pragma unroll
    for (int i = 0; i < 2 * Shape::slabs; ++i) {
      if (i % 2 == 0) rounded[i / 2] = narrow<__nv_bfloat16>(sums[i / 2]);
      __nv_bfloat162 of_row{};
#pragma unroll
      for (int j = i % 2; j < Shape::columns / 4; j += 2)
        of_row = __hmax2_nan(of_row, __habs2(bit_cast<__nv_bfloat162>(rounded[i / 2].word[j])));
      if (first_row(i / 2) + fragment_row() + i % 2 * 8 < rows)
        amax = Max{}(amax, float(__hmax_nan(of_row.x, of_row.y)));
    }
    float scale = scale_for(largest(amax, tile.batch, worker), codec);
    if (matrix >= batch) return;
    if (warp == 0 && is_elected()) scales[matrix] = scale;

    Unscale unscale(scale);
#pragma unroll
    for (int i = 0; i < Shape::slabs * Shape::columns / line_bytes; ++i) {
      int slab = i * line_bytes / Shape::columns, column = i * line_bytes % Shape::columns;
      if (first_row(slab) >= rows) break;
      lines.store(worker, {matrix, first_row(slab), column}, [&](Shared slot) {
#pragma unroll
        for (int pack = 0; pack < 8; ++pack) {
          auto eight =
              bit_cast<Lanes<Pack<__nv_bfloat16>, Shape::columns / 16>>(rounded[slab])[column / 16 + pack];
          auto pairs = bit_cast<Lanes<uint16_t, 4>>(codec.encode(each(unscale, widen(eight))));
#pragma unroll
          for (int j = 0; j < 4; ++j)
            at<uint16_t>(swizzled(slot, fragment_row(), pack) + j % 2 * 8 * line_bytes + j / 2 * 8 +
                         fragment_column()) = pairs[j];
        }
      });
    }
  }
};

}  // namespace

Attempt ops::quantized_on_hopper(const icffi::LaunchParams& p, const QuantizedProduct& product) {
  Copyable a(product.a), b(product.b);
  Copyable codes(product.codes);
  int rows = product.a.rows, columns = product.b.rows;
  Tiling whole{rows > 128 ? 256 : 128, rows <= 128 && columns > 128 ? 256 : 128, 1, 1};
  if (!current_device().is_hopper || !a || !b || a.is_transposed || !LineStores::can_store(codes)) return {};
  if (rows > whole.rows || columns > whole.columns) return {};
  bool can_stack =
      a.batch.moves[0] && a.batch.inner == product.batch && !b.batch.moves[0] && !b.batch.moves[1];
  int pitch = can_stack ? next_power_of_two(most(rows, chunk_rows)) : whole.rows,
      matrices = whole.rows / pitch;

  Job<StackLoads, MatrixLoads, HalfMath<false, true>, Quantize> job;
  job.a.matrices = matrices;
  job.math.choose({Arithmetic::bfloat16, rows, false, b.is_transposed});
  job.epilogue = {{}, product.scales, product.batch, rows, columns, 3 - __builtin_ctz(matrices)};
  auto open = [&](const Tiling& tiling) {
    ICFFI_TRY(
        job.a.MatrixLoads::open(a, matrices > 1 ? pitch : rows_to_fetch(tiling.rows, rows), 1, {}, matrices));
    ICFFI_TRY(job.b.open(b, tiling.columns, 1));
    return job.epilogue.lines.open(codes);
  };
  using Choices = Tiles<Tile<2, 2, 128>, Tile<2, 1, 256>, Tile<2, 1, 128>>;
  Extents extents{divide_up(product.batch, matrices), matrices > 1 ? whole.rows : rows, columns,
                  divide_up(product.a.columns, 64)};
  extents.bytes = int64_t{2} * product.batch * rows * product.a.columns;
  return {Choices::launch(p, job, extents, {whole, true}, open), true};
}
