// How Hopper's warps, blocks and copy engine wait for each other.
#pragma once

#include "../pack.cuh"

namespace ops::hopper {

using Shared = uint32_t;  // an address in shared memory

constexpr int group_threads = 128;  // of a warpgroup
constexpr int shared_bytes = 227 << 10;

// The compiler then knows that the whole warp agrees, and keeps what follows from it in uniform registers.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True in one lane of a converged warp, always the same.
__device__ inline bool is_elected() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// Without clusters, each block is one. These are quicker than dividing blockIdx.
struct Cluster {
  unsigned index, count, rank;  // the last is this block's

  __device__ Cluster() {
    asm("mov.u32 %0, %%clusterid.x; mov.u32 %1, %%nclusterid.x; mov.u32 %2, %%cluster_ctarank;"
        : "=r"(index), "=r"(count), "=r"(rank));
  }
};

__device__ inline Shared in_block(Shared own, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(own) : "r"(rank));
  return own;
}

struct Barrier {
  Shared address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __device__ void arrive_in_block(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank)) : "memory");
  }
  // Arrives, and holds the phase open until the copy engine has delivered so many bytes.
  __device__ void expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  // Holds the phase open until this thread's cp.async copies have ended. It is not an arrival.
  __device__ void await_copies() const {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  __device__ void wait(uint32_t parity) const {
    asm volatile(
        "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
};

// One party's place in a ring of buffers, which a producer fills and consumers empty in order.
// Where ordinary stores meet ordinary loads, each lane arrives: CUDA 13.0's racecheck does not let one speak
// for its warp.
struct Ring {
  static constexpr int bytes_per_stage = 16;
  Shared barriers;
  int stages, stage = 0;
  uint32_t phase = 0;

  __device__ Barrier full() const { return {barriers + stage * bytes_per_stage}; }
  __device__ Barrier empty() const { return {barriers + stage * bytes_per_stage + 8}; }

  // By a warp, before a barrier. Each stage takes a while, so several warps may share them out.
  __device__ void init(int producers, int consumers, int warp = 0, int warps = 1) const {
#pragma unroll 1
    for (Ring own{barriers, stages, warp}; own.stage < stages; own.stage += warps) {
      if (is_elected()) own.full().init(producers), own.empty().init(consumers);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __device__ void wait_until_full() const { full().wait(phase); }
  __device__ void wait_until_empty() const { empty().wait(phase ^ 1); }
  __device__ void advance() {
    if (++stage == stages) stage = 0, phase ^= 1;
  }
};

// Among all threads of the cluster that have not returned. It orders no writes, which would take as long as
// a trip to memory.
__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Before sync_cluster(), if other blocks will read what this thread wrote to its shared memory.
__device__ inline void fence_for_cluster() {
#if ICFFI_CUDA_VERSION_GE(12, 8)
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
  asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
}

// Barrier `name`, from 0 to 15, opens when so many threads have come to either of these.
__device__ inline void sync_named(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
__device__ inline void arrive_named(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// After ordinary stores to shared memory that the copy engine or the tensor cores will read.
__device__ inline void fence_for_engines() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A warpgroup that only starts copies hands its registers to those that multiply.
template <int Count>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// All dynamic shared memory. Swizzled tiles start on multiples of 1024.
__device__ inline Shared shared_memory() {
  extern __shared__ __align__(1024) char swizzled_memory[];
  return shared_address(swizzled_memory);
}

template <class T>
__device__ T& at(Shared address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

}  // namespace ops::hopper
