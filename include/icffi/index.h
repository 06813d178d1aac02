// What x[i] and x(i, j) do with their indices: nothing, or under ICFFI_DEBUG a check against the shape.
#pragma once

#include <type_traits>

#include "abi.h"
#include "platform.h"

#ifdef ICFFI_DEBUG
#include "index_fault.h"
#endif

namespace icffi {

// An integer index. operator[] can have no default arguments, so this conversion notes the caller's line.
struct ElementIndex {
  int64_t value;
#ifdef ICFFI_DEBUG
  detail::SourceLine where;

  template <class Integer>
    requires(!std::is_floating_point_v<Integer>)
  __host__ __device__ ElementIndex(Integer index, const char* file = __builtin_FILE(),
                                   int line = __builtin_LINE())
      : value(index), where{file, line} {}
#else
  template <class Integer>
    requires(!std::is_floating_point_v<Integer>)
  __host__ __device__ ElementIndex(Integer index) : value(index) {}
#endif
};

template <class T>
template <class Element>
__host__ __device__ inline Element& BufferDesc<T>::operator[](ElementIndex index) const {
#ifdef ICFFI_DEBUG
  int64_t count = len;
  if (!detail::check_index(index.where, &index.value, 1, &count, 1)) return detail::spare_element<T>();
#endif
  return ptr[index.value];
}

template <class T>
template <class Element>
__host__ __device__ inline Element& BufferDesc<T>::operator()(ElementIndex index) const {
  return (*this)[index];
}

}  // namespace icffi
