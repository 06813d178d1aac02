// Parameter types beyond In and Out. Their layouts are frozen too.
#pragma once

#include <string.h>

#include "tensor.h"

namespace icffi {

// An Out whose every element is written and none read, so host data need not be uploaded.
template <class T>
struct Overwrite : BufferDesc<T> {};

// Python may pass None; value is then all zeros.
template <class T>
struct Optional {
  T value;
  bool present;

  __host__ __device__ explicit constexpr operator bool() const { return present; }
  __host__ __device__ constexpr const T& operator*() const { return value; }
  __host__ __device__ constexpr const T* operator->() const { return &value; }
};

// Values that the wrapper reads on the host. They last until it returns.
template <class T>
struct HostIn {
  const T* ptr;
  uint64_t len;

  const T& operator[](uint64_t index) const { return ptr[index]; }
  const T* begin() const { return ptr; }
  const T* end() const { return ptr + len; }
};

// A sequence of arrays. The items lie on the host; what they point to lies on the device.
template <class T>
struct List : HostIn<T> {};

// A value that the wrapper assigns, and that the Python call returns. It starts as all zeros.
template <class T>
struct Result {
  T* ptr;

  void operator=(const T& value) const { *ptr = value; }
  T& operator*() const { return *ptr; }
  T* operator->() const { return ptr; }
};

// Text in UTF-8. It also ends with a NUL, and lasts until the wrapper returns.
struct Str {
  const char* ptr;
  uint64_t len;  // in bytes, without that NUL

  Str() = default;
  constexpr Str(const char* text) : ptr(text), len(__builtin_strlen(text)) {}
  constexpr Str(const char* text, uint64_t length) : ptr(text), len(length) {}

  bool operator==(Str other) const { return len == other.len && (!len || !memcmp(ptr, other.ptr, len)); }
  const char* c_str() const { return ptr ? ptr : ""; }
  const char* begin() const { return ptr; }
  const char* end() const { return ptr + len; }

  // To std::string_view or std::string, whose headers only those who use them should pay for.
  template <class Text, class = typename Text::traits_type>
  operator Text() const {
    return Text(c_str(), len);
  }
};

// The tensor cores' 19-bit float, held as a float.
struct tf32 {
  float value;

  __host__ __device__ constexpr operator float() const { return value; }
};

}  // namespace icffi
