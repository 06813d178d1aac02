// A convolution as a product: a row for each output pixel, and a column for each tap and channel.
#pragma once

#include "../common/gemm/portable.cuh"

namespace ops {

// One of depth, height and width.
struct Window {
  int32_t size, taps, stride, dilation, before, after;  // the last two are padding

  __host__ __device__ int64_t reach() const { return int64_t{taps - 1} * dilation; }
  int64_t positions() const { return (int64_t{size} + before + after - reach() - 1) / stride + 1; }
};
ICFFI_STRUCT(Window, size, taps, stride, dilation, before, after)

// An image and a place in it: depth, height and width.
struct Pixel {
  int image, at[3];
};

struct Geometry {
  Window windows[3];
  unsigned positions[3];
  int channels;

  // Where the first tap of that output pixel lies.
  __device__ Pixel corner(unsigned index) const {
    Pixel pixel;
#pragma unroll
    for (int i = 2; i >= 0; index /= positions[i--])
      pixel.at[i] = int(index % positions[i]) * windows[i].stride - windows[i].before;
    pixel.image = index;
    return pixel;
  }
};

// A tap, as its distance from the corner.
struct Tap {
  int offset[3];

  __device__ Tap(const Geometry& shape, unsigned index) {
#pragma unroll
    for (int i = 2; i >= 0; index /= shape.windows[i--].taps)
      offset[i] = index % shape.windows[i].taps * shape.windows[i].dilation;
  }
  __device__ void advance(const Geometry& shape) {
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      offset[i] += shape.windows[i].dilation;
      if (offset[i] <= int(shape.windows[i].reach())) break;
      offset[i] = 0;
    }
  }
};

// The left operand, read from the input as it is needed.
template <class Code>
struct Patches : Geometry {
  using Number = Code;
  const Code* ptr;
  int64_t image_stride, strides[3], channel_stride;
  int images, rows, columns;

  __device__ bool has_dense_rows() const { return channel_stride == 1 && channels % 16 == 0; }

  __device__ Pixel row(int, int index) const { return index < rows ? corner(index) : Pixel{-1}; }

  // Null in the padding.
  __device__ const Code* find(const Pixel& corner, const Tap& tap) const {
    const Code* address = ptr + corner.image * image_stride;
    bool is_inside = true;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      int at = corner.at[i] + tap.offset[i];
      is_inside &= unsigned(at) < unsigned(windows[i].size);
      address += at * strides[i];
    }
    return is_inside ? address : nullptr;
  }

  template <int N>
  __device__ Pack<Code, N> load(const Pixel& corner, int column) const {
    if (corner.image < 0 || column >= columns) return {};
    Tap tap(*this, unsigned(column) / channels);
    int channel = unsigned(column) % channels;
    const Code* pixel = find(corner, tap);
    if (channel_stride == 1 && channel + N <= channels)
      return pixel ? gather<N>(pixel + channel, 1, N) : Pack<Code, N>{};
    Lanes<Code, N> lanes;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      lanes[i] = pixel && column + i < columns ? pixel[channel * channel_stride] : Code{};
      if (++channel == channels) channel = 0, tap.advance(*this), pixel = find(corner, tap);
    }
    return Pack<Code, N>::of(lanes);
  }
};

template <class Codec>
struct Convolution {
  static constexpr int batch = 1;
  Arithmetic arithmetic;
  Patches<typename Codec::Code> a;
  Matrix<const typename Codec::Code> b;
  Output<Codec> out;
};

// Each is null unless the library was built for Hopper.
__attribute__((weak)) Attempt on_hopper(const icffi::LaunchParams&, const Convolution<Halves>&,
                                        const icffi::Optional<Tiling>&);
__attribute__((weak)) Attempt on_hopper(const icffi::LaunchParams&, const Convolution<Plain<float>>&,
                                        const icffi::Optional<Tiling>&);

}  // namespace ops
