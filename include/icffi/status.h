// How a wrapper says why it failed: ICFFI_REQUIRE, ICFFI_TRY and the calling thread's last failure.
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>

#include "platform.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

struct Failure {
  cudaError_t status;      // what the text explains; a wrapper may go on to return something else
  cudaError_t no_scratch;  // set while a Scratch that got no memory is alive
  const char* kind;        // null for one of the runtime's own statuses
  size_t length;
  char text[2048];
};

inline thread_local Failure failure;
inline bool has_ever_failed;  // Until then a call skips the thread-local lookup.

inline bool may_have_failed() { return __atomic_load_n(&has_ever_failed, __ATOMIC_RELAXED); }

ICFFI_COLD __attribute__((format(printf, 1, 2))) inline void explain(const char* format, ...) {
  va_list values;
  va_start(values, format);
  size_t room = sizeof failure.text - failure.length;
  size_t wanted = vsnprintf(failure.text + failure.length, room, format, values);
  failure.length += wanted < room ? wanted : room - 1;
  va_end(values);
}

ICFFI_COLD inline void begin_failure(cudaError_t status, const char* kind) {
  __atomic_store_n(&has_ever_failed, true, __ATOMIC_RELAXED);
  failure.status = status;
  failure.kind = kind;
  failure.length = 0;
  failure.text[0] = 0;
}

template <class T>
void explain_part(const T& part) {
  if constexpr (std::is_convertible_v<T, const char*>) {
    explain("%s", static_cast<const char*>(part));
  } else if constexpr (requires { part.c_str(); }) {
    explain("%s", part.c_str());
  } else if constexpr (std::is_same_v<T, bool>) {
    explain("%s", part ? "true" : "false");
  } else if constexpr (std::is_same_v<T, char>) {
    explain("%c", part);
  } else if constexpr (std::is_unsigned_v<T>) {
    explain("%llu", static_cast<unsigned long long>(part));
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    explain("%lld", static_cast<long long>(part));
  } else if constexpr (std::is_pointer_v<T>) {
    explain("%p", static_cast<const void*>(part));
  } else if constexpr (requires { part.x + part.y + part.z; }) {
    explain("(%.15g, %.15g, %.15g)", double(part.x), double(part.y), double(part.z));
  } else {
    explain("%.7g", static_cast<double>(part));
  }
}

template <class... Part>
ICFFI_COLD cudaError_t refuse(const Part&... parts) {
  begin_failure(cudaErrorInvalidValue, "refused");
  (explain_part(parts), ...);
  return cudaErrorInvalidValue;
}

ICFFI_COLD inline cudaError_t pass_on(int code, bool from_runtime, const char* expression, const char* file,
                                      int line) {
  cudaError_t status = static_cast<cudaError_t>(code);
  // A failure inside icffi::launch or another wrapper keeps its own words.
  if (from_runtime && failure.status == status && failure.length) return status;
  begin_failure(status, from_runtime ? nullptr : "status");
  const char* slash = strrchr(file, '/');
  explain("%s returned %d at %s:%d", expression, code, slash ? slash + 1 : file, line);
  return status;
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi

// Refuses the call unless the condition holds. The parts, text and numbers, are joined into the message.
#define ICFFI_REQUIRE(condition, ...)                                                               \
  do {                                                                                              \
    if (!(condition)) {                                                                             \
      return ::icffi::detail::refuse(ICFFI_PARTS_OR_##__VA_OPT__(GIVEN_)(#condition, __VA_ARGS__)); \
    }                                                                                               \
  } while (0)
#define ICFFI_PARTS_OR_(condition, ...) "the arguments must satisfy " condition
#define ICFFI_PARTS_OR_GIVEN_(condition, ...) __VA_ARGS__

// Returns any nonzero status (CUDA's, cuBLAS's, ...) with its expression and line.
#define ICFFI_TRY(...)                                                                                   \
  do {                                                                                                   \
    if (auto icffi_status = (__VA_ARGS__); static_cast<int>(icffi_status) != 0) {                        \
      return ::icffi::detail::pass_on(static_cast<int>(icffi_status),                                    \
                                      std::is_same_v<decltype(icffi_status), cudaError_t>, #__VA_ARGS__, \
                                      __FILE__, __LINE__);                                               \
    }                                                                                                    \
  } while (0)
