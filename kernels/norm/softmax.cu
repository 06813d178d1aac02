// softmax over the last axis.
#include <float.h>

#include "../common/rows.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;

namespace {

template <class T>
struct Softmax {
  using Number = T;
  using W = Wide<T>;
  struct Summary {
    W max, sum;  // of exp(x - max)
  };

  View<const T> x;
  View<T> out;

  __host__ __device__ static int copies() { return 1; }
  __device__ int head(const Segment<T>& segment) const { return segment.head_for(out); }

  // Not -infinity, so that a segment of masked entries sums to 0 and not to NaN.
  __device__ static Summary nothing() { return {W(sizeof(W) == 8 ? -DBL_MAX : -FLT_MAX), 0}; }

  __device__ static Summary merge(Summary a, Summary b) {
    W max = Max{}(a.max, b.max);
    return {max, a.sum * exp_for<T>(a.max - max) + b.sum * exp_for<T>(b.max - max)};
  }

  __device__ Summary summarize(const Segment<T>& segment) const {
    W max = segment.reduce(nothing().max, Max{}, [](W x) { return x; });
    return {max, segment.reduce(W{0}, Plus{}, [=](W x) { return exp_for<T>(x - max); })};
  }

  __device__ void write(const Segment<T>& segment, Summary row) const {
    W scale = divide_for<T>(1, row.sum);
    auto store = segment.writer(out);
    segment.for_each([&](auto slot, int position) {
      auto y = each([&](W x) { return exp_for<T>(x - row.max) * scale; }, widen(slot));
      store(position, narrow<T>(y));
    });
  }
};

template <class T>
cudaError_t softmax(const LaunchParams& p, int64_t rows, int64_t columns, In<T> x,
                    const MaybeLayout& x_layout, Overwrite<T> out, const MaybeLayout& out_layout) {
  Softmax<T> op;
  ICFFI_TRY(op.x.open("x", x, x_layout, count_of(rows, columns)));
  ICFFI_TRY(op.out.open("out", out, out_layout, count_of(rows, columns)));
  return over_rows(p, op, columns ? rows : 0, columns);
}

}  // namespace

#define SOFTMAX(name, T)                                                                           \
  ICFFI_KERNEL(softmax_##name)                                                                     \
  (LaunchParams p, int64_t rows, int64_t columns, In<T> x, MaybeLayout x_layout, Overwrite<T> out, \
   MaybeLayout out_layout) {                                                                       \
    return softmax<T>(p, rows, columns, x, x_layout, out, out_layout);                             \
  }
OPS_EACH_FLOAT(SOFTMAX)
