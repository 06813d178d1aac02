// matmul on Hopper.
#include "../common/gemm/hopper_floats.cuh"
#include "restage.cuh"

ICFFI_ONLY(sm_90a);

using namespace ops;
using namespace ops::hopper;

template <class Math, class Choices = typename Math::Choices, class Code, class Codec>
static Attempt attempt(const icffi::LaunchParams& p, const Product<Code, Codec>& product,
                       const icffi::Optional<Tiling>& given) {
  return with_copyable(p, product, true, [&](const auto& a, const auto& b) -> Attempt {
    Job<MatrixLoads, MatrixLoads, Math, StoreOutput<Codec>> job;
    Operands operands{product.arithmetic, product.a.rows, a.is_transposed, b.is_transposed};
    job.math.choose(operands);
    auto open = [&](const Tiling& tiling) {
      ICFFI_TRY(job.a.open(a, rows_to_fetch(tiling.rows, product.a.rows), 1, operands.lines()));
      ICFFI_TRY(job.b.open(b, tiling.columns, tiling.pair, operands.lines()));
      return job.epilogue.open(product.out);
    };
    Extents extents = extents_of(product.batch, a, b);
    extents.math_cost = cost_of(product.arithmetic);
    return {Choices::launch(p, job, extents, given, open), true};
  });
}

Attempt ops::on_hopper(const icffi::LaunchParams& p, const HalfProduct& product,
                       const icffi::Optional<Tiling>& given) {
  using Choices = Tiles<Tile<2, 1, 256>, Tile<2, 1, 224>, Tile<2, 1, 192>, Tile<2, 1, 176>, Tile<2, 1, 160>,
                        Tile<2, 1, 128>, Tile<2, 1, 64>, Tile<2, 2, 128>, Tile<2, 2, 64>, Tile<1, 1, 256>,
                        Tile<1, 1, 128>, Tile<1, 1, 64>>;
  return attempt<HalfMath<true, true>, Choices>(p, product, given);
}

Attempt ops::on_hopper(const icffi::LaunchParams& p, const FloatProduct& product,
                       const icffi::Optional<Tiling>& given) {
  return product.arithmetic == Arithmetic::tf32 ? attempt<Tf32Math>(p, product, given)
                                                : attempt<FloatMath>(p, product, given);
}
