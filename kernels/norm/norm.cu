// layer_norm and rms_norm over the last axis, with an optional residual added first.
#include "../common/rows.cuh"

using icffi::In, icffi::LaunchParams, icffi::Optional, icffi::Overwrite;
using namespace ops;

namespace {

// rms_norm is layer_norm with the mean taken as zero.
template <class T>
struct Norm {
  using Number = T;
  using W = Wide<T>;
  // The mean is center + offset. One number would round a large mean by more than the row's spread.
  struct Summary {
    W count, center, offset, squares;  // of the distances from the mean
  };
  struct Moments {
    W first, second;
    __device__ Moments operator+(Moments other) const { return {first + other.first, second + other.second}; }
  };

  bool is_centered;
  W eps;
  const T *weight, *bias;  // either may be null
  View<const T> x, residual;
  View<T> out, sum;

  __host__ __device__ int copies() const { return residual ? 2 : 1; }

  __device__ int head(const Segment<T>& segment) const {
    int head = segment.head_for(out);
    return !sum || segment.head_for(sum) == head ? head : segment.length;
  }

  __device__ static Summary nothing() { return {}; }

  __device__ static Summary merge(Summary a, Summary b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    W count = a.count + b.count, share = divide_for<T>(b.count, count);
    W apart = (b.center - a.center) + (b.offset - a.offset);
    return {count, a.center, a.offset + apart * share,
            a.squares + b.squares + apart * apart * a.count * share};
  }

  // The sum is rounded to T, as it would be by a separate add.
  __device__ void prepare(const Segment<T>& segment) const {
    if (!residual) return;
    segment.stage(residual, 1);
    finish_copies();
    segment.for_each(
        [&](auto& slot, int) { slot = narrow<T>(each(Plus{}, widen(slot), widen(segment.twin(slot)))); });
  }

  __device__ Summary summarize(const Segment<T>& segment) const {
    W count = segment.length;
    if (!is_centered) return {count, 0, 0, segment.reduce(W{0}, Plus{}, [](W x) { return x * x; })};
    W center = divide_for<T>(segment.reduce(W{0}, Plus{}, [](W x) { return x; }), count);
    Moments about = segment.reduce(Moments{}, Plus{},
                                   [=](W x) { return Moments{x - center, (x - center) * (x - center)}; });
    W offset = divide_for<T>(about.first, count);
    return {count, center, offset, Max{}(about.second - offset * about.first, W{0})};
  }

  __device__ void write(const Segment<T>& segment, Summary row) const {
    W scale = rsqrt(divide_for<T>(row.squares, row.count) + eps), shift = -row.offset * scale;
    if (sum)
      segment.for_each([store = segment.writer(sum)](auto slot, int position) { store(position, slot); });
    const T *weights = weight + segment.column, *biases = bias + segment.column;
    auto store = segment.writer(out);
    segment.for_each([&]<int N>(Pack<T, N> slot, int position) {
      Fetched<T, N> w{narrow<T>(filled<N>(W{1}))}, b{};
      if (weight) w.start(weights + position);
      if (bias) b.start(biases + position);
      auto normalise = [&](W x, W factor, W term) {
        return ((x - row.center) * scale + shift) * factor + term;
      };
      store(position, narrow<T>(each(normalise, widen(slot), widen(w.pack()), widen(b.pack()))));
    });
  }
};

}  // namespace

// out = normalised(x + residual) * weight + bias, and sum = x + residual.
#define NORM(name, T)                                                                                    \
  ICFFI_KERNEL(norm_##name)                                                                              \
  (LaunchParams p, bool is_centered, int64_t rows, int64_t columns, Wide<T> eps, Optional<In<T>> weight, \
   Optional<In<T>> bias, In<T> x, MaybeLayout x_layout, Optional<In<T>> residual,                        \
   MaybeLayout residual_layout, Overwrite<T> out, MaybeLayout out_layout, Optional<Overwrite<T>> sum,    \
   MaybeLayout sum_layout) {                                                                             \
    ICFFI_REQUIRE(eps >= 0, "eps must not be negative, got ", eps);                                      \
    ICFFI_REQUIRE((!weight || weight->len == columns) && (!bias || bias->len == columns),                \
                  "weight and bias must have ", columns, " elements");                                   \
    int64_t n = count_of(rows, columns);                                                                 \
    Norm<T> op{is_centered, eps, weight->ptr, bias->ptr};                                                \
    ICFFI_TRY(op.x.open("x", x, x_layout, n));                                                           \
    ICFFI_TRY(op.out.open("out", out, out_layout, n));                                                   \
    if (residual) ICFFI_TRY(op.residual.open("residual", *residual, residual_layout, n));                \
    if (sum) ICFFI_TRY(op.sum.open("sum", *sum, sum_layout, n));                                         \
    return over_rows(p, op, columns ? rows : 0, columns, weight || bias ? 2 : 1);                        \
  }
OPS_EACH_FLOAT(NORM)
