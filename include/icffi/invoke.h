// Calls one wrapper: on the right device, with nothing blamed on it that it did not do, and with no escape
// for a C++ exception.
#pragma once

#include <exception>

#include "kernel.h"
#include "status.h"

#ifdef ICFFI_TARGET_CUDA
#include "default_stream.h"
#endif

namespace icffi {
namespace detail ICFFI_LOCAL {

// Makes a device current, in its primary context, and puts back what was current before.
class DeviceScope {
 public:
#ifdef ICFFI_TARGET_CUDA
  Context entered;

  cudaError_t enter(int device) {
    static Context primary[64];
    entered = previous_ = current_context();
    Context* known = device >= 0 && device < 64 ? &primary[device] : nullptr;
    if (previous_ && (device < 0 || (known && previous_ == __atomic_load_n(known, __ATOMIC_RELAXED)))) {
      return cudaSuccess;
    }
    if (cudaError_t status = cudaSetDevice(device < 0 ? 0 : device)) return status;
    entered = current_context();
    if (known) __atomic_store_n(known, entered, __ATOMIC_RELAXED);
    switched_ = previous_ || device > 0;  // A thread with no context counts as being on device 0.
    return cudaSuccess;
  }
  ~DeviceScope() {
    if (switched_) driver().cuCtxSetCurrent(previous_);
  }

 private:
  Context previous_;
#else
  cudaError_t enter(int device) {
    if (device < 0) return cudaSuccess;
    if (cudaError_t status = cudaGetDevice(&previous_)) return status;
    switched_ = previous_ != device;
    return switched_ ? cudaSetDevice(device) : cudaSuccess;
  }
  ~DeviceScope() {
    if (switched_) (void)cudaSetDevice(previous_);
  }

 private:
  int previous_;
#endif
  bool switched_ = false;
};

// Set by any file that was built with ICFFI_DEBUG. The linker may keep another file's invoke, so no #ifdef.
inline cudaError_t (*checked_call)(const Entry& entry, void* const* arguments) = nullptr;

ICFFI_COLD inline cudaError_t caught(const char* what) {
  begin_failure(cudaErrorUnknown, "exception");
  explain("%s", what);
  return cudaErrorUnknown;
}

// Completes the thread's failure record for the status that the call ends with.
ICFFI_COLD inline cudaError_t conclude(cudaError_t status, const char* detail) {
  if (failure.status != status) begin_failure(status, nullptr);
  if (!failure.kind) explain("%s%s", failure.length ? ": " : "", cudaGetErrorString(status));
  if (detail) explain(": %s", detail);
  return status;
}

__attribute__((noinline)) inline cudaError_t invoke(const Entry& entry, int device,
                                                    void* const* arguments) noexcept {
  if (may_have_failed()) failure.status = cudaSuccess;
  DeviceScope scope;
  cudaError_t status = scope.enter(device);
  if (status) return conclude(status, nullptr);
  // An error left by a direct call, or by another user of a shared cudart, is not this call's.
  (void)cudaGetLastError();
#ifdef ICFFI_TARGET_CPU
  cpu::begin_call(static_cast<LaunchParams*>(arguments[0])->stream);
#elif defined(ICFFI_TARGET_CUDA)
  Caller& own = caller;
  Caller outer =
      std::exchange(own, {static_cast<LaunchParams*>(arguments[0])->stream, scope.entered, nullptr});
#endif
  try {
    status = checked_call ? checked_call(entry, arguments) : entry.thunk(entry.wrapper, arguments);
  } catch (const std::exception& error) {
    status = caught(error.what());
  } catch (...) {
    status = caught("an object that is no std::exception");
  }
  // A wrapper that ignores a failed <<<>>> must not pass for a success.
  cudaError_t ignored = cudaGetLastError();
  if (!status) status = ignored;
  const char* detail = nullptr;
#ifdef ICFFI_TARGET_CPU
  detail = cpu::end_call();
#elif defined(ICFFI_TARGET_CUDA)
  if (const char* function = std::exchange(own, outer).left_out) {
    status = refuse(function,
                    " on the default stream cannot be part of a captured graph or a pipeline: make "
                    "it an asynchronous call on p.stream");
  }
#endif
  if (status) return conclude(status, detail);
  if (may_have_failed()) failure.status = cudaSuccess;
  return cudaSuccess;
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
