#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <icffi.h>

#include "../kernels/add.cuh"

using namespace icffi;

// These return at once, so that no launch hides the cost of dispatch. Each refuses wrong sizes.

ICFFI_KERNEL(flat)(LaunchParams, In<float> x, In<float> weight, Out<float> out, float eps) {
  ICFFI_REQUIRE(x.len == 1024 && weight.len == 64 && out.len == 1024);
  return cudaSuccess;
}

ICFFI_GENERIC(generic, (T, __half, __nv_bfloat16, double, float), (W, __half, __nv_bfloat16, float))
(LaunchParams, InArray<T, "*batch d"> x, InArray<W, "d"> weight, OutArray<T, "*batch d"> out, float eps) {
  ICFFI_REQUIRE(x.size(0) == 16);
  return cudaSuccess;
}

#define MEMBER(name, is_right, ...)               \
  ICFFI_KERNEL(name)(LaunchParams, __VA_ARGS__) { \
    ICFFI_REQUIRE(is_right);                      \
    return cudaSuccess;                           \
  }
MEMBER(matrix, true, InTensor<float, 2> x)
MEMBER(doubles, false, InTensor<double, 2> x)
MEMBER(cube, false, InTensor<float, 3> x)
MEMBER(narrow, false, InArray<float, "n 3"> x)
MEMBER(list, true, List<In<float>> x)
MEMBER(list_of_doubles, false, List<In<double>> x)
MEMBER(three, true, In<float> x, In<float> y, In<float> z)
MEMBER(last_differs, false, In<float> x, In<float> y, In<double> z)
ICFFI_OVERLOADS(by_dtype, doubles, matrix)
ICFFI_OVERLOADS(by_rank, cube, matrix)
ICFFI_OVERLOADS(by_size, narrow, matrix)
ICFFI_OVERLOADS(by_list, list_of_doubles, list)
ICFFI_OVERLOADS(by_last_dtype, last_differs, three)

ICFFI_KERNEL(add)(LaunchParams p, InArray<float, "*axes"> a, InArray<float, "*axes"> b,
                  NewArray<float, "*axes"> sum) {
  uint64_t count = element_count(sum);
  return launch(cover(p, count), add_kernel, a.ptr, b.ptr, sum.ptr, count);
}

__global__ void relu_kernel(In<float> x, Out<float> y) {
  for (uint64_t i : grid_stride(y.len)) y[i] = fmaxf(x[i], 0);
}

ICFFI_KERNEL(relu)(LaunchParams p, InArray<float, "*axes"> x, NewArray<float, "*axes"> y) {
  return launch(cover(p, element_count(y)), relu_kernel, x, y);
}

template <bool Raw>
__global__ void flip_kernel(InTensor<float, 2> x, OutTensor<float, 2> y) {
  int64_t rows = x.shape[0], columns = x.shape[1];
  int64_t j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= rows || j >= columns) return;
  if constexpr (Raw) {
    y.ptr[(rows - 1 - i) * y.shape[1] + j] = x.ptr[i * columns + j];
  } else {
    y(rows - 1 - i, j) = x(i, j);
  }
}

ICFFI_KERNEL(flip)(LaunchParams p, InArray<float, "m n"> x, OutArray<float, "m n"> y, bool raw) {
  return launch(cover(p, x.size(1), x.size(0)), raw ? flip_kernel<true> : flip_kernel<false>, x, y);
}
