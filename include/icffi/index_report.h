// Under ICFFI_DEBUG: waits for each call, and fails it if an index was out of range.
#pragma once

#include <mutex>

#include "index_fault.h"
#include "invoke.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

// One file's record on the device.
struct FaultSource {
  cudaError_t (*take)(IndexFault& first, cudaStream_t stream);
  FaultSource* next;
};

inline FaultSource* fault_sources = nullptr;

// A stream that is being captured cannot be waited for, and has run nothing.
inline bool can_wait_for(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  return !cudaStreamIsCapturing(stream, &capture) && capture == cudaStreamCaptureStatusNone;
}

// Clears every record, and keeps one that was set.
inline cudaError_t take_faults(IndexFault& first, cudaStream_t stream) {
  first = host_fault;
  host_fault.is_set = 0;
#ifdef ICFFI_TARGET_CUDA
  RelaxedCapture relaxed;
  if (!stream) stream = cudaStreamLegacy;
#endif
  if (!fault_sources || !can_wait_for(stream)) return cudaSuccess;
  for (FaultSource* source = fault_sources; source; source = source->next) {
    if (cudaError_t status = source->take(first, stream)) return status;
  }
  return cudaSuccess;
}

inline void explain_axes(const int64_t* values, int count) {
  explain("(");
  for (int axis = 0; axis < count; ++axis) explain("%s%lld", axis ? ", " : "", (long long)values[axis]);
  explain(count == 1 ? ",)" : ")");
}

inline cudaError_t report_faults(cudaStream_t stream, const char* when, const char* kernel) {
  IndexFault fault;
  cudaError_t status = take_faults(fault, stream);
  if (!fault.is_set) return status;
  begin_failure(cudaErrorInvalidValue, "index");
  explain("%s:%d: index ", fault.file, fault.line);
  explain_axes(fault.index, fault.index_count);
  explain(" is out of range for shape ");
  explain_axes(fault.shape, fault.ndim);
  explain(", %s %s", when, kernel);
  return cudaErrorInvalidValue;
}

inline cudaError_t call_and_check(const Entry& entry, void* const* arguments) {
  if (!entry.name) return entry.thunk(entry.wrapper, arguments);  // icffilib_destroy has no stream
  // Threads share the records, so their calls take turns, and each gets only its own fault.
  static std::recursive_mutex turn;
  std::lock_guard lock(turn);
  cudaStream_t stream = static_cast<LaunchParams*>(arguments[0])->stream;
  const char* earlier = "in a graph replay or other work that ran before this call of";
  if (cudaError_t status = report_faults(stream, earlier, entry.name)) return status;
  cudaError_t status = entry.thunk(entry.wrapper, arguments);
  cudaError_t fault = report_faults(stream, "in", entry.name);
  return fault ? fault : status;
}

namespace {

#ifdef ICFFI_HAS_DEVICE_CODE_
cudaError_t take_device_fault(IndexFault& first, cudaStream_t stream) {
  IndexFault fault;
  void* address;
  ICFFI_TRY(cudaGetSymbolAddress(&address, device_fault));
  ICFFI_TRY(cudaMemcpyAsync(&fault, address, sizeof fault, cudaMemcpyDeviceToHost, stream));
  if (cudaError_t status = cudaStreamSynchronize(stream)) return status;
  if (!fault.is_set) return cudaSuccess;
  if (!first.is_set) first = fault;
  ICFFI_TRY(cudaMemsetAsync(address, 0, sizeof fault, stream));
  return cudaStreamSynchronize(stream);
}

FaultSource this_fault_source{&take_device_fault, std::exchange(fault_sources, &this_fault_source)};
#endif

[[maybe_unused]] const bool checks_calls = (checked_call = &call_and_check);

}  // namespace
}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
