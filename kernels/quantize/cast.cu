// cast between any two float formats, rounding once, to nearest even.
#include "../common/formats.cuh"
#include "../common/map.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;

namespace {

template <class From, class To>
struct Cast {
  From from;
  To to;

  template <int N>
  __device__ auto operator()(Pack<typename From::Code, N> codes) const {
    return to.encode(from.decode(codes));
  }
};

}  // namespace

ICFFI_KERNEL(cast)
(LaunchParams p, int64_t n, Format x_format, In<void> x, MaybeLayout x_layout, Format out_format,
 Overwrite<void> out, MaybeLayout out_layout) {
  return with_codec(x_format, [&]<class From>(From from) {
    return with_codec(out_format, [&]<class To>(To to) {
      Codes<const typename From::Code> x_codes;
      Codes<typename To::Code> out_codes;
      ICFFI_TRY(x_codes.open("x", x_format, x, x_layout, n));
      ICFFI_TRY(out_codes.open("out", out_format, out, out_layout, n));
      constexpr int N = least(least(pack_size<typename From::Code>, pack_size<typename To::Code>), 8);
      if constexpr (std::is_same_v<From, To> && sizeof(typename To::Code) > 2) {
        ICFFI_REQUIRE(false, "a cast to the same format is a copy");
      } else {
        return map<N>(p, Cast<From, To>{from, to}, n, out_codes, x_codes);
      }
    });
  });
}
