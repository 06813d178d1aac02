// Under ICFFI_DEBUG: checks an index, and keeps the first one that is out of range for index_report.h.
#pragma once

#include <stdint.h>

#include "platform.h"

#if !defined(ICFFI_TARGET_CPU) && (defined(__CUDACC__) || defined(__HIP__))
#define ICFFI_HAS_DEVICE_CODE_ 1
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define ICFFI_IN_DEVICE_PASS_ 1
#endif
#endif

namespace icffi {
namespace detail ICFFI_LOCAL {

struct SourceLine {
  const char* file;
  int line;
};

struct IndexFault {
  int is_set;
  int line, index_count, ndim;
  int64_t index[32], shape[32];
  char file[128];  // without its folder; the host cannot read a string on the device
};

inline IndexFault host_fault;  // also that of the cpu target's kernels

#ifdef ICFFI_HAS_DEVICE_CODE_
static __device__ IndexFault device_fault;  // without rdc, files cannot share one
#endif

[[maybe_unused]]
__attribute__((noinline)) static __host__ __device__ void record_fault(SourceLine where, const int64_t* index,
                                                                       int count, const int64_t* shape,
                                                                       int ndim) {
#ifdef ICFFI_IN_DEVICE_PASS_
  IndexFault& fault = device_fault;
  if (atomicExch(&fault.is_set, 1)) return;
#else
  IndexFault& fault = host_fault;
  if (__atomic_exchange_n(&fault.is_set, 1, __ATOMIC_RELAXED)) return;
#endif
  fault.line = where.line;
  fault.index_count = count < 32 ? count : 32;
  fault.ndim = ndim < 32 ? ndim : 32;
  for (int axis = 0; axis < fault.index_count; ++axis) fault.index[axis] = index[axis];
  for (int axis = 0; axis < fault.ndim; ++axis) fault.shape[axis] = shape[axis];
  unsigned length = 0;
  for (const char* at = where.file; *at; ++at) {
    if (length < sizeof fault.file - 1) fault.file[length++] = *at;
    if (*at == '/') length = 0;
  }
  fault.file[length] = 0;
}

static __host__ __device__ inline bool check_index(SourceLine where, const int64_t* index, int count,
                                                   const int64_t* shape, int ndim) {
  bool fits = count == ndim;
  for (int axis = 0; fits && axis < count; ++axis) fits = index[axis] >= 0 && index[axis] < shape[axis];
  if (!fits) record_fault(where, index, count, shape, ndim);
  return fits;
}

// What an index out of range refers to. It has room for a vector access through &x[i].
template <class T>
static __host__ __device__ T& spare_element() {
  alignas(128) static unsigned char bytes[sizeof(T) + 128];
  return *reinterpret_cast<T*>(bytes);
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
