// Every float format, chosen at run time. Those of one size share a kernel, which keeps the build short.
#pragma once

#include "math.cuh"
#include "view.cuh"

namespace ops {

// clang-format off
enum class Format {
  float64, float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu,
  float6_e2m3fn, float6_e3m2fn, float4_e2m1fn, float4_e2m1fn_x2,
};
// clang-format on
ICFFI_ENUM(Format, float64, float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu,
           float6_e2m3fn, float6_e3m2fn, float4_e2m1fn, float4_e2m1fn_x2)

// Rounds to odd: an inexact result gets its last bit set, so that rounding it again is like rounding x once.
__device__ inline float to_odd(double x) {
  float rounded = __double2float_rz(x);
  return rounded == x ? rounded : __uint_as_float(__float_as_uint(rounded) | 1);
}
__device__ inline float to_odd(float x) { return x; }

// A codec turns packs of Code into lanes of float or double, and back.
template <class T>
struct Plain {
  using Code = T;

  template <int N>
  __device__ Lanes<T, N> decode(Pack<T, N> codes) const {
    return codes.lanes();
  }
  template <class W, int N>
  __device__ Pack<T, N> encode(const Lanes<W, N>& lanes) const {
    return narrow<T>(lanes);
  }
};

struct Halves {
  using Code = uint16_t;
  bool is_bfloat;

  template <int N>
  __device__ Lanes<float, N> decode(Pack<Code, N> codes) const {
    return is_bfloat ? widen(bit_cast<Pack<__nv_bfloat16, N>>(codes))
                     : widen(bit_cast<Pack<__half, N>>(codes));
  }
  template <class W, int N>
  __device__ Pack<Code, N> encode(const Lanes<W, N>& lanes) const {
    auto floats = each([](W x) { return to_odd(x); }, lanes);
    return is_bfloat ? bit_cast<Pack<Code, N>>(narrow<__nv_bfloat16>(floats))
                     : bit_cast<Pack<Code, N>>(narrow<__half>(floats));
  }
};

// e8m0 holds only powers of two, from 2^-127, and NaN.
__device__ inline float decode_power(uint32_t code) {
  return __uint_as_float(code == 255 ? 0x7FC00000 : code == 0 ? 0x00400000 : code << 23);
}

__device__ inline uint8_t encode_power(float x) {
  if (!(x > 0)) return 255;
  return x < 0x1.8p-127f ? 0 : (__float_as_uint(x) + 0x00400000) >> 23;  // Infinity becomes 255 too.
}

// The formats of 8 bits or fewer, one in each byte.
struct Minifloat {
  using Code = uint8_t;
  Format format;
  int bits, mantissa_bits, bias;
  float largest;
  float overflow;  // the value that its code for an overflow would have, were that a number
  uint32_t nan;    // the code that NaN becomes

  __host__ __device__ static Minifloat of(Format format) {
    // clang-format off
    switch (format) {
      case Format::float8_e4m3fn:  return {format, 8, 3,  7,   448,   480, 0x7F};  // overflows to NaN
      case Format::float8_e5m2:    return {format, 8, 2, 15, 57344, 65536, 0x7E};  // overflows to infinity
      case Format::float6_e2m3fn:  return {format, 6, 3,  1,   7.5,   7.5, 0x1F};  // the rest saturate
      case Format::float6_e3m2fn:  return {format, 6, 2,  3,    28,    28, 0x1F};
      case Format::float8_e8m0fnu: return {format};
      default:                     return {format, 4, 1,  1,     6,     6, 0x07};
    }
    // clang-format on
  }

  __host__ __device__ Minifloat saturating() const {
    return {format, bits, mantissa_bits, bias, largest, largest, nan};
  }

  __device__ float decode_one(uint32_t code) const {
    uint32_t magnitude = code & ((1 << (bits - 1)) - 1);
    float value = __uint_as_float((magnitude << (23 - mantissa_bits)) + ((127 - bias) << 23));
    // That gave a subnormal a leading one, which this takes away.
    value = fminf(value, 2 * value - __uint_as_float((128 - bias) << 23));
    if (value > largest) value = value == 65536 ? INFINITY : NAN;
    return __uint_as_float(__float_as_uint(value) | (code << (32 - bits) & 0x80000000));
  }

  __device__ uint8_t encode_one(float x) const {
    uint32_t least_normal = (128 - bias) << 23, dropped = 23 - mantissa_bits;
    float magnitude = fminf(fabsf(x), overflow);
    // Adding a number whose last place is the format's makes the adder round, and leaves the mantissa below.
    uint32_t exponent = max(__float_as_uint(magnitude) & 0x7F800000, least_normal);
    uint32_t large = exponent + (dropped << 23);
    uint32_t code =
        __float_as_uint(magnitude + __uint_as_float(large)) - large + ((exponent - least_normal) >> dropped);
    return (x != x ? nan : code) | __float_as_uint(x) >> 31 << (bits - 1);
  }

  template <int N>
  __device__ Lanes<float, N> decode(Pack<Code, N> codes) const {
#if OPS_ARCH >= 890
    if constexpr (N > 1) {
      if (format == Format::float8_e4m3fn) {
        auto pairs = bit_cast<Lanes<uint16_t, N / 2>>(codes);
        Pack<__half, N> halves;
        for (int i = 0; i < N / 2; ++i)
          asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves.word[i]) : "h"(pairs[i]));
        return widen(halves);
      }
    }
#endif
    if (format == Format::float8_e8m0fnu)
      return each([](Code code) { return decode_power(code); }, codes.lanes());
    return each([&](Code code) { return decode_one(code); }, codes.lanes());
  }

  template <class W, int N>
  __device__ Pack<Code, N> encode(const Lanes<W, N>& lanes) const {
    auto floats = each([](W x) { return to_odd(x); }, lanes);
#if OPS_ARCH >= 890
    if constexpr (N > 1) {
      if (format == Format::float8_e4m3fn) {
        // The instruction can only saturate. 464 is halfway from the largest value to the next.
        if (overflow > largest) floats = each([](float x) { return fabsf(x) > 464 ? NAN : x; }, floats);
        Pack<Code, N> codes;
        for (int i = 0; i < N; i += 4) {
          uint32_t word;  // In one statement, the second conversion also merges the halves.
          asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 "
              "high, %4, %3;"
              "mov.b32 %0, {low, high};}"
              : "=r"(word)
              : "f"(floats[i]), "f"(floats[i + 1]), "f"(floats[(i + 2) % N]), "f"(floats[(i + 3) % N]));
          codes.word[i / 4] = word;
        }
        return codes;
      }
    }
#endif
    if (format == Format::float8_e8m0fnu)
      return Pack<Code, N>::of(each([](float x) { return encode_power(x); }, floats));
    return Pack<Code, N>::of(each([&](float x) { return encode_one(x); }, floats));
  }
};

// visit(codec) with the codec of a format.
template <class Visit>
cudaError_t with_codec(Format format, Visit visit) {
  if (format == Format::float64) return visit(Plain<double>{});
  if (format == Format::float32) return visit(Plain<float>{});
  if (format == Format::float16 || format == Format::bfloat16)
    return visit(Halves{format == Format::bfloat16});
  return visit(Minifloat::of(format));
}

// A View of codes, which also hides that float4_e2m1fn_x2 has two in each byte, the first in the low half.
template <class Code>
struct Codes : View<Code> {
  using Number = std::remove_const_t<Code>;
  bool is_paired = false;

  template <class Item>
  cudaError_t open(const char* name, Format format, icffi::BufferDesc<Item> buffer, const MaybeLayout& layout,
                   int64_t count) {
    is_paired = format == Format::float4_e2m1fn_x2;
    ICFFI_REQUIRE(!is_paired || count % 2 == 0, name, " holds pairs, so it cannot have ", count, " numbers");
    return View<Code>::open(name, buffer, layout, is_paired ? count / 2 : count);
  }

  template <int N>
  __device__ Pack<Number, N> load(int64_t index, int count) const {
    if constexpr (sizeof(Code) == 1) {
      if (is_paired) {
        auto pairs = View<Code>::template load<N / 2>(index >> 1, count >> 1).lanes();
        return bit_cast<Pack<Number, N>>(
            each([](uint8_t pair) { return uint16_t((pair | pair << 4) & 0x0F0F); }, pairs));
      }
    }
    return View<Code>::template load<N>(index, count);
  }

  template <int N>
  __device__ void store(int64_t index, Pack<Code, N> codes, int count) const {
    if constexpr (sizeof(Code) == 1) {
      if (is_paired) {
        auto pairs = each([](uint16_t two) { return uint8_t(two | two >> 4); },
                          bit_cast<Lanes<uint16_t, N / 2>>(codes));
        return View<Code>::store(index >> 1, Pack<Code, N / 2>::of(pairs), count >> 1);
      }
    }
    View<Code>::store(index, codes, count);
  }
};

}  // namespace ops
