// Accesses at any index that the caller asks for. Only a debug build may be given one that is out of range.
#include <icffi.h>

using namespace icffi;

__global__ void poke_kernel(Out<float> x, int64_t i, float value) { x[i] = value; }

ICFFI_KERNEL(poke)(LaunchParams p, Out<float> x, int64_t i, float value) {
  return launch(blocks(p, 2, 32), poke_kernel, x, i, value);
}

__global__ void peek_kernel(InTensor<float, 2, Strided> x, int i, int j, Out<float> value) {
  value(0) = x(i, j);
}

ICFFI_KERNEL(peek)(LaunchParams p, InTensor<float, 2, Strided> x, int i, int j, Out<float> value) {
  return launch(blocks(p, 1, 1), peek_kernel, x, i, j, value);
}

__global__ void poke_any_rank_kernel(OutArray<float, "..."> x, int i, int j) { x(i, j) = 1; }

ICFFI_KERNEL(poke_any_rank)(LaunchParams p, OutArray<float, "..."> x, int i, int j) {
  return launch(blocks(p, 1, 1), poke_any_rank_kernel, x, i, j);
}
