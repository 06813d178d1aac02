// The half and bfloat16 functions that NVIDIA's headers leave out on the host.
//
// All are templates, so a source that uses neither type does not pay for their headers.
#pragma once

#include "icffi/cpu/floats.h"

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

template <class T>
concept Half = one_of<T, __half, __nv_bfloat16>;
template <class T>
concept HalfPair = one_of<T, __half2, __nv_bfloat162>;

// The nearest value in the direction that `whole` (ceil, floor or trunc) rounds in.
template <class H>
H bfloat16_from(long double exact, long double (*whole)(long double)) {
  if (exact == 0) return H(0.0f);
  const int scale = ilogbl(exact) - 7;
  return H(float(ldexpl(whole(ldexpl(exact, -scale)), scale)));
}

}  // namespace icffi::cpu

// Early CUDA 12 headers lack these on the host, where the operands would silently become floats. A later
// header's plain function wins over the template.
#define ICFFI_HALF_OPERATOR(op, assigning)  \
  template <icffi::cpu::Half H>             \
  H operator op(const H& a, const H& b) {   \
    return H(float(a) op float(b));         \
  }                                         \
  template <icffi::cpu::Half H>             \
  H& operator assigning(H& a, const H& b) { \
    return a = a op b;                      \
  }
ICFFI_HALF_OPERATOR(+, +=)
ICFFI_HALF_OPERATOR(-, -=)
ICFFI_HALF_OPERATOR(*, *=)
ICFFI_HALF_OPERATOR(/, /=)
template <icffi::cpu::Half H>
H operator-(const H& a) {
  return H(-float(a));
}

// The product is exact in a double. An inexact sum is made odd, so that the second rounding is right.
template <icffi::cpu::Half H>
H __hfma(H a, H b, H c) {
  const double product = double{float(a)} * float(b), addend = float(c), sum = product + addend;
  const double part = sum - product, lost = (product - (sum - part)) + (addend - part);
  const bool nudge = isfinite(sum) && lost != 0 && !(__double_as_longlong(sum) & 1);
  return H(nudge ? nextafter(sum, lost * INFINITY) : sum);
}
template <icffi::cpu::Half H>
H __hfma_sat(H a, H b, H c) {
  return H(__saturatef(float(__hfma(a, b, c))));
}
template <icffi::cpu::Half H>
H __hfma_relu(H a, H b, H c) {
  const H sum = __hfma(a, b, c);
  return float(sum) <= 0 ? H(0.0f) : sum;
}

#define ICFFI_FUSED_PAIR(suffix)                                            \
  template <icffi::cpu::HalfPair P>                                         \
  P __hfma2##suffix(P a, P b, P c) {                                        \
    return P(__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)); \
  }
ICFFI_FUSED_PAIR()
ICFFI_FUSED_PAIR(_sat)
ICFFI_FUSED_PAIR(_relu)

template <icffi::cpu::HalfPair P>
P __hcmadd(P a, P b, P c) {
  return P(__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y)));
}

#define ICFFI_HALF_FUNCTION(name, result)       \
  template <icffi::cpu::Half H>                 \
  H h##name(H value) {                          \
    const double x = float(value);              \
    return H(result);                           \
  }                                             \
  template <icffi::cpu::HalfPair P>             \
  P h2##name(P pair) {                          \
    return P(h##name(pair.x), h##name(pair.y)); \
  }
ICFFI_HALF_FUNCTION(ceil, ceil(x))
ICFFI_HALF_FUNCTION(floor, floor(x))
ICFFI_HALF_FUNCTION(rint, rint(x))
ICFFI_HALF_FUNCTION(trunc, trunc(x))
ICFFI_HALF_FUNCTION(sqrt, sqrt(x))
ICFFI_HALF_FUNCTION(rsqrt, 1 / sqrt(x))
ICFFI_HALF_FUNCTION(rcp, 1 / x)
ICFFI_HALF_FUNCTION(exp, exp(x))
ICFFI_HALF_FUNCTION(exp2, exp2(x))
ICFFI_HALF_FUNCTION(exp10, exp10(x))
ICFFI_HALF_FUNCTION(log, log(x))
ICFFI_HALF_FUNCTION(log2, log2(x))
ICFFI_HALF_FUNCTION(log10, log10(x))
ICFFI_HALF_FUNCTION(sin, sin(x))
ICFFI_HALF_FUNCTION(cos, cos(x))
ICFFI_HALF_FUNCTION(tanh, tanh(x))
ICFFI_HALF_FUNCTION(tanh_approx, tanh(x))

// Where NVIDIA's header has one of these names, its plain function wins over the template.
#define ICFFI_HALF_CONVERSIONS(suffix, mode, whole, name, Integer)              \
  Integer __half2##name##suffix(icffi::cpu::one_of<__half> auto x) {            \
    return icffi::cpu::saturate<Integer>(whole(float(x)));                      \
  }                                                                             \
  Integer __bfloat162##name##suffix(icffi::cpu::one_of<__nv_bfloat16> auto x) { \
    return icffi::cpu::saturate<Integer>(whole(float(x)));                      \
  }                                                                             \
  template <class H = __nv_bfloat16>                                            \
  H __##name##2bfloat16##suffix(Integer x) {                                    \
    return icffi::cpu::bfloat16_from<H>(x, whole##l);                           \
  }
ICFFI_EACH_ROUNDING(ICFFI_HALF_CONVERSIONS, short, short)
ICFFI_EACH_ROUNDING(ICFFI_HALF_CONVERSIONS, ushort, unsigned short)
ICFFI_EACH_ROUNDING(ICFFI_HALF_CONVERSIONS, int, int)
ICFFI_EACH_ROUNDING(ICFFI_HALF_CONVERSIONS, uint, unsigned)
ICFFI_EACH_ROUNDING(ICFFI_HALF_CONVERSIONS, ll, long long)
ICFFI_EACH_ROUNDING(ICFFI_HALF_CONVERSIONS, ull, unsigned long long)

#undef ICFFI_HALF_OPERATOR
#undef ICFFI_FUSED_PAIR
#undef ICFFI_HALF_FUNCTION
#undef ICFFI_HALF_CONVERSIONS
#pragma GCC visibility pop
