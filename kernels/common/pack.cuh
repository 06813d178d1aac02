// A Pack is N numbers as memory holds them. Lanes are the same numbers, widened for arithmetic.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <icffi.h>
#include <math.h>

// define(name, type) for each dtype. Python finds a wrapper by its NumPy name, as in `softmax_bfloat16`.
#define OPS_EACH_FLOAT(define) \
  define(float16, __half) define(bfloat16, __nv_bfloat16) define(float32, float) define(float64, double)
#define OPS_EACH_INTEGER(define)                                                            \
  define(int8, int8_t) define(uint8, uint8_t) define(int16, int16_t) define(int32, int32_t) \
      define(int64, int64_t)

// The compute capability, times ten, that this pass compiles device code for; else 0.
#if defined(ICFFI_TARGET_CUDA) && defined(__CUDA_ARCH__)
#define OPS_ARCH __CUDA_ARCH__
#else
#define OPS_ARCH 0
#endif

namespace ops {

template <class T>
constexpr bool is_half = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

// The type that arithmetic on T is done in.
template <class T>
using Wide = std::conditional_t<is_half<std::remove_const_t<T>>, float, std::remove_const_t<T>>;

// What a Hopper-only function returns: nothing if the device is another, or the copy engine cannot address
// the arrays. The portable kernel then does the work.
using Attempt = icffi::Optional<cudaError_t>;

// How many T the widest access moves.
template <class T>
constexpr int pack_size = 16 / sizeof(T);

template <size_t Bytes>
using Bits = std::conditional_t<
    Bytes == 1, uint8_t,
    std::conditional_t<Bytes == 2, uint16_t, std::conditional_t<Bytes == 4, uint32_t, uint64_t>>>;

__host__ __device__ constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
__host__ __device__ constexpr int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

constexpr int64_t next_power_of_two(int64_t n) {
  return n <= 1 ? 1 : int64_t{1} << (64 - __builtin_clzll(n - 1));
}

// A short kernel gains more from the cached graph's quicker launch, and a long one from an early start.
inline icffi::Overlap overlap_for(int64_t bytes) {
  return bytes < 24 << 20 ? icffi::Overlap::in_graphs : icffi::Overlap::always;
}

__host__ __device__ inline bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// By value: memcpy from a reference to memory would load byte by byte.
template <class To, class From>
__device__ To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T, int N>
struct Lanes {
  T lane[N];

  __device__ T& operator[](int i) { return lane[i]; }
  __device__ const T& operator[](int i) const { return lane[i]; }
};

// Whole words, not an array of T: the compiler would split that at once, and so wait for each load in turn.
template <class T, int N = pack_size<T>>
struct alignas(least(N * sizeof(T), 16)) Pack {
  using Word = Bits<least(N * sizeof(T), 4)>;
  static constexpr int size = N, words = N * sizeof(T) / sizeof(Word);
  Word word[words];

  __device__ static Pack of(const Lanes<T, N>& lanes) { return bit_cast<Pack>(lanes); }
  __device__ Lanes<T, N> lanes() const { return bit_cast<Lanes<T, N>>(*this); }

  // Moves each number down a lane, and returns the one that falls out. A loop that indexed the lanes instead
  // would move the pack from registers to local memory.
  __device__ T shift_in(T last) {
    Lanes<T, N> before = lanes(), after;
    for (int i = 0; i + 1 < N; ++i) after[i] = before[i + 1];
    after[N - 1] = last;
    *this = of(after);
    return before[0];
  }
};

template <int N, class T>
__device__ Lanes<T, N> filled(T value) {
  Lanes<T, N> lanes;
  for (int i = 0; i < N; ++i) lanes[i] = value;
  return lanes;
}

// function(a[i], rest[i]...) for each lane.
template <class Function, class T, int N, class... Rest>
__device__ auto each(Function function, const Lanes<T, N>& a, const Rest&... rest) {
  Lanes<decltype(function(a[0], rest[0]...)), N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = function(a[i], rest[i]...);
  return result;
}

template <class T, int N>
__device__ Lanes<Wide<T>, N> widen(const Pack<T, N>& pack) {
  if constexpr (std::is_same_v<T, __nv_bfloat16> && N > 1) {
    Lanes<float, N> lanes;  // A bfloat16 is the top half of a float: one instruction each.
    for (int i = 0; i < N / 2; ++i) {
      lanes[2 * i] = __uint_as_float(pack.word[i] << 16);
      lanes[2 * i + 1] = __uint_as_float(pack.word[i] & 0xFFFF0000);
    }
    return lanes;
  } else {
    return each([](T x) { return Wide<T>(x); }, pack.lanes());
  }
}

template <class T, class From, int N>
__device__ Pack<T, N> narrow(const Lanes<From, N>& lanes) {
  if constexpr (is_half<T> && N > 1) {
    Pack<T, N> pack;  // One instruction rounds two.
    for (int i = 0; i < N / 2; ++i) {
      if constexpr (std::is_same_v<T, __half>) {
        pack.word[i] = bit_cast<uint32_t>(__floats2half2_rn(lanes[2 * i], lanes[2 * i + 1]));
      } else {
        pack.word[i] = bit_cast<uint32_t>(__floats2bfloat162_rn(lanes[2 * i], lanes[2 * i + 1]));
      }
    }
    return pack;
  } else {
    return Pack<T, N>::of(each([](From x) { return T(x); }, lanes));
  }
}

// N dense numbers at any address, in the widest loads that stay within them. Nothing waits for the loads
// before pack(), so several can be under way.
template <class T, int N>
struct Fetched {
  static constexpr bool is_in_words = sizeof(T) == 2 && N > 1;
  Pack<T, N> raw;
  uint32_t last = 0;
  bool is_shifted = false;  // `raw` then starts with a lone half, and `last` is another

  __device__ void start(const T* from) {
    // Not on the cpu target, where g++ merges the branches and keeps the aligned load.
    if (N == 1 || (OPS_ARCH && is_aligned(from, alignof(Pack<T, N>)))) {
      raw = *reinterpret_cast<const Pack<T, N>*>(from);
    } else if constexpr (is_in_words) {
      is_shifted = !is_aligned(from, 4);
      auto* halves = reinterpret_cast<const uint16_t*>(from);
      auto* words = reinterpret_cast<const uint32_t*>(halves - is_shifted);
      raw.word[0] = is_shifted ? halves[0] : words[0], last = halves[N - 1];
      for (int i = 1; i < N / 2; ++i) raw.word[i] = words[i];
    } else {
      Lanes<T, N> lanes;
      for (int i = 0; i < N; ++i) lanes[i] = from[i];
      raw = Pack<T, N>::of(lanes);
    }
  }

  __device__ Pack<T, N> pack() const {
    Pack<T, N> pack = raw;
    if constexpr (is_in_words) {
      for (int i = 0; is_shifted && i < N / 2; ++i)
        pack.word[i] = __byte_perm(raw.word[i], i + 1 < N / 2 ? raw.word[i + 1] : last, i ? 0x5432 : 0x5410);
    }
    return pack;
  }
};

// Numbers `step` apart. Lanes from `count` on are zero.
template <int N, class T>
__device__ Pack<T, N> gather(const T* from, int64_t step, int count) {
  if (step == 1 && count >= N) {
    Fetched<T, N> fetched;
    fetched.start(from);
    return fetched.pack();
  }
  Lanes<T, N> lanes;
#pragma unroll
  for (int i = 0; i < N; ++i, from += step) lanes[i] = i < count ? *from : T{};
  return Pack<T, N>::of(lanes);
}

#ifdef ICFFI_TARGET_CUDA
__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
#endif

// Starts a copy of one pack from global to shared memory. It takes no register, so any number can be under
// way.
template <class T>
__device__ void start_copy(Pack<T>* shared, const T* global) {
#if OPS_ARCH >= 800
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global)
               : "memory");
#else
  *shared = *reinterpret_cast<const Pack<T>*>(global);
#endif
}

// Asks for a cache line, and does not wait for it.
__device__ inline void prefetch([[maybe_unused]] const void* global) {
#if OPS_ARCH >= 800
  asm volatile("prefetch.global.L1 [%0];" ::"l"(global));
#endif
}

// Waits for this thread's copies.
__device__ inline void finish_copies() {
#if OPS_ARCH >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace ops
