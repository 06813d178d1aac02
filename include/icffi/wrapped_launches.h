// Sends <<<>>> and the runtime's launch functions through the graph cache, as icffi::launch does. icffi's
// builder links with --wrap for each function here. Without that builder this file is left out.
#pragma once

#include "default_stream.h"
#include "graph_cache.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

// `launch_plainly` also reports every failure, so errors are the runtime's own.
template <class Plain>
cudaError_t launch_wrapped(Request request, Plain launch_plainly) {
  return in_callers_order("a launch", request.stream, true, [&](cudaStream_t stream) {
    request.stream = stream ? stream : default_stream;
    return request.kernel && launch_cached(request) ? cudaSuccess : launch_plainly(stream);
  });
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi

ICFFI_WRAP_(cudaLaunchKernel, const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
            cudaStream_t stream) {
  return icffi::detail::launch_wrapped(
      icffi::detail::request_for(kernel, grid, block, shared, stream, arguments), [&](cudaStream_t on) {
        return ICFFI_REAL_(cudaLaunchKernel)(kernel, grid, block, arguments, shared, on);
      });
}

ICFFI_WRAP_(cudaLaunchKernelExC, const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
  if (!config) return ICFFI_REAL_(cudaLaunchKernelExC)(config, kernel, arguments);
  // A cached graph keeps the attributes that it was made with, so any attribute means a plain launch.
  auto request =
      icffi::detail::request_for(config->numAttrs ? nullptr : kernel, config->gridDim, config->blockDim,
                                 config->dynamicSmemBytes, config->stream, arguments);
  return icffi::detail::launch_wrapped(request, [&](cudaStream_t on) {
    cudaLaunchConfig_t placed = *config;
    placed.stream = on;
    return ICFFI_REAL_(cudaLaunchKernelExC)(&placed, kernel, arguments);
  });
}

// From CUDA 13, this is what <<<>>> calls.
#if CUDART_VERSION >= 13000
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define ICFFI_CHEVRONS_ __cudaLaunchKernel_ptsz
#else
#define ICFFI_CHEVRONS_ __cudaLaunchKernel
#endif
ICFFI_WRAP_(ICFFI_CHEVRONS_, cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
            cudaStream_t stream) {
  auto request = icffi::detail::request_for(kernel, grid, block, shared, stream, arguments);
  request.is_handle = true;
  return icffi::detail::launch_wrapped(request, [&](cudaStream_t on) {
    return ICFFI_REAL_(ICFFI_CHEVRONS_)(kernel, grid, block, arguments, shared, on);
  });
}
#undef ICFFI_CHEVRONS_
#endif

// CUTLASS sets the limit of dynamic shared memory before each launch. Updating a node checks that one.
ICFFI_WRAP_(cudaFuncSetAttribute, const void* kernel, cudaFuncAttribute attribute, int value) {
  cudaError_t status = ICFFI_REAL_(cudaFuncSetAttribute)(kernel, attribute, value);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
    __atomic_fetch_add(&icffi::detail::attribute_changes, 1, __ATOMIC_RELAXED);
  }
  return status;
}
