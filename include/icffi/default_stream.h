// Keeps work that a wrapper puts on the default stream in order with the stream that it was called on.
#pragma once

#include <utility>

#include "driver.h"
#include "status.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

struct Caller {
  cudaStream_t stream;  // null outside a call
  Context context;
  const char* left_out;  // a runtime function that the stream's capture could not record
};

inline thread_local Caller caller;

// A handle that means the same stream in every build.
inline cudaStream_t named_stream(cudaStream_t stream) {
  return stream ? stream : default_stream ? default_stream : cudaStreamLegacy;
}

// The legacy stream is ordered with both default streams already, and another device's is the wrapper's
// affair.
inline bool strays_from_caller(cudaStream_t stream) {
  if (stream && stream != cudaStreamLegacy && stream != cudaStreamPerThread) return false;
  cudaStream_t own = caller.stream;
  return own && own != cudaStreamLegacy && own != named_stream(stream) && current_context() == caller.context;
}

ICFFI_COLD inline cudaError_t follow(cudaStream_t later, cudaStream_t earlier) {
  RelaxedCapture relaxed;
  cudaEvent_t event;
  cudaError_t status = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  if (status) return status;
  cudaStream_t own = std::exchange(caller.stream, nullptr);  // The next two calls may be wrapped themselves.
  status = cudaEventRecord(event, earlier);
  if (!status) status = cudaStreamWaitEvent(later, event, 0);
  caller.stream = own;
  cudaEventDestroy(event);
  return status;
}

// `enqueue` takes a stream. The work stays on the default one, where the wrapper's calls of cuBLAS or
// cudaStreamSynchronize expect it. Only under capture, which that stream cannot join, does it move.
template <class Enqueue>
cudaError_t in_callers_order(const char* function, cudaStream_t stream, bool is_recordable, Enqueue enqueue) {
  if (!strays_from_caller(stream)) return enqueue(stream);
  cudaStreamCaptureStatus capture;
  if (cudaError_t status = cudaStreamIsCapturing(caller.stream, &capture)) return status;
  if (capture != cudaStreamCaptureStatusNone) {
    if (is_recordable) return enqueue(caller.stream);
    caller.left_out = function;
    return cudaErrorStreamCaptureUnsupported;
  }
  if (cudaError_t status = follow(named_stream(stream), caller.stream)) return status;
  if (cudaError_t status = enqueue(stream)) return status;
  return follow(caller.stream, named_stream(stream));
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
