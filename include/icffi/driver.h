// The few driver functions that the launch path calls directly. The runtime's wrappers around them cost
// time, and cuda.h would add to every build.
#pragma once

#include <dlfcn.h>

#include "platform.h"

struct CUctx_st;

// For the linker's --wrap, which icffi's builder passes. Each name is expanded first, since a build with
// per-thread default streams renames the runtime's functions.
#ifdef ICFFI_WRAPS_RUNTIME
#define ICFFI_PREFIXED_(prefix, name) prefix##name
#define ICFFI_REAL_(name) ICFFI_PREFIXED_(__real_, name)
#define ICFFI_WRAP_(name, ...)                           \
  extern "C" cudaError_t ICFFI_REAL_(name)(__VA_ARGS__); \
  extern "C" ICFFI_LOCAL __attribute__((weak)) cudaError_t ICFFI_PREFIXED_(__wrap_, name)(__VA_ARGS__)
extern "C" cudaError_t ICFFI_REAL_(cudaLaunchKernelExC)(const cudaLaunchConfig_t*, const void*, void**);
#else
#define ICFFI_REAL_(name) name
#endif

namespace icffi {
namespace detail ICFFI_LOCAL {

using Context = CUctx_st*;

// What a null stream means in this build, as the driver names it.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
inline const cudaStream_t default_stream = cudaStreamPerThread;
#else
inline constexpr cudaStream_t default_stream = nullptr;
#endif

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
  int (*cuKernelGetFunction)(cudaFunction_t*, const void*);
  int (*cuFuncGetAttribute)(int*, int, cudaFunction_t);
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
                      ICFFI_FIND_(cuKernelGetFunction) && ICFFI_FIND_(cuFuncGetAttribute) &&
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
