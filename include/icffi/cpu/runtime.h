// The runtime calls that wrappers make. Any other one fails the build, at the link.
#pragma once

#include "icffi/cpu/atomics.h"
#include "icffi/cpu/grid.h"

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

struct ErrorText {
  cudaError_t code;
  const char *name, *meaning;
};

#define ICFFI_ERROR(code, meaning) {code, #code, meaning}
inline constexpr ErrorText error_texts[] = {
    ICFFI_ERROR(cudaSuccess, "no error"),
    ICFFI_ERROR(cudaErrorInvalidValue, "invalid argument"),
    ICFFI_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    ICFFI_ERROR(cudaErrorInitializationError, "initialization error"),
    ICFFI_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    ICFFI_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    ICFFI_ERROR(cudaErrorInvalidDevicePointer, "invalid device pointer"),
    ICFFI_ERROR(cudaErrorMissingConfiguration, "kernel call is not configured"),
    ICFFI_ERROR(cudaErrorNoDevice, "no device"),
    ICFFI_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    ICFFI_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ICFFI_ERROR(cudaErrorNotReady, "device not ready"),
    ICFFI_ERROR(cudaErrorIllegalAddress, "illegal memory access"),
    ICFFI_ERROR(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    ICFFI_ERROR(cudaErrorAssert, "device-side assert triggered"),
    ICFFI_ERROR(cudaErrorIllegalInstruction, "illegal instruction"),
    ICFFI_ERROR(cudaErrorMisalignedAddress, "misaligned address"),
    ICFFI_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    ICFFI_ERROR(cudaErrorNotPermitted, "operation not permitted"),
    ICFFI_ERROR(cudaErrorNotSupported, "operation not supported"),
    ICFFI_ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    ICFFI_ERROR(cudaErrorUnknown, "unknown error"),
};
#undef ICFFI_ERROR

inline ErrorText error_text(cudaError_t code) {
  for (const ErrorText& each : error_texts)
    if (each.code == code) return each;
  return {code, "unrecognized error code", "unrecognized error code"};
}

// Runs `work` if the stream and the pointers are right.
template <class Work>
cudaError_t transfer(const char* name, cudaStream_t stream, const void* to, const void* from, size_t bytes,
                     Work work) {
  if (const cudaError_t status = enqueue(name, stream)) return status;
  if (bytes == 0) return cudaSuccess;
  if (!to || !from) return fail(cudaErrorInvalidValue, "%s was given a null pointer", name);
  if (!is_capturing()) work();
  return cudaSuccess;
}

inline cudaError_t copy(const char* name, void* to, const void* from, size_t bytes, cudaStream_t stream) {
  return transfer(name, stream, to, from, bytes, [&] { memmove(to, from, bytes); });
}

// A blocking copy uses the default stream, which is safe once the wrapper has waited for its own.
inline cudaError_t blocking_copy(const char* name, void* to, const void* from, size_t bytes) {
  const bool drained = call.drained;
  const cudaError_t status = copy(name, to, from, bytes, drained ? call.stream : nullptr);
  call.drained = drained;
  return status;
}

// Null, which a copy refuses, if the bytes do not lie within the variable.
template <class T>
char* inside(const T& symbol, size_t offset, size_t bytes) {
  if (offset <= sizeof symbol && bytes <= sizeof symbol - offset) return (char*)&symbol + offset;
  fail(cudaErrorInvalidValue, "%zu bytes at offset %zu do not fit a variable of %zu", bytes, offset,
       sizeof symbol);
  return nullptr;
}

inline cudaError_t check_device(int device) {
  return device == 0 ? cudaSuccess : fail(cudaErrorInvalidDevice, "the cpu target has no device %d", device);
}

// Those of the oldest GPU that icffi supports, but for the shared memory of a newer one. Negative if unknown.
inline int attribute(cudaDeviceAttr which) {
  switch (which) {
      // clang-format off
    case cudaDevAttrMultiProcessorCount: return core_count();
    case cudaDevAttrWarpSize: return warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return max_threads;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2 * max_threads;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxBlockDimX: return max_block.x;
    case cudaDevAttrMaxBlockDimY: return max_block.y;
    case cudaDevAttrMaxBlockDimZ: return max_block.z;
    case cudaDevAttrMaxGridDimX: return max_grid.x;
    case cudaDevAttrMaxGridDimY: return max_grid.y;
    case cudaDevAttrMaxGridDimZ: return max_grid.z;
    case cudaDevAttrMaxSharedMemoryPerBlock: return default_shared_limit;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return opt_in_shared_limit;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return opt_in_shared_limit + 1024;
    case cudaDevAttrTotalConstantMemory: case cudaDevAttrMaxRegistersPerBlock: return 65536;
    case cudaDevAttrL2CacheSize: return 40 << 20;
    case cudaDevAttrClockRate: return 1'000'000;
    case cudaDevAttrComputeCapabilityMajor: return 8;
    case cudaDevAttrMemoryPoolsSupported: case cudaDevAttrUnifiedAddressing: return 1;
    case cudaDevAttrComputeCapabilityMinor: case cudaDevAttrCooperativeLaunch: case cudaDevAttrClusterLaunch: return 0;
    default: return -1;
      // clang-format on
  }
}

template <class Handle>
cudaError_t create(Handle* handle) {
  static constinit uintptr_t made = 0;
  *handle = reinterpret_cast<Handle>(__atomic_add_fetch(&made, 16, __ATOMIC_RELAXED));
  return cudaSuccess;
}

}  // namespace icffi::cpu

extern "C" {

inline cudaError_t cudaGetLastError() { return icffi::cpu::take_last_error(); }
inline cudaError_t cudaPeekAtLastError() { return icffi::cpu::call.last_error; }
inline const char* cudaGetErrorName(cudaError_t code) { return icffi::cpu::error_text(code).name; }
inline const char* cudaGetErrorString(cudaError_t code) { return icffi::cpu::error_text(code).meaning; }

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaSetDevice(int device) { return icffi::cpu::check_device(device); }
inline cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  if ((*value = icffi::cpu::attribute(which)) >= 0) return icffi::cpu::check_device(device);
  return icffi::cpu::fail(cudaErrorNotSupported, "the cpu target has no device attribute %d", which);
}

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  using namespace icffi::cpu;
  cudaDeviceProp& p = *properties = {.name = "cpu"};
  p.major = attribute(cudaDevAttrComputeCapabilityMajor);
  p.multiProcessorCount = core_count();
  p.warpSize = warpSize;
  p.maxThreadsPerBlock = max_threads;
  p.maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  p.maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  memcpy(p.maxThreadsDim, &max_block, sizeof max_block);
  memcpy(p.maxGridSize, &max_grid, sizeof max_grid);
  p.sharedMemPerBlock = default_shared_limit;
  p.sharedMemPerBlockOptin = opt_in_shared_limit;
  p.sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  p.totalConstMem = p.regsPerBlock = attribute(cudaDevAttrTotalConstantMemory);
  p.l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  p.memoryPoolsSupported = p.unifiedAddressing = 1;
  return check_device(device);
}

inline cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (posix_memalign(memory, 256, bytes))
    return icffi::cpu::fail(cudaErrorMemoryAllocation, "could not allocate %zu bytes", bytes);
  memset(*memory, icffi::cpu::garbage, bytes);
  return cudaSuccess;
}
inline cudaError_t cudaFree(void* memory) { return free(memory), cudaSuccess; }
inline cudaError_t cudaMallocManaged(void** memory, size_t bytes, unsigned) {
  return cudaMalloc(memory, bytes);
}
inline cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) { return cudaMalloc(memory, bytes); }
inline cudaError_t cudaMallocHost(void** memory, size_t bytes) { return cudaMalloc(memory, bytes); }
inline cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

// A wrong stream fails the call through the last error. The memory is still handed out and taken back, since
// a wrapper that ignores the status must not crash or leak.
inline cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  icffi::cpu::enqueue(__func__, stream);
  return cudaMalloc(memory, bytes);
}
inline cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  free(memory);
  return icffi::cpu::enqueue(__func__, stream);
}

inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return icffi::cpu::transfer("cudaMemset", stream, to, to, bytes, [&] { memset(to, value, bytes); });
}
inline cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t stream) {
  return icffi::cpu::copy(__func__, to, from, bytes, stream);
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return icffi::cpu::blocking_copy(__func__, to, from, bytes);
}
inline cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                     size_t width, size_t height, cudaMemcpyKind, cudaStream_t stream) {
  if (width > to_pitch || width > from_pitch)
    return icffi::cpu::fail(cudaErrorInvalidPitchValue, "%s was given a pitch below the width", __func__);
  return icffi::cpu::transfer(__func__, stream, to, from, width * height, [&] {
    for (size_t row = 0; row < height; ++row)
      memmove((char*)to + row * to_pitch, (const char*)from + row * from_pitch, width);
  });
}

// A GPU reports a kernel's fault when the host waits for it.
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (icffi::cpu::is_capturing())
    return icffi::cpu::fail(cudaErrorStreamCaptureUnsupported, "a wrapper cannot wait while it is recorded");
  icffi::cpu::call.drained |= stream == icffi::cpu::call.stream;
  return icffi::cpu::call.fatal ? cudaPeekAtLastError() : cudaSuccess;
}
inline cudaError_t cudaDeviceSynchronize() { return cudaStreamSynchronize(icffi::cpu::call.stream); }
inline cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = icffi::cpu::is_capturing() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return icffi::cpu::create(stream); }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return icffi::cpu::create(stream);
}
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
inline cudaError_t cudaEventCreate(cudaEvent_t* event) { return icffi::cpu::create(event); }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return icffi::cpu::create(event);
}
inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

inline cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }
inline cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute which, int value) {
  using namespace icffi::cpu;
  if (which == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;
  if (which != cudaFuncAttributeMaxDynamicSharedMemorySize)
    return fail(cudaErrorNotSupported, "the cpu target has no function attribute %d", which);
  if (size_t(value) > opt_in_shared_limit)
    return fail(cudaErrorInvalidValue, "%d bytes of shared memory are past the limit of %zu", value,
                opt_in_shared_limit);
  update(&opted_in_shared, [&](size_t most) { return most > size_t(value) ? most : value; });
  return cudaSuccess;
}

inline cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*,
                                                                          int threads, size_t shared_bytes,
                                                                          unsigned) {
  using namespace icffi::cpu;
  *blocks = threads > 0 && unsigned(threads) <= max_threads && shared_bytes <= opt_in_shared_limit;
  return cudaSuccess;
}

}  // extern "C"

// The overloads that NVIDIA's header has only under nvcc.
template <class... P>
cudaError_t cudaFuncSetAttribute(void (*kernel)(P...), cudaFuncAttribute which, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), which, value);
}

// NVIDIA's versions of these pass on the address alone, and ours need the variable's size.
#define cudaMemcpyToSymbol icffi_memcpy_to_symbol
#define cudaMemcpyToSymbolAsync icffi_memcpy_to_symbol_async
#define cudaMemcpyFromSymbol icffi_memcpy_from_symbol
#define cudaMemcpyFromSymbolAsync icffi_memcpy_from_symbol_async
#define cudaGetSymbolAddress icffi_get_symbol_address
#define cudaGetSymbolSize icffi_get_symbol_size

cudaError_t cudaMemcpyToSymbol(auto& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind = {}) {
  return icffi::cpu::blocking_copy("cudaMemcpyToSymbol", icffi::cpu::inside(symbol, offset, bytes), from,
                                   bytes);
}
cudaError_t cudaMemcpyFromSymbol(void* to, auto& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind = {}) {
  return icffi::cpu::blocking_copy("cudaMemcpyFromSymbol", to, icffi::cpu::inside(symbol, offset, bytes),
                                   bytes);
}
cudaError_t cudaMemcpyToSymbolAsync(auto& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind = {}, cudaStream_t stream = nullptr) {
  return icffi::cpu::copy("cudaMemcpyToSymbolAsync", icffi::cpu::inside(symbol, offset, bytes), from, bytes,
                          stream);
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, auto& symbol, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind = {}, cudaStream_t stream = nullptr) {
  return icffi::cpu::copy("cudaMemcpyFromSymbolAsync", to, icffi::cpu::inside(symbol, offset, bytes), bytes,
                          stream);
}
cudaError_t cudaGetSymbolAddress(void** address, auto& symbol) {
  return *address = (void*)&symbol, cudaSuccess;
}
cudaError_t cudaGetSymbolSize(size_t* bytes, auto& symbol) { return *bytes = sizeof symbol, cudaSuccess; }

#pragma GCC visibility pop
