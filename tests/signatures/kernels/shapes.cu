// Every form of the shape notation, and every kind of result.
#include <icffi.h>

using namespace icffi;

__global__ void copy_kernel(In<float> x, Out<float> y) {
  for (uint64_t i : grid_stride(y.len)) y[i] = x[i % x.len];
}

// Fills y with x's elements, over and over.
static cudaError_t tile(LaunchParams p, In<float> x, Out<float> y) {
  ICFFI_REQUIRE(x.len || !y.len, "x is empty");
  return launch(cover_strided(p, y.len), copy_kernel, x, y);
}

__global__ void matmul_kernel(InTensor<float, 2, Strided> a, InArray<float, "k n", Rows> b,
                              OutTensor<float, 2> c) {
  for (int64_t at : grid_stride(element_count(c))) {
    int64_t i = at / c.size(1), j = at % c.size(-1);
    float sum = 0;
    for (int k = 0; k < a.size(1); ++k) sum += a(i, k) * b(k, j);
    c(i, j) = sum;
  }
}

ICFFI_KERNEL(matmul)(LaunchParams p, InArray<float, "m k", Strided> a, InArray<float, "k n", Rows> b,
                     NewArray<float, "m n"> c) {
  return launch(cover_strided(p, element_count(c)), matmul_kernel, a, b, c);
}

// Numbers, _ and an OutArray. Repeats `point` in every row.
ICFFI_KERNEL(fill_points)(LaunchParams p, InArray<float, "3"> point, OutArray<float, "_ 3"> points) {
  return tile(p, point, points);
}

ICFFI_KERNEL(copy)(LaunchParams p, InArray<float, "*axes"> x, NewArray<float, "*axes"> y) {
  return tile(p, x, y);
}

// What the wrapper sees of an array of any rank.
ICFFI_KERNEL(last_axis)(LaunchParams, InArray<float, "... d", Strided> x, Result<int64_t> ndim,
                        Result<int64_t> size, Result<int64_t> stride, Result<int64_t> count) {
  ndim = x.ndim;
  size = x.size(-1);
  stride = x.stride(-1);
  count = element_count(x);
  return cudaSuccess;
}

ICFFI_KERNEL(dense_axis)(LaunchParams, InArray<float, "..."> x, int axis, Result<int64_t> size,
                         Result<int64_t> stride) {
  size = x.size(axis);
  stride = x.stride(axis);
  return cudaSuccess;
}

__global__ void add_kernel(InTensor<float, 2> a, InTensor<float, 2> b, OutTensor<float, 2> sum) {
  for (int64_t at : grid_stride(element_count(sum))) {
    int64_t i = at / sum.size(1), j = at % sum.size(1);
    sum[at] = a(i % a.size(0), j % a.size(1)) + b(i % b.size(0), j % b.size(1));
  }
}

ICFFI_KERNEL(broadcast_add)(LaunchParams p, InArray<float, "#m #n"> a, InArray<float, "#m #n"> b,
                            NewArray<float, "m n"> sum) {
  return launch(cover_strided(p, element_count(sum)), add_kernel, a, b, sum);
}

__global__ void split_kernel(In<float> x, Out<float> even, Out<float> odd) {
  for (uint64_t i : grid_stride(even.len)) {
    even[i] = x[2 * i];
    odd[i] = x[2 * i + 1];
  }
}

// Arithmetic, and several results.
ICFFI_KERNEL(split)(LaunchParams p, InArray<float, "*batch n"> x, NewArray<float, "*batch n/2"> even,
                    NewArray<float, "*batch n/2"> odd) {
  return launch(cover_strided(p, element_count(even)), split_kernel, x, even, odd);
}

ICFFI_KERNEL(wrap_around)(LaunchParams p, InArray<float, "k"> x, NewArray<float, "2*k+1"> y) {
  return tile(p, x, y);
}

ICFFI_KERNEL(repeat)(LaunchParams p, InArray<float, "n"> x, int64_t times, NewArray<float, "{times} n"> y) {
  return tile(p, x, y);
}

__global__ void total_kernel(InArray<float, "..."> x, InArray<float, ""> start, NewArray<float, ""> total) {
  total() = start();
  for (int64_t i = 0; i < element_count(x); ++i) total() += x[i];
}

// No axes.
ICFFI_KERNEL(total)(LaunchParams p, InArray<float, "..."> x, InArray<float, ""> start,
                    NewArray<float, ""> total) {
  return launch(blocks(p, 1, 1), total_kernel, x, start, total);
}

// Shapes inside an Optional, a List and a struct: y = the sum of parts, times affine.scale, plus the rest.
struct Affine {
  InArray<float, "n"> scale;
  float shift;
};
ICFFI_STRUCT(Affine, scale, shift)

__global__ void accumulate_kernel(InTensor<float, 1> x, Out<float> y) {
  for (uint64_t i : grid_stride(y.len)) y[i] += x[i];
}

__global__ void affine_kernel(Affine affine, Optional<InArray<float, "n">> bias, In<float> x, Out<float> y) {
  for (uint64_t i : grid_stride(y.len))
    y[i] = x[i] * affine.scale[i] + affine.shift + (bias ? (*bias)[i] : 0);
}

ICFFI_KERNEL(nested)(LaunchParams p, List<InArray<float, "n">> parts, Affine affine, NewArray<float, "n"> y,
                     Optional<InArray<float, "n">> bias) {
  LaunchConfig config = cover_strided(p, y.size(0));
  if (y.size(0)) ICFFI_TRY(cudaMemsetAsync(y.ptr, 0, y.size(0) * sizeof(float), p.stream));
  for (auto part : parts) ICFFI_TRY(launch(config, accumulate_kernel, part, y));
  return launch(config, affine_kernel, affine, bias, y, y);
}

// With no room in `kept`, this only counts.
__global__ void keep_positive_kernel(In<float> x, Out<float> kept, int64_t* count) {
  *count = 0;
  for (uint64_t i = 0; i < x.len; ++i) {
    if (x[i] > 0 && kept.len) kept[*count] = x[i];
    *count += x[i] > 0;
  }
}

// A result whose size depends on the data.
ICFFI_KERNEL(positives)(LaunchParams p, InArray<float, "_"> x, NewArray<float> kept) {
  Scratch<int64_t> counted(p, 1);
  int64_t count;
  ICFFI_TRY(launch(blocks(p, 1, 1), keep_positive_kernel, x, kept, counted.ptr));
  ICFFI_TRY(cudaMemcpyAsync(&count, counted.ptr, sizeof count, cudaMemcpyDeviceToHost, p.stream));
  ICFFI_TRY(cudaStreamSynchronize(p.stream));
  ICFFI_TRY(kept.allocate({count}));
  return launch(blocks(p, 1, 1), keep_positive_kernel, x, kept, counted.ptr);
}

// Sized in the wrapper with no wait, so it can be captured.
ICFFI_KERNEL(resize)(LaunchParams p, In<float> x, HostIn<int64_t> shape, NewArray<float> y) {
  ICFFI_TRY(y.allocate(shape.ptr, shape.len));
  return tile(p, x, y);
}

ICFFI_KERNEL(maybe_copy)(LaunchParams p, In<float> x, bool wanted, NewArray<float> y) {
  if (wanted) ICFFI_TRY(y.allocate({x.len}));
  return wanted ? tile(p, x, y) : cudaSuccess;
}

ICFFI_KERNEL(fail_after_allocating)(LaunchParams, InArray<float, "n"> x, NewArray<float, "n"> declared,
                                    NewArray<float> sized) {
  ICFFI_TRY(sized.allocate({x.size(0), 3}));
  ICFFI_REQUIRE(false, "failed on purpose");
  return cudaSuccess;
}

ICFFI_KERNEL(allocate_twice)(LaunchParams, In<float> x, NewArray<float> y) {
  ICFFI_TRY(y.allocate({x.len}));
  return y.allocate({x.len});
}
