// The few driver functions that the launch path calls directly. The runtime's wrappers around them cost
// time, and cuda.h would add to every build.
#pragma once

#include <dlfcn.h>

#include "platform.h"

struct CUctx_st;

namespace icffi {
namespace detail ICFFI_LOCAL {

using Context = CUctx_st*;

// CUDA_KERNEL_NODE_PARAMS_v2
struct NodeParams {
  cudaFunction_t function;
  unsigned grid[3], block[3], shared_bytes;
  void** arguments;
  void* unused[3];
};

// Each returns 0 for success.
struct Driver {
  int (*cuCtxGetCurrent)(Context*);
  int (*cuCtxSetCurrent)(Context);
  int (*cuCtxGetId)(Context, unsigned long long*);
  int (*cuStreamIsCapturing)(cudaStream_t, cudaStreamCaptureStatus*);
  int (*cuStreamGetId)(cudaStream_t, unsigned long long*);
  int (*cuStreamGetCtx)(cudaStream_t, Context*);
  int (*cuGraphAddKernelNode_v2)(cudaGraphNode_t*, cudaGraph_t, void*, size_t, const NodeParams*);
  int (*cuGraphExecKernelNodeSetParams_v2)(cudaGraphExec_t, cudaGraphNode_t, const NodeParams*);
  int (*cuGraphLaunch)(cudaGraphExec_t, cudaStream_t);
  bool is_present;
};

ICFFI_COLD inline Driver open_driver() {
  Driver driver{};
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
#define ICFFI_FIND_(name) (driver.name = reinterpret_cast<decltype(driver.name)>(dlsym(library, #name)))
  driver.is_present = library && ICFFI_FIND_(cuCtxGetCurrent) && ICFFI_FIND_(cuCtxSetCurrent) &&
                      ICFFI_FIND_(cuCtxGetId) && ICFFI_FIND_(cuStreamIsCapturing) &&
                      ICFFI_FIND_(cuStreamGetId) && ICFFI_FIND_(cuStreamGetCtx) &&
                      ICFFI_FIND_(cuGraphAddKernelNode_v2) &&
                      ICFFI_FIND_(cuGraphExecKernelNodeSetParams_v2) && ICFFI_FIND_(cuGraphLaunch);
#undef ICFFI_FIND_
  return driver;
}

inline const Driver& driver() {
  static const Driver opened = open_driver();
  return opened;
}

inline Context current_context() {
  Context context = nullptr;
  if (driver().is_present) driver().cuCtxGetCurrent(&context);
  return context;
}

// Making or querying CUDA objects otherwise breaks a global-mode capture in any thread, torch's included.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
