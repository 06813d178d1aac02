// matmul of 16-bit operands on Hopper.
#include "../common/gemm/hopper_launch.cuh"
#include "product.cuh"

ICFFI_ONLY(sm_90a);

using namespace ops::hopper;

ops::Attempt ops::on_hopper(const icffi::LaunchParams& p, const HalfProduct& product,
                            const icffi::Optional<Tiling>& given) {
  Copyable a(product.a), b(product.b);
  if (!current_device().is_hopper || !a || !b) return {};
  Job<MatrixLoads, MatrixLoads, HalfMath<true, true>, StoreOutput> job;
  job.math = {{}, product.out.codec.is_bfloat, a.is_transposed, b.is_transposed};
  auto open = [&](const Tiling& tiling) {
    ICFFI_TRY(job.a.open(a, rows_to_fetch(tiling.rows, product.a.rows), 1));
    ICFFI_TRY(job.b.open(b, tiling.columns, tiling.pair));
    return job.epilogue.open(product.out);
  };
  using Choices = Tiles<Tile<2, 1, 256>, Tile<2, 1, 224>, Tile<2, 1, 192>, Tile<2, 1, 160>, Tile<2, 1, 128>,
                        Tile<2, 1, 64>, Tile<2, 2, 128>, Tile<2, 2, 64>, Tile<1, 1, 256>, Tile<1, 1, 128>,
                        Tile<1, 1, 64>>;
  Extents extents{product.batch, product.a.rows, product.b.rows, divide_up(product.a.columns, 64)};
  return {Choices::launch(p, job, extents, given, open), true};
}
