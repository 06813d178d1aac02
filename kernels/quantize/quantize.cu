// quantize: with a scale for each row or each block.
#include "../common/quantize.cuh"
#include "scales.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;

namespace {

// The e8m0 code of the next power of two, so that nothing is clipped.
__device__ uint8_t power_for(float scale) { return least((__float_as_uint(scale) + 0x007FFFFF) >> 23, 255); }

constexpr int span = 16;  // a thread's elements in one row: a pack of codes
constexpr int tile_threads = 256, tile_spans = 128 * 128 / span / tile_threads;

// Stores each lane's first `count` bytes, at any address. Where a lane's follow on from those of the lane
// before, it writes the aligned pack that they share. Byte stores alone would be five times slower.
__device__ void store_in_warp(uint8_t* to, Pack<uint8_t> own, int count) {
  auto from_before = [](uint32_t word) { return icffi::shuffle_up(word, 1); };
  int lane = (threadIdx.y * blockDim.x + threadIdx.x) % 32, skew = reinterpret_cast<uintptr_t>(to) % span;
  uint8_t* expected = shuffle_words(count == span ? to + span : nullptr, from_before);
  bool joins = expected == to && count >= span - skew;
  bool next_joins = icffi::ballot(joins) >> 1 >> lane & 1;
  joins |= skew == 0 && count == span;

  // The pack starts span - skew bytes into the two lanes' codes. Selects, unlike an index, stay in registers.
  auto words = bit_cast<Lanes<uint32_t, 8>>(Lanes<Pack<uint8_t>, 2>{{shuffle_words(own, from_before), own}});
  int start = span - 1 - skew;  // A byte early, so that it is below 16.
  for (int i = 0; i < 6; ++i) words[i] = start & 8 ? words[i + 2] : words[i];
  for (int i = 0; i < 5; ++i) words[i] = start & 4 ? words[i + 1] : words[i];
  Pack<uint8_t> shared;
  for (int i = 0; i < 4; ++i) shared.word[i] = __funnelshift_rc(words[i], words[i + 1], 8 * (start % 4 + 1));
  if (joins) *reinterpret_cast<Pack<uint8_t>*>(to - skew) = shared;

  // What is left goes out in pieces that grow up to a boundary and then shrink, so that each is aligned.
  int at = joins ? span - skew : 0, end = next_joins ? span - skew : count;
  if (at >= end) return;
  auto rest = bit_cast<__uint128_t>(own) >> 8 * at;
  auto piece = [&]<class Piece>(Piece, bool is_wanted) {
    if (!is_wanted || at + int(sizeof(Piece)) > end) return;
    *reinterpret_cast<Piece*>(to + at) = Piece(rest);
    at += sizeof(Piece), rest >>= 8 * sizeof(Piece);
  };
  [&](auto... pieces) { (piece(pieces, (skew + at) & sizeof pieces), ...); }(uint8_t{}, uint16_t{},
                                                                             uint32_t{}, uint64_t{});
  [&](auto... pieces) { (piece(pieces, true), ...); }(uint64_t{}, uint32_t{}, uint16_t{}, uint8_t{});
}

// A team keeps one block in its registers, Spans to a thread.
template <class T, int Spans>
__global__ void __launch_bounds__(tile_threads)
    blocks_kernel(Minifloat codec, const __grid_constant__ View<const T> x,
                  const __grid_constant__ Codes<uint8_t> out, const __grid_constant__ Scales<void> scales) {
  icffi::wait_for_previous();
  int64_t block = team_index();
  if (block >= scales.count) return;
  int64_t band = scales.across.quotient(block), batch = Spans == 1 ? 0 : scales.down.quotient(band);
  int lanes = (1 << scales.column_shift) / span, row_step = tile_threads * span / 128;
  int64_t column =
      ((block - band * scales.across.value) << scales.column_shift) + (threadIdx.x & (lanes - 1)) * span;
  int64_t row = Spans == 1 ? band : (band - batch * scales.down.value) * 128 + threadIdx.x / (128 / span);
  int count = least(scales.columns.value - column, span);  // negative past the row's end
  auto is_inside = [&](int i) { return count > 0 && (Spans == 1 || row + i * row_step < scales.rows.value); };
  auto index = [&](int i) {
    return (batch * scales.rows.value + row + i * row_step) * scales.columns.value + column;
  };

  Pack<T, span> packs[Spans] = {};
#pragma unroll
  for (int i = 1; i < Spans; ++i) {  // A misaligned load is waited for at once.
    if (is_inside(i) && x.rank == 0) prefetch(x.ptr + index(i));
  }
#pragma unroll
  for (int i = 0; i < Spans; ++i) {
    if (is_inside(i)) packs[i] = x.template load<span>(index(i), count);
  }
  float amax = 0;
#pragma unroll
  for (int i = 0; i < Spans; ++i) {
    for (float value : widen(packs[i]).lane) amax = Max{}(amax, fabsf(value));
  }
  float scale = scale_for(team_reduce(amax, Max{}), codec);

  if (scales.powers) {
    uint8_t power = power_for(scale);
    scale = decode_power(power);
    if (threadIdx.x == 0) scales.powers[block] = power;
  } else if (threadIdx.x == 0) {
    scales.floats[block] = scale;
  }
  Unscale unscale(scale);
  bool is_ragged =
      out.rank == 0 && !out.is_paired && (scales.columns.value % span != 0 || !is_aligned(out.ptr, span));
  // Rolled, with the packs shifting down, so that the encoder is compiled once.
#pragma unroll 1
  for (int i = 0; i < Spans; ++i) {
    Pack<uint8_t> codes = codec.encode(each(unscale, widen(packs[0])));
    if (is_ragged) {
      store_in_warp(out.ptr + index(i), codes, is_inside(i) ? count : 0);
    } else if (is_inside(i)) {
      out.store(index(i), codes, count);
    }
    for (int k = 0; k + 1 < Spans; ++k) packs[k] = packs[k + 1];
  }
}

template <class T>
cudaError_t quantize(const LaunchParams& p, const Scaled& shape, In<T> x, const MaybeLayout& x_layout,
                     Overwrite<void> out, const MaybeLayout& out_layout, Overwrite<void> scales_out,
                     const MaybeLayout& scales_layout) {
  int64_t n = count_of(shape.batch, shape.rows, shape.columns);
  View<const T> from;
  Codes<uint8_t> codes;
  Scales<void> scales;
  ICFFI_TRY(from.open("x", x, x_layout, n));
  ICFFI_TRY(codes.open("out", shape.format, out, out_layout, n));
  ICFFI_TRY(scales.open(shape, scales_out, scales_layout));
  Minifloat codec = Minifloat::of(shape.format).saturating();

  if (shape.scaling == Scaling::row) {
    ICFFI_REQUIRE(!codes.is_paired, "pairs of codes need scales for blocks, not for rows or the tensor");
    return over_rows(p, QuantizeRows<T>{codec, from, codes, scales.floats}, scales.count, shape.columns);
  }
  bool is_tiled = shape.scaling == Scaling::tile_of_128;
  int team = is_tiled ? tile_threads : (1 << scales.column_shift) / span;
  auto kernel = is_tiled ? blocks_kernel<T, tile_spans> : blocks_kernel<T, 1>;
  return icffi::launch(for_teams(p, scales.count, team, overlap_for(n * sizeof(T))), kernel, codec, from,
                       codes, scales);
}

}  // namespace

#define QUANTIZE(name, T)                                                                                    \
  ICFFI_KERNEL(quantize_##name)                                                                              \
  (LaunchParams p, Scaled shape, In<T> x, MaybeLayout x_layout, Overwrite<void> out, MaybeLayout out_layout, \
   Overwrite<void> scales, MaybeLayout scales_layout) {                                                      \
    return quantize<T>(p, shape, x, x_layout, out, out_layout, scales, scales_layout);                       \
  }
QUANTIZE(float16, __half)
QUANTIZE(bfloat16, __nv_bfloat16)
QUANTIZE(float32, float)
