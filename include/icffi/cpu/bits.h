// Integer intrinsics.
#pragma once

#include <stdint.h>
#include <vector_types.h>

#pragma GCC visibility push(hidden)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (offset == 0) return mask >> base & 1 ? base : ~0u;
  const int step = offset > 0 ? 1 : -1;
  for (unsigned bit = base; bit < 32; bit += step)
    if (mask >> bit & 1 && (offset -= step) == 0) return bit;
  return ~0u;
}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= ((uint64_t{y} << 32 | x) >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return result;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) << (shift < 32 ? shift : 32) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> (shift < 32 ? shift : 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

inline int __mul24(int x, int y) { return int64_t{x << 8 >> 8} * (y << 8 >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xFFFFFF) * (y & 0xFFFFFF); }
inline int __mulhi(int x, int y) { return int64_t{x} * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return uint64_t{x} * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return __int128_t{x} * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return __uint128_t{x} * y >> 64;
}
inline int __hadd(int x, int y) { return (int64_t{x} + y) >> 1; }
inline int __rhadd(int x, int y) { return (int64_t{x} + y + 1) >> 1; }
inline unsigned __uhadd(unsigned x, unsigned y) { return (uint64_t{x} + y) >> 1; }
inline unsigned __urhadd(unsigned x, unsigned y) { return (uint64_t{x} + y + 1) >> 1; }
inline unsigned __sad(int x, int y, unsigned z) { return (x > y ? unsigned(x) - y : unsigned(y) - x) + z; }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return (x > y ? x - y : y - x) + z; }

inline int __dp4a(char4 a, char4 b, int c) { return c + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned c) {
  return c + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
inline int __dp4a(int a, int b, int c) {
  return __dp4a(__builtin_bit_cast(char4, a), __builtin_bit_cast(char4, b), c);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned c) {
  return __dp4a(__builtin_bit_cast(uchar4, a), __builtin_bit_cast(uchar4, b), c);
}

// Plain overloads, as CUDA's are, so that they win over std::min after `using namespace std`.
#define ICFFI_MIN_MAX(prefix, Result, A, B)                                     \
  inline Result prefix##min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
  inline Result prefix##max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define ICFFI_MIXED_MIN_MAX(T)                        \
  ICFFI_MIN_MAX(, T, T, T)                            \
  ICFFI_MIN_MAX(, unsigned T, unsigned T, unsigned T) \
  ICFFI_MIN_MAX(, unsigned T, T, unsigned T)          \
  ICFFI_MIN_MAX(, unsigned T, unsigned T, T)
ICFFI_MIXED_MIN_MAX(int)
ICFFI_MIXED_MIN_MAX(long)
ICFFI_MIXED_MIN_MAX(long long)
ICFFI_MIN_MAX(u, unsigned, unsigned, unsigned)
ICFFI_MIN_MAX(ll, long long, long long, long long)
ICFFI_MIN_MAX(ull, unsigned long long, unsigned long long, unsigned long long)
#undef ICFFI_MIN_MAX
#undef ICFFI_MIXED_MIN_MAX

#pragma GCC visibility pop
