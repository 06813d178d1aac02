// Scratch<T>: temporary device memory for one call.
#pragma once

#include "abi.h"
#include "interface.h"
#include "status.h"

#ifdef ICFFI_TARGET_CUDA
#include "driver.h"
#endif

namespace icffi {
namespace detail ICFFI_LOCAL {

// Set for the length of an icffilib_call_with.
inline constinit thread_local IcffiAllocator* callers_allocator = nullptr;

inline cudaError_t allocate_from_pool(void** memory, size_t bytes, cudaStream_t stream) {
#ifdef ICFFI_TARGET_CUDA
  // The default pool gives its memory back at every synchronisation, and mapping it again takes long.
  static cudaMemPool_t pools[64];
  RelaxedCapture relaxed;
  int device;
  if (cudaError_t status = cudaGetDevice(&device)) return status;
  if (device >= 64) return cudaMallocAsync(memory, bytes, stream);
  if (!__atomic_load_n(&pools[device], __ATOMIC_ACQUIRE)) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device};
    cudaMemPool_t pool;
    uint64_t kept_bytes = 128 << 20;
    if (cudaError_t status = cudaMemPoolCreate(&pool, &properties)) return status;
    cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
    if (!__sync_bool_compare_and_swap(&pools[device], cudaMemPool_t{}, pool)) cudaMemPoolDestroy(pool);
  }
  return cudaMallocFromPoolAsync(memory, bytes, pools[device], stream);
#else
  return cudaMallocAsync(memory, bytes, stream);
#endif
}

// Sets owner if the memory is the caller's.
inline cudaError_t allocate_scratch(void** memory, size_t bytes, cudaStream_t stream,
                                    IcffiAllocator*& owner) {
  IcffiAllocator* allocator = callers_allocator;
  *memory = allocator ? allocator->allocate(allocator, bytes, stream) : ICFFI_ALLOCATOR_DECLINES;
  if (*memory == ICFFI_ALLOCATOR_DECLINES) return allocate_from_pool(memory, bytes, stream);
  owner = allocator;
  return *memory ? cudaSuccess : cudaErrorMemoryAllocation;
}

inline cudaError_t free_scratch(void* memory, cudaStream_t stream, IcffiAllocator* owner) {
  if (owner) {
    // The allocator of a call that has returned may be gone.
    if (owner == callers_allocator) owner->release(owner, memory, stream);
    return cudaSuccess;
  }
#ifdef ICFFI_TARGET_CUDA
  RelaxedCapture relaxed;
#endif
  return cudaFreeAsync(memory, stream);
}

}  // namespace detail ICFFI_LOCAL

// Uninitialised, ordered on the caller's stream, freed on every return, and safe under capture. If there is
// no memory, icffi::launch returns that failure; before any other use, ICFFI_TRY(scratch.status).
template <class T>
struct Scratch : BufferDesc<T> {
  cudaError_t status = cudaSuccess;

  __attribute__((always_inline)) Scratch(const LaunchParams& p, uint64_t count)
      : BufferDesc<T>{nullptr, count}, stream_(p.stream) {
    constexpr size_t size = sizeof(std::conditional_t<std::is_void_v<T>, char, T>);
    void* memory = nullptr;
    if (count > INT64_MAX / size) {
      status = cudaErrorMemoryAllocation;
    } else if (count) {
      status = detail::allocate_scratch(&memory, count * size, stream_, owner_);
    }
    if (status) {
      detail::begin_failure(status, nullptr);
      detail::explain("no Scratch of %llu elements of %zu bytes", (unsigned long long)count, size);
      outer_failure_ = detail::failure.no_scratch;
      detail::failure.no_scratch = status;
    } else {
      this->ptr = static_cast<T*>(memory);
    }
  }

  __attribute__((always_inline)) ~Scratch() {
    if (status) detail::failure.no_scratch = outer_failure_;
    // A failure here stays behind as the runtime's last error, which fails the call.
    if (this->ptr) (void)detail::free_scratch(this->ptr, stream_, owner_);
  }

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

 private:
  cudaStream_t stream_;
  IcffiAllocator* owner_ = nullptr;          // null for the library's own pool
  cudaError_t outer_failure_ = cudaSuccess;  // of a Scratch that outlives this one
};

}  // namespace icffi
