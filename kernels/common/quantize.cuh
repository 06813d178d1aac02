// codes = x / scale, where the scale brings the largest magnitude to the format's.
#pragma once

#include <float.h>

#include "formats.cuh"
#include "rows.cuh"

namespace ops {

// Never zero, so that a block of zeros gives zeros.
__device__ inline float scale_for(float amax, const Minifloat& codec) {
  return Max{}(amax / codec.largest, FLT_MIN);
}

// x / scale, rounded as a division is, in three instructions: a product, its remainder and a correction.
struct Unscale {
  float scale, inverse;

  __device__ explicit Unscale(float scale) : scale(scale), inverse(1 / scale) {}
  __device__ float operator()(float x) const {
    float guess = x * inverse;
    return fmaf(-fmaf(guess, scale, -x), inverse, guess);
  }
};

// A row op that gives each row a scale.
template <class T>
struct QuantizeRows {
  using Number = T;
  using Summary = float;  // the largest magnitude
  Minifloat codec;
  View<const T> x;
  View<uint8_t> out;
  View<float> scales;

  __host__ __device__ static int copies() { return 1; }
  __device__ int head(const Segment<T>& segment) const { return segment.head_for(out); }
  __device__ static float nothing() { return 0; }
  __device__ static float merge(float a, float b) { return Max{}(a, b); }

  __device__ float summarize(const Segment<T>& segment) const {
    return segment.reduce(0.0f, Max{}, [](float x) { return fabsf(x); });
  }

  __device__ void report(int64_t row, float amax) const { scales[row] = scale_for(amax, codec); }

  __device__ void write(const Segment<T>& segment, float amax) const {
    Unscale unscale(scale_for(amax, codec));
    auto store = segment.writer(out);
    segment.for_each(
        [&](auto slot, int position) { store(position, codec.encode(each(unscale, widen(slot)))); });
  }
};

}  // namespace ops
