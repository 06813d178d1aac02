// Parameter types beyond In and Out. Their layouts are frozen too.
#pragma once

#include "abi.h"
#include "platform.h"

namespace icffi {

// An Out whose every element is written and none read, so host data need not be uploaded.
template <class T>
struct Overwrite : BufferDesc<T> {};

// Which views a tensor parameter admits.
struct Contiguous {};
struct Rows {};  // the last axis is dense
struct Strided {};

template <class T, int Rank, class Layout>
struct Tensor {
  T* ptr;
  int64_t shape[Rank];
  int64_t strides[Rank];  // in elements
};

template <class T, int Rank>
struct Tensor<T, Rank, Contiguous> {
  T* ptr;
  int64_t shape[Rank];
};

template <class T, int Rank, class Layout = Contiguous>
using InTensor = Tensor<const T, Rank, Layout>;

template <class T, int Rank, class Layout = Contiguous>
using OutTensor = Tensor<T, Rank, Layout>;

template <class T, int Rank, class Layout>
__host__ __device__ constexpr int64_t element_count(const Tensor<T, Rank, Layout>& tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < Rank; ++axis) count *= tensor.shape[axis];
  return count;
}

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

// The tensor cores' 19-bit float, held as a float.
struct tf32 {
  float value;

  __host__ __device__ constexpr operator float() const { return value; }
};

}  // namespace icffi
