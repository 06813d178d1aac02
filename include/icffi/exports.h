// Defines the functions of interface.h, unless icffi's builder links them from runtime.cpp.
#pragma once

#include "kernel.h"
#include "layout.h"

#if !defined(ICFFI_LINKS_RUNTIME) && (!defined(__CUDA_ARCH__) || defined(ICFFI_TARGET_CPU))

#include <dlfcn.h>

#include "description.h"
#include "interface.h"
#include "invoke.h"
#include "scratch.h"

#ifdef ICFFI_WRAPS_RUNTIME
#include "wrapped_launches.h"
#endif

namespace icffi {
namespace detail ICFFI_LOCAL {

// A macro cannot take the address of a function that it has not finished declaring, so look each one up.
ICFFI_COLD inline const Entry* resolve_entries() {
  Dl_info self;
  void* library = dladdr(&newest_entry, &self) ? dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  for (Entry* entry = newest_entry; entry; entry = entry->next) {
    char symbol[1024];
    snprintf(symbol, sizeof symbol, "icffi_%s", entry->name);
    if (entry->thunk && entry->is_exported) entry->wrapper = dlsym(library, symbol);
  }
  return newest_entry;
}

ICFFI_COLD inline const Entry* entries() {
  static const Entry* const resolved = resolve_entries();
  return resolved;
}

// "name@2" is the third entry of that name in the description. A plain name is a wrapper's, or else that of
// the only bare kernel or variable that has it.
ICFFI_COLD inline const Entry* find_entry(const char* name) {
  const char* at = name ? strchr(name, '@') : nullptr;
  size_t length = !name ? 0 : at ? at - name : strlen(name);
  int to_skip = at ? atoi(at + 1) : -1, others = 0;
  const Entry* other = nullptr;
  for (const Entry* entry = entries(); name && entry; entry = entry->next) {
    if (strncmp(entry->name, name, length) || entry->name[length] || (entry->thunk && !entry->wrapper))
      continue;
    if (at ? !to_skip-- : !strcmp(entry->kind, "kernel")) return entry;
    if (!at && entry->inspect) other = others++ ? nullptr : entry;
  }
  return other;
}

ICFFI_COLD inline const Entry* find_kernel(const char* name) {
  const Entry* entry = find_entry(name);
  return entry && entry->wrapper ? entry : nullptr;
}

struct KernelList {
  const Entry** items;
  size_t count;
};

// A declaration has an entry too, so a name counts only the first time.
ICFFI_COLD inline KernelList list_kernels() {
  size_t most = 1;
  for (const Entry* entry = entries(); entry; entry = entry->next) ++most;
  KernelList list{static_cast<const Entry**>(malloc(most * sizeof(Entry*))), 0};
  for (const Entry* entry = entries(); entry && list.items; entry = entry->next) {
    size_t at = 0;
    while (at < list.count && strcmp(list.items[at]->name, entry->name)) ++at;
    if (entry->wrapper && at == list.count) list.items[list.count++] = entry;
  }
  return list;
}

ICFFI_COLD inline const KernelList& kernels() {
  static const KernelList list = list_kernels();
  return list;
}

ICFFI_COLD inline size_t copy_out(const char* from, char* text, size_t capacity) {
  TextOut out(text, capacity);
  out.put(from);
  return out.finish();
}

ICFFI_COLD inline cudaError_t run_checked(const char* name, int device, size_t count, void* const* arguments,
                                          const size_t* sizes) {
  auto refused = [] { begin_failure(cudaErrorInvalidValue, "refused"); };
  const Entry* entry = find_kernel(name);
  if (!entry) {
    refused();
    explain("no kernel is named '%s'", name ? name : "");
    return failure.status;
  }
  if (count != entry->argument_count || !arguments || !sizes) {
    refused();
    explain("%s(%s) takes %zu arguments with their sizes, not %zu", name, entry->text, entry->argument_count,
            arguments && sizes ? count : 0);
    return failure.status;
  }
  for (size_t i = 0; i < count; ++i) {
    const Type& type = *entry->types[i];
    if (sizes[i] != type.size || !arguments[i] || reinterpret_cast<uintptr_t>(arguments[i]) % type.align) {
      refused();
      explain("argument %zu of %s(%s) must be %zu bytes aligned to %zu, but is %zu bytes at %p", i, name,
              entry->text, type.size, type.align, sizes[i], arguments[i]);
      return failure.status;
    }
  }
  return invoke(*entry, device, arguments);
}

// Runs a function as it would a wrapper: on that device, and with the same care for errors and exceptions.
ICFFI_COLD inline cudaError_t invoke_on(int device, decltype(Entry::thunk) thunk, void* wrapper,
                                        void* argument) {
  Entry entry{};
  entry.thunk = thunk;
  entry.wrapper = wrapper;
  LaunchParams p{};
  void* arguments[] = {&p, argument};
  return invoke(entry, device, arguments);
}

ICFFI_COLD inline cudaError_t run_destroy(void* destroy, void* const* arguments) {
#ifdef ICFFI_TARGET_CUDA
  RelaxedCapture relaxed;  // Garbage collection may run it during any capture.
#endif
  if (destroy) reinterpret_cast<void (*)(void*)>(destroy)(arguments[1]);
  return cudaSuccess;
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi

ICFFI_EXPORT_ uint32_t icffilib_abi_version() { return ICFFI_ABI_VERSION; }

ICFFI_EXPORT_ size_t icffilib_describe(char* text, size_t capacity) {
  icffi::detail::JsonOut json(text, capacity);
  write_description(json, icffi::detail::entries());
  return json.finish();
}

ICFFI_EXPORT_ size_t icffilib_kernel_count() { return icffi::detail::kernels().count; }

ICFFI_EXPORT_ size_t icffilib_kernel_name(size_t index, char* text, size_t capacity) {
  const icffi::detail::KernelList& list = icffi::detail::kernels();
  return icffi::detail::copy_out(index < list.count ? list.items[index]->name : "", text, capacity);
}

ICFFI_EXPORT_ int icffilib_run(const char* name, int device, size_t count, void* const* arguments,
                               const size_t* sizes) {
  return icffi::detail::run_checked(name, device, count, arguments, sizes);
}

ICFFI_EXPORT_ const void* icffilib_find(const char* name) { return icffi::detail::find_kernel(name); }

ICFFI_EXPORT_ int icffilib_call(const void* kernel, int device, void* const* arguments) {
  return invoke(*static_cast<const icffi::detail::Entry*>(kernel), device, arguments);
}

ICFFI_EXPORT_ int icffilib_call_with(const void* kernel, int device, void* const* arguments,
                                     IcffiAllocator* allocator) {
  IcffiAllocator* outer = std::exchange(icffi::detail::callers_allocator, allocator);
  int status = invoke(*static_cast<const icffi::detail::Entry*>(kernel), device, arguments);
  icffi::detail::callers_allocator = outer;
  return status;
}

ICFFI_EXPORT_ int icffilib_destroy(int device, void* pointer, void (*destroy)(void*)) {
  return icffi::detail::invoke_on(device, &icffi::detail::run_destroy, reinterpret_cast<void*>(destroy),
                                  pointer);
}

ICFFI_EXPORT_ int icffilib_inspect(const char* name, int device, int64_t* values) {
  const icffi::detail::Entry* entry = icffi::detail::find_entry(name);
  if (!entry || !entry->inspect) return icffi::detail::refuse("no bare kernel or variable has that name");
  return icffi::detail::invoke_on(device, entry->inspect, entry->wrapper, values);
}

ICFFI_EXPORT_ size_t icffilib_last_error(char* text, size_t capacity) {
  const icffi::detail::Failure& failure = icffi::detail::failure;
  return icffi::detail::copy_out(failure.status ? failure.text : "", text, capacity);
}

ICFFI_EXPORT_ size_t icffilib_last_error_name(char* text, size_t capacity) {
  const icffi::detail::Failure& failure = icffi::detail::failure;
  const char* name = !failure.status ? "" : failure.kind ? failure.kind : cudaGetErrorName(failure.status);
  return icffi::detail::copy_out(name, text, capacity);
}

#endif
