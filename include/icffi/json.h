// Writes text and JSON into a caller's buffer.
#pragma once

#include <stdio.h>
#include <string.h>

#include "describe.h"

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
  // Two hex digits, or "--" for a byte that has no value.
  ICFFI_COLD void byte(unsigned char value, bool has_value = true) {
    const char hex[] = {"0123456789abcdef"[value / 16], "0123456789abcdef"[value % 16]};
    put(has_value ? hex : "--", 2);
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

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
