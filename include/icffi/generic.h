// ICFFI_GENERIC: one wrapper for each combination of types, and an overload set of them all.
#pragma once

#include <stdlib.h>

#include "kernel.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

// The types that one template parameter takes, and their list as written.
template <class... Option>
struct TypeList {
  const char* text;

  template <class T>
  static constexpr int occurrences = (std::is_same_v<T, Option> + ... + 0);
};

// One combination. It is the wrapper's hidden first parameter, and the Origin of its Registration.
template <class Generic, class... Chosen>
struct GenericMember {
  static inline char name[1001];
  static constexpr bool is_exported = false;

  // The 0 takes the place of the default argument that registers the wrapper.
  template <class... Parameter>
  static cudaError_t call(Parameter... arguments) {
    return Generic::template call<Chosen...>(GenericMember{}, arguments..., 0);
  }

  template <class... Parameter>
  static void* wrapper(void (*)(Parameter...)) {
    return reinterpret_cast<void*>(&call<Parameter...>);
  }
};

// The name of a member so far: the generic's own, or an earlier one and the type at a position in a list.
struct MemberName {
  const MemberName* earlier;
  const char* text;
  int position;
};

// Makes "cuda::std::complex<float>" into "_cuda_std_complex_float", and "__half" into "_half".
ICFFI_COLD inline void spell_member(TextOut& out, const MemberName& name) {
  if (!name.earlier) return out.put(name.text);
  spell_member(out, *name.earlier);
  int depth = 0, position = 0, underscores = 1;
  bool has_begun = false, in_gap = false;
  for (const char* at = name.text; *at; ++at) {
    depth += !!strchr("<([{", *at) - !!strchr(">)]}", *at);
    position += *at == ',' && depth == 0;
    if (position != name.position) continue;
    int letter = *at | 0x20;
    bool is_kept =
        (*at >= '0' && *at <= '9') || (letter >= 'a' && letter <= 'z') || *at == '\\' || *at & 0x80;
    if (is_kept) {
      for (; underscores; --underscores) out.put("_");
      out.put(at, 1);
    } else if (has_begun) {
      underscores += *at == '_' || !in_gap;
    }
    has_begun |= is_kept;
    in_gap = !is_kept && *at != '_';
  }
}

// Names a member, and appends it to the overload set's list.
ICFFI_COLD inline void add_member(Entry& set, const MemberName& name, char* spelled, size_t capacity) {
  TextOut out(spelled, capacity);
  spell_member(out, name);
  size_t used = set.text ? strlen(set.text) : 0, room = out.finish() + sizeof ", ";
  if (char* text = static_cast<char*>(realloc(const_cast<char*>(set.text), used + room))) {
    snprintf(text + used, room, "%s%s", used ? ", " : "", spelled);
    set.text = text;
  }
}

// GCC 12 refuses the word `virtual` in a template's default argument, so the class there inherits it.
template <class Method>
struct Overridable;

template <class Class, class... Parameter>
struct Overridable<void (Class::*)(Parameter...)> {
  virtual void run(Parameter...) = 0;
};

namespace {

// The wrapper is declared after all this, so only a call can reach it. A call with the fewest arguments that
// it takes instantiates its last default argument, which registers it. That call is compiled but never made.
template <class Generic, class... Chosen, size_t... Position>
void instantiate_member(GenericMember<Generic, Chosen...> member, std::index_sequence<Position...>) {
  constexpr size_t count = sizeof...(Position);
  if constexpr (Generic::template takes<Chosen...>(decltype(member){}, AnyArgument<Position>{}...)) {
    if (false) (void)Generic::template call<Chosen...>(member, AnyArgument<Position>{}...);
  } else if constexpr (count < 64) {
    instantiate_member(member, std::make_index_sequence<count + 1>{});
  } else {
    static_assert(
        count < 64,
        "a generic's parameters must be valid for each of its types, and at most 64 may lack a default");
  }
}

template <class Generic, class... Chosen>
void add_members(Entry& set, const MemberName& name, GenericMember<Generic, Chosen...> member) {
  instantiate_member(member, std::index_sequence<0>{});
  add_member(set, name, member.name, sizeof member.name);
}

// The last list varies fastest.
template <class Generic, class... Chosen, class... Option, class... Later>
void add_members(Entry& set, const MemberName& name, GenericMember<Generic, Chosen...>,
                 TypeList<Option...> list, Later... later) {
  static_assert(sizeof...(Option) > 0, "list the types after the parameter's name: (T, float, double)");
  static_assert(((TypeList<Option...>::template occurrences<Option> == 1) && ...),
                "ICFFI_GENERIC lists one type twice");
  int position = 0;
  (add_members(set, {&name, list.text, position++}, GenericMember<Generic, Chosen..., Option>{}, later...),
   ...);
}

template <class Generic, class... List>
ICFFI_COLD bool enlist_generic(const char* name, List... lists) {
  static Entry set{"overloads", name, nullptr, &this_source};
  add_members(set, {nullptr, name, 0}, GenericMember<Generic>{}, lists...);
  return enlist(set);
}

}  // namespace
}  // namespace detail ICFFI_LOCAL
}  // namespace icffi

// ICFFI_GENERIC(name, (T, types...), (W, types...))(parameters) { body } defines a function template. Its
// instances are the kernels <name>_<T>_<W>. The one symbol lets the linker refuse a second generic of that
// name.
#define ICFFI_GENERIC(name, first, ...) ICFFI_GENERIC_(name, first __VA_OPT__(, ) __VA_ARGS__)
#define ICFFI_GENERIC_(name, ...)                                                                  \
  struct ICFFI_LOCAL IcffiGeneric_##name {                                                         \
    template <class... Chosen, class... Argument>                                                  \
    static constexpr bool takes(Argument... arguments) {                                           \
      return requires { icffi_##name<Chosen...>(arguments...); };                                  \
    }                                                                                              \
    template <class... Chosen, class... Argument>                                                  \
    static cudaError_t call(const Argument&... arguments) {                                        \
      return icffi_##name<Chosen...>(arguments...);                                                \
    }                                                                                              \
  };                                                                                               \
  extern "C" {                                                                                     \
  ICFFI_LOCAL bool icffilib_generic_##name = ::icffi::detail::enlist_generic<IcffiGeneric_##name>( \
      #name ICFFI_EACH_(ICFFI_TYPE_LIST_, __VA_ARGS__));                                           \
  }                                                                                                \
  template <ICFFI_EACH_(ICFFI_TYPE_PARAMETER_, __VA_ARGS__) class IcffiMember>                     \
  static cudaError_t icffi_##name ICFFI_GENERIC_PARAMETERS_

#define ICFFI_TYPE_LIST_(list) ICFFI_TYPE_LIST_OF_ list
#define ICFFI_TYPE_LIST_OF_(parameter, ...) \
  , ::icffi::detail::TypeList<__VA_ARGS__> { #__VA_ARGS__ }
#define ICFFI_TYPE_PARAMETER_(list) ICFFI_TYPE_PARAMETER_OF_ list
#define ICFFI_TYPE_PARAMETER_OF_(parameter, ...) class parameter,

// nvcc cannot instantiate a lambda in an attribute, where ICFFI_KERNEL has it.
#define ICFFI_GENERIC_PARAMETERS_(...)                                                  \
  (IcffiMember, __VA_ARGS__,                                                            \
   int = ::icffi::detail::Registrar<IcffiMember, ICFFI_QUOTE_(__VA_ARGS__)>::enter([] { \
     struct IcffiTyped {                                                                \
       void run(__VA_ARGS__);                                                           \
     };                                                                                 \
     struct IcffiDeclared : ::icffi::detail::Overridable<decltype(&IcffiTyped::run)> {  \
       void run(__VA_ARGS__) {}                                                         \
     };                                                                                 \
     return static_cast<IcffiDeclared*>(nullptr);                                       \
   }))
