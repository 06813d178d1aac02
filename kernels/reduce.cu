// Reductions of a whole array to out[0]. The order of operations depends only on the length and the
// alignment, so every run gives the same bits.
#include <icffi.h>
#include <math.h>

#include "map.cuh"

using icffi::In, icffi::LaunchParams, icffi::Out, icffi::Overwrite;
using reference::Pack;

namespace {

constexpr int threads = 256;
constexpr uint64_t items_per_block = 16384;
constexpr uint64_t most_blocks = 4096;

struct Sum {
  static constexpr float identity = 0;
  __device__ static float combine(float a, float b) { return a + b; }
};

struct Max {
  static constexpr float identity = -INFINITY;
  // Unlike fmaxf, a NaN wins, as in NumPy.
  __device__ static float combine(float a, float b) { return a > b || a != a ? a : b; }
};

// Each block reduces its share of x to out[block].
template <class Op>
__global__ void __launch_bounds__(threads)
    reduce_kernel(const float* x, uint64_t packs, uint64_t n, float* out) {
  float value = Op::identity;
#pragma unroll 4
  for (uint64_t i : icffi::grid_stride(packs)) {
    Pack<float> pack = reinterpret_cast<const Pack<float>*>(x)[i];
    value = Op::combine(
        value, Op::combine(Op::combine(pack.lane[0], pack.lane[1]), Op::combine(pack.lane[2], pack.lane[3])));
  }
  for (uint64_t i : icffi::grid_stride(n - 4 * packs)) value = Op::combine(value, x[4 * packs + i]);

  __shared__ float partial[threads];
  partial[threadIdx.x] = value;
  for (unsigned half = threads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] = value = Op::combine(value, partial[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) out[blockIdx.x] = value;
}

template <class Op>
cudaError_t reduce_pass(const LaunchParams& p, const float* x, uint64_t n, float* out, uint64_t blocks) {
  uint64_t packs = reference::is_packable(x) ? n / 4 : 0;
  return icffi::launch(icffi::blocks(p, blocks, threads), reduce_kernel<Op>, x, packs, n, out);
}

template <class Op>
cudaError_t reduce(const LaunchParams& p, In<float> x, Out<float> out) {
  ICFFI_REQUIRE(out.len == 1, "out must have one element but has ", out.len);
  ICFFI_REQUIRE(p.grid_x == 0, "a reduction chooses its own grid: leave grid out");
  uint64_t blocks = x.len / items_per_block;
  if (blocks < 2) return reduce_pass<Op>(p, x.ptr, x.len, out.ptr, 1);
  icffi::Scratch<float> partial(p, blocks < most_blocks ? blocks : most_blocks);
  ICFFI_TRY(reduce_pass<Op>(p, x.ptr, x.len, partial.ptr, partial.len));
  return reduce_pass<Op>(p, partial.ptr, partial.len, out.ptr, 1);
}

}  // namespace

ICFFI_KERNEL(reduce_sum_f32)(LaunchParams p, In<float> x, Overwrite<float> out) {
  return reduce<Sum>(p, x, out);
}

ICFFI_KERNEL(reduce_max_f32)(LaunchParams p, In<float> x, Overwrite<float> out) {
  ICFFI_REQUIRE(x.len > 0, "x is empty, so it has no maximum");
  return reduce<Max>(p, x, out);
}
