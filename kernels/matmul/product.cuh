// The products of this library, as its portable and its Hopper files see them.
#pragma once

#include "../common/gemm/portable.cuh"

namespace ops {

// b is held transposed, so the columns of both operands are the terms of a sum.
template <class Code, class OutCodec>
struct Product {
  int batch;
  Arithmetic arithmetic;
  Matrix<const Code> a, b;
  Output<OutCodec> out;
};

using HalfProduct = Product<uint16_t, Halves>;
using FloatProduct = Product<float, Plain<float>>;

struct ScaledProduct : Product<uint8_t, Halves> {
  BlockScales a_scales, b_scales;
};

struct QuantizedProduct {
  int batch;
  Matrix<const uint16_t> a, b;
  Matrix<uint8_t> codes;
  View<float> scales;
};

// Each is null unless the library was built for Hopper.
__attribute__((weak)) Attempt on_hopper(const icffi::LaunchParams&, const HalfProduct&,
                                        const icffi::Optional<Tiling>&);
__attribute__((weak)) Attempt on_hopper(const icffi::LaunchParams&, const FloatProduct&,
                                        const icffi::Optional<Tiling>&);
__attribute__((weak)) Attempt on_hopper(const icffi::LaunchParams&, const ScaledProduct&,
                                        const icffi::Optional<Tiling>&);
__attribute__((weak)) Attempt quantized_on_hopper(const icffi::LaunchParams&, const QuantizedProduct&);

// gemm(), compiled once for the files that need it.
cudaError_t multiply_halves(const icffi::LaunchParams&, const HalfProduct&, const icffi::Optional<Tiling>&);

}  // namespace ops
