// out = a times the transpose of b, for any GPU and any strides.
//
// A product has `batch`, `a`, `b`, `out` and `arithmetic`, and for e4m3 operands `a_scales` and `b_scales`.
// An operand is a Matrix, or anything with its has_dense_rows, row and load.
#pragma once

#include "../mma.cuh"
#include "output.cuh"

namespace ops {

constexpr int gemm_side = 128, gemm_depth = 32, gemm_threads = 256;
constexpr int scale_depth = 128;  // so many terms of a sum share their scales

// A scale for each 2^shift rows of an operand, and each scale_depth of its columns. A stride may be zero.
struct BlockScales {
  const float* ptr;
  int64_t row_stride, step_stride;
  int shift;

  __device__ const float* of_row(int row) const { return ptr + (row >> shift) * row_stride; }
};

template <class Product>
concept HasScales = requires(Product product) { product.a_scales; };

// What shared memory holds for these numbers. e4m3 fits a float16 exactly.
template <class Code>
__device__ auto as_held(Pack<Code, 16> codes, Arithmetic arithmetic) {
  if constexpr (sizeof(Code) == 1) {
    return Halves{false}.encode(Minifloat::of(Format::float8_e4m3fn).decode(codes));
  } else {
    if (sizeof(Code) == 4 && arithmetic == Arithmetic::tf32) {  // The tensor cores would truncate.
      for (uint32_t& word : codes.word)
        word = (word << 1 > 0xFF000000 ? 0x7FC00000 : word + 0x1000) & ~0x1FFF;
    }
    return codes;
  }
}

// A thread's share of loading an operand: half of one row of each tile.
template <class Operand>
struct Feeder {
  const Operand& operand;
  int row, column;
  decltype(operand.row(0, 0)) source;
  Pack<typename Operand::Number, 16> loaded;

  // Neighbouring threads read neighbouring memory.
  __device__ Feeder(const Operand& operand, int batch, int first_row)
      : operand(operand),
        row(operand.has_dense_rows() ? threadIdx.x / 2 : threadIdx.x % gemm_side),
        column(16 * (operand.has_dense_rows() ? threadIdx.x % 2 : threadIdx.x / gemm_side)),
        source(operand.row(batch, first_row + row)) {}

  __device__ void load(int k) { loaded = operand.template load<16>(source, k + column); }

  template <class Held>
  __device__ void store(PaddedRow<Held, gemm_depth>* tile, Arithmetic arithmetic) const {
    auto* to = reinterpret_cast<Pack<Held, 16>*>(&tile[row].packs[column / pack_size<Held>]);
    *to = as_held(loaded, arithmetic);
  }
};

template <class Product>
__global__ void __launch_bounds__(gemm_threads, HasScales<Product> ? 1 : 2)
    gemm_kernel(const __grid_constant__ Product job, unsigned tiles_down, unsigned tiles_across) {
  using Held = std::conditional_t<sizeof(typename decltype(job.b)::Number) == 4, float, uint16_t>;
  __shared__ PaddedRow<Held, gemm_depth> a_tile[gemm_side], b_tile[gemm_side];
  icffi::wait_for_previous();
  unsigned band = blockIdx.x / tiles_across;
  int batch = band / tiles_down, top = band % tiles_down * gemm_side,
      left = blockIdx.x % tiles_across * gemm_side;
  int warp_row = threadIdx.x / 32 % 4 * 2 * chunk_rows, warp_column = threadIdx.x / 128 * chunk_columns;
  int row = top + warp_row, column = left + warp_column, depth = job.b.columns;
  bool has_work = row < job.out.rows && column < job.out.columns;

  Feeder<decltype(job.a)> a(job.a, batch, top);
  Feeder<decltype(job.b)> b(job.b, batch, left);
  Chunk sums[2] = {}, scaled[2] = {};
#pragma unroll 1
  for (int k = -gemm_depth; k < depth; k += gemm_depth) {
    // The next tiles travel while these are multiplied.
    bool is_last = k + gemm_depth >= depth;
    if (!is_last) a.load(k + gemm_depth), b.load(k + gemm_depth);
    if (k >= 0 && has_work) multiply(job.arithmetic, sums, a_tile + warp_row, b_tile + warp_column);
    if constexpr (HasScales<Product>) {
      if (k >= 0 && has_work && (is_last || (k + gemm_depth) % scale_depth == 0)) {
        auto scale = [&](const BlockScales& scales, int index, int count) {
          return scales.of_row(min(index, count - 1))[k / scale_depth * scales.step_stride];
        };
#pragma unroll
        for (int i = 0; i < 64; ++i) {
          int s = i / 32, down = 16 * s + i / 2 % 2 * 8 + fragment_row();
          int across = i % 32 / 4 * 8 + i % 2 + fragment_column();
          scaled[s][i % 32] += sums[s][i % 32] * (scale(job.a_scales, row + down, job.out.rows) *
                                                  scale(job.b_scales, column + across, job.out.columns));
          sums[s][i % 32] = 0;
        }
      }
    }
    if (is_last) break;
    __syncthreads();
    a.store(a_tile, job.arithmetic), b.store(b_tile, job.arithmetic);
    __syncthreads();
  }

  auto& totals = HasScales<Product> ? scaled : sums;
#pragma unroll 1
  for (int s = 0; s < 2 * has_work; ++s, totals[0] = totals[1])
    job.out.store(job.out.finish(totals[0], column), batch, row + s * chunk_rows, column);
}

template <class Product>
cudaError_t portable_gemm(const icffi::LaunchParams& p, const Product& job) {
  int64_t down = divide_up(job.out.rows, gemm_side), across = divide_up(job.out.columns, gemm_side);
  icffi::LaunchConfig config = icffi::blocks(p, count_of(job.batch, down, across), gemm_threads);
  return icffi::launch(config.dependent(icffi::Overlap::in_graphs), gemm_kernel<Product>, job, down, across);
}

// On the fastest kernel that can. `on_hopper` is null unless the library was built for Hopper.
template <class Product>
cudaError_t gemm(const icffi::LaunchParams& p, const Product& job, const icffi::Optional<Tiling>& tiling,
                 Attempt (*on_hopper)(const icffi::LaunchParams&, const Product&,
                                      const icffi::Optional<Tiling>&)) {
  Attempt attempt = on_hopper ? on_hopper(p, job, tiling) : Attempt{};
  return attempt ? *attempt : portable_gemm(p, job);
}

}  // namespace ops
