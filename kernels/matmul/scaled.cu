// scaled_matmul: e4m3 operands, each with float scales.
#include "product.cuh"

using icffi::In, icffi::LaunchParams, icffi::Optional, icffi::Overwrite;
using namespace ops;

// The sides of a block that shares a scale. Zero stands for the whole axis.
struct Block {
  int32_t rows, columns;
};
ICFFI_STRUCT(Block, rows, columns)

namespace {

cudaError_t open_scales(BlockScales& scales, const char* name, Block block,
                        const Matrix<const uint8_t>& operand, In<float> buffer, const MaybeLayout& layout) {
  ICFFI_REQUIRE((block.rows == 0 || block.rows == 1 || block.rows == 128) &&
                    (block.columns == 0 || block.columns == scale_depth),
                name, " cannot be for blocks of ", block.rows, " by ", block.columns);
  Matrix<const float> matrix;
  ICFFI_TRY(matrix.open(name, buffer, layout, 1, block.rows ? divide_up(operand.rows, block.rows) : 1,
                        block.columns ? divide_up(operand.columns, block.columns) : 1));
  scales = {matrix.starts.ptr, 0, matrix.step, block.rows == 1 ? 0 : 7};
  ICFFI_REQUIRE(matrix.starts.take(matrix.rows, scales.row_stride), name, "'s rows must be evenly spaced");
  return cudaSuccess;
}

}  // namespace

// out[m, n] = activation((a[m, k] * a_scales) times the transpose of (b[n, k] * b_scales), + bias)
#define SCALED_MATMUL(name, T)                                                                             \
  ICFFI_KERNEL(scaled_matmul_##name)                                                                       \
  (LaunchParams p, int64_t m, int64_t n, int64_t k, Optional<Activation> activation, Optional<In<T>> bias, \
   In<void> a, MaybeLayout a_layout, In<void> b, MaybeLayout b_layout, Block a_block, In<float> a_scales,  \
   MaybeLayout a_scales_layout, Block b_block, In<float> b_scales, MaybeLayout b_scales_layout,            \
   Overwrite<T> out, MaybeLayout out_layout, Optional<Tiling> tiling) {                                    \
    ScaledProduct job{{1, Arithmetic::float16}};                                                           \
    ICFFI_TRY(job.out.open(out, out_layout, 1, m, n, bias, activation));                                   \
    if (out.len == 0) return cudaSuccess;                                                                  \
    ICFFI_TRY(job.a.open("a", a, a_layout, 1, m, k));                                                      \
    ICFFI_TRY(job.b.open("b", b, b_layout, 1, n, k));                                                      \
    ICFFI_TRY(open_scales(job.a_scales, "scale_a", a_block, job.a, a_scales, a_scales_layout));            \
    ICFFI_TRY(open_scales(job.b_scales, "scale_b", b_block, job.b, b_scales, b_scales_layout));            \
    return gemm(p, job, tiling, on_hopper);                                                                \
  }
SCALED_MATMUL(float16, __half)
SCALED_MATMUL(bfloat16, __nv_bfloat16)
