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
  __device__ Pack<float, N> load(int64_t index, int count) const {
    int64_t row = columns.quotient(index), column = index - row * columns.value;
    bool share_one = column + N <= columns.value && (column ^ (column + N - 1)) >> column_shift == 0;
    if (!share_one) return load_each<N>(row, column, count);
    float scale = at(row, column);
    return Pack<float, N>::of(each([=](float) { return scale; }, Lanes<float, N>{}));
  }

  template <int N>
  __device__ OUTLINE Pack<float, N> load_each(int64_t row, int64_t column, int count) const {
    Pack<float, N> pack{};
#pragma unroll 1
    for (int i = 0; i < N; ++i) {
      pack.shift_in(i < count ? at(row, column) : 0);
      if (++column == columns.value) column = 0, ++row;
    }
    return pack;
  }
};

template <class T>
struct Dequantize {
  Minifloat codec;

  template <int N>
  __device__ Pack<T, N> operator()(Pack<uint8_t, N> codes, Pack<float, N> scales) const {
    return narrow<T>(
        each([](float x, float scale) { return x * scale; }, codec.decode(codes), scales.lanes()));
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
