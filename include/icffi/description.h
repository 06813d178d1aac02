// Writes a library's entries as JSON. docs/abi.md specifies the format.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "json.h"
#include "kernel.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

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
  for (size_t i = 0; i < type.size; ++i) json.byte(bytes[i], bytes[i] == bytes[type.size + i]);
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
    if (!strcmp(entry->kind, "variable") || !strcmp(entry->kind, "template")) return 2;
    if (!entry->wrapper) continue;
    if (entry->write_default_arguments || !entry->is_exported) return 2;
    for (size_t i = 0; i < entry->argument_count; ++i) {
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
    const char* fault = entry->write_default_arguments ? entry->write_default_arguments(json) : nullptr;
    json.text("kind", fault ? "absent" : entry->kind);
    json.text("name", entry->name);
    json.text("text", fault ? fault : entry->text);
    if (!entry->is_exported) json.number("exported", 0);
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
