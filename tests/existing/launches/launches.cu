// Host code that launches in the runtime's own ways.
#include <icffi.h>

#include <cub/device/device_reduce.cuh>

#include "../../launch/routes/spy.cuh"

using namespace icffi;

__global__ void mix_kernel(uint64_t* state, uint64_t value) {
  uint32_t shared_bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
  if (blockIdx.x + threadIdx.x == 0) *state = *state * 31 + value + gridDim.x + blockDim.x + shared_bytes;
}

enum class Way { chevrons, function, extended, own };

static cudaError_t mix_by(Way way, LaunchParams p, uint64_t* state, uint64_t value) {
  void* arguments[] = {&state, &value};
  cudaLaunchConfig_t config{p.grid_x, p.block_x, p.shared_mem_bytes, p.stream};
  if (way == Way::own) return launch(p, mix_kernel, state, value);
  if (way == Way::extended) return cudaLaunchKernelEx(&config, mix_kernel, state, value);
  if (way == Way::function) {
    return cudaLaunchKernel((void*)mix_kernel, p.grid_x, p.block_x, arguments, p.shared_mem_bytes, p.stream);
  }
  mix_kernel<<<p.grid_x, p.block_x, p.shared_mem_bytes, p.stream>>>(state, value);
  return cudaGetLastError();
}

ICFFI_KERNEL(mix)(LaunchParams p, Way way, Out<uint64_t> state, uint64_t value) {
  return mix_by(way, p, state.ptr, value);
}

// Returns the launch's own status, for geometry that Python would refuse.
ICFFI_KERNEL(status_of)(LaunchParams p, Way way, Out<uint64_t> state, unsigned grid, unsigned block,
                        uint64_t shared, Result<int> status) {
  status = mix_by(way, {grid, 1, 1, block, 1, 1, shared, p.stream}, state.ptr, 1);
  cudaGetLastError();
  return cudaSuccess;
}

ICFFI_KERNEL(allow_shared)(LaunchParams, int bytes) {
  return cudaFuncSetAttribute(mix_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

__global__ void cluster_kernel(unsigned* out) {
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(*out));
#endif
}

ICFFI_KERNEL(cluster_size)(LaunchParams p, Out<unsigned> out, int required = 0) {
  if (required) {
    ICFFI_TRY(cudaFuncSetAttribute(cluster_kernel, cudaFuncAttributeRequiredClusterWidth, required));
    ICFFI_TRY(cudaFuncSetAttribute(cluster_kernel, cudaFuncAttributeRequiredClusterHeight, 1));
    ICFFI_TRY(cudaFuncSetAttribute(cluster_kernel, cudaFuncAttributeRequiredClusterDepth, 1));
  }
  cluster_kernel<<<8, 1, 0, p.stream>>>(out.ptr);
  return cudaGetLastError();
}

ICFFI_KERNEL(sum)(LaunchParams p, In<int> x, Out<int> total, Out<char> room) {
  size_t bytes = room.len;
  return cub::DeviceReduce::Sum(room.ptr, bytes, x.ptr, total.ptr, x.len, p.stream);
}

__global__ void copy_kernel(const float* x, float* y) { *y += *x; }

enum class Copy { launch, async, blocking, through_host, pooled };

// Each forgets p.stream.
ICFFI_KERNEL(copy)(LaunchParams, Copy how, In<float> x, Out<float> y) {
  float value;
  if (how == Copy::launch) {
    cudaMemsetAsync(y.ptr, 0, 4);
    copy_kernel<<<1, 1>>>(x.ptr, y.ptr);
  } else if (how == Copy::async) {
    cudaMemcpyAsync(y.ptr, x.ptr, 4, cudaMemcpyDeviceToDevice);
  } else if (how == Copy::blocking) {
    cudaMemcpy(y.ptr, x.ptr, 4, cudaMemcpyDeviceToDevice);
  } else if (how == Copy::pooled) {
    float* between;
    cudaMallocAsync(&between, 4, 0);
    cudaMemset(between, 0, 4);
    copy_kernel<<<1, 1>>>(x.ptr, between);
    cudaMemcpyAsync(y.ptr, between, 4, cudaMemcpyDeviceToDevice);
    cudaFreeAsync(between, 0);
  } else {
    cudaMemcpy(&value, x.ptr, 4, cudaMemcpyDeviceToHost);
    cudaMemcpy(y.ptr, &value, 4, cudaMemcpyHostToDevice);
  }
  return cudaSuccess;
}
