// Orders the runtime's work on the default stream, other than launches, with the caller's stream. icffi's
// builder links this file, with --wrap for each function here, into a library that calls one of them.
#include "default_stream.h"

#define ICFFI_LIST_(...) __VA_ARGS__

// `text` is the name as written, before a build with per-thread default streams renames it.
#define ICFFI_ORDERED_(text, name, stream, is_recordable, parameters, call)        \
  ICFFI_WRAP_(name, ICFFI_LIST_ parameters) {                                      \
    return icffi::detail::in_callers_order(text, stream, is_recordable,            \
                                           [&](cudaStream_t on) { return call; }); \
  }

// One of `parameters` is named `stream`, and is `on` among `arguments`.
#define ICFFI_ASYNC_(name, is_recordable, parameters, arguments) \
  ICFFI_ORDERED_(#name, name, stream, is_recordable, parameters, ICFFI_REAL_(name) arguments)

// A blocking call that moves to a captured stream becomes its asynchronous twin.
#define ICFFI_BOTH_(name, is_recordable, parameters, arguments)                           \
  ICFFI_ASYNC_(name##Async, is_recordable, (ICFFI_LIST_ parameters, cudaStream_t stream), \
               (ICFFI_LIST_ arguments, on))                                               \
  ICFFI_ORDERED_(#name, name, nullptr, is_recordable, parameters,                         \
                 on ? ICFFI_REAL_(name##Async)(ICFFI_LIST_ arguments, on) : ICFFI_REAL_(name) arguments)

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
ICFFI_BOTH_(cudaMemcpyPeer, false, (void* to, int to_device, const void* from, int from_device, size_t bytes),
            (to, to_device, from, from_device, bytes))
ICFFI_ASYNC_(cudaLaunchCooperativeKernel, true,
             (const void* kernel, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream),
             (kernel, grid, block, values, shared, on))
ICFFI_ASYNC_(cudaMallocAsync, true, (void** to, size_t bytes, cudaStream_t stream), (to, bytes, on))
ICFFI_ASYNC_(cudaMallocFromPoolAsync, true, (void** to, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),
             (to, bytes, pool, on))
ICFFI_ASYNC_(cudaFreeAsync, true, (void* memory, cudaStream_t stream), (memory, on))
ICFFI_ASYNC_(cudaEventRecord, true, (cudaEvent_t event, cudaStream_t stream), (event, on))
ICFFI_ASYNC_(cudaStreamWaitEvent, true, (cudaStream_t stream, cudaEvent_t event, unsigned flags), (on, event, flags))
ICFFI_ASYNC_(cudaGraphLaunch, false, (cudaGraphExec_t graph, cudaStream_t stream), (graph, on))
ICFFI_ASYNC_(cudaLaunchHostFunc, false, (cudaStream_t stream, cudaHostFn_t function, void* data), (on, function, data))
// clang-format on
