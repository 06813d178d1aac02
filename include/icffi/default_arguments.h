// A wrapper's default arguments, as the compiler evaluates them. A virtual call takes its defaults from the
// base class, so an override that is called with too few arguments receives them.
#pragma once

#include "json.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

// Writes an entry's "defaults". Returns why they cannot be described, or null.
using DefaultWriter = const char* (*)(JsonOut& json);

// Stands in for an argument of any type, with a value of all zeros.
template <size_t Position>
struct AnyArgument {
  template <class T>
  operator T() const {
    alignas(T) static unsigned char zeros[sizeof(T)];
    return *reinterpret_cast<T*>(zeros);
  }
};

// The innermost part of a type that covers a byte, or null for padding.
ICFFI_COLD inline const Type* part_at(const Type& type, size_t offset) {
  auto is = [&](const char* kind) { return !strcmp(type.kind, kind); };
  if (is("array")) return part_at(*type.element, offset % type.element->size);
  if (is("optional") || is("anywhere")) {
    if (offset < type.element->size) return part_at(*type.element, offset);
    return offset == type.element->size ? type_of<bool> : nullptr;
  }
  if (!is("struct")) return &type;
  for (size_t i = 0; i < type.count; ++i) {
    size_t inside = offset - type.members[i].position;
    if (inside < type.members[i].type->size) return part_at(*type.members[i].type, inside);
  }
  return nullptr;
}

// False if the value holds an address, which would mean nothing to a reader.
ICFFI_COLD inline bool write_default_argument(JsonOut& json, const Type& type, const void* value) {
  bool is_portable = true;
  json.open(nullptr, "\"");
  if (!strcmp(type.kind, "str")) {
    for (char each : *static_cast<const Str*>(value)) json.byte(each);
  } else {
    for (size_t i = 0; i < type.size; ++i) {
      const Type* part = part_at(type, i);
      unsigned char byte = part ? static_cast<const unsigned char*>(value)[i] : 0;
      json.byte(byte, part);
      is_portable &= !byte || part->plain;
    }
  }
  json.close("\"");
  return is_portable;
}

namespace {

template <class Declared, size_t... Position>
constexpr bool is_callable_with(std::index_sequence<Position...>) {
  return requires(Declared& declared) { declared.run(AnyArgument<Position>{}...); };
}

template <class Declared, size_t Count>
constexpr size_t count_required() {
  if constexpr (Count > 1 && is_callable_with<Declared>(std::make_index_sequence<Count ? Count - 1 : 0>{})) {
    return count_required<Declared, Count - 1>();
  } else {
    return Count;
  }
}

template <class Declared, size_t Required, class... Parameter>
struct DefaultCatcher final : Declared {
  JsonOut* json;
  bool is_portable = true;

  void run(Parameter... values) override {
    const Type* types[] = {type_of<Parameter>...};
    const void* addresses[] = {__builtin_addressof(values)...};
    json->open("defaults", "[");
    for (size_t i = 0; i < Required; ++i) json->open(nullptr, "null"), json->close("");
    for (size_t i = Required; i < sizeof...(values); ++i) {
      is_portable &= write_default_argument(*json, *types[i], addresses[i]);
    }
    json->close("]");
  }

  template <size_t... Position>
  void call_with(std::index_sequence<Position...>) {
    static_cast<Declared&>(*this).run(AnyArgument<Position>{}...);
  }

  ICFFI_COLD static const char* write(JsonOut& json) {
    DefaultCatcher catcher;
    catcher.json = &json;
    catcher.call_with(std::make_index_sequence<Required>{});
    if (catcher.is_portable) return nullptr;
    return "a default argument holds a pointer. Only a plain Str may: make the default {}, or remove it";
  }
};

// Null for a wrapper with no default arguments, so that it costs no code.
template <class Declared, class... Parameter>
constexpr DefaultWriter default_writer(void (*)(Parameter...)) {
  constexpr size_t required = count_required<Declared, sizeof...(Parameter)>();
  if constexpr (required < sizeof...(Parameter)) {
    return &DefaultCatcher<Declared, required, Parameter...>::write;
  } else {
    return nullptr;
  }
}

}  // namespace
}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
