// add, sub, mul and div.
#include "../common/map.cuh"

using icffi::In, icffi::LaunchParams, icffi::Optional, icffi::Overwrite;
using namespace ops;

enum class Operator { add, sub, mul, div };
ICFFI_ENUM(Operator, add, sub, mul, div)

namespace {

// The operator is chosen at run time: a branch that all threads take alike is free beside a trip to memory.
template <class T>
struct Arithmetic {
  using W = Wide<T>;
  Operator which;
  bool has_a, has_b;
  W scalar;  // stands in for the one that is missing

  __device__ Pack<T> operator()(Pack<T> a_pack, Pack<T> b_pack) const {
    auto a = each([&](W x) { return has_a ? x : scalar; }, widen(a_pack));
    auto b = each([&](W x) { return has_b ? x : scalar; }, widen(b_pack));
    if constexpr (!std::is_integral_v<T>) {
      if (which == Operator::div) return narrow<T>(each([](W x, W y) { return x / y; }, a, b));
    }
    if (which == Operator::mul) return narrow<T>(each([](W x, W y) { return x * y; }, a, b));
    if (which == Operator::sub) return narrow<T>(each([](W x, W y) { return x - y; }, a, b));
    return narrow<T>(each([](W x, W y) { return x + y; }, a, b));
  }
};

// Integers wrap, so signed and unsigned ones share the unsigned kernel.
template <class T, class Held = std::conditional_t<std::is_integral_v<T>, Bits<sizeof(T)>, T>>
cudaError_t arithmetic(const LaunchParams& p, Operator which, int64_t n, Optional<In<T>> a,
                       const MaybeLayout& a_layout, Optional<In<T>> b, const MaybeLayout& b_layout,
                       Wide<T> scalar, Overwrite<T> out, const MaybeLayout& out_layout) {
  ICFFI_REQUIRE(which != Operator::div || !std::is_integral_v<T>,
                "div takes floats: cast the integers first");
  View<const Held> a_view, b_view;
  View<Held> out_view;
  if (a) ICFFI_TRY(a_view.open("a", *a, a_layout, n));
  if (b) ICFFI_TRY(b_view.open("b", *b, b_layout, n));
  ICFFI_TRY(out_view.open("out", out, out_layout, n));
  Arithmetic<Held> op{which, a.present, b.present, Wide<Held>(scalar)};
  return map_alike(p, op, n, out_view, a_view, b_view);
}

}  // namespace

// out = a (operator) b, over n elements. `scalar` stands in for an array that is None.
#define ARITHMETIC(name, T)                                                                               \
  ICFFI_KERNEL(arithmetic_##name)                                                                         \
  (LaunchParams p, Operator which, int64_t n, Optional<In<T>> a, MaybeLayout a_layout, Optional<In<T>> b, \
   MaybeLayout b_layout, Wide<T> scalar, Overwrite<T> out, MaybeLayout out_layout) {                      \
    return arithmetic<T>(p, which, n, a, a_layout, b, b_layout, scalar, out, out_layout);                 \
  }
OPS_EACH_FLOAT(ARITHMETIC)
OPS_EACH_INTEGER(ARITHMETIC)
ARITHMETIC(uint16, uint16_t)
ARITHMETIC(uint32, uint32_t)
ARITHMETIC(uint64, uint64_t)
