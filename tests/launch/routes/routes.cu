// Wrappers for the tests of the cached-graph route and of faults, which exist only on a GPU.
#include <cooperative_groups.h>
#include <icffi.h>

#include "spy.cuh"

using namespace icffi;

// The result depends on every launch's argument and geometry, and on their order.
__global__ void mix_kernel(uint64_t* state, uint64_t value) {
  uint32_t shared_bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
  if (blockIdx.x + threadIdx.x == 0) *state = *state * 31 + value + gridDim.x + blockDim.x + shared_bytes;
}

ICFFI_KERNEL(mix)(LaunchParams p, Out<uint64_t> state, uint64_t value) {
  return launch(p, mix_kernel, state.ptr, value);
}

__global__ void store_kernel(uint64_t* out, uint64_t value) { *out = value; }

ICFFI_KERNEL(store)(LaunchParams p, Out<uint64_t> out, uint64_t index, uint64_t value) {
  return launch(blocks(p, 1, 1), store_kernel, out.ptr + index, value);
}

__global__ void add_kernel(uint64_t* out, uint64_t value) { *out += value; }

ICFFI_KERNEL(add)(LaunchParams p, Out<uint64_t> out, uint64_t value) {
  return launch(blocks(p, 1, 1), add_kernel, out.ptr, value);
}

struct Wide {
  uint64_t words[400];
};

__global__ void last_word_kernel(uint64_t* out, Wide wide) { *out = wide.words[399]; }

ICFFI_KERNEL(last_word)(LaunchParams p, Out<uint64_t> out, uint64_t index, uint64_t value) {
  Wide wide{};
  wide.words[399] = value;
  return launch(blocks(p, 1, 1), last_word_kernel, out.ptr + index, wide);
}

__global__ void wait_kernel(const volatile uint32_t* gate, uint64_t most_ns) {
  uint64_t start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (!*gate && now - start < most_ns);
}

// Runs until the host opens the gate, which is in pinned memory.
ICFFI_KERNEL(wait_at)(LaunchParams p, uint64_t gate, double most_seconds) {
  auto* address = reinterpret_cast<const volatile uint32_t*>(gate);
  return launch(blocks(p, 1, 1), wait_kernel, address, uint64_t(most_seconds * 1e9));
}

__global__ void cluster_kernel(uint64_t* out) {
#if __CUDA_ARCH__ >= 900
  *out = cooperative_groups::this_cluster().num_blocks();
#endif
}

ICFFI_KERNEL(cluster_size)(LaunchParams p, Out<uint64_t> out, int size) {
  LaunchConfig config = blocks(p, 8, 1);
  return launch(size ? config.cluster(size) : config, cluster_kernel, out.ptr);
}

ICFFI_KERNEL(cluster_for_each)(LaunchParams p, Out<uint64_t> out) {
  return icffi_cluster_size(p, out, out.len > 1 ? int(out.len) : 0);
}

__global__ void rotate_kernel(uint64_t* values) {
  uint64_t next = values[(blockIdx.x + 1) % gridDim.x];
  cooperative_groups::this_grid().sync();
  values[blockIdx.x] = next;
}

ICFFI_KERNEL(rotate)(LaunchParams p, Out<uint64_t> values) {
  return launch(blocks(p, values.len, 1).cooperative(), rotate_kernel, values.ptr);
}

__global__ void dependent_kernel(uint64_t* state) {
  wait_for_previous();
  uint64_t before = *state;
  __nanosleep(5000);
  *state = before + 1;
}

ICFFI_KERNEL(count_dependently)(LaunchParams p, Out<uint64_t> state) {
  return launch(blocks(p, 1, 1).dependent(), dependent_kernel, state.ptr);
}

ICFFI_KERNEL(fault)(LaunchParams p) {
  return launch(blocks(p, 1, 1), store_kernel, static_cast<uint64_t*>(nullptr), 1);
}

// Leaves an error in this library's own runtime, outside any call.
extern "C" __attribute__((visibility("default"))) int leave_error() { return cudaSetDevice(1000); }
