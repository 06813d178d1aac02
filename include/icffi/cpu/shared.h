// Shared memory. Each core has its own, on the heap, where AddressSanitizer can watch its edges.
#pragma once

#include "icffi/cpu/block.h"

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

inline constexpr size_t default_shared_limit = 48 * 1024, opt_in_shared_limit = 227 * 1024;
inline constexpr int garbage = 0xFF;  // NaN in nearly every floating-point format

struct SharedMemory {
  void* data = nullptr;
  size_t bytes;
  SharedMemory* next = nullptr;
  bool claimed = false;

  explicit SharedMemory(size_t bytes) : bytes(bytes) {
    if (posix_memalign(&data, 1024, bytes)) data = nullptr;
  }
  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory() { free(data); }
};

// What the running launch uses. Which variables a kernel has is learnt as it reaches their declarations.
struct SharedInUse {
  SharedMemory* variables;
  size_t static_bytes, dynamic_bytes, limit;
};
inline constinit thread_local SharedInUse shared_in_use{};

// One address for all launches, since `extern __shared__` names are bound to it once.
inline void* dynamic_shared() {
  static thread_local SharedMemory memory(opt_in_shared_limit);
  return memory.data;
}

[[gnu::noinline]] inline void add_shared(SharedMemory& variable, Site site) {
  if (!variable.data) block->fault(cudaErrorMemoryAllocation, site, "no memory for a shared variable");
  SharedInUse& use = shared_in_use;
  variable.claimed = true;
  variable.next = std::exchange(use.variables, &variable);
  memset(variable.data, garbage, variable.bytes);
  use.static_bytes += variable.bytes;
  if (use.static_bytes <= default_shared_limit && use.static_bytes + use.dynamic_bytes <= use.limit) return;
  char text[200];
  snprintf(
      text, sizeof text,
      "%zu bytes of static and %zu of dynamic shared memory are past the limits of %zu static and %zu in all",
      use.static_bytes, use.dynamic_bytes, default_shared_limit, use.limit);
  block->fault(cudaErrorInvalidValue, site, text);
}

template <class Type>
constexpr size_t shared_size() {
  static_assert(sizeof(Type) <= default_shared_limit, "a static __shared__ variable holds 48 KiB at most");
  return sizeof(Type);
}

inline void claim(SharedMemory& variable, Site site = {}) {
  if (!variable.claimed) add_shared(variable, site);
}

// A variable declared outside any function has no statement to claim it, so it is filled for every block.
inline constinit thread_local SharedMemory* file_scope_shared = nullptr;

inline SharedMemory& at_file_scope(SharedMemory& variable) {
  variable.next = std::exchange(file_scope_shared, &variable);
  memset(variable.data, garbage, variable.bytes);
  return variable;
}

// False if there is no memory.
inline bool begin_shared(size_t dynamic_bytes, size_t limit) {
  shared_in_use = {nullptr, 0, dynamic_bytes, limit};
  if (!dynamic_shared()) return false;
  ASAN_POISON_MEMORY_REGION(dynamic_shared(), opt_in_shared_limit);
  ASAN_UNPOISON_MEMORY_REGION(dynamic_shared(), dynamic_bytes);
  return true;
}

inline void scramble_shared() {
  if (shared_in_use.dynamic_bytes) memset(dynamic_shared(), garbage, shared_in_use.dynamic_bytes);
  for (SharedMemory* each = shared_in_use.variables; each; each = each->next)
    memset(each->data, garbage, each->bytes);
  for (SharedMemory* each = file_scope_shared; each; each = each->next)
    memset(each->data, garbage, each->bytes);
}

inline void end_shared() {
  for (SharedMemory* each = shared_in_use.variables; each; each = each->next) each->claimed = false;
}

}  // namespace icffi::cpu
#pragma GCC visibility pop
