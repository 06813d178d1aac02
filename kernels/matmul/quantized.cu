// matmul_quantize: each product of a batch, rounded to bfloat16, as e4m3 codes with one scale.
#include "../common/quantize.cuh"
#include "product.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;
using namespace ops;
using T = __nv_bfloat16;

// a is [batch, m, k], and b is [batch, n, k], which usually broadcasts one matrix.
ICFFI_KERNEL(quantized_matmul_bfloat16)
(LaunchParams p, int64_t batch, int64_t m, int64_t n, int64_t k, In<T> a, MaybeLayout a_layout, In<T> b,
 MaybeLayout b_layout, Overwrite<void> codes, MaybeLayout codes_layout, Overwrite<float> scales,
 MaybeLayout scales_layout) {
  QuantizedProduct job{int(batch)};
  int64_t count = count_of(batch, m, n);
  ICFFI_TRY(job.codes.open("out", codes, codes_layout, batch, m, n));
  ICFFI_TRY(job.scales.open("scales", scales, scales_layout, batch));
  if (count > 0) {
    ICFFI_TRY(job.a.open("a", a, a_layout, batch, m, k));
    ICFFI_TRY(job.b.open("b", b, b_layout, batch, n, k));
    if (Attempt attempt = quantized_on_hopper ? quantized_on_hopper(p, job) : Attempt{}) return *attempt;
  }

  // In two steps, through memory.
  icffi::Scratch<T> whole(p, count);
  ICFFI_TRY(whole.status);
  HalfProduct product{job.batch, Arithmetic::bfloat16, job.a, job.b};
  ICFFI_TRY(product.out.open(Overwrite<T>{whole}, {}, batch, m, n, {}, {}));
  if (count > 0) ICFFI_TRY(multiply_halves(p, product, {}));
  QuantizeRows<T> op{Minifloat::of(Format::float8_e4m3fn).saturating(), {}, {}, job.scales};
  ICFFI_TRY(op.x.open("product", whole, {}, count));
  ICFFI_TRY(op.out.open("out", codes, codes_layout, count));
  return over_rows(p, op, batch, m * n);
}
