// The floating-point functions that CUDA adds to C's. Fast approximations are computed accurately.
#pragma once

#include <fenv.h>
#include <math.h>

#include <limits>

#include "icffi/cpu/atomics.h"

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

// The volatiles keep the compiler from moving the arithmetic out of the changed mode.
template <int Mode, class Compute, class... T>
auto rounded(Compute compute, T... operands) {
  if constexpr (Mode == FE_TONEAREST) return compute(operands...);
  fesetround(Mode);
  const volatile auto result = compute(*const_cast<volatile T*>(&operands)...);
  fesetround(FE_TONEAREST);
  return +result;
}

// A GPU saturates. NaN gives zero, or only the top bit if either side has 64 bits.
template <class Integer, class Real>
Integer saturate(Real whole) {
  using Limits = std::numeric_limits<Integer>;
  if (whole != whole)
    return sizeof(Integer) == 8 || sizeof(Real) == 8 ? Integer(1ull << (8 * sizeof(Integer) - 1)) : 0;
  return whole <= Real(Limits::min())   ? Limits::min()
         : whole >= Real(Limits::max()) ? Limits::max()
                                        : Integer(whole);
}

// sin(pi (x + quarter_turns / 2)), reduced first so that zeros are exact.
inline double sin_of_half_turns(double x, int quarter_turns) {
  int quadrant = 0;
  const double angle = M_PI * remquo(x, 0.5, &quadrant);
  quadrant += quarter_turns;
  const double size = quadrant & 1 ? cos(angle) : sin(angle);
  return quadrant & 2 ? 0.0 - size : size;
}

}  // namespace icffi::cpu

#define ICFFI_EACH_ROUNDING(define, ...)                                                      \
  define(_rn, FE_TONEAREST, rint, __VA_ARGS__) define(_rz, FE_TOWARDZERO, trunc, __VA_ARGS__) \
      define(_ru, FE_UPWARD, ceil, __VA_ARGS__) define(_rd, FE_DOWNWARD, floor, __VA_ARGS__)

// Templates, so that only those in use cost compile time.
#define ICFFI_ROUNDED(suffix, mode, whole, name, result, ...)                          \
  template <class... T>                                                                \
  auto name##suffix(T... operands) {                                                   \
    return icffi::cpu::rounded<mode>([](__VA_ARGS__) { return result; }, operands...); \
  }
#define ICFFI_TO_INTEGER(suffix, mode, whole, name, Real, Integer) \
  inline Integer name##suffix(Real x) { return icffi::cpu::saturate<Integer>(whole(x)); }
#define ICFFI_ARITHMETIC(prefix, T, fused)                         \
  ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, prefix##add, x + y, T x, T y) \
  ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, prefix##sub, x - y, T x, T y) \
  ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, prefix##mul, x* y, T x, T y)  \
  ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, prefix##div, x / y, T x, T y) \
  ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, prefix##rcp, 1 / x, T x)      \
  ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, prefix##sqrt, sqrt(x), T x)   \
  ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, fused, fma(x, y, z), T x, T y, T z)
#define ICFFI_CONVERSIONS(Real, name, Integer)                            \
  ICFFI_EACH_ROUNDING(ICFFI_TO_INTEGER, __##Real##2##name, Real, Integer) \
  ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, __##name##2##Real, Real(x), Integer x)

ICFFI_ARITHMETIC(__f, float, __fmaf)
ICFFI_ARITHMETIC(__d, double, __fma)
ICFFI_CONVERSIONS(float, int, int)
ICFFI_CONVERSIONS(float, uint, unsigned)
ICFFI_CONVERSIONS(float, ll, long long)
ICFFI_CONVERSIONS(float, ull, unsigned long long)
ICFFI_CONVERSIONS(double, int, int)
ICFFI_CONVERSIONS(double, uint, unsigned)
ICFFI_CONVERSIONS(double, ll, long long)
ICFFI_CONVERSIONS(double, ull, unsigned long long)
ICFFI_EACH_ROUNDING(ICFFI_ROUNDED, __double2float, float(x), double x)
#undef ICFFI_ROUNDED
#undef ICFFI_TO_INTEGER
#undef ICFFI_ARITHMETIC
#undef ICFFI_CONVERSIONS

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(static_cast<long long>(high) << 32 | unsigned(low));
}

// glibc declares some of these names, and newer versions more of them, hence its linkage and noexcept.
extern "C" {
inline float __expf(float x) noexcept { return expf(x); }
inline float __exp10f(float x) noexcept { return exp10f(x); }
inline float __logf(float x) noexcept { return logf(x); }
inline float __log2f(float x) noexcept { return log2f(x); }
inline float __log10f(float x) noexcept { return log10f(x); }
inline float __sinf(float x) noexcept { return sinf(x); }
inline float __cosf(float x) noexcept { return cosf(x); }
inline float __tanf(float x) noexcept { return tanf(x); }
inline float __tanhf(float x) noexcept { return tanhf(x); }
inline float __powf(float x, float y) noexcept { return exp2(double{y} * log2(double{x})); }  // NaN for x < 0
inline void __sincosf(float x, float* sine, float* cosine) noexcept { sincosf(x, sine, cosine); }
inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline float rsqrtf(float x) noexcept { return rsqrt(x); }
inline double sinpi(double x) noexcept { return icffi::cpu::sin_of_half_turns(x, 0); }
inline double cospi(double x) noexcept { return icffi::cpu::sin_of_half_turns(x, 1); }
inline float sinpif(float x) noexcept { return sinpi(x); }
inline float cospif(float x) noexcept { return cospi(x); }
}

namespace icffi::cpu {

// The x with erfc(x) = y, by bisection; erf keeps the precision near zero. `rest` is 1 - y.
inline double invert_erfc(double y, double rest) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  if (rest < 0) return -invert_erfc(2 - y, -rest);
  long long low = 0, high = __double_as_longlong(28);  // positive doubles are ordered as their bits are
  while (low < high) {
    const long long middle = low + (high - low) / 2;
    const double x = __longlong_as_double(middle);
    (rest < 0.5 ? erf(x) >= rest : erfc(x) <= y) ? high = middle : low = middle + 1;
  }
  return __longlong_as_double(low);
}

}  // namespace icffi::cpu

#define ICFFI_REAL_FUNCTION(name, result)           \
  inline double name(double x) { return result; }   \
  inline float name##f(float x) { return name(x); } \
  inline float name(icffi::cpu::one_of<float> auto x) { return name##f(x); }
ICFFI_REAL_FUNCTION(rcbrt, 1 / cbrt(x))
ICFFI_REAL_FUNCTION(normcdf, erfc(-x / M_SQRT2) / 2)
ICFFI_REAL_FUNCTION(erfcinv, icffi::cpu::invert_erfc(x, 1 - x))
ICFFI_REAL_FUNCTION(erfinv, copysign(icffi::cpu::invert_erfc(1 - fabs(x), fabs(x)), x))
ICFFI_REAL_FUNCTION(normcdfinv, -M_SQRT2* erfcinv(2 * x))
#undef ICFFI_REAL_FUNCTION

inline float rsqrt(float x) { return rsqrtf(x); }
inline float sinpi(float x) { return sinpif(x); }
inline float cospi(float x) { return cospif(x); }
inline float exp10(float x) { return exp10f(x); }
inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline void sincospi(double x, double* sine, double* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline void sincospi(float x, float* sine, float* cosine) { sincospif(x, sine, cosine); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline double norm4d(double x, double y, double z, double w) { return hypot(hypot(x, y), hypot(z, w)); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline double rnorm4d(double x, double y, double z, double w) { return 1 / norm4d(x, y, z, w); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline float norm4df(float x, float y, float z, float w) { return norm4d(x, y, z, w); }
inline float rnorm3df(float x, float y, float z) { return rnorm3d(x, y, z); }
inline float rnorm4df(float x, float y, float z, float w) { return rnorm4d(x, y, z, w); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(a, b); }
inline double max(float a, double b) { return fmax(a, b); }
inline double min(double a, float b) { return fmin(a, b); }
inline double max(double a, float b) { return fmax(a, b); }

#pragma GCC visibility pop
