// Barriers, warp operations, fences and faults.
#pragma once

#include <time.h>

#include <type_traits>

#include "icffi/cpu/block.h"

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

[[gnu::noinline]] inline Block& barrier(bool vote, Site site) {
  Block& running = *block;
  Thread& thread = running.self();
  thread.operation = "__syncthreads";
  thread.site = site;
  thread.mask = ~0u;
  running.pending_votes += vote;
  running.wait(thread, &Warp::at_barrier);
  return running;
}

inline unsigned lane_id() { return position().rank() % 32; }

[[gnu::noinline]] inline uint64_t warp_operation(const char* name, Combine combine, unsigned mask,
                                                 uint64_t value, unsigned source, Site site) {
  Block& running = *block;
  Thread& thread = running.self();
  if (!(mask >> running.rank(thread) % 32 & 1))
    running.fault(cudaErrorIllegalInstruction, site, name, " was called by a lane that its mask leaves out");
  thread.operation = name;
  thread.site = site;
  thread.combine = combine;
  thread.mask = mask;
  thread.value = value;
  thread.source = source;
  running.wait(thread, &Warp::at_warp_operation);
  return thread.result;
}

// A lane that takes no part has no defined value on a GPU, so it reads as garbage.
inline uint64_t from_source(const Thread* warp, unsigned group, unsigned lane) {
  return group >> warp[lane].source & 1 ? warp[warp[lane].source].value : ~uint64_t{0};
}

// Lanes are combined in rising order, so the first one's result serves the rest.
inline uint64_t voters(const Thread* warp, unsigned group, unsigned lane) {
  const unsigned first = __builtin_ctz(group);
  if (lane != first) return warp[first].result;
  uint64_t found = 0;
  for (; group; group &= group - 1) found |= warp[__builtin_ctz(group)].value << __builtin_ctz(group);
  return found;
}

// Low half: the lanes with this lane's value. High half: the lanes present.
inline uint64_t matches(const Thread* warp, unsigned group, unsigned lane) {
  uint64_t found = uint64_t{group} << 32;
  for (; group; group &= group - 1)
    found |= uint64_t{warp[__builtin_ctz(group)].value == warp[lane].value} << __builtin_ctz(group);
  return found;
}

inline bool unanimous(uint64_t lanes) { return unsigned(lanes) == lanes >> 32; }

template <class T, class Step>
uint64_t folded(const Thread* warp, unsigned group, unsigned) {
  T total = warp[__builtin_ctz(group)].value;
  while (group &= group - 1) total = Step{}(total, T(warp[__builtin_ctz(group)].value));
  return total;
}

template <class T>
uint64_t to_bits(T value) {
  static_assert(sizeof(T) <= 8, "a warp operation takes a value of 8 bytes at most");
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T shuffle(const char* name, unsigned mask, T value, unsigned source, int width, Site site) {
  if (width < 1 || width > 32 || (width & (width - 1)))
    block->fault(cudaErrorIllegalInstruction, site, name, " needs a width that is a power of two up to 32");
  const uint64_t bits = warp_operation(name, from_source, mask, to_bits(value), source, site);
  memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

}  // namespace icffi::cpu

#define ICFFI_SITE ::icffi::cpu::Site site = {}

inline void __syncthreads(ICFFI_SITE) { icffi::cpu::barrier(false, site); }
inline int __syncthreads_count(int vote, ICFFI_SITE) { return icffi::cpu::barrier(vote, site).barrier_votes; }
inline int __syncthreads_or(int vote, ICFFI_SITE) { return __syncthreads_count(vote, site) != 0; }
inline int __syncthreads_and(int vote, ICFFI_SITE) { return __syncthreads_count(!vote, site) == 0; }

inline void __syncwarp(unsigned mask = ~0u, ICFFI_SITE) {
  const auto nothing = [](const icffi::cpu::Thread*, unsigned, unsigned) { return uint64_t{0}; };
  icffi::cpu::warp_operation(__func__, nothing, mask, 0, 0, site);
}

inline unsigned __activemask(ICFFI_SITE) {
  icffi::cpu::Thread& thread = icffi::cpu::block->self();
  thread.site = site;
  icffi::cpu::block->wait(thread, &icffi::cpu::Warp::at_activemask);
  return thread.result;
}

inline unsigned __ballot_sync(unsigned mask, int vote, ICFFI_SITE) {
  return icffi::cpu::warp_operation(__func__, icffi::cpu::voters, mask, vote != 0, 0, site);
}
inline int __any_sync(unsigned mask, int vote, ICFFI_SITE) { return __ballot_sync(mask, vote, site) != 0; }
inline int __all_sync(unsigned mask, int vote, ICFFI_SITE) { return __ballot_sync(mask, !vote, site) == 0; }
inline int __uni_sync(unsigned mask, int vote, ICFFI_SITE) {
  return icffi::cpu::unanimous(
      icffi::cpu::warp_operation(__func__, icffi::cpu::matches, mask, vote != 0, 0, site));
}

unsigned __match_any_sync(unsigned mask, auto value, ICFFI_SITE) {
  return icffi::cpu::warp_operation(__func__, icffi::cpu::matches, mask, icffi::cpu::to_bits(value), 0, site);
}
unsigned __match_all_sync(unsigned mask, auto value, int* all, ICFFI_SITE) {
  using namespace icffi::cpu;
  *all = unanimous(warp_operation(__func__, matches, mask, to_bits(value), 0, site));
  return *all ? mask : 0;
}

// As PTX defines them: the operand counts modulo 32, and a source past the segment is the lane itself.
template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, ICFFI_SITE) {
  const unsigned start = icffi::cpu::lane_id() & -width;
  return icffi::cpu::shuffle(__func__, mask, value, start + (source & (width - 1)), width, site);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, ICFFI_SITE) {
  const int lane = icffi::cpu::lane_id(), source = lane - int(delta % 32);
  return icffi::cpu::shuffle(__func__, mask, value, source >= (lane & -width) ? source : lane, width, site);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, ICFFI_SITE) {
  const int lane = icffi::cpu::lane_id(), source = lane + int(delta % 32);
  return icffi::cpu::shuffle(__func__, mask, value, source <= (lane | (width - 1)) ? source : lane, width,
                             site);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, ICFFI_SITE) {
  const int lane = icffi::cpu::lane_id(), source = lane ^ (flip & 31);
  return icffi::cpu::shuffle(__func__, mask, value, source <= (lane | (width - 1)) ? source : lane, width,
                             site);
}

#define ICFFI_REDUCE(name, T, step)                                                                       \
  inline T __reduce_##name##_sync(unsigned mask, T value, ICFFI_SITE) {                                   \
    const auto combine = [](T a, T b) -> T { return step; };                                              \
    return icffi::cpu::warp_operation(__func__, icffi::cpu::folded<T, decltype(combine)>, mask, value, 0, \
                                      site);                                                              \
  }
ICFFI_REDUCE(add, int, a + b)
ICFFI_REDUCE(min, int, a < b ? a : b)
ICFFI_REDUCE(max, int, a > b ? a : b)
ICFFI_REDUCE(add, unsigned, a + b)
ICFFI_REDUCE(min, unsigned, a < b ? a : b)
ICFFI_REDUCE(max, unsigned, a > b ? a : b)
ICFFI_REDUCE(and, unsigned, a& b)
ICFFI_REDUCE(or, unsigned, a | b)
ICFFI_REDUCE(xor, unsigned, a ^ b)
#undef ICFFI_REDUCE

inline void __threadfence() {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  icffi::cpu::poll();
}
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) { icffi::cpu::pause(); }

// Nanoseconds, so the clock of a 1 GHz device.
inline long long clock64() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000LL + now.tv_nsec;
}

[[noreturn]] inline void __trap(ICFFI_SITE) {
  icffi::cpu::block->fault(cudaErrorLaunchFailure, site, "the kernel trapped");
}

// What assert() calls; cpu.h renames it.
extern "C" inline void icffi_assert_fail(const char* condition, const char* file, unsigned line,
                                         const char*) noexcept {
  if (icffi::cpu::block)
    icffi::cpu::block->fault(cudaErrorAssert, {file, int(line)}, "assertion failed: ", condition);
  fprintf(stderr, "%s:%u: assertion failed: %s\n", file, line, condition);
  abort();  // in host code, as on the other targets
}

// What GCC's -fsanitize checks call. C++ leaves these cases undefined, and a processor treats them
// otherwise than a GPU does. Host code goes on as if unchecked.
#define ICFFI_CHECK(name, code, text, ...)                                                              \
  extern "C" [[gnu::used]] inline void __ubsan_handle_##name(void* site, __VA_ARGS__) {                 \
    if (icffi::cpu::block) icffi::cpu::block->fault(code, *static_cast<icffi::cpu::Site*>(site), text); \
  }
ICFFI_CHECK(divrem_overflow, cudaErrorLaunchFailure, "integer division by zero, or of the lowest value by -1",
            void*, void*)
ICFFI_CHECK(shift_out_of_bounds, cudaErrorLaunchFailure,
            "a shift by a negative count or by the type's whole width", void*, void*)
ICFFI_CHECK(float_cast_overflow, cudaErrorLaunchFailure,
            "a cast to an integer that cannot hold the value (__float2int_rz saturates)", void*)
ICFFI_CHECK(type_mismatch_v1, cudaErrorMisalignedAddress, "misaligned access", void*)
#undef ICFFI_CHECK

#undef ICFFI_SITE
#pragma GCC visibility pop
