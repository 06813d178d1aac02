// Starts a checked launch on an NVIDIA GPU: shared memory opt-in, launch attributes, and the choice of route.
#pragma once

#include "geometry.h"
#include "graph_cache.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

struct KernelLimits {
  const void* kernel;
  Context context;
  uint64_t dynamic_shared_bytes;
  bool can_wait;  // built for Hopper or later, so wait_for_previous() is not empty
};

ICFFI_COLD inline cudaError_t read_limits(const void* kernel, KernelLimits& limits) {
  int device, per_block;
  cudaFuncAttributes attributes;
  ICFFI_TRY(cudaFuncGetAttributes(&attributes, kernel));
  ICFFI_TRY(cudaGetDevice(&device));
  ICFFI_TRY(cudaDeviceGetAttribute(&per_block, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  // Always the most there is, so that threads that need different sizes cannot undo each other.
  int dynamic = per_block - int(attributes.sharedSizeBytes);
  ICFFI_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic));
  limits = {kernel, current_context(), uint64_t(dynamic), attributes.ptxVersion >= 90};
  return cudaSuccess;
}

inline cudaError_t limits_of(const void* kernel, KernelLimits& limits) {
  static thread_local KernelLimits recent[61];
  KernelLimits& kept = recent[reinterpret_cast<uintptr_t>(kernel) % 61];
  bool known = kept.kernel == kernel && kept.context == current_context();
  cudaError_t status = known ? cudaSuccess : read_limits(kernel, kept);
  limits = kept;
  return status;
}

// The runtime reports a block that is too large for the kernel only as an invalid argument.
ICFFI_COLD inline cudaError_t explain_launch(cudaError_t status, const LaunchConfig& config,
                                             const void* kernel) {
  cudaFuncAttributes attributes;
  if (cudaFuncGetAttributes(&attributes, kernel)) return status;
  uint64_t threads = config.block.x * config.block.y * config.block.z;
  ICFFI_REQUIRE(threads <= uint64_t(attributes.maxThreadsPerBlock), "block ", config.block, " has ", threads,
                " threads, but this kernel can have at most ", attributes.maxThreadsPerBlock,
                ", by its __launch_bounds__ or its ", attributes.numRegs, " registers a thread");
  return status;
}

ICFFI_COLD inline cudaError_t launch_plainly(const LaunchConfig& config, const void* kernel,
                                             void** arguments) {
  cudaLaunchAttribute attributes[3];
  cudaLaunchConfig_t plain{
      config.grid.narrow(), config.block.narrow(), config.shared_bytes, config.stream, attributes, 0};
  auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    attributes[plain.numAttrs].id = id;
    return attributes[plain.numAttrs++].val;
  };
  if (!config.cluster_size.is_unset()) {
    dim3 size = config.cluster_size.narrow();
    add(cudaLaunchAttributeClusterDimension).clusterDim = {size.x, size.y, size.z};
  }
  if (config.is_cooperative) add(cudaLaunchAttributeCooperative).cooperative = 1;
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (config.overlap == Overlap::in_graphs) ICFFI_TRY(cudaStreamIsCapturing(config.stream, &capture));
  if (config.overlap == Overlap::always || capture == cudaStreamCaptureStatusActive) {
    KernelLimits limits;
    ICFFI_TRY(limits_of(kernel, limits));
    if (limits.can_wait) {
      add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
    }
  }
  cudaError_t status = ICFFI_REAL_(cudaLaunchKernelExC)(&plain, kernel, arguments);
  return status ? explain_launch(status, config, kernel) : status;
}

__attribute__((noinline)) inline cudaError_t launch_on_gpu(const LaunchConfig& config, const void* kernel,
                                                           void** arguments, const size_t* sizes) {
  if (config.shared_bytes) {
    KernelLimits limits;
    if (cudaError_t status = limits_of(kernel, limits)) return status;
    ICFFI_REQUIRE(config.shared_bytes <= limits.dynamic_shared_bytes, "asked for ", config.shared_bytes,
                  " bytes of dynamic shared memory, but this kernel can have at most ",
                  limits.dynamic_shared_bytes, " on this device");
  }
  // A cached graph keeps the attributes that it was made with, so any attribute means a plain launch.
  if (config.cluster_size.is_unset() && !config.is_cooperative && config.overlap != Overlap::always) {
    Request request = request_for(kernel, config.grid.narrow(), config.block.narrow(), config.shared_bytes,
                                  config.stream, arguments);
    request.argument_sizes = sizes;
    if (launch_cached(request)) return cudaSuccess;
  }
  return launch_plainly(config, kernel, arguments);
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
