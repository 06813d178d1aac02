// Writes a library's entries as JSON. docs/abi.md specifies the format.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

// Fills a caller's buffer by the rules in interface.h.
class TextOut {
 public:
  TextOut(char* text, size_t capacity) : text_(text), capacity_(text ? capacity : 0) {}

  ICFFI_COLD void put(const char* part, size_t size = SIZE_MAX) {
    for (size_t i = 0; i < size && part[i]; ++i, ++length_) {
      if (length_ < capacity_) text_[length_] = part[i];
    }
  }

  size_t length() const { return length_; }

  // Puts again what was put between two earlier lengths.
  ICFFI_COLD void repeat(size_t from, size_t to) {
    size_t room = length_ < capacity_ ? capacity_ - length_ : 0;
    if (room) memcpy(text_ + length_, text_ + from, to - from < room ? to - from : room);
    length_ += to - from;
  }

  ICFFI_COLD size_t finish() {
    if (!capacity_) return length_;
    size_t end = length_ < capacity_ ? length_ : capacity_ - 1;
    while (end && end < length_ && (text_[end] & 0xC0) == 0x80) --end;
    text_[end] = 0;
    return length_;
  }

 private:
  char* text_;
  size_t capacity_, length_ = 0;
};

class JsonOut : public TextOut {
 public:
  using TextOut::TextOut;

  // Where some types were last written. Copying an enum is far quicker than probing it again.
  struct Written {
    const Type* type;
    size_t from, to;
  } written[127] = {};

  ICFFI_COLD void open(const char* key, const char* bracket) {
    start(key);
    put(bracket);
    first_ = true;
  }
  ICFFI_COLD void close(const char* bracket) {
    put(bracket);
    first_ = false;
  }
  ICFFI_COLD void number(const char* key, long long value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%lld", value);
    start(key);
    put(digits);
  }
  // Leaves the key out for a null value.
  ICFFI_COLD void text(const char* key, const char* value, size_t size = SIZE_MAX) {
    if (!value) return;
    open(key, "\"");
    for (size_t i = 0; i < size && value[i]; ++i) {
      if (value[i] == '"' || value[i] == '\\') put("\\");
      put(static_cast<unsigned char>(value[i]) < ' ' ? " " : value + i, 1);
    }
    close("\"");
  }

 private:
  ICFFI_COLD void start(const char* key) {
    if (!first_) put(",");
    first_ = false;
    if (!key) return;
    put("\"");
    put(key);
    put("\":");
  }

  bool first_ = true;
};

// Picks the named values out of a list printed like "... = {Mode::fast, (Mode)1, Mode::exact}]".
ICFFI_COLD inline void write_probed_values(JsonOut& json, const Type& type) {
  const char* item = strstr(type.spell_values(), "= ") + 3;
  for (int index = 0; index < probe_count; ++index) {
    const char *name = item, *end = item;
    for (int depth = 0; depth || !strchr(",}>", *end); ++end) {
      depth += (*end == '<' || *end == '{') - (*end == '>' || *end == '}');
      if (*end == ':' || *end == ')') name = end + 1;
    }
    if (type.holds(probe(index)) && *name != '-' && (*name < '0' || *name > '9')) {
      json.open(nullptr, "{");
      json.text("name", name, end - name);
      json.number("value", probe(index));
      json.close("}");
    }
    if (*end != ',') return;
    item = end + 2;
  }
}

// Constructs the struct over two different fillings: the bytes that agree were set by a default member
// initializer. They are written in hex, and the others as "--".
ICFFI_COLD inline void write_defaults(JsonOut& json, const Type& type) {
  auto* bytes = static_cast<unsigned char*>(aligned_alloc(type.align, 2 * type.size));
  if (!bytes) return;
  memset(bytes, 0x00, type.size);
  memset(bytes + type.size, 0xFF, type.size);
  // The volatile call hides the constructor, which would license dropping the fillings as dead stores.
  void (*volatile construct)(void*) = type.construct;
  construct(bytes);
  construct(bytes + type.size);
  json.open("defaults", "\"");
  for (size_t i = 0; i < type.size; ++i) {
    const char hex[] = {"0123456789abcdef"[bytes[i] / 16], "0123456789abcdef"[bytes[i] % 16]};
    json.put(bytes[i] == bytes[type.size + i] ? hex : "--", 2);
  }
  json.close("\"");
  free(bytes);
}

ICFFI_COLD inline void write_type(JsonOut& json, const char* key, const Type& type) {
  json.open(key, "{");
  JsonOut::Written& written = json.written[reinterpret_cast<uintptr_t>(&type) % 127];
  if (written.type == &type) {
    json.repeat(written.from, written.to);
    return json.close("}");
  }
  size_t from = json.length();
  json.text("kind", type.kind);
  json.number("size", type.size);
  json.number("align", type.align);
  if (type.by_address) json.number("by_address", 1);
  json.text("name", type.name);
  json.text("access", type.access);
  json.text("layout", type.layout);
  json.text("shape", type.shape);
  if (type.is_variadic) json.number("variadic", 1);
  if (type.layout || (type.count && !type.members)) json.number("count", type.count);
  if (type.element) write_type(json, "element", *type.element);
  if (type.construct) write_defaults(json, type);
  if (type.spell_type) {
    const char* name = strstr(type.spell_type(), "= ") + 2;
    json.text("name", name, strlen(name) - 1);
  }
  if (type.members || type.spell_values) {
    json.open("members", "[");
    if (type.spell_values) write_probed_values(json, type);
    for (size_t i = 0; i < type.count; ++i) {
      const Member& member = type.members[i];
      json.open(nullptr, "{");
      json.text("name", member.name);
      json.number(member.type ? "offset" : "value", member.position);
      if (member.type) write_type(json, "type", *member.type);
      json.close("}");
    }
    json.close("]");
  }
  written = {&type, from, json.length()};
  json.close("}");
}

// A library that needs nothing of format 2 stays readable by an older icffi.
ICFFI_COLD inline int oldest_format(const Entry* entries) {
  for (const Entry* entry = entries; entry; entry = entry->next) {
    for (size_t i = 0; entry->wrapper && i < entry->argument_count; ++i) {
      if (entry->types[i]->needs_format_2) return 2;
    }
  }
  return 1;
}

ICFFI_COLD inline void write_description(JsonOut& json, const Entry* entries) {
  json.open(nullptr, "{");
  json.number("format", oldest_format(entries));
  json.number("abi", ICFFI_ABI_VERSION);
  json.text("target", ICFFI_TARGET_NAME);
#ifdef ICFFI_TARGET_CUDA
  json.number("toolkit", CUDART_VERSION);
#endif
  json.open("entries", "[");
  for (const Entry* entry = entries; entry; entry = entry->next) {
    if (entry->thunk && !entry->wrapper) continue;
    json.open(nullptr, "{");
    json.text("kind", entry->kind);
    json.text("name", entry->name);
    json.text("text", entry->text);
    json.text("architectures", entry->source->architectures);
    json.text("only", entry->source->only);
    json.open("types", "[");
    for (size_t i = 0; i < entry->argument_count; ++i) write_type(json, nullptr, *entry->types[i]);
    json.close("]");
    json.close("}");
  }
  json.close("]}");
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
