// matmul_quantize on Hopper, as one kernel, for products that fit in a tile.
#include "../common/gemm/hopper_launch.cuh"
#include "../common/quantize.cuh"
#include "product.cuh"

ICFFI_ONLY(sm_90a);

using namespace ops;
using namespace ops::hopper;

namespace {

struct Quantize {
  // After its slots a warp keeps its largest magnitude, for this tile and the one before.
  static constexpr int slots_bytes = 2 * LineStores::slot_bytes;
  __host__ __device__ static constexpr int staging_bytes(int = 0, int = 0) { return slots_bytes + 1024; }

  LineStores lines;
  View<float> scales;
  int rows;

  __device__ void prefetch() const { prefetch_map(lines.map); }

  template <class Shape>
  __device__ void prepare(Place) const {}

  template <class Shape>
  __device__ void finish(typename Shape::Sums& sums, Place tile, Worker& worker) const {
    using Parts = Chunks<Shape>;
    Minifloat codec = Minifloat::of(Format::float8_e4m3fn).saturating();

    // Rounding keeps the order of magnitudes, so only the largest needs it here.
    float amax = 0;
#pragma unroll
    for (int i = 0; i < 2 * Shape::slabs; ++i) {
      float of_row = 0;
#pragma unroll
      for (int j = 0; j < Shape::columns / 4; ++j)
        of_row = Max{}(of_row, fabsf(sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]));
      int row = Parts::place(tile, worker.warp, i / 2 * Parts::across).row + fragment_row() + i % 2 * 8;
      if (row < rows) amax = Max{}(amax, of_row);
    }
    Shared own = worker.staging + slots_bytes + 4 * (tile.batch / gridDim.x % 2);
    amax = warp_reduce(amax, Max{}, 32);
    if (is_elected()) at<float>(own) = amax;
    sync_named(1, Shape::warps * 32);
    for (int warp = 0; warp < Shape::warps; ++warp)
      amax = Max{}(amax, at<float>(own + (warp - worker.warp) * staging_bytes()));
    float scale = scale_for(float(__nv_bfloat16(amax)), codec);
    if (threadIdx.x == 0) scales[tile.batch] = scale;

    // Two chunks of codes make 16 lines.
    Unscale unscale(scale);
#pragma unroll 1
    for (int first = 0; first < Parts::count; first += 2) {
      Place place = Parts::place(tile, worker.warp, first);
      if (place.row >= rows) break;
      lines.store(worker, place, [&](Shared slot) {
#pragma unroll 1
        for (int half = 0; half < 2; ++half) {
          Chunk chunk;
          Parts::pick(sums, first + half, chunk);
          auto pairs =
              bit_cast<Lanes<uint16_t, 16>>(codec.encode(each(unscale, widen(narrow<__nv_bfloat16>(chunk)))));
#pragma unroll
          for (int i = 0; i < 16; ++i) {
            Shared pack = swizzled(slot, fragment_row() + i % 2 * 8, 4 * half + i / 4);
            at<uint16_t>(pack + i / 2 % 2 * 8 + fragment_column()) = pairs[i];
          }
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
  Job<MatrixLoads, MatrixLoads, HalfMath<false, true>, Quantize> job;
  job.math = {{}, true, false, b.is_transposed};
  job.epilogue.scales = product.scales, job.epilogue.rows = rows;
  auto open = [&](const Tiling& tiling) {
    ICFFI_TRY(job.a.open(a, rows_to_fetch(tiling.rows, rows), 1));
    ICFFI_TRY(job.b.open(b, tiling.columns, 1));
    return job.epilogue.lines.open(codes);
  };
  using Choices = Tiles<Tile<2, 2, 128>, Tile<2, 1, 256>, Tile<2, 1, 128>>;
  Extents extents{product.batch, rows, columns, divide_up(product.a.columns, 64)};
  return {Choices::launch(p, job, extents, {whole, true}, open), true};
}
