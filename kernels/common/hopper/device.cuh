// What the current device offers to kernels that take a whole multiprocessor each.
#pragma once

#include "sync.cuh"

namespace ops::hopper {

constexpr int most_cluster_blocks = 8;

struct Device {
  bool is_hopper;                         // sm_90a code runs on nothing else
  int clusters[most_cluster_blocks + 1];  // how many of each size run at once

  int multiprocessors() const { return clusters[1]; }
};

static __global__ void probe_kernel() {}

// A failure leaves the work to the portable kernel, whose launch reports it.
static Device read_device(int index) {
  Device device{};
  int major = 0, minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index);
  if (major != 9 || minor != 0) return device;
  cudaDeviceGetAttribute(&device.clusters[1], cudaDevAttrMultiProcessorCount, index);
  cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  for (unsigned size = 2; size <= most_cluster_blocks; ++size) {
    cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {size, 1, 1};
    cudaLaunchConfig_t config{size, group_threads, shared_bytes, nullptr, &cluster, 1};
    cudaOccupancyMaxActiveClusters(&device.clusters[size], probe_kernel, &config);
  }
  device.is_hopper = device.multiprocessors() > 0;
  return device;
}

static const Device& current_device() {
  static thread_local Device devices[64];
  static thread_local uint64_t known;
  static const Device other{};
  int index = -1;
  cudaGetDevice(&index);
  if (index < 0 || index >= 64) return other;
  if (!(known >> index & 1)) devices[index] = read_device(index), known |= uint64_t{1} << index;
  return devices[index];
}

}  // namespace ops::hopper
