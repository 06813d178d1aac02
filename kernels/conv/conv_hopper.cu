// Convolution on Hopper. A stage is 128 or 64 bytes of one tap's channels, which the copy engine gathers in
// im2col mode.
#include <dlfcn.h>

#include "../common/gemm/hopper_floats.cuh"
#include "convolution.cuh"

ICFFI_ONLY(sm_90a);

using namespace ops;
using namespace ops::hopper;

namespace {

bool is_flat(const Geometry& shape) {
  return shape.windows[0].size == 1 && shape.positions[0] == 1 &&
         shape.windows[0].before + shape.windows[0].after == 0;
}

// The engine's limits, which are tighter with a depth.
template <class Code>
bool can_gather(const Patches<Code>& x) {
  auto is_pitch = [](int64_t stride, int size) {
    return size == 1 ||
           (stride > 0 && stride % pack_size<Code> == 0 && stride < (int64_t{1} << 40) / sizeof(Code));
  };
  int limit = is_flat(x) ? 128 : 16;
  bool can =
      x.channel_stride == 1 && x.rows > 0 && is_aligned(x.ptr, 16) && is_pitch(x.image_stride, x.images);
  for (int i = 0; i < 3; ++i) {
    const Window& window = x.windows[i];
    int64_t upper = window.after - window.reach();
    can &= window.size > 0 && is_pitch(x.strides[i], window.size) && window.stride <= 8;
    can &= window.before <= limit && upper >= -limit && upper < limit && window.reach() < 2 * limit;
  }
  return can;
}

struct PatchLoads {
  CUtensorMap map;
  Geometry shape;
  int depth, steps_per_tap, bytes;  // a stage has `depth` channels
  bool has_depth;

  template <class Code>
  cudaError_t open(const Patches<Code>& x, int pixels, Lines lines) {
    static auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeIm2col)>(
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuTensorMapEncodeIm2col"));
    if (!encode) return cudaErrorInsufficientDriver;
    shape = x, depth = lines.width / sizeof(Code), steps_per_tap = divide_up(x.channels, depth),
    bytes = pixels * lines.width;
    has_depth = !is_flat(x);
    // The driver takes the fastest axis first.
    int axes = 2 + has_depth, lower[3], upper[3];
    cuuint64_t sizes[5] = {cuuint64_t(x.channels)}, pitches[4];
    cuuint32_t strides[5] = {1, 1, 1, 1, 1};
    auto pitch = [](int64_t stride) { return most(stride * sizeof(Code), 16); };
    for (int i = 0; i < axes; ++i) {
      const Window& window = x.windows[2 - i];
      sizes[i + 1] = window.size, pitches[i] = pitch(x.strides[2 - i]), strides[i + 1] = window.stride;
      lower[i] = -window.before, upper[i] = window.after - window.reach();
    }
    sizes[axes + 1] = x.images, pitches[axes] = pitch(x.image_stride);
    ICFFI_TRY(encode(&map, lines.type<Code>(), axes + 2, const_cast<Code*>(x.ptr), sizes, pitches, lower,
                     upper, depth, pixels, strides, CU_TENSOR_MAP_INTERLEAVE_NONE,
                     lines.width == line_bytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    return cudaSuccess;
  }

  __device__ void prefetch() const { prefetch_map(map); }

  struct Cursor {
    const PatchLoads& loads;
    Pixel corner;
    Tap tap;
    int channel;

    __device__ void next(Shared to, Barrier done) {
#define GATHER(rank, place, offsets)                                                                   \
  asm volatile("cp.async.bulk.tensor." rank                                                            \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes"                           \
               " [%0], [%1, {%3, " place ", %7}], [%2], {" offsets "};" ::"r"(to),                     \
               "l"(&loads.map), "r"(done.address), "r"(channel), "r"(corner.at[2]), "r"(corner.at[1]), \
               "r"(corner.at[0]), "r"(corner.image), "h"(uint16_t(tap.offset[2])),                     \
               "h"(uint16_t(tap.offset[1])), "h"(uint16_t(tap.offset[0]))                              \
               : "memory")
      if (loads.has_depth) {
        GATHER("5d", "%4, %5, %6", "%8, %9, %10");
      } else {
        GATHER("4d", "%4, %5", "%8, %9");
      }
      if ((channel += loads.depth) >= loads.shape.channels) channel = 0, tap.advance(loads.shape);
    }
  };

  __device__ Cursor open(int, int row, int step) const {
    return {*this, shape.corner(row), Tap(shape, step / steps_per_tap), step % steps_per_tap * depth};
  }
};

// Each tap is a matrix of its own, so that channels past the last arrive as zeros.
struct FilterLoads : MatrixLoads {
  int channels;

  struct Cursor : MatrixLoads::Cursor {
    int channels;

    __device__ void next(Shared to, Barrier done) {
      fetch(to, done);
      if ((at.x += loads.depth) >= channels) at.x = 0, ++at.z;
    }
  };

  __device__ Cursor open(int, int row, int step, int rank) const {
    int steps_per_tap = (channels + depth - 1) / depth;
    return {cursor({step % steps_per_tap * depth, row, step / steps_per_tap, 0}, rank), channels};
  }
};

template <class Math, class Choices = typename Math::Choices, class Codec>
Attempt attempt(const icffi::LaunchParams& p, const Convolution<Codec>& conv,
                const icffi::Optional<Tiling>& given, int width = line_bytes) {
  Copyable filters(conv.b);
  if (!current_device().is_hopper || !filters || filters.is_transposed || !can_gather(conv.a)) return {};
  int64_t channels = conv.a.channels, taps = conv.a.columns / channels,
          pixel_bytes = channels * sizeof(*conv.a.ptr);
  filters.tensor.shape[1] = taps, filters.tensor.strides[1] = filters.tensor.shape[3] = channels;
  if (!can_copy(filters.tensor)) return {};

  Job<PatchLoads, FilterLoads, Math, StoreOutput<Codec>> job;
  Operands operands{conv.arithmetic, conv.a.rows, false, false, width};
  job.math.choose(operands);
  job.b.channels = channels;
  auto open = [&](const Tiling& tiling) {
    ICFFI_TRY(job.b.MatrixLoads::open(filters, tiling.columns, tiling.pair, operands.lines()));
    ICFFI_TRY(job.a.open(conv.a, rows_to_fetch(tiling.rows, conv.a.rows), operands.lines()));
    return job.epilogue.open(conv.out);
  };
  Extents extents{1, conv.a.rows, conv.b.rows, taps * divide_up(pixel_bytes, width)};
  extents.bytes = pixel_bytes * (conv.a.rows + conv.b.rows * taps);  // The taps read the same pixels.
  extents.row_cost = 1.5f, extents.math_cost = cost_of(conv.arithmetic);
  return {Choices::launch(p, job, extents, given, open), true};
}

}  // namespace

Attempt ops::on_hopper(const icffi::LaunchParams& p, const Convolution<Halves>& conv,
                       const icffi::Optional<Tiling>& given) {
  using Choices = Tiles<Tile<2, 1, 256>, Tile<2, 1, 192>, Tile<2, 1, 160>, Tile<2, 1, 128>, Tile<2, 1, 64>,
                        Tile<2, 2, 128>, Tile<2, 2, 64>>;
  // Half lines, where whole ones would be a quarter empty or more.
  bool is_narrow = conv.a.channels <= 96 && (conv.a.channels - 1) % 64 < 32;
  return attempt<HalfMath<false, false, true>, Choices>(p, conv, given, line_bytes / (1 + is_narrow));
}

Attempt ops::on_hopper(const icffi::LaunchParams& p, const Convolution<Plain<float>>& conv,
                       const icffi::Optional<Tiling>& given) {
  return conv.arithmetic == Arithmetic::tf32 ? attempt<Tf32Math>(p, conv, given)
                                             : attempt<FloatMath>(p, conv, given);
}
