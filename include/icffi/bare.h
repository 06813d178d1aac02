// ICFFI_EXPORT: makes a kernel of a bare __global__ function. icffi's builder writes such a line for each
// function of a file that has no wrapper, and one for each of its variables and templates.
#pragma once

#include <stdlib.h>

#include "kernel.h"
#include "launch.h"
#include "layout.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

// What icffilib_inspect writes for a bare kernel. A target that cannot tell a value leaves it at -1.
struct Attributes {
  int64_t registers, shared_bytes, local_bytes, largest_block;
};

struct BareKernel {
  void* function;
  int64_t largest_block;  // 0 until it is needed
};

ICFFI_COLD inline Entry& new_entry(const char* kind, const char* name, const char* text,
                                   const Source* source) {
  return *new Entry{kind, name, text, source};
}

inline LaunchConfig cover_threads(const LaunchParams& p, const Threads& threads, int64_t largest_block) {
  Extent usual = threads.axes == 1 ? Extent(256) : threads.axes == 2 ? Extent(32, 8) : Extent(16, 4, 4);
  return cover(p, {threads.x, threads.y, threads.z}, largest_block < 256 ? largest_block : usual,
               threads.axes);
}

ICFFI_COLD inline const char* why_unpassable(int position, const char* spelled_type) {
  const char* type = strstr(spelled_type, "= ") + 2;
  size_t room = strlen(type) + 100;
  char* text = new char[room];
  snprintf(text, room, "its parameter %d is a %.*s, which icffi cannot pass: call it from a wrapper",
           position, int(strlen(type) - 1), type);
  return text;
}

namespace {

// Stands for a type that has no description. Asking for one would fail the build.
struct Unpassable {};

template <class T>
constexpr bool is_passable = !std::is_same_v<std::remove_cv_t<std::remove_all_extents_t<T>>, Unpassable>;

template <class T>
constexpr auto plain_twin();

// The described type of plain data with T's layout.
template <class T>
using Plain = typename decltype(plain_twin<std::remove_cv_t<T>>())::type;

template <class T>
constexpr auto plain_twin() {
  if constexpr (std::is_bounded_array_v<T>) {
    return std::type_identity<Plain<std::remove_extent_t<T>>[std::extent_v<T>]> {};
  } else if constexpr (!std::is_object_v<T> || !requires { sizeof(T); }) {
    return std::type_identity<Unpassable>{};
  } else if constexpr (Admitted<T> || element_name<T>() != nullptr) {
    return std::type_identity<T>{};
  } else if constexpr (Listed<T>) {
    return std::type_identity<std::conditional_t<type_of<T>->plain, T, Unlisted<T>>>{};
  } else if constexpr (std::is_enum_v<T>) {
    return std::type_identity<std::conditional_t<requires { T{0}; }, T, std::underlying_type_t<T>>>{};
  } else if constexpr ((std::is_class_v<T> || std::is_union_v<T>) && !std::is_polymorphic_v<T> &&
                       std::is_trivially_destructible_v<T> && alignof(T) <= 128) {
    return std::type_identity<Unlisted<T>>{};
  } else {
    return std::type_identity<Unpassable>{};
  }
}

// icffi's own types that a __global__ function may take by value.
template <class T>
constexpr bool is_device_array = false;
template <class T>
constexpr bool is_device_array<BufferDesc<T>> = true;
template <class T>
constexpr bool is_device_array<Overwrite<T>> = true;
template <class T, int Rank, class Layout>
constexpr bool is_device_array<Tensor<T, Rank, Layout>> = true;
template <class T, class Shape, class Layout>
constexpr bool is_device_array<ShapedArray<T, Shape, Layout, false>> = true;
template <class T>
constexpr bool is_device_array<Optional<T>> = is_device_array<T>;

// The wrapper's parameter for a kernel's. Its bytes start with the kernel's argument.
template <class T>
constexpr auto wrapper_twin() {
  using Pointee = std::remove_pointer_t<T>;
  if constexpr (std::is_pointer_v<T>) {
    using Element = std::conditional_t<std::is_void_v<Pointee>, void, Plain<Pointee>>;
    using Buffer = BufferDesc<std::conditional_t<std::is_const_v<Pointee>, const Element, Element>>;
    return std::type_identity<std::conditional_t<is_passable<Element>, Optional<Buffer>, Unpassable>>{};
  } else if constexpr (is_device_array<T> || std::is_same_v<T, CUtensorMap_st> || Listed<T>) {
    return std::type_identity<T>{};
  } else {
    return std::type_identity<Plain<T>>{};
  }
}

template <class T>
using Wrapped = typename decltype(wrapper_twin<T>())::type;

template <class... Parameter>
struct Bare {
  using Function = void (*)(Parameter...);

  static cudaError_t read(void* function, Attributes& attributes) {
#ifdef ICFFI_TARGET_CPU
    attributes = {-1, -1, -1, cpu::largest_block(reinterpret_cast<Function>(function))};
#else
    cudaFuncAttributes found;
    if (cudaError_t status = cudaFuncGetAttributes(&found, static_cast<const void*>(function))) return status;
    attributes = {found.numRegs, int64_t(found.sharedSizeBytes), int64_t(found.localSizeBytes),
                  found.maxThreadsPerBlock};
#endif
    return cudaSuccess;
  }

  static cudaError_t inspect(void* kernel, void* const* arguments) {
    return read(static_cast<BareKernel*>(kernel)->function, *static_cast<Attributes*>(arguments[1]));
  }

  template <size_t... Index>
  static cudaError_t unpack(BareKernel& kernel, void* const* arguments, std::index_sequence<Index...>) {
    LaunchParams p = launch_params_in(arguments);
    const Threads& threads = *static_cast<Threads*>(arguments[1 + sizeof...(Index)]);
    LaunchConfig config(p);
    if (threads.axes) {
      Attributes attributes{.largest_block = __atomic_load_n(&kernel.largest_block, __ATOMIC_RELAXED)};
      if (!attributes.largest_block) {
        if (cudaError_t status = read(kernel.function, attributes)) return status;
        __atomic_store_n(&kernel.largest_block, attributes.largest_block, __ATOMIC_RELAXED);
      }
      config = cover_threads(p, threads, attributes.largest_block);
      if (config.refusal || !config.has_work) return config.refusal;
    }
    ICFFI_REQUIRE(!config.grid.is_unset() && !config.block.is_unset(),
                  "a bare kernel takes its geometry from the caller: pass threads=, or grid= and block=");
    if (cudaError_t status = check_geometry(config)) return status;
    return start(config, reinterpret_cast<Function>(kernel.function),
                 *static_cast<Parameter*>(arguments[1 + Index])...);
  }

  static cudaError_t thunk(void* kernel, void* const* arguments) {
    return unpack(*static_cast<BareKernel*>(kernel), arguments, std::index_sequence_for<Parameter...>{});
  }
};

// `parameters` is the list as written, which gives only their names.
template <class... Parameter>
ICFFI_COLD bool export_kernel(const char* name, const char* parameters, void (*function)(Parameter...)) {
  if constexpr ((is_passable<Wrapped<Parameter>> && ...)) {
    static constexpr const Type* types[] = {type_of<LaunchParams>, type_of<Wrapped<Parameter>>...,
                                            type_of<Threads>};
    Entry& entry = new_entry("bare", name, parameters, &this_source);
    entry.argument_count = sizeof types / sizeof types[0];
    entry.types = types;
    entry.thunk = &Bare<Parameter...>::thunk;
    entry.inspect = &Bare<Parameter...>::inspect;
    entry.is_exported = false;
    return enlist(entry, new BareKernel{reinterpret_cast<void*>(function), 0});
  } else {
    int position = 0;
    const char* reason = nullptr;
    ((++position, reason = reason || is_passable<Wrapped<Parameter>>
                               ? reason
                               : why_unpassable(position, spell_type<Parameter>())),
     ...);
    return enlist(new_entry("absent", name, reason, &this_source));
  }
}

// A macro cannot see a function's parameter names, so the builder supplies them for each ICFFI_EXPORT.
ICFFI_COLD inline bool name_parameters(const char* name, const char* parameters) {
  for (Entry* entry = newest_entry; entry; entry = entry->next) {
    if (entry->source == &this_source && entry->inspect && !*entry->text && !strcmp(entry->name, name)) {
      entry->text = parameters;
    }
  }
  return true;
}

// `find` writes the variable's device address to its second argument. A pointer counts as a uint64_t.
template <class T>
ICFFI_COLD bool export_variable(const char* name, const char* space,
                                cudaError_t (*find)(void*, void* const*)) {
  using Value = std::conditional_t<std::is_pointer_v<T>, uint64_t, Plain<T>>;
  if constexpr (is_passable<Value> && !std::is_const_v<T>) {
    static constexpr const Type* types[] = {type_of<Value>};
    Entry& entry = new_entry("variable", name, space, &this_source);
    entry.argument_count = 1;
    entry.types = types;
    entry.inspect = find;
    return enlist(entry);
  }
  return false;
}

}  // namespace
}  // namespace detail ICFFI_LOCAL
}  // namespace icffi

#define ICFFI_JOIN_(first, second) first##second
#define ICFFI_AT_LOAD_AS_(number) [[maybe_unused]] static const bool ICFFI_JOIN_(icffi_loaded_, number) =
#define ICFFI_AT_LOAD_ ICFFI_AT_LOAD_AS_(__COUNTER__)

// ICFFI_EXPORT(kernel), or ICFFI_EXPORT(name, kernel<float, 4>).
#define ICFFI_EXPORT(name, ...) \
  ICFFI_EXPORT_AS_(#name, "", ICFFI_KERNEL_OR_##__VA_OPT__(GIVEN_)(name, __VA_ARGS__))
#define ICFFI_KERNEL_OR_(name, ...) name
#define ICFFI_KERNEL_OR_GIVEN_(name, ...) __VA_ARGS__

// The lines that the builder writes.
#define ICFFI_EXPORT_AS_(name, parameters, ...) \
  ICFFI_AT_LOAD_ ::icffi::detail::export_kernel(name, parameters, __VA_ARGS__);
#define ICFFI_NAMES_(name, parameters) ICFFI_AT_LOAD_ ::icffi::detail::name_parameters(name, parameters);
#define ICFFI_NOTE_(kind, name, text)     \
  ICFFI_AT_LOAD_ ::icffi::detail::enlist( \
      ::icffi::detail::new_entry(kind, name, text, &::icffi::detail::this_source));
#define ICFFI_FOUND_BY_(name, space, variable, status)                                              \
  ICFFI_AT_LOAD_ ::icffi::detail::export_variable<::std::remove_reference_t<decltype((variable))>>( \
      name, space, [](void*, void* const* icffi_arguments) -> cudaError_t { return status; });
#define ICFFI_ADDRESS_ static_cast<void**>(icffi_arguments[1])
// Without <>, a variable that is a `const void*` would be taken for the address of one.
#define ICFFI_VARIABLE_(name, space, variable) \
  ICFFI_FOUND_BY_(name, space, variable, cudaGetSymbolAddress<>(ICFFI_ADDRESS_, variable))
#define ICFFI_MANAGED_(name, space, variable) \
  ICFFI_FOUND_BY_(name, space, variable, (*ICFFI_ADDRESS_ = (void*)&variable, cudaSuccess))
