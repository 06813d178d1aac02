// ICFFI_KERNEL and its kin: each use adds an entry to the library's own list as the library loads.
#pragma once

#include "default_arguments.h"
#include "describe.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

// What holds for every kernel of one source file.
struct Source {
  const char* architectures;
  const char* only;
};

struct Entry {
  const char* kind;  // as in docs/abi.md
  const char* name;
  const char* text;  // the parameters, the members or the reason
  const Source* source;
  size_t argument_count = 0;
  const Type* const* types = nullptr;
  cudaError_t (*thunk)(void* wrapper, void* const* arguments) = nullptr;
  DefaultWriter write_default_arguments = nullptr;
  bool is_exported = true;  // has the symbol icffi_<name>, which a generic's member lacks
  void* wrapper = nullptr;  // stays null for a kernel that is declared but not defined
  Entry* next = nullptr;
  cudaError_t (*inspect)(void* wrapper, void* const* arguments) = nullptr;  // of a bare kernel or a variable
};

inline Entry* newest_entry = nullptr;

ICFFI_COLD inline bool enlist(Entry& entry, void* wrapper = nullptr) {
  entry.wrapper = wrapper;
  entry.next = newest_entry;
  newest_entry = &entry;
  return true;
}

inline LaunchParams launch_params_in(void* const* arguments) {
  LaunchParams p = *static_cast<LaunchParams*>(arguments[0]);
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  // This build reads null as the thread's own stream, which is not what the caller meant.
  if (!p.stream) p.stream = cudaStreamLegacy;
#endif
  return p;
}

template <size_t Size>
struct Literal {
  char text[Size];

  constexpr Literal(const char (&from)[Size]) {
    for (size_t i = 0; i < Size; ++i) text[i] = from[i];
  }
};

template <int>
struct Counter {};

#define ICFFI_QUOTE_(...) #__VA_ARGS__
#define ICFFI_QUOTE_EXPANDED_(...) ICFFI_QUOTE_(__VA_ARGS__)

namespace {

#ifdef __CUDA_ARCH_LIST__
[[maybe_unused]] Source this_source{ICFFI_QUOTE_EXPANDED_(__CUDA_ARCH_LIST__), ""};
#else
[[maybe_unused]] Source this_source{"", ""};
#endif

template <class Method>
struct FunctionOf;

template <class Class, class... Parameter>
struct FunctionOf<void (Class::*)(Parameter...)> {
  using type = void(Parameter...);
};

template <class Function>
struct Signature {
  static_assert(!std::is_same_v<Function, Function>, "a wrapper's first parameter is icffi::LaunchParams");
};

template <class... Parameter>
struct Signature<void(LaunchParams, Parameter...)> {
  static constexpr size_t count = 1 + sizeof...(Parameter);
  static constexpr const Type* types[] = {type_of<LaunchParams>, type_of<Parameter>...};

  template <size_t... Index>
  static cudaError_t unpack(void* wrapper, void* const* arguments, std::index_sequence<Index...>) {
    return reinterpret_cast<cudaError_t (*)(LaunchParams, Parameter...)>(wrapper)(
        launch_params_in(arguments),
        *static_cast<std::remove_reference_t<Parameter>*>(arguments[1 + Index])...);
  }

  static cudaError_t thunk(void* wrapper, void* const* arguments) {
    return unpack(wrapper, arguments, std::index_sequence_for<Parameter...>{});
  }
};

template <const bool*>
constexpr int alignment_once_enlisted = 16;

// Where an ICFFI_KERNEL's entry gets its name. Its wrapper is looked up later, by that name.
template <Literal Name>
struct Exported {
  static constexpr const char* name = Name.text;
  static constexpr bool is_exported = true;

  template <class Function>
  static void* wrapper(Function*) {
    return nullptr;
  }
};

// Naming `alignment` instantiates `enlisted`, whose initializer registers the wrapper.
template <class Origin, Literal Parameters, class Declared>
struct Registration {
  using Function = typename FunctionOf<decltype(&Declared::run)>::type;
  using Typed = Signature<Function>;
  static constinit inline Entry entry{
      "kernel",           Origin::name,
      Parameters.text,    &this_source,
      Typed::count,       Typed::types,
      &Typed::thunk,      default_writer<Declared>(static_cast<Function*>(nullptr)),
      Origin::is_exported};
  static inline const bool enlisted = enlist(entry, Origin::wrapper(static_cast<Function*>(nullptr)));
  static constexpr int alignment = alignment_once_enlisted<&enlisted>;
};

// Takes a lambda that returns a pointer to a class whose virtual function `run` has the wrapper's parameters.
// Unlike a function type, such a declaration may have default arguments.
template <class Origin, Literal Parameters>
struct Registrar {
  template <class Lambda>
  static constexpr int enter(Lambda declare) {
    return Registration<Origin, Parameters, std::remove_pointer_t<decltype(declare())>>::alignment;
  }
};

}  // namespace

// Chosen only if a `template <...>` ahead of ICFFI_KERNEL took over the overload that holds the name.
Counter<0> icffi_name_at(...);

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi

// ICFFI_KERNEL(name)(parameters) { body } exports extern "C" cudaError_t icffi_<name>(parameters).
// The name and the parameters reach two different macros, so the first leaves the name in an overload
// numbered by __COUNTER__, where the second finds it.
#define ICFFI_KERNEL(name) ICFFI_KERNEL_(name, ::icffi::detail::Counter<__COUNTER__>)
#define ICFFI_KERNEL_(name, Number)                                                                 \
  [[maybe_unused]] static constexpr auto icffi_name_at(Number) {                                    \
    return ::icffi::detail::Literal(ICFFI_QUOTE_(name));                                            \
  }                                                                                                 \
  static_assert(                                                                                    \
      sizeof(icffi_name_at(Number{})) > 1,                                                          \
      "a wrapper cannot be a template: write ICFFI_GENERIC(name, (T, float, double))(parameters)"); \
  extern "C" __attribute__((visibility("protected"))) cudaError_t ICFFI_SYMBOL_(name) ICFFI_PARAMETERS_
#define ICFFI_SYMBOL_(name) icffi_##name
// An attribute is the only place ahead of the parameters. After them, one named like its type would hide it.
#define ICFFI_PARAMETERS_(...) [[gnu::aligned(ICFFI_REGISTRATION_(__VA_ARGS__))]] (__VA_ARGS__)
#define ICFFI_REGISTRATION_(...)                                                             \
  ::icffi::detail::Registrar<                                                                \
      ::icffi::detail::Exported<icffi_name_at(::icffi::detail::Counter<__COUNTER__ - 1>{})>, \
      ICFFI_QUOTE_(__VA_ARGS__)>::enter([] {                                                 \
    struct IcffiDeclared {                                                                   \
      virtual void run(__VA_ARGS__) = 0;                                                     \
    };                                                                                       \
    return static_cast<IcffiDeclared*>(nullptr);                                             \
  })

#define ICFFI_ENTRY_(kind, name, text)                                                                   \
  static ::icffi::detail::Entry icffi_entry_of_##name{kind, #name, text, &::icffi::detail::this_source}; \
  [[maybe_unused]] static const bool icffi_enlisted_##name = ::icffi::detail::enlist(icffi_entry_of_##name);

// One Python callable that picks among the named kernels by exact dtype.
#define ICFFI_OVERLOADS(name, ...) ICFFI_ENTRY_("overloads", name, #__VA_ARGS__)

// Limits this file to some targets (cuda, cpu, hip) or architectures (sm_90, sm_90a).
#define ICFFI_ONLY(...) \
  [[maybe_unused]] static const char* const icffi_only = ::icffi::detail::this_source.only = #__VA_ARGS__;

// Stands in for a kernel that this build leaves out, so that calling it says why.
#define ICFFI_ABSENT(name, reason) ICFFI_ENTRY_("absent", name, reason)
