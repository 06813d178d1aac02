// dequantize: out = codes * scale.
#include "../common/map.cuh"
#include "scales.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;

namespace {

// The scales, read as if each element had its own.
struct ScaleOfEach : Scales<const void> {
  __device__ explicit operator bool() const { return true; }

  __device__ float at(int64_t row, int64_t column) const {
    if (row_shift) {
      int64_t batch = rows.quotient(row);
      row = batch * down.value + ((row - batch * rows.value) >> row_shift);
    }
    int64_t block = row * across.value + (column >> column_shift);
    return powers ? decode_power(powers[block]) : floats[block];
  }

  template <int N>
  __device__ Lanes<float, N> load(int64_t index, int count) const {
    int64_t row = columns.quotient(index), column = index - row * columns.value;
    if (column + N <= columns.value) {
      float first = at(row, column);
      if (columns.value % N == 0) return filled<N>(first);
      // A pack of an odd row may reach into the next block.
      float last = at(row, column + N - 1);
      Lanes<float, N> lanes;
      for (int i = 0; i < N; ++i) lanes[i] = (int(column) & (N - 1)) + i < N ? first : last;
      return lanes;
    }
    Pack<float, N> pack{};
#pragma unroll 1
    for (int i = 0; i < N; ++i) {
      pack.shift_in(i < count ? at(row, column) : 0);
      if (++column == columns.value) column = 0, ++row;
    }
    return pack.lanes();
  }
};

template <class T>
struct Dequantize {
  Minifloat codec;

  template <int N>
  __device__ Pack<T, N> operator()(Pack<uint8_t, N> codes, Lanes<float, N> scales) const {
    return narrow<T>(each([](float x, float scale) { return x * scale; }, codec.decode(codes), scales));
  }
};

template <class T>
cudaError_t dequantize(const LaunchParams& p, const Scaled& shape, In<void> x, const MaybeLayout& x_layout,
                       In<void> scales_in, const MaybeLayout& scales_layout, Overwrite<T> out,
                       const MaybeLayout& out_layout) {
  int64_t n = count_of(shape.batch, shape.rows, shape.columns);
  Codes<const uint8_t> codes;
  ScaleOfEach scales;
  View<T> to;
  ICFFI_TRY(codes.open("x", shape.format, x, x_layout, n));
  ICFFI_TRY(scales.open(shape, scales_in, scales_layout));
  ICFFI_TRY(to.open("out", out, out_layout, n));
  return map<pack_size<T>>(p, Dequantize<T>{Minifloat::of(shape.format)}, n, to, codes, scales);
}

}  // namespace

#define DEQUANTIZE(name, T)                                                              \
  ICFFI_KERNEL(dequantize_##name)                                                        \
  (LaunchParams p, Scaled shape, In<void> x, MaybeLayout x_layout, In<void> scales,      \
   MaybeLayout scales_layout, Overwrite<T> out, MaybeLayout out_layout) {                \
    return dequantize<T>(p, shape, x, x_layout, scales, scales_layout, out, out_layout); \
  }
DEQUANTIZE(float16, __half)
DEQUANTIZE(bfloat16, __nv_bfloat16)
DEQUANTIZE(float32, float)
