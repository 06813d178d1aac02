// The end of every product: out = activation(sums + bias), a chunk at a time.
#pragma once

#include "../activation.cuh"
#include "../formats.cuh"
#include "../matrix.cuh"

namespace ops {

// A warp's sums for 16 rows and 64 columns, as the tensor cores spread them over its threads. Lane 4 j + 2 h
// + e of a thread is in row fragment_row() + 8 h and column fragment_column() + 8 j + e.
using Chunk = Lanes<float, 32>;
constexpr int chunk_rows = 16, chunk_columns = 64;

__device__ inline int fragment_row() { return threadIdx.x % 32 / 4; }
__device__ inline int fragment_column() { return threadIdx.x % 4 * 2; }

// float16 and bfloat16 share their kernels.
template <class T>
using CodecOf = std::conditional_t<is_half<T>, Halves, Plain<T>>;

template <class T>
CodecOf<T> codec_of() {
  if constexpr (is_half<T>) {
    return {std::is_same_v<T, __nv_bfloat16>};
  } else {
    return {};
  }
}

template <class Codec>
struct Output : Matrix<typename Codec::Code> {
  using Code = typename Codec::Code;
  Codec codec;
  const Code* bias;  // for each column, or null
  icffi::Optional<Activation> activation;

  template <class T>
  cudaError_t open(icffi::Overwrite<T> buffer, const MaybeLayout& layout, int64_t batch, int64_t rows,
                   int64_t columns, icffi::Optional<icffi::In<T>> biases, icffi::Optional<Activation> which) {
    ICFFI_REQUIRE(!biases || biases->len == columns, "bias must have ", columns, " elements");
    codec = codec_of<T>(), bias = reinterpret_cast<const Code*>(biases->ptr), activation = which;
    return Matrix<Code>::open("out", buffer, layout, batch, rows, columns);
  }

  __device__ Pack<Code, 32> finish(Chunk sums, int first_column) const {
    if (bias) {
      int column = first_column + fragment_column();
      Lanes<Code, 16> codes;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        int offset = i / 2 * 8 + i % 2;
        codes[i] = offset < this->columns - column ? (bias + column)[offset] : Code{};
      }
      auto terms = codec.decode(Pack<Code, 16>::of(codes));
#pragma unroll
      for (int i = 0; i < 32; ++i) sums[i] += terms[i / 4 * 2 + i % 2];
    }
    using Precision = std::conditional_t<sizeof(Code) == 2, __half, float>;
    if (activation) [[unlikely]]
      sums = activate<Precision>(*activation, sums);
    return codec.encode(sums);
  }

  __device__ void store(Pack<Code, 32> results, int batch, int first_row, int first_column) const {
    auto pairs = bit_cast<Lanes<Pack<Code, 2>, 16>>(results);
    int column = first_column + fragment_column(), count = this->columns - column;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Code* to = this->row(batch, first_row + fragment_row() + 8 * h);
      if (!to) continue;
      to += column * this->step;
      if (this->step == 1 && this->columns % 2 == 0 && is_aligned(to, sizeof pairs[0])) {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          if (8 * j < count) *reinterpret_cast<Pack<Code, 2>*>(to + 8 * j) = pairs[2 * j + h];
        }
      } else {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          int offset = i / 2 * 8 + i % 2;
          if (offset < count) to[offset * this->step] = pairs[i / 2 * 2 + h].lanes()[i % 2];
        }
      }
    }
  }
};

// How Hopper cuts up a product. Python passes None, which leaves the choice to the wrapper.
struct Tiling {
  int32_t rows, columns;  // of a block's tile
  int32_t pair;           // 2 if two blocks, one below the other, share their loads of b; else 1
  int32_t splits;         // how many blocks share a tile's sums
};
ICFFI_STRUCT(Tiling, rows, columns, pair, splits)

}  // namespace ops
