// scaled_matmul on Hopper. The tensor cores keep only about 14 bits of a sum of e4m3 products, so each stage
// is summed alone, and then added in float.
#include "../common/gemm/hopper_launch.cuh"
#include "restage.cuh"

ICFFI_ONLY(sm_90a);

using namespace ops;
using namespace ops::hopper;

namespace {

struct Scales {
  BlockScales a, b;
  int rows, columns;

  __device__ const float* of_a(int row) const { return a.of_row(min(row, rows - 1)); }
  __device__ const float* of_b(int column) const { return b.of_row(min(column, columns - 1)); }
};

// For scales that hold for a whole sum.
struct WholeSumMath : WithoutExtras {
  Scales scales;

  template <class Shape>
  __device__ void run(typename Shape::Sums& slabs, Stream& stream, int steps, Place place) const {
    auto& sums = slabs[0] = {};
    int row = place.row + stream.warp * chunk_rows + fragment_row();
    float of_rows[] = {*scales.of_a(row), *scales.of_a(row + 8)}, of_all = *scales.of_b(0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      typename Shape::Sums part;
      sum_stages<Shape, Input::e4m3>(part, stream, 1);
      sums = each(Plus{}, sums, part[0]);
    }
    if (scales.b.row_stride != 0) {
#pragma unroll
      for (int i = 0; i < Shape::columns / 4; ++i) {
        float scale = *scales.of_b(place.column + i / 2 * 8 + fragment_column() + i % 2);
        sums[i / 2 * 4 + i % 2] *= scale, sums[i / 2 * 4 + i % 2 + 2] *= scale;
      }
      of_all = 1;
    }
#pragma unroll
    for (int i = 0; i < Shape::columns / 2; ++i) sums[i] *= of_rows[i / 2 % 2] * of_all;
  }
};

// For scales that change with each stage. The warpgroups take turns, so one multiplies while the other adds.
struct BlockMath {
  // Beside each stage: a scale for each row of a, then one for each 64 rows of b.
  static constexpr int most_rows = 128, extra_bytes = (most_rows + 4) * sizeof(float);
  static constexpr int first_turn = 2;  // a named barrier
  Scales scales;

  template <class Shape>
  struct Cursor {
    const Scales& scales;
    const float *of_a[Shape::rows / 32], *of_b;

    __device__ void next(Shared to, Barrier done) {
      auto copy = [&](int index, const float*& from, int64_t stride) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + 4 * index), "l"(from) : "memory");
        from += stride;
      };
      int lane = threadIdx.x % 32;
      for (int i = 0; i < Shape::rows / 32; ++i) copy(32 * i + lane, of_a[i], scales.a.step_stride);
      if (lane < 4) copy(most_rows + lane, of_b, scales.b.step_stride);
      done.await_copies();
      __syncwarp();
    }
  };

  template <class Shape>
  __device__ Cursor<Shape> open(Place place, int step) const {
    Cursor<Shape> cursor{scales};
    int lane = threadIdx.x % 32;
    for (int i = 0; i < Shape::rows / 32; ++i)
      cursor.of_a[i] = scales.of_a(place.row + 32 * i + lane) + step * scales.a.step_stride;
    cursor.of_b = scales.of_b(place.column + lane % 4 * 64) + step * scales.b.step_stride;
    return cursor;
  }

  template <class Shape>
  __device__ void begin(int warp) const {
    if (warp >= 4) arrive_named(first_turn, 2 * group_threads);
  }

  template <class Shape>
  __device__ void run(typename Shape::Sums& slabs, Stream& stream, int steps, Place) const {
    constexpr int width =
        Shape::columns > 192 ? Shape::columns / 2 : Shape::columns;  // that fits the registers
    auto& sums = slabs[0] = {};
    int row = stream.warp * chunk_rows + fragment_row(), group = stream.warp / 4;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stream.ring.advance()) {
      Descriptor left(stream.a() + group * panel_bytes), right(stream.b());
      const float* beside = &at<float>(stream.extras(extra_bytes));
      stream.ring.wait_until_full();
#pragma unroll
      for (int first = 0; first < Shape::columns; first += width) {
        Lanes<float, width / 2> part;
        Lanes<float, width / 32> factors;
#pragma unroll
        for (int i = 0; i < width / 32; ++i)
          factors[i] = beside[row + i % 2 * 8] * beside[most_rows + first / 64 + i / 2];
        if (Shape::groups > 1) sync_named(first_turn + group, 2 * group_threads);
        begin_batch();
#pragma unroll
        for (int k = 0; k < 4; ++k)
          Wgmma<width>::template start<Input::e4m3>(part.lane, left + 32 * k,
                                                    right + (first * line_bytes + 32 * k), k > 0);
        end_batch();
        if (Shape::groups > 1) arrive_named(first_turn + 1 - group, 2 * group_threads);
        wait_for_batches<0>(), pin(part);
        if (first + width == Shape::columns) stream.release_by_each_lane(stream.ring.empty());
#pragma unroll
        for (int i = 0; i < width / 2; ++i) sums[first / 2 + i] += part[i] * factors[i / 32 * 2 + i / 2 % 2];
      }
    }
  }
};

}  // namespace

Attempt ops::on_hopper(const icffi::LaunchParams& p, const ScaledProduct& product,
                       const icffi::Optional<Tiling>& given) {
  auto run = [&]<class Math, class Choices>(Math math, Choices) {
    return with_copyable(p, product, false, [&](const auto& a, const auto& b) -> Attempt {
      Job<MatrixLoads, MatrixLoads, Math, StoreOutput<Halves>> job;
      job.math = math;
      auto open = [&](const Tiling& tiling) {
        ICFFI_TRY(job.a.open(a, rows_to_fetch(tiling.rows, product.a.rows), 1));
        ICFFI_TRY(job.b.open(b, tiling.columns, tiling.pair));
        return job.epilogue.open(product.out);
      };
      return {Choices::launch(p, job, extents_of(1, a, b), given, open), true};
    });
  };
  Scales scales{product.a_scales, product.b_scales, product.a.rows, product.b.rows};
  if (scales.a.step_stride == 0 && scales.b.step_stride == 0) {
    return run(WholeSumMath{{}, scales},
               Tiles<Tile<2, 1, 208>, Tile<2, 1, 192>, Tile<2, 1, 176>, Tile<2, 1, 160>, Tile<2, 1, 128>,
                     Tile<2, 1, 64>, Tile<1, 1, 128>, Tile<1, 1, 64>>{});
  }
  if (scales.b.shift == 0 && scales.b.row_stride != 0) return {};
  return run(BlockMath{scales}, Tiles<Tile<2, 1, 256>, Tile<2, 1, 192>, Tile<2, 1, 128>, Tile<2, 1, 64>,
                                      Tile<1, 1, 128>, Tile<1, 1, 64>>{});
}
