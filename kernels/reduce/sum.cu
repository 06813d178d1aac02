// sum over one axis.
#include "reduce.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;

namespace {

template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, int64_t, T>;

template <class T>
struct Sum {
  using Number = T;
  using Result = Total<T>;
  using Summary = std::conditional_t<std::is_integral_v<T>, uint64_t, Wide<T>>;  // unsigned, so that it wraps

  __device__ static Summary nothing() { return 0; }
  __device__ static Summary enter(Wide<T> x) { return x; }
  __device__ static Summary merge(Summary a, Summary b) { return a + b; }
  __device__ static Summary leave(Summary total) { return total; }
};

}  // namespace

// out[outer, inner] from x[outer, n, inner].
#define SUM(name, T)                                                                       \
  ICFFI_KERNEL(sum_##name)                                                                 \
  (LaunchParams p, int64_t outer, int64_t n, int64_t inner, In<T> x, MaybeLayout x_layout, \
   Overwrite<Total<T>> out, MaybeLayout out_layout) {                                      \
    return reduce(p, Sum<T>{}, outer, n, inner, x, x_layout, out, out_layout);             \
  }
OPS_EACH_FLOAT(SUM)
OPS_EACH_INTEGER(SUM)
