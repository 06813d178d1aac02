// max and min over one axis.
#include "reduce.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;

namespace {

// The minimum is the maximum in reversed order, so one kernel serves both.
template <class T>
struct Extreme {
  using Number = T;
  using Result = T;
  using Summary = decltype(+Wide<T>{});  // small integers become int
  Summary sign;                          // -1 for the minimum, else 1

  __device__ static Summary nothing() {
    if constexpr (std::is_integral_v<T>) {
      return sizeof(T) == 8 ? INT64_MIN : INT32_MIN;
    } else {
      return -INFINITY;
    }
  }
  __device__ Summary enter(Summary x) const {
    if constexpr (std::is_integral_v<T>) {
      return x ^ (sign >> 1);  // ~x, since the lowest integer has no negative
    } else {
      return x * sign;
    }
  }
  __device__ static Summary merge(Summary a, Summary b) { return Max{}(a, b); }
  __device__ Summary leave(Summary x) const { return enter(x); }
};

}  // namespace

// out[outer, inner] from x[outer, n, inner].
#define EXTREME(name, T)                                                                                \
  ICFFI_KERNEL(extreme_##name)                                                                          \
  (LaunchParams p, bool is_min, int64_t outer, int64_t n, int64_t inner, In<T> x, MaybeLayout x_layout, \
   Overwrite<T> out, MaybeLayout out_layout) {                                                          \
    ICFFI_REQUIRE(n != 0, "an empty axis has no ", is_min ? "minimum" : "maximum");                     \
    Extreme<T> rule{Extreme<T>::Summary(is_min ? -1 : 1)};                                              \
    return reduce(p, rule, outer, n, inner, x, x_layout, out, out_layout);                              \
  }
OPS_EACH_FLOAT(EXTREME)
OPS_EACH_INTEGER(EXTREME)
