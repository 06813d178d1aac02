// scaled_matmul on Hopper.
#include "../common/gemm/hopper_launch.cuh"
#include "product.cuh"

ICFFI_ONLY(sm_90a);

using namespace ops;
using namespace ops::hopper;

#ifndef NO_PIPE
#define NO_PIPE 0
#endif
namespace {

// The tensor cores keep only about 14 bits of a sum of e4m3 products. So each stage is summed alone, then
// scaled and added in float. While one warpgroup does that, the other multiplies.
struct ScaledMath {
  // Beside each stage: a scale for each row of a, then one for each 64 rows of b.
  static constexpr int most_rows = 128, extra_bytes = (most_rows + 4) * sizeof(float);
  BlockScales a, b;
  int rows, columns;

  // Such scales of b are the same for all stages, and are applied at the end.
  __host__ __device__ bool has_column_scales() const { return b.shift == 0 && b.row_stride != 0; }

  template <class Shape>
  struct Cursor {
    const ScaledMath& math;
    const float *of_a[Shape::rows / 32], *of_b;
    int left;

    __device__ void next(Shared to, Barrier done) {
      if (left-- <= 0) return;
      auto copy = [&](int index, const float*& from, int64_t stride) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + 4 * index), "l"(from) : "memory");
        from += stride;
      };
      int lane = threadIdx.x % 32;
      for (int i = 0; i < Shape::rows / 32; ++i) copy(32 * i + lane, of_a[i], math.a.step_stride);
      if (lane < 4) copy(most_rows + lane, of_b, math.b.step_stride);
      done.await_copies();
      __syncwarp();
    }
  };

  template <class Shape>
  __device__ Cursor<Shape> open(Place place, int step, int stages) const {
    Cursor<Shape> cursor{*this};
    // Scales that hold for a whole sum need to reach each stage only once.
    cursor.left = a.step_stride || b.step_stride ? INT32_MAX : stages;
    int lane = threadIdx.x % 32;
    for (int i = 0; i < Shape::rows / 32; ++i)
      cursor.of_a[i] = a.of_row(min(place.row + 32 * i + lane, rows - 1)) + step * a.step_stride;
    cursor.of_b = b.of_row(min(place.column + lane % 4 * 64, columns - 1)) + step * b.step_stride;
    return cursor;
  }

  // The columns from First on of one stage's sums.
  template <class Shape, int Width, int First>
  struct Part {
    static constexpr bool is_last = First + Width == Shape::columns;
    static constexpr int first_block = First / 64, blocks = (First + Width + 63) / 64 - first_block;
    Lanes<float, Width / 2> sums;
    Lanes<float, 2 * blocks> factors;
    Barrier empty;

    __device__ void start(Stream& stream, bool is_b_later) {
      Descriptor left(stream.a() + stream.warp / 4 * 64 * line_bytes), right(stream.b() + First * line_bytes);
      if (First == 0) stream.ring.wait_until_full();
#if TURNS
      if (Shape::groups > 1) sync_named(2 + stream.warp / 4, 256);
#endif
      begin_batch();
#pragma unroll
      for (int k = 0; k < 4; ++k) Wgmma<Width>::template start<Input::e4m3>(sums.lane, left + 32 * k, right + 32 * k, k > 0);
      end_batch();
#if TURNS
      if (Shape::groups > 1) arrive_named(3 - stream.warp / 4, 256);
#endif
      const float* scales = &at<float>(stream.extras(extra_bytes));
      int row = stream.warp * chunk_rows + fragment_row();
#pragma unroll
      for (int i = 0; i < 2 * blocks; ++i)
        factors[i] = scales[row + i % 2 * 8] * (is_b_later ? 1 : scales[most_rows + first_block + i / 2]);
      pin(factors);
      empty = stream.ring.empty();
      if (is_last) stream.ring.advance();
    }

    template <int Pending>
    __device__ void add_to(Lanes<float, Shape::columns / 2>& totals, const Stream& stream) {
      wait_for_batches<Pending>(), pin(sums);
      if (is_last) stream.release(empty);
#pragma unroll
      for (int i = 0; i < Width / 2; ++i)
        totals[First / 2 + i] += sums[i] * factors[((First / 2 + i) / 32 - first_block) * 2 + i / 2 % 2];
      pin(totals);
    }
  };

  template <class Shape>
  __device__ void run(typename Shape::Sums& slabs, Stream& stream, int steps, Place place) const {
    constexpr int width = Shape::columns > 128 ? Shape::columns / 2 : Shape::columns;
    auto& sums = slabs[0] = {};
    bool is_b_later = has_column_scales();
    Part<Shape, width, 0> one;
    Part<Shape, width, Shape::columns - width> other;
#if TURNS
    if (Shape::groups > 1 && stream.warp >= 4 && !stream.has_begun) arrive_named(2, 256);
    stream.has_begun = true;
#endif
    if constexpr (Shape::columns == 256 || NO_PIPE) {
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        one.start(stream, is_b_later), one.template add_to<0>(sums, stream);
        if (width < Shape::columns) other.start(stream, is_b_later), other.template add_to<0>(sums, stream);
      }
    } else {
      int left = steps * (Shape::columns / width) - 1;
      one.start(stream, is_b_later);
#pragma unroll 1
      for (; left >= 2; left -= 2) {
        other.start(stream, is_b_later), one.template add_to<1>(sums, stream);
        one.start(stream, is_b_later), other.template add_to<1>(sums, stream);
      }
      if (left) {
        other.start(stream, is_b_later), one.template add_to<1>(sums, stream);
        other.template add_to<0>(sums, stream);
      } else {
        one.template add_to<0>(sums, stream);
      }
    }
    if (!is_b_later) return;
#pragma unroll
    for (int i = 0; i < Shape::columns / 4; ++i) {
      float scale = *b.of_row(min(place.column + i / 2 * 8 + fragment_column() + i % 2, columns - 1));
      sums[i / 2 * 4 + i % 2] *= scale, sums[i / 2 * 4 + i % 2 + 2] *= scale;
    }
  }
};

}  // namespace

Attempt ops::scaled_on_hopper(const icffi::LaunchParams& p, const ScaledProduct& product, const icffi::Optional<Tiling>& given) {
  Copyable a(product.a), b(product.b);
  if (!current_device().is_hopper || !a || !b || a.is_transposed || b.is_transposed) return {};
  Job<MatrixLoads, MatrixLoads, ScaledMath, StoreOutput> job;
  job.math = {product.a_scales, product.b_scales, product.a.rows, product.b.rows};
  if (job.math.has_column_scales() && product.b_scales.step_stride != 0) return {};
  auto open = [&](const Tiling& tiling) {
    ICFFI_TRY(job.a.open(a, rows_to_fetch(tiling.rows, product.a.rows), 1));
    ICFFI_TRY(job.b.open(b, tiling.columns, tiling.pair));
    return job.epilogue.open(product.out);
  };
  using Choices = Tiles<Tile<2, 1, 256>, Tile<2, 1, 192>, Tile<2, 1, 128>, Tile<2, 1, 64>, Tile<1, 1, 128>, Tile<1, 1, 64>>;
  Extents extents{1, product.a.rows, product.b.rows, divide_up(product.a.columns, scale_depth)};
  return {Choices::launch(p, job, extents, given, open), true};
}
