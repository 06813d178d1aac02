// A warp multiplies tiles in shared memory: on the tensor cores where it can, else with plain arithmetic.
#pragma once

#include "formats.cuh"

namespace ops {

enum class Arithmetic { float16, bfloat16, tf32, float32 };

// Rows of Depth numbers. The padding puts eight neighbouring rows in different banks.
template <class Code, int Depth>
struct PaddedRow {
  Pack<Code> packs[Depth / pack_size<Code> + 1];
};

#if OPS_ARCH >= 800
// Four blocks of 8 rows by 16 bytes. Each thread names a row, and gets a word of each block.
__device__ inline Lanes<uint32_t, 4> load_blocks(const void* row) {
  Lanes<uint32_t, 4> words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
  return words;
}

template <Arithmetic How>
__device__ void mma(float* sums, const Lanes<uint32_t, 4>& a, uint32_t b0, uint32_t b1) {
#define OPS_MMA(shape, type)                                                 \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (How == Arithmetic::float16) OPS_MMA("m16n8k16", "f16");
  if constexpr (How == Arithmetic::bfloat16) OPS_MMA("m16n8k16", "bf16");
  if constexpr (How == Arithmetic::tf32) OPS_MMA("m16n8k8", "tf32");
#undef OPS_MMA
}
#endif

// sums[s] += rows 16 s to 16 s + 15 of a, times the transpose of 2 N rows of b. The lanes are as in a Chunk.
template <Arithmetic How, int Slabs, int N, class Code, int Depth>
__device__ void multiply_as(Lanes<float, N> (&sums)[Slabs], const PaddedRow<Code, Depth>* a,
                            const PaddedRow<Code, Depth>* b) {
  constexpr int packs = Depth / pack_size<Code>;
  int lane = threadIdx.x % 32;
#if OPS_ARCH >= 800
  if constexpr (How != Arithmetic::float32) {
#pragma unroll
    for (int k = 0; k < packs; k += 2) {
      Lanes<uint32_t, 4> left[Slabs];
#pragma unroll
      for (int s = 0; s < Slabs; ++s) left[s] = load_blocks(&a[16 * s + lane % 16].packs[k + lane / 16]);
#pragma unroll
      for (int j = 0; j < N / 4; j += 2) {
        auto right = load_blocks(&b[8 * (j + lane / 16) + lane % 8].packs[k + lane / 8 % 2]);
#pragma unroll
        for (int s = 0; s < Slabs; ++s) {
          mma<How>(&sums[s][4 * j], left[s], right[0], right[1]);
          mma<How>(&sums[s][4 * j + 4], left[s], right[2], right[3]);
        }
      }
    }
    return;
  }
#endif
  auto read = [](const Pack<Code>& pack) {
    if constexpr (sizeof(Code) == 2) {
      return Halves{How == Arithmetic::bfloat16}.decode(pack);
    } else {
      return pack.lanes();
    }
  };
#pragma unroll 2
  for (int k = 0; k < packs; ++k) {
    Lanes<float, pack_size<Code>> left[2 * Slabs];
#pragma unroll
    for (int r = 0; r < 2 * Slabs; ++r) left[r] = read(a[8 * r + lane / 4].packs[k]);
#pragma unroll
    for (int c = 0; c < N / 2; ++c) {
      auto right = read(b[c / 2 * 8 + lane % 4 * 2 + c % 2].packs[k]);
#pragma unroll
      for (int r = 0; r < 2 * Slabs; ++r) {
        float& sum = sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2];
        for (int i = 0; i < pack_size<Code>; ++i) sum += left[r][i] * right[i];
      }
    }
  }
}

template <int Slabs, int N, class Code, int Depth>
__device__ void multiply(Arithmetic how, Lanes<float, N> (&sums)[Slabs], const PaddedRow<Code, Depth>* a,
                         const PaddedRow<Code, Depth>* b) {
  constexpr Arithmetic one = sizeof(Code) == 2 ? Arithmetic::float16 : Arithmetic::tf32;
  constexpr Arithmetic other = sizeof(Code) == 2 ? Arithmetic::bfloat16 : Arithmetic::float32;
  how == one ? multiply_as<one>(sums, a, b) : multiply_as<other>(sums, a, b);
}

template <class T>
constexpr Arithmetic arithmetic_for(bool allows_tf32 = false) {
  if (is_half<T>) return std::is_same_v<T, __half> ? Arithmetic::float16 : Arithmetic::bfloat16;
  return allows_tf32 ? Arithmetic::tf32 : Arithmetic::float32;
}

}  // namespace ops
