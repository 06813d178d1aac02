// Tensor: device memory with a shape. Its layouts are frozen.
#pragma once

#include "index.h"

namespace icffi {

// Which views a tensor parameter admits.
struct Contiguous {};
struct Rows {};  // the last axis is dense
struct Strided {};

template <class T, int Rank, class Layout>
struct Tensor;

namespace detail ICFFI_LOCAL {

constexpr int any_rank = -1;       // the Rank of a tensor that holds its own ndim
constexpr int variadic_axes = 16;  // the most axes that such a tensor has

template <class T, int Rank, class Layout>
__host__ __device__ constexpr int64_t size_of(const Tensor<T, Rank, Layout>& tensor, int64_t axis) {
  if constexpr (Rank != 0) {
    if (axis < 0) axis += tensor.ndim;
    if (axis >= 0 && axis < tensor.ndim) return tensor.shape[axis];
  }
  return 1;
}

template <class T, int Rank, class Layout>
__host__ __device__ constexpr int64_t stride_of(const Tensor<T, Rank, Layout>& tensor, int64_t axis) {
  if (axis < 0) axis += tensor.ndim;
  if (axis < 0 || axis >= tensor.ndim) return 0;
  if constexpr (std::is_same_v<Layout, Contiguous>) {
    int64_t stride = 1;
    for (int later = 1; later < tensor.ndim; ++later) stride *= later > axis ? size_of(tensor, later) : 1;
    return stride;
  } else {
    return tensor.strides[axis];
  }
}

template <class T, int Rank, class Layout, class... Rest>
__host__ __device__ inline T& element_at(const Tensor<T, Rank, Layout>& tensor, ElementIndex first,
                                         Rest... rest) {
  constexpr int count = 1 + sizeof...(Rest);
  static_assert(Rank == count || (Rank == any_rank && count <= variadic_axes),
                "x(i, j, ...) takes one index for each axis");
  const int64_t index[] = {first.value, ElementIndex(rest).value...};
#ifdef ICFFI_DEBUG
  if (!check_index(first.where, index, count, tensor.shape, tensor.ndim)) return spare_element<T>();
#endif
  int64_t offset = 0;
  for (int axis = 0; axis < count; ++axis) {
    if constexpr (std::is_same_v<Layout, Contiguous>) {
      offset = offset * tensor.shape[axis] + index[axis];
    } else {
      offset += index[axis] * (std::is_same_v<Layout, Rows> && axis == count - 1 ? 1 : tensor.strides[axis]);
    }
  }
  return tensor.ptr[offset];
}

template <class T, int Rank, class Layout>
__host__ __device__ inline T& flat_element_at(const Tensor<T, Rank, Layout>& tensor, ElementIndex index) {
  if constexpr (std::is_same_v<Layout, Contiguous>) {
    return BufferDesc<T>{tensor.ptr, uint64_t(element_count(tensor))}[index];
  } else {
    static_assert(Rank == 1, "x[i] needs a contiguous tensor or one axis: write x(i, j, ...)");
    return element_at(tensor, index);
  }
}

}  // namespace detail ICFFI_LOCAL

// size and stride count a negative axis from the end. An axis that is not there has size 1 and stride 0, as
// in broadcasting. x[i] counts through all elements. A base class would change aggregate initialization.
#define ICFFI_TENSOR_MEMBERS_                                                                              \
  __host__ __device__ constexpr int64_t size(int64_t axis) const { return detail::size_of(*this, axis); }  \
  __host__ __device__ constexpr int64_t stride(int64_t axis) const {                                       \
    return detail::stride_of(*this, axis);                                                                 \
  }                                                                                                        \
  __host__ __device__ auto& operator[](ElementIndex i) const { return detail::flat_element_at(*this, i); } \
  template <class... Rest>                                                                                 \
  __host__ __device__ auto& operator()(ElementIndex first, Rest... rest) const {                           \
    return detail::element_at(*this, first, rest...);                                                      \
  }

template <class T, int Rank, class Layout>
struct Tensor {
  T* ptr;
  int64_t shape[Rank];
  int64_t strides[Rank];  // in elements
  static constexpr int64_t ndim = Rank;
  ICFFI_TENSOR_MEMBERS_
};

template <class T, int Rank>
struct Tensor<T, Rank, Contiguous> {
  T* ptr;
  int64_t shape[Rank];
  static constexpr int64_t ndim = Rank;
  ICFFI_TENSOR_MEMBERS_
};

// The next three are what an array with the shape "", or with "..." or "*name" in it, is made of.
template <class T>
struct Tensor<T, 0, Contiguous> {
  T* ptr;
  static constexpr int64_t ndim = 0;
  ICFFI_TENSOR_MEMBERS_
  __host__ __device__ auto& operator()() const { return *ptr; }
};

template <class T, class Layout>
struct Tensor<T, detail::any_rank, Layout> {
  T* ptr;
  int64_t shape[detail::variadic_axes];
  int64_t strides[detail::variadic_axes];
  int64_t ndim;
  ICFFI_TENSOR_MEMBERS_
};

template <class T>
struct Tensor<T, detail::any_rank, Contiguous> {
  T* ptr;
  int64_t shape[detail::variadic_axes];
  int64_t ndim;
  ICFFI_TENSOR_MEMBERS_
};

#undef ICFFI_TENSOR_MEMBERS_

template <class T, int Rank, class Layout = Contiguous>
using InTensor = Tensor<const T, Rank, Layout>;

template <class T, int Rank, class Layout = Contiguous>
using OutTensor = Tensor<T, Rank, Layout>;

template <class T, int Rank, class Layout>
__host__ __device__ constexpr int64_t element_count(const Tensor<T, Rank, Layout>& tensor) {
  int64_t count = 1;
  if constexpr (Rank != 0) {
    for (int axis = 0; axis < tensor.ndim; ++axis) count *= tensor.shape[axis];
  }
  return count;
}

}  // namespace icffi
