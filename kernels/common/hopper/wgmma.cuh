// Hopper's tensor cores: a warpgroup adds a[64, 32 bytes] times the transpose of b[N, 32 bytes] to its sums.
// Warp w has rows 16 w to 16 w + 15, with lanes as in a Chunk.
#pragma once

#include "tma.cuh"

namespace ops::hopper {

enum class Input { float16, bfloat16, tf32, e4m3 };

// A swizzled tile, as an operand. Its lines run along the sums' depth, or if it is transposed across it: the
// tile is then panels of 64 rows, `panel_bytes` apart.
struct Descriptor {
  uint32_t low, high;

  // `high` has the swizzle, and the bytes from one group of eight lines to the next.
  __device__ explicit Descriptor(Shared tile, int panel_bytes = 16, int width = line_bytes)
      : low((tile & 0x3FFFF) >> 4 | panel_bytes << 12),
        high(uint32_t(line_bytes / width) << 30 | 8 * width >> 4) {}
  __device__ Descriptor operator+(int bytes) const {
    Descriptor moved = *this;
    moved.low += bytes >> 4;
    return moved;
  }
  __device__ uint64_t bits() const { return uint64_t{high} << 32 | low; }
};

// From one instruction's depth to the next.
constexpr __host__ __device__ int slice_bytes(bool is_transposed) {
  return is_transposed ? 16 * line_bytes : 32;
}

template <int N>
struct Wgmma;

// clang-format off
#define OPS_TEXT_64 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
                    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OPS_TEXT_80 OPS_TEXT_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define OPS_TEXT_96 OPS_TEXT_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define OPS_TEXT_112 OPS_TEXT_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define OPS_TEXT_128 OPS_TEXT_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define OPS_TEXT_144 OPS_TEXT_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define OPS_TEXT_160 OPS_TEXT_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define OPS_TEXT_176 OPS_TEXT_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define OPS_TEXT_192 OPS_TEXT_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define OPS_TEXT_208 OPS_TEXT_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define OPS_TEXT_224 OPS_TEXT_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define OPS_TEXT_240 OPS_TEXT_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define OPS_TEXT_256 OPS_TEXT_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define OPS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define OPS_8(i) OPS_4(i), OPS_4(i + 4)
#define OPS_SUMS_64 OPS_8(0), OPS_8(8), OPS_8(16), OPS_8(24)
#define OPS_SUMS_80 OPS_SUMS_64, OPS_8(32)
#define OPS_SUMS_96 OPS_SUMS_80, OPS_8(40)
#define OPS_SUMS_112 OPS_SUMS_96, OPS_8(48)
#define OPS_SUMS_128 OPS_SUMS_112, OPS_8(56)
#define OPS_SUMS_144 OPS_SUMS_128, OPS_8(64)
#define OPS_SUMS_160 OPS_SUMS_144, OPS_8(72)
#define OPS_SUMS_176 OPS_SUMS_160, OPS_8(80)
#define OPS_SUMS_192 OPS_SUMS_176, OPS_8(88)
#define OPS_SUMS_208 OPS_SUMS_192, OPS_8(96)
#define OPS_SUMS_224 OPS_SUMS_208, OPS_8(104)
#define OPS_SUMS_240 OPS_SUMS_224, OPS_8(112)
#define OPS_SUMS_256 OPS_SUMS_240, OPS_8(120)

// An instruction numbers its other operands after the sums, so each width spells out i0 to i6.
#define OPS_ISSUE(N, types, adds, operands, transposes, ...)                                       \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #N   \
               types " {" OPS_TEXT_##N "}, " operands ", p, 1, 1" transposes ";}"                  \
               : OPS_SUMS_##N : __VA_ARGS__ : "memory")
#define OPS_EACH_INPUT(N, adds, operands, transposes, ...)                                         \
  if constexpr (Type == Input::float16)                                                            \
    OPS_ISSUE(N, "k16.f32.f16.f16", adds, operands, transposes, __VA_ARGS__);                      \
  if constexpr (Type == Input::bfloat16)                                                           \
    OPS_ISSUE(N, "k16.f32.bf16.bf16", adds, operands, transposes, __VA_ARGS__);                    \
  if constexpr (Type == Input::tf32)                                                               \
    OPS_ISSUE(N, "k8.f32.tf32.tf32", adds, operands, "", __VA_ARGS__);                             \
  if constexpr (Type == Input::e4m3)                                                               \
    OPS_ISSUE(N, "k32.f32.e4m3.e4m3", adds, operands, "", __VA_ARGS__);
#define OPS_WGMMA(N, i0, i1, i2, i3, i4, i5, i6)                                                   \
  template <>                                                                                      \
  struct Wgmma<N> {                                                                                \
    template <Input Type, int TransposedA = 0, int TransposedB = 0>                                \
    __device__ static void start(float* sums, Descriptor a, Descriptor b, int adds) {              \
      OPS_EACH_INPUT(N, i0, i1 ", " i2, ", " i3 ", " i4,                                           \
                     "r"(adds), "l"(a.bits()), "l"(b.bits()), "n"(TransposedA), "n"(TransposedB))  \
    }                                                                                              \
    template <Input Type, int TransposedB = 0>                                                     \
    __device__ static void start(float* sums, const uint32_t* a, Descriptor b, int adds) {         \
      OPS_EACH_INPUT(N, i0, "{" i1 ", " i2 ", " i3 ", " i4 "}, " i5, ", " i6, "r"(adds),           \
                     "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "n"(TransposedB))  \
    }                                                                                              \
  };
OPS_WGMMA(64, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
OPS_WGMMA(128, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
OPS_WGMMA(160, "%80", "%81", "%82", "%83", "%84", "%85", "%86")
OPS_WGMMA(176, "%88", "%89", "%90", "%91", "%92", "%93", "%94")
OPS_WGMMA(192, "%96", "%97", "%98", "%99", "%100", "%101", "%102")
OPS_WGMMA(208, "%104", "%105", "%106", "%107", "%108", "%109", "%110")
OPS_WGMMA(224, "%112", "%113", "%114", "%115", "%116", "%117", "%118")
OPS_WGMMA(256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")
// clang-format on

// Keeps the compiler from moving uses of these registers across this point.
template <int N>
__device__ void pin(Lanes<float, N>& sums) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// A batch is begin_batch(), any number of Wgmma::start, and end_batch().
__device__ inline void begin_batch() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_batch() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until all but the last few batches have ended. Then pin their sums.
template <int Pending>
__device__ void wait_for_batches() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

}  // namespace ops::hopper
