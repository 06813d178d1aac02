// The activation functions, as exact as a result of type T needs.
#pragma once

#include "math.cuh"

namespace ops {

enum class Activation { relu, sigmoid, tanh, silu, gelu, gelu_tanh };
ICFFI_ENUM(Activation, relu, sigmoid, tanh, silu, gelu, gelu_tanh)

// The standard normal distribution function.
template <class T, class W = Wide<T>>
__device__ W normal_below(W x) {
  if constexpr (is_half<T>) {
    // A least-squares fit to log2 of the tail on [0, 6], good to 4e-6, in half of erf's instructions.
    float t = fabsf(x), power = -1.8895703e-06f;
    for (float c : {6.2680186e-05f, -0.00093885739f, 0.0085394148f, -0.054020577f, -0.45840991f, -1.1512691f,
                    -0.99999435f}) {
      power = fmaf(power, t, c);
    }
    float tail = quick_exp2(power);
    return x < 0 ? tail : 1 - tail;
  } else {
    return (1 + erf(x * W(M_SQRT1_2))) * W(0.5);
  }
}

template <class T, class W, int N>
__device__ Lanes<W, N> activate(Activation which, const Lanes<W, N>& lanes) {
  if constexpr (!std::is_integral_v<T>) {
    if (which == Activation::tanh) return each([](W x) { return tanh(x); }, lanes);
    if (which == Activation::gelu) return each([](W x) { return x * normal_below<T>(x); }, lanes);
    if (which != Activation::relu) {
      // The other three are factor * sigmoid(gate), since (1 + tanh(u)) / 2 is sigmoid(2 u).
      Lanes<W, N> gates = lanes;
      if (which == Activation::gelu_tanh) {
        constexpr W linear = M_2_SQRTPI * M_SQRT2, cubic = 0.044715 * M_2_SQRTPI * M_SQRT2;
        gates = each([](W x) { return x * (linear + cubic * x * x); }, lanes);
      }
      auto gated = [&](W x, W gate) {
        return divide_for<T>(which == Activation::sigmoid ? 1 : x, 1 + exp_for<T>(-gate));
      };
      return each(gated, lanes, gates);
    }
  }
  return each([](W x) { return Max{}(x, W{0}); }, lanes);
}

}  // namespace ops
