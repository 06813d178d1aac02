// Appends every value that a parameter holds to a log, for test_generated.py. It goes by field names and
// element types, so the offsets are the compiler's own.
#pragma once

#include <icffi.h>

using namespace icffi;

struct Log {
  uint64_t used;
  unsigned char bytes[1];
};

// A number, a vector or an enum. Each generated struct has an overload of its own.
template <class T>
__device__ __noinline__ void put(Log* log, const T& value) {
  auto* to = reinterpret_cast<unsigned char*>(log) + offsetof(Log, bytes) + log->used;
  for (size_t i = 0; i < sizeof value; ++i) to[i] = reinterpret_cast<const unsigned char*>(&value)[i];
  log->used += sizeof value;
}

template <class T, size_t Count>
__device__ void put(Log* log, const T (&values)[Count]) {
  for (const T& value : values) put(log, value);
}

template <class T>
__device__ void put(Log* log, const In<T>& array) {
  put(log, array.len);
  for (uint64_t i = 0; i < array.len; ++i) put(log, array.ptr[i]);
}

template <class T, class Layout>
__device__ void put(Log* log, const InTensor<T, 2, Layout>& tensor) {
  put(log, tensor.shape);
  if constexpr (!std::is_same_v<Layout, Contiguous>) put(log, tensor.strides);
  for (int64_t i = 0; i < element_count(tensor); ++i) put(log, tensor.ptr[i]);
}

template <class T>
__device__ void put(Log* log, const Optional<T>& optional) {
  put(log, optional.present);
  if (optional) put(log, optional.value);
}

template <class... T>
__global__ void put_all(Log* log, T... values) {
  (put(log, values), ...);
}

template <class... T>
cudaError_t record(LaunchParams p, Out<uint64_t> log, const T&... values) {
  return launch(blocks(p, 1, 1), put_all<T...>, reinterpret_cast<Log*>(log.ptr), values...);
}

// The items of a HostIn or a List lie on the host, so each has a launch of its own.
template <class T>
cudaError_t record_items(LaunchParams p, Out<uint64_t> log, HostIn<T> items) {
  for (const T& item : items) ICFFI_TRY(record(p, log, item));
  return cudaSuccess;
}
