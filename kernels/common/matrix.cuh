// A stack of matrices with any strides. Its rows are numbered through the whole stack.
#pragma once

#include "view.cuh"

namespace ops {

template <class T>
struct Matrix {
  using Number = std::remove_const_t<T>;

  View<T> starts;  // of each row
  int64_t step;    // from one column to the next
  int rows, columns;

  template <class Item>
  cudaError_t open(const char* name, icffi::BufferDesc<Item> buffer, const MaybeLayout& layout, int64_t batch,
                   int64_t row_count, int64_t column_count) {
    // The margin lets a kernel round up to whole tiles in 32 bits.
    constexpr int64_t largest = INT32_MAX - 1023;
    ICFFI_REQUIRE(batch <= largest && row_count <= largest && column_count <= largest, name, " has ", batch,
                  " matrices of ", row_count, " by ", column_count, ": the limit of each is ", largest);
    int64_t count = count_of(batch, row_count, column_count);
    ICFFI_TRY(starts.open(name, buffer, layout, count));
    starts.unfold(count);
    ICFFI_REQUIRE(starts.take(column_count, step), name, "'s layout has no axis of ", column_count);
    rows = row_count, columns = column_count;
    return cudaSuccess;
  }

  __host__ __device__ bool has_dense_rows() const { return step == 1 || columns == 1; }

  // Null past the last row of that matrix.
  __device__ T* row(int batch, int index) const {
    return index < rows ? &starts[int64_t{batch} * rows + index] : nullptr;
  }

  // Zeros outside the matrix.
  template <int N>
  __device__ Pack<Number, N> load(const T* row, int column) const {
    return gather<N>(row + column * step, step, row ? columns - column : 0);
  }
};

}  // namespace ops
