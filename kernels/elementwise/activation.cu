// relu, sigmoid, tanh, silu and gelu.
#include "../common/activation.cuh"
#include "../common/map.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;

namespace {

template <class T>
struct Activate {
  Activation which;

  __device__ Pack<T> operator()(Pack<T> x) const { return narrow<T>(activate<T>(which, widen(x))); }
};

template <class T>
cudaError_t activation(const LaunchParams& p, Activation which, int64_t n, In<T> x,
                       const MaybeLayout& x_layout, Overwrite<T> out, const MaybeLayout& out_layout) {
  ICFFI_REQUIRE(which == Activation::relu || !std::is_integral_v<T>, "only relu takes integers");
  View<const T> x_view;
  View<T> out_view;
  ICFFI_TRY(x_view.open("x", x, x_layout, n));
  ICFFI_TRY(out_view.open("out", out, out_layout, n));
  return map_alike(p, Activate<T>{which}, n, out_view, x_view);
}

}  // namespace

#define ACTIVATION(name, T)                                                                      \
  ICFFI_KERNEL(activation_##name)                                                                \
  (LaunchParams p, Activation which, int64_t n, In<T> x, MaybeLayout x_layout, Overwrite<T> out, \
   MaybeLayout out_layout) {                                                                     \
    return activation<T>(p, which, n, x, x_layout, out, out_layout);                             \
  }
OPS_EACH_FLOAT(ACTIVATION)
OPS_EACH_INTEGER(ACTIVATION)
