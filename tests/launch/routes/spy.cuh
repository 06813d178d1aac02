// Counts a library's graph launches, and can make its updates of a graph fail.
#pragma once

#include <icffi.h>

#ifndef __CUDA_ARCH__
namespace spy {

icffi::detail::Driver real;
int64_t graph_launches;
bool fails_updates;

int launch(cudaGraphExec_t exec, cudaStream_t stream) {
  __atomic_add_fetch(&graph_launches, 1, __ATOMIC_RELAXED);
  return real.cuGraphLaunch(exec, stream);
}

int update(cudaGraphExec_t exec, cudaGraphNode_t node, const icffi::detail::NodeParams* params) {
  return fails_updates ? 1 : real.cuGraphExecKernelNodeSetParams_v2(exec, node, params);
}

}  // namespace spy
#endif

// Counts this library's graph launches from its first call on.
ICFFI_KERNEL(graph_launches)(icffi::LaunchParams, bool fail_updates, icffi::Result<int64_t> count) {
#ifndef __CUDA_ARCH__
  auto& driver = const_cast<icffi::detail::Driver&>(icffi::detail::driver());
  if (!spy::real.is_present) spy::real = driver;
  driver.cuGraphLaunch = spy::launch;
  driver.cuGraphExecKernelNodeSetParams_v2 = spy::update;
  spy::fails_updates = fail_updates;
  count = spy::graph_launches;
#endif
  return cudaSuccess;
}
