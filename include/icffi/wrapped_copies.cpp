// Orders the runtime's copies and fills on the default stream with the caller's stream. icffi's builder links
// this file, with --wrap for each function here, into a library that calls one of them.
#include "default_stream.h"

#define ICFFI_LIST_(...) __VA_ARGS__

#define ICFFI_BLOCKING_(name, parameters, arguments)                                                   \
  ICFFI_WRAP_(name, ICFFI_LIST_ parameters) {                                                          \
    return icffi::detail::in_callers_order(#name, nullptr, false,                                      \
                                           [&](cudaStream_t) { return ICFFI_REAL_(name) arguments; }); \
  }

#define ICFFI_ASYNC_(name, is_recordable, parameters, arguments)                                \
  ICFFI_WRAP_(name, ICFFI_LIST_ parameters, cudaStream_t stream) {                              \
    return icffi::detail::in_callers_order(#name, stream, is_recordable, [&](cudaStream_t on) { \
      return ICFFI_REAL_(name)(ICFFI_LIST_ arguments, on);                                      \
    });                                                                                         \
  }

#define ICFFI_BOTH_(name, is_recordable, parameters, arguments) \
  ICFFI_BLOCKING_(name, parameters, arguments)                  \
  ICFFI_ASYNC_(name##Async, is_recordable, parameters, arguments)

// A graph would read or write host memory at each replay, long after the wrapper has returned.
#define ICFFI_ON_DEVICE_(kind) (kind == cudaMemcpyDeviceToDevice)

// clang-format off
ICFFI_BOTH_(cudaMemset, true, (void* to, int value, size_t bytes), (to, value, bytes))
ICFFI_BOTH_(cudaMemset2D, true, (void* to, size_t pitch, int value, size_t width, size_t height),
            (to, pitch, value, width, height))
ICFFI_BOTH_(cudaMemset3D, true, (cudaPitchedPtr to, int value, cudaExtent extent), (to, value, extent))
ICFFI_BOTH_(cudaMemcpy, ICFFI_ON_DEVICE_(kind), (void* to, const void* from, size_t bytes, cudaMemcpyKind kind),
            (to, from, bytes, kind))
ICFFI_BOTH_(cudaMemcpy2D, ICFFI_ON_DEVICE_(kind),
            (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
             cudaMemcpyKind kind),
            (to, to_pitch, from, from_pitch, width, height, kind))
ICFFI_BOTH_(cudaMemcpy3D, false, (const cudaMemcpy3DParms* copy), (copy))
ICFFI_BOTH_(cudaMemcpy2DToArray, ICFFI_ON_DEVICE_(kind),
            (cudaArray_t to, size_t x, size_t y, const void* from, size_t pitch, size_t width, size_t height,
             cudaMemcpyKind kind),
            (to, x, y, from, pitch, width, height, kind))
ICFFI_BOTH_(cudaMemcpy2DFromArray, ICFFI_ON_DEVICE_(kind),
            (void* to, size_t pitch, cudaArray_const_t from, size_t x, size_t y, size_t width, size_t height,
             cudaMemcpyKind kind),
            (to, pitch, from, x, y, width, height, kind))
ICFFI_BOTH_(cudaMemcpyToSymbol, ICFFI_ON_DEVICE_(kind),
            (const void* to, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind),
            (to, from, bytes, offset, kind))
ICFFI_BOTH_(cudaMemcpyFromSymbol, ICFFI_ON_DEVICE_(kind),
            (void* to, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind),
            (to, from, bytes, offset, kind))
ICFFI_ASYNC_(cudaLaunchCooperativeKernel, true,
             (const void* kernel, dim3 grid, dim3 block, void** values, size_t shared),
             (kernel, grid, block, values, shared))
// clang-format on
