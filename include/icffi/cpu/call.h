// The state of one wrapper call: its stream, its last error and the words that explain it.
#pragma once

#include <cuda_runtime.h>
#include <stdarg.h>
#include <stdio.h>

// A call on this stream is being recorded: its work is checked but does not run.
#define ICFFI_CPU_CAPTURING_STREAM (reinterpret_cast<cudaStream_t>(-1))

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

struct Call {
  cudaStream_t stream = nullptr;
  bool open = false;     // between begin_call and end_call
  bool fatal = false;    // the last error is one that a wrapper cannot clear on a GPU either
  bool drained = false;  // the wrapper has waited for its stream and added no work since
  cudaError_t last_error = cudaSuccess;
  char explanation[768] = {};
};
inline constinit thread_local Call call;

inline void begin_call(cudaStream_t stream) {
  call.stream = stream;
  call.open = true;
  call.drained = false;
  call.explanation[0] = '\0';
}

// Why the call failed, or null. The text lasts until this thread's next call.
inline const char* end_call() {
  call.stream = nullptr;
  call.open = call.fatal = false;
  call.last_error = cudaSuccess;
  return call.explanation[0] ? call.explanation : nullptr;
}

// Later failures tend to follow from the first, so that one is kept until the wrapper collects it.
[[gnu::cold, gnu::format(printf, 2, 3)]] inline cudaError_t fail(cudaError_t code, const char* format, ...) {
  if (call.last_error != cudaSuccess && call.explanation[0]) return code;
  va_list values;
  va_start(values, format);
  vsnprintf(call.explanation, sizeof call.explanation, format, values);
  va_end(values);
  return call.last_error = code;
}

inline cudaError_t take_last_error() {
  const cudaError_t code = call.last_error;
  call.fatal &= call.open;
  if (!call.fatal) call.last_error = cudaSuccess;
  return code;
}

inline bool is_default(cudaStream_t stream) { return stream == nullptr || stream == cudaStreamLegacy; }

// Other streams that the wrapper uses have joined the capture.
inline bool is_capturing() { return call.stream == ICFFI_CPU_CAPTURING_STREAM; }

// Work runs at once here, so a wrong stream would go unnoticed until it raced on a GPU.
inline cudaError_t enqueue(const char* work, cudaStream_t stream) {
  call.drained = false;
  const bool misplaced = (is_default(stream) && !is_default(call.stream)) ||
                         (stream == cudaStreamPerThread && call.stream != stream && !is_default(call.stream));
  if (!misplaced) return cudaSuccess;
  call.fatal = true;
  return fail(cudaErrorInvalidResourceHandle,
              "%s was put on the default stream while p.stream is another one, so on a GPU it would race; "
              "put it on p.stream",
              work);
}

}  // namespace icffi::cpu
#pragma GCC visibility pop
