// On Hopper, the blocks of a cluster can write to each other's shared memory.
#pragma once

#include "pack.cuh"

namespace ops {

constexpr int largest_cluster = 8;
constexpr int most_cluster_teams = 4;  // in a block

// Gives each team one value from the same team of every block in the cluster. Declare it __shared__, and use
// it once.
//
// The values travel with an mbarrier's byte count. A cluster barrier would do too, but its fence takes as
// long as a trip to memory.
template <class T>
struct Exchange {
  uint64_t arrived;
  T of_block[most_cluster_teams][largest_cluster];

#if OPS_ARCH >= 900 && ICFFI_CUDA_VERSION_GE(12, 1)
  // Early in the kernel, so that nobody has to wait for it.
  __device__ void open(int blocks) {
    if (threadIdx.x == 0 && threadIdx.y == 0) {
      asm volatile(
          "mbarrier.init.shared.b64 [%0], 1;"
          "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
          "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(&arrived)),
          "r"(blocks * blockDim.y * int(sizeof(T)))
          : "memory");
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }

  // Returns when `of_block` is full. Nothing more will be sent here then, so the block may end.
  __device__ void share(T value, int block, int blocks) {
    asm volatile("barrier.cluster.wait;" ::: "memory");
    if (threadIdx.x < blocks) {
      auto in_peer = [](const void* own) {
        uint32_t address;
        asm("mapa.shared::cluster.u32 %0, %1, %2;"
            : "=r"(address)
            : "r"(shared_address(own)), "r"(threadIdx.x));
        return address;
      };
      uint32_t to = in_peer(&of_block[threadIdx.y][block]);
      for (uint32_t word : bit_cast<Lanes<uint32_t, sizeof(T) / 4>>(value).lane) {
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(to),
                     "r"(word), "r"(in_peer(&arrived))
                     : "memory");
        to += 4;
      }
    }
    for (uint32_t is_full = 0; !is_full;) {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p;}"
                   : "=r"(is_full)
                   : "r"(shared_address(&arrived))
                   : "memory");
    }
  }
#else
  __device__ void open(int) {}
  __device__ void share(T, int, int) {}
#endif
};

// Whether the code that this device runs for a kernel was compiled with clusters. A new GPU may run old PTX.
template <class Kernel>
bool has_clusters([[maybe_unused]] Kernel* kernel) {
#if defined(ICFFI_TARGET_CUDA) && ICFFI_CUDA_VERSION_GE(12, 1)
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, kernel);  // If this fails, so does the launch.
  return attributes.ptxVersion >= 90;
#else
  return false;
#endif
}

}  // namespace ops
