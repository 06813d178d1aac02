// conv2d and conv3d. A 2-D convolution has a depth of one.
#include "convolution.cuh"

using icffi::In, icffi::LaunchParams, icffi::Optional, icffi::Overwrite;
using namespace ops;

struct Sizes {
  int32_t images, channels, filters;
  Window windows[3];
};
ICFFI_STRUCT(Sizes, images, channels, filters, windows)

namespace {

template <class Code, class T>
cudaError_t open_patches(Patches<Code>& patches, const Sizes& sizes, In<T> x, const MaybeLayout& layout) {
  int64_t count = count_of(sizes.images, sizes.channels), rows = sizes.images, columns = sizes.channels;
  for (int i = 0; i < 3; ++i) {
    const Window& window = patches.windows[i] = sizes.windows[i];
    int64_t padded = int64_t{window.size} + window.before + window.after;
    ICFFI_REQUIRE(window.taps > 0 && window.stride > 0 && window.dilation > 0 && window.before >= 0 &&
                      window.after >= 0 && window.reach() < padded && padded + window.dilation <= INT32_MAX,
                  "a window must fit in its padded axis, and that in 31 bits");
    patches.positions[i] = window.positions();
    count = count_of(count, window.size), rows = count_of(rows, window.positions()),
    columns = count_of(columns, window.taps);
  }
  ICFFI_REQUIRE(rows >= 0 && rows <= INT32_MAX && columns >= 0 && columns <= INT32_MAX,
                "the output's pixels, and a filter's elements, must each be fewer than 2^31");
  patches.images = sizes.images, patches.channels = sizes.channels, patches.rows = rows,
  patches.columns = columns;

  View<const Code> view;
  ICFFI_TRY(view.open("x", x, layout, count));
  view.unfold(count);
  patches.ptr = view.ptr;
  bool is_regular = view.take(sizes.channels, patches.channel_stride);
  for (int i = 2; i >= 0; --i) is_regular &= view.take(sizes.windows[i].size, patches.strides[i]);
  ICFFI_REQUIRE(is_regular && view.take(sizes.images, patches.image_stride), "x's layout has another shape");
  return cudaSuccess;
}

template <class T>
cudaError_t conv(const LaunchParams& p, const Sizes& sizes, bool allows_tf32, Optional<Activation> activation,
                 Optional<In<T>> bias, In<T> x, const MaybeLayout& x_layout, In<T> weight,
                 const MaybeLayout& weight_layout, Overwrite<T> out, const MaybeLayout& out_layout,
                 const Optional<Tiling>& tiling) {
  Convolution<CodecOf<T>> job{arithmetic_for<T>(allows_tf32)};
  ICFFI_TRY(open_patches(job.a, sizes, x, x_layout));
  ICFFI_TRY(job.b.open("weight", weight, weight_layout, 1, sizes.filters, job.a.columns));
  ICFFI_TRY(job.out.open(out, out_layout, 1, job.a.rows, sizes.filters, bias, activation));
  return gemm(p, job, tiling, on_hopper);
}

}  // namespace

// The layouts put the channels last. The weight's taps and channels must merge into one axis.
#define CONV(name, T)                                                                                    \
  ICFFI_KERNEL(conv_##name)                                                                              \
  (LaunchParams p, Sizes sizes, bool allows_tf32, Optional<Activation> activation, Optional<In<T>> bias, \
   In<T> x, MaybeLayout x_layout, In<T> weight, MaybeLayout weight_layout, Overwrite<T> out,             \
   MaybeLayout out_layout, Optional<Tiling> tiling) {                                                    \
    return conv<T>(p, sizes, allows_tf32, activation, bias, x, x_layout, weight, weight_layout, out,     \
                   out_layout, tiling);                                                                  \
  }
CONV(float16, __half)
CONV(bfloat16, __nv_bfloat16)
CONV(float32, float)
