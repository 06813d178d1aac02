// InArray, OutArray and NewArray: tensors with a declared shape, which the caller checks or allocates.
#pragma once

#include <initializer_list>

#include "interface.h"
#include "shape.h"
#include "status.h"
#include "tensor.h"

namespace icffi {

// What InArray, OutArray and NewArray name. It is a Tensor, and also converts to a flat buffer.
template <class T, class Shape, class Layout, bool IsNew>
struct ShapedArray : Tensor<T, Shape::rank, std::conditional_t<Shape::rank == 0, Contiguous, Layout>> {
  template <class Element>
    requires((std::is_same_v<Layout, Contiguous> || Shape::rank == 0) &&
             (std::is_same_v<Element, T> || std::is_same_v<Element, const T>))
  __host__ __device__ operator BufferDesc<Element>() const {
    return {this->ptr, uint64_t(element_count(*this))};
  }

  // What one kernel wrote, the next may read.
  template <class Element, int Rank>
    requires(!std::is_const_v<T> && std::is_same_v<Element, const T> && Rank == Shape::rank && Rank > 0)
  __host__ __device__ operator Tensor<Element, Rank, Layout>() const {
    Tensor<Element, Rank, Layout> tensor;
    tensor.ptr = this->ptr;
    for (int axis = 0; axis < Rank; ++axis) {
      tensor.shape[axis] = this->shape[axis];
      if constexpr (!std::is_same_v<Layout, Contiguous>) tensor.strides[axis] = this->strides[axis];
    }
    return tensor;
  }
};

// A result whose shape only the wrapper knows. It is all zeros, but for request, until allocate succeeds.
template <class T>
struct UnsizedArray : ShapedArray<T, ShapeFromWrapper, Contiguous, true> {
  IcffiNewArray* request;

  // ICFFI_TRY(out.allocate({n, 3})). The memory is uninitialised, and ready on the call's stream.
  [[nodiscard]] cudaError_t allocate(std::initializer_list<ElementIndex> shape) {
    int64_t sizes[detail::variadic_axes], count = 0;
    for (const ElementIndex& size : shape) {
      if (count < detail::variadic_axes) sizes[count] = size.value;
      ++count;
    }
    return allocate(sizes, count);
  }

  // The same with another array's axes: out.allocate(x.shape, x.ndim).
  [[nodiscard]] cudaError_t allocate(const int64_t* shape, int64_t ndim) {
    ICFFI_REQUIRE(request, "a NewArray can be allocated only once");
    ICFFI_REQUIRE(ndim >= 0 && ndim <= detail::variadic_axes, "a NewArray has 0 to ",
                  int{detail::variadic_axes}, " axes, not ", ndim);
    // An empty axis counts as 1, so that the strides fit too.
    int64_t bytes = sizeof(T);
    for (int axis = 0; axis < ndim; ++axis) {
      ICFFI_REQUIRE(shape[axis] >= 0, "axis ", axis, " of a NewArray cannot have the size ", shape[axis]);
      ICFFI_REQUIRE(shape[axis] <= INT64_MAX / bytes, "a NewArray's size in bytes overflows at axis ", axis,
                    ", of size ", shape[axis]);
      if (shape[axis]) bytes *= shape[axis];
    }
    void* memory = nullptr;
    if (request->allocate(request, ndim, shape, &memory)) return cudaErrorMemoryAllocation;
    request = nullptr;
    this->ptr = static_cast<T*>(memory);
    this->ndim = ndim;
    for (int axis = 0; axis < ndim; ++axis) this->shape[axis] = shape[axis];
    return cudaSuccess;
  }
};

namespace detail ICFFI_LOCAL {

template <class Shape, class Layout>
struct NewArrayType {
  template <class T>
  using type = ShapedArray<T, Shape, Layout, true>;
};

template <>
struct NewArrayType<ShapeFromWrapper, Contiguous> {
  template <class T>
  using type = UnsizedArray<T>;
};

}  // namespace detail ICFFI_LOCAL

// Read, never written.
template <class T, ShapeLiteral Shape, class Layout = Contiguous>
using InArray = ShapedArray<const T, typename detail::ShapeType<Shape>::type, Layout, false>;

// May be read, and may be written in part.
template <class T, ShapeLiteral Shape, class Layout = Contiguous>
using OutArray = ShapedArray<T, typename detail::ShapeType<Shape>::type, Layout, false>;

// A result that the kernel writes in full. With no shape, the wrapper calls allocate.
template <class T, ShapeLiteral Shape = "\1", class Layout = Contiguous>
using NewArray =
    typename detail::NewArrayType<typename detail::ShapeType<Shape>::type, Layout>::template type<T>;

// A buffer or tensor that is passed where it lies, and never copied to the device.
template <class Array>
struct Anywhere : Array {
  bool on_host;
};

}  // namespace icffi
