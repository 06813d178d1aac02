// Written as a user of the Rust crate iro-cuda-ffi would.
#include "iro_cuda_ffi.h"

__global__ void widen_kernel(const __half* x, __nv_bfloat16* y, uint64_t n) {
  uint64_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = __float2bfloat16(2 * __half2float(x[i]));
}

ICFFI_KERNEL(iro_double)(icffi::LaunchParams p, icffi::In<__half> x, icffi::Out<__nv_bfloat16> y) {
  dim3 grid(p.grid_x, p.grid_y, p.grid_z), block(p.block_x, p.block_y, p.block_z);
  widen_kernel<<<grid, block, p.shared_mem_bytes, p.stream>>>(x.ptr, y.ptr, y.len);
  return cudaGetLastError();
}
