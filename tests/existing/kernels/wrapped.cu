#include <icffi.h>

struct Range {
  int first = 10, step;
};
ICFFI_STRUCT(Range, first, step)

static __global__ void sequence(icffi::Out<int> out, Range range) {
  for (uint64_t i : icffi::grid_stride(out.len)) out[i] = range.first + i * range.step;
}
ICFFI_EXPORT(sequence)

template <class T, int By>
__global__ void shift(T* values) {
  *values += By;
}
ICFFI_EXPORT(shift_4, shift<float, 4>)

__global__ void not_exported() {}

// plain.cu has a bare kernel of this name.
ICFFI_KERNEL(nothing)(icffi::LaunchParams, icffi::Result<int> answer) {
  answer = 42;
  return cudaSuccess;
}
