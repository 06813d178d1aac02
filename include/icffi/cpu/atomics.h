// Atomic functions, and loads and stores with cache hints.
#pragma once

#include <type_traits>

#include "icffi/cpu/block.h"

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

template <class T, class... Allowed>
concept one_of = (std::is_same_v<T, Allowed> || ...);

template <class T, class Change>
T update(T* address, Change change) {
  using Bits =
      std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  Bits* word = reinterpret_cast<Bits*>(address);
  Bits seen = __atomic_load_n(word, __ATOMIC_SEQ_CST), wanted;
  T old;
  do {
    memcpy(static_cast<void*>(&old), &seen, sizeof old);
    const T changed = change(old);
    memcpy(&wanted, &changed, sizeof wanted);
  } while (wanted != seen &&
           !__atomic_compare_exchange_n(word, &seen, wanted, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  if (wanted == seen) poll();  // what a spin lock does while it waits
  return old;
}

}  // namespace icffi::cpu

struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;

// Each takes the types that it takes on a GPU, so that what builds here builds there.
#define ICFFI_SCOPED_ATOMIC(name, result, ...)                              \
  template <icffi::cpu::one_of<__VA_ARGS__> T>                              \
  T name(T* address, std::type_identity_t<T> value) {                       \
    return icffi::cpu::update(address, [&](T old) -> T { return result; }); \
  }
#define ICFFI_ATOMIC(name, ...)          \
  ICFFI_SCOPED_ATOMIC(name, __VA_ARGS__) \
  ICFFI_SCOPED_ATOMIC(name##_block, __VA_ARGS__) ICFFI_SCOPED_ATOMIC(name##_system, __VA_ARGS__)
#define ICFFI_WORDS int, unsigned, unsigned long long
ICFFI_ATOMIC(atomicAdd, old + value, ICFFI_WORDS, float, double, __half, __half2, __nv_bfloat16,
             __nv_bfloat162)
ICFFI_ATOMIC(atomicSub, old - value, int, unsigned)
ICFFI_ATOMIC(atomicExch, value, ICFFI_WORDS, float)
ICFFI_ATOMIC(atomicMin, value < old ? value : old, ICFFI_WORDS, long long)
ICFFI_ATOMIC(atomicMax, value > old ? value : old, ICFFI_WORDS, long long)
ICFFI_ATOMIC(atomicAnd, old& value, ICFFI_WORDS, long long)
ICFFI_ATOMIC(atomicOr, old | value, ICFFI_WORDS, long long)
ICFFI_ATOMIC(atomicXor, old ^ value, ICFFI_WORDS, long long)
ICFFI_ATOMIC(atomicInc, old >= value ? 0 : old + 1, unsigned)
ICFFI_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1, unsigned)

#define ICFFI_COMPARE_AND_SWAP(name)                                                          \
  template <icffi::cpu::one_of<ICFFI_WORDS, unsigned short> T>                                \
  T name(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {       \
    return icffi::cpu::update(address, [&](T old) { return old == expected ? value : old; }); \
  }
ICFFI_COMPARE_AND_SWAP(atomicCAS)
ICFFI_COMPARE_AND_SWAP(atomicCAS_block)
ICFFI_COMPARE_AND_SWAP(atomicCAS_system)

// clang-format off
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldlu(const T* address) { return *address; }
// These two bypass L1, which is how a thread polls for another block's write.
template <class T> T __ldcg(const T* address) { return icffi::cpu::poll(), *address; }
template <class T> T __ldcv(const T* address) { return icffi::cpu::poll(), *address; }
template <class T> void __stwb(T* address, std::type_identity_t<T> value) { *address = value; }
template <class T> void __stcg(T* address, std::type_identity_t<T> value) { *address = value; }
template <class T> void __stcs(T* address, std::type_identity_t<T> value) { *address = value; }
template <class T> void __stwt(T* address, std::type_identity_t<T> value) { *address = value; }
// clang-format on

#undef ICFFI_SCOPED_ATOMIC
#undef ICFFI_ATOMIC
#undef ICFFI_WORDS
#undef ICFFI_COMPARE_AND_SWAP
#pragma GCC visibility pop
