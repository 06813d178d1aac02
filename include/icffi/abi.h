// The frozen layouts, version 1. Compiles as C11 and as C++, with no CUDA header.
#ifndef ICFFI_ABI_H
#define ICFFI_ABI_H

#include <assert.h>
#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>

#define ICFFI_ABI_VERSION 1

#ifdef __HIP__
typedef struct ihipStream_t* IcffiStream;  // hipStream_t
#else
typedef struct CUstream_st* IcffiStream;  // cudaStream_t
#endif

// The first parameter of every wrapper. A grid or block that the caller left out is all zeros.
typedef struct IcffiLaunchParams {
  uint32_t grid_x;  // in blocks
  uint32_t grid_y;
  uint32_t grid_z;
  uint32_t block_x;  // in threads
  uint32_t block_y;
  uint32_t block_z;
  uint64_t shared_mem_bytes;  // dynamic shared memory per block
  IcffiStream stream;         // null is the default stream; the caller owns it
} IcffiLaunchParams;

// A dense run of device memory that the caller owns.
typedef struct IcffiBufferDesc {
  void* ptr;     // may be null when len is 0
  uint64_t len;  // in elements, not bytes
} IcffiBufferDesc;

static_assert(sizeof(IcffiLaunchParams) == 40 && alignof(IcffiLaunchParams) == 8, "the ABI is frozen");
static_assert(offsetof(IcffiLaunchParams, grid_x) == 0, "the ABI is frozen");
static_assert(offsetof(IcffiLaunchParams, grid_y) == 4, "the ABI is frozen");
static_assert(offsetof(IcffiLaunchParams, grid_z) == 8, "the ABI is frozen");
static_assert(offsetof(IcffiLaunchParams, block_x) == 12, "the ABI is frozen");
static_assert(offsetof(IcffiLaunchParams, block_y) == 16, "the ABI is frozen");
static_assert(offsetof(IcffiLaunchParams, block_z) == 20, "the ABI is frozen");
static_assert(offsetof(IcffiLaunchParams, shared_mem_bytes) == 24, "the ABI is frozen");
static_assert(offsetof(IcffiLaunchParams, stream) == 32, "the ABI is frozen");
static_assert(sizeof(IcffiBufferDesc) == 16 && alignof(IcffiBufferDesc) == 8, "the ABI is frozen");
static_assert(offsetof(IcffiBufferDesc, ptr) == 0 && offsetof(IcffiBufferDesc, len) == 8,
              "the ABI is frozen");

#ifdef __cplusplus
namespace icffi {

using LaunchParams = IcffiLaunchParams;

#if defined(__CUDACC__) || defined(__HIP__)
#define ICFFI_HOST_DEVICE_ __attribute__((host)) __attribute__((device))
#else
#define ICFFI_HOST_DEVICE_
#endif

struct ElementIndex;

// IcffiBufferDesc with its element type. For void, len counts bytes.
template <class T>
struct BufferDesc {
  T* ptr;
  uint64_t len;

  // x[i] and x(i) are ptr[i]. icffi.h defines them.
  template <class Element = T>
  ICFFI_HOST_DEVICE_ inline Element& operator[](ElementIndex index) const;
  template <class Element = T>
  ICFFI_HOST_DEVICE_ inline Element& operator()(ElementIndex index) const;
};

#undef ICFFI_HOST_DEVICE_

// Read, never written.
template <class T>
using In = BufferDesc<const T>;

// May be read, and may be written in part.
template <class T>
using Out = BufferDesc<T>;

static_assert(sizeof(Out<float>) == 16 && alignof(Out<float>) == 8, "the ABI is frozen");
static_assert(offsetof(Out<float>, ptr) == 0 && offsetof(Out<float>, len) == 8, "the ABI is frozen");

}  // namespace icffi
#endif

#endif
