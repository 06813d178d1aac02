// Kernels for each kind of parameter. What arrives goes through a __global__ function wherever it can.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <icffi.h>

using namespace icffi;

template <class... T>
__global__ void store(double* seen, T... values) {
  ((*seen++ = static_cast<double>(values)), ...);
}

template <class... T>
cudaError_t report(LaunchParams p, Out<double> seen, T... values) {
  ICFFI_REQUIRE(seen.len >= sizeof...(T));
  return launch(blocks(p, 1, 1), store<T...>, seen.ptr, values...);
}

// Scalars, vectors and enums

ICFFI_KERNEL(numbers)(LaunchParams p, float f, __half h, int32_t i, uint32_t u, bool b, Out<double> seen) {
  return report(p, seen, f, float(h), i, u, b);
}

__global__ void store_int4(double* seen, char tag, int4 quad) {
  for (int value : {int(tag), quad.x, quad.y, quad.z, quad.w}) *seen++ = value;
}

ICFFI_KERNEL(char_then_int4)(LaunchParams p, char tag, int4 quad, Out<double> seen) {
  return launch(blocks(p, 1, 1), store_int4, seen.ptr, tag, quad);
}

enum class Mode : uint8_t { fast, exact = 7, None = 200 };
enum Listed { low = -70000, high = 70001 };
ICFFI_ENUM(Listed, low, high)
enum class Handle : int16_t {};

ICFFI_KERNEL(enums)(LaunchParams p, Mode mode, Listed listed, ::Handle handle, Out<double> seen) {
  return report(p, seen, mode, listed, handle);
}

enum class level { low, high };

ICFFI_KERNEL(named_like_types)(LaunchParams p, level level, half half, Out<double> seen) {
  return report(p, seen, level, float(half));
}

// Buffers

template <class From, class To>
__global__ void convert(const From* x, To* y, uint64_t n) {
  for (uint64_t i : grid_stride(n)) y[i] = static_cast<To>(x[i]);
}

template <class From, class To>
cudaError_t convert_all(LaunchParams p, In<From> x, Out<To> y) {
  ICFFI_REQUIRE(x.len == y.len, "x has ", x.len, " elements but y has ", y.len);
  return launch(cover_strided(p, x.len), convert<From, To>, x.ptr, y.ptr, x.len);
}

ICFFI_KERNEL(copy_bytes)(LaunchParams p, In<void> x, Out<void> y) {
  return convert_all<char, char>(p, {static_cast<const char*>(x.ptr), x.len},
                                 {static_cast<char*>(y.ptr), y.len});
}

ICFFI_KERNEL(copy_quads)(LaunchParams p, In<float4> x, Overwrite<float4> y) { return convert_all(p, x, y); }
ICFFI_KERNEL(copy_pairs)(LaunchParams p, In<float2> x, Overwrite<float2> y) { return convert_all(p, x, y); }
ICFFI_KERNEL(copy_modes)(LaunchParams p, In<Mode> x, Overwrite<float> y) { return convert_all(p, x, y); }

ICFFI_KERNEL(set_first)(LaunchParams p, Out<double> y) { return report(p, y, 42); }

// Overloads

#define WIDEN(name, T) \
  ICFFI_KERNEL(name)(LaunchParams p, In<T> x, Overwrite<float> y) { return convert_all(p, x, y); }
WIDEN(widen_f32, float)
WIDEN(widen_f16, __half)
WIDEN(widen_bf16, __nv_bfloat16)
WIDEN(widen_e4m3, __nv_fp8_e4m3)
WIDEN(widen_e5m2, __nv_fp8_e5m2)
WIDEN(widen_i32, int32_t)
ICFFI_OVERLOADS(widen, widen_f32, widen_f16, widen_bf16, widen_e4m3, widen_e5m2, widen_i32)

#define PICK(name, number, ...)                                      \
  ICFFI_KERNEL(name)(LaunchParams, __VA_ARGS__, Result<int> which) { \
    which = number;                                                  \
    return cudaSuccess;                                              \
  }
PICK(pick_bytes, 0, In<void> x)
PICK(pick_quads, 1, In<float4> x)
PICK(pick_floats, 2, In<float> x)
PICK(pick_two, 3, In<float> x, In<float> y)
PICK(pick_mixed, 4, In<float> x, In<int32_t> y)
PICK(pick_float, 5, float x)
PICK(pick_double, 6, double x)
PICK(pick_int, 7, int32_t x)
PICK(pick_list, 8, List<In<float>> x)
ICFFI_OVERLOADS(pick, pick_bytes, pick_quads, pick_floats, pick_two, pick_mixed, pick_float, pick_double,
                pick_int, pick_list)

// Tensors

template <class Layout>
__global__ void copy_matrix(InTensor<float, 2, Layout> x, OutTensor<float, 2, Strided> y) {
  for (int64_t i : grid_stride(element_count(x))) {
    int64_t row = i / x.shape[1], column = i % x.shape[1], from = i;
    if constexpr (!std::is_same_v<Layout, Contiguous>) from = row * x.strides[0] + column * x.strides[1];
    y.ptr[row * y.strides[0] + column * y.strides[1]] = x.ptr[from];
  }
}

#define COPY_MATRIX(name, Layout)                                                                       \
  ICFFI_KERNEL(name)(LaunchParams p, InTensor<float, 2, Layout> x, OutTensor<float, 2, Strided> y) {    \
    ICFFI_REQUIRE(x.shape[0] == y.shape[0] && x.shape[1] == y.shape[1], "x and y must have one shape"); \
    return launch(cover_strided(p, element_count(x)), copy_matrix<Layout>, x, y);                       \
  }
COPY_MATRIX(copy_contiguous, Contiguous)
COPY_MATRIX(copy_rows, Rows)
COPY_MATRIX(copy_strided, Strided)

ICFFI_KERNEL(quad_axes)(LaunchParams p, InTensor<float4, 3, Strided> x, Out<double> seen) {
  return report(p, seen, x.shape[0], x.shape[1], x.shape[2], x.strides[0], x.strides[1], x.strides[2]);
}

// Optional, List, HostIn and Result

__global__ void add_some(float* y, uint64_t n, Optional<In<float>> x, Optional<float> a) {
  for (uint64_t i : grid_stride(n)) y[i] += (x ? x->ptr[i] : 0) + (a ? *a : 1000);
}

ICFFI_KERNEL(add_optional)(LaunchParams p, Out<float> y, Optional<In<float>> x, Optional<float> a) {
  ICFFI_REQUIRE(x ? x->len == y.len : !x->ptr && !x->len);
  return launch(cover_strided(p, y.len), add_some, y.ptr, y.len, x, a);
}

ICFFI_KERNEL(add_each)(LaunchParams p, List<Optional<In<float>>> xs, List<Out<float>> ys) {
  ICFFI_REQUIRE(xs.len == ys.len);
  for (uint64_t i = 0; i < xs.len; ++i) ICFFI_TRY(icffi_add_optional(p, ys[i], xs[i], {0, true}));
  return cudaSuccess;
}

ICFFI_KERNEL(host_sum)(LaunchParams, HostIn<int32_t> values, Result<int64_t> weighted) {
  for (uint64_t i = 0; i < values.len; ++i) *weighted += int64_t(i + 1) * values[i];
  return cudaSuccess;
}

// Structs

struct Point {
  float x, y = 1.5f;
};
ICFFI_STRUCT(Point, x, y)

ICFFI_KERNEL(results)(LaunchParams, Result<Mode> mode, HostIn<Point> points, Result<Point> last,
                      Result<int2> pair, Result<bool> untouched) {
  ICFFI_REQUIRE(points.len, "no points");
  mode = Mode::exact;
  last = points[points.len - 1];
  pair = {int(points.len), -1};
  return cudaSuccess;
}

struct Padded {
  char tag;
  double weight;
  int4 quad;
  int16_t tail = -3;
};
ICFFI_STRUCT(Padded, tag, weight, quad, tail)

__global__ void store_padded(double* seen, char before, Padded s) {
  const double values[] = {double(before), double(s.tag), s.weight, double(s.quad.w), double(s.tail)};
  for (double value : values) *seen++ = value;
}

ICFFI_KERNEL(char_then_padded)(LaunchParams p, char before, Padded padded, Out<double> seen) {
  return launch(blocks(p, 1, 1), store_padded, seen.ptr, before, padded);
}

#pragma pack(push, 1)
struct Packed {
  char tag;
  double weight;
};
#pragma pack(pop)
ICFFI_STRUCT(Packed, tag, weight)

ICFFI_KERNEL(packed)(LaunchParams p, char, Packed packed, Out<double> seen) {
  return report(p, seen, packed.tag, double(packed.weight));
}

struct Job {
  In<float> in;
  Out<float> out;
  Point corners[2];
  int32_t grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
  Mode mode = Mode::exact;
  Optional<In<float>> bias = {};
};
ICFFI_STRUCT(Job, in, out, corners, grid, mode, bias)

__global__ void job_kernel(Job job) {
  for (uint64_t i : grid_stride(job.out.len)) {
    job.out.ptr[i] = job.in.ptr[i] * job.corners[0].x + job.corners[1].y + 10 * job.grid[1][0] +
                     100 * int(job.mode) + (job.bias ? job.bias->ptr[i] : 0);
  }
}

ICFFI_KERNEL(run_job)(LaunchParams p, Job job) {
  return launch(cover_strided(p, job.out.len), job_kernel, job);
}

struct Line {
  Point start = {1, 2}, end = {3, 4};
};
ICFFI_STRUCT(Line, start, end)

ICFFI_KERNEL(echo_line)(LaunchParams, Line line, Result<Line> back) {
  back = line;
  return cudaSuccess;
}

struct Pair {
  In<float> x;
  Out<float> y;
};
ICFFI_STRUCT(Pair, x, y)

ICFFI_KERNEL(copy_pair)(LaunchParams p, Pair pair) { return convert_all(p, pair.x, pair.y); }

__global__ void flip_kernel(const Point* from, Point* to, uint64_t n) {
  for (uint64_t i : grid_stride(n)) to[i] = {from[i].y, from[i].x};
}

ICFFI_KERNEL(flip)(LaunchParams p, In<Point> points, Overwrite<Point> flipped) {
  return launch(cover_strided(p, points.len), flip_kernel, points.ptr, flipped.ptr, points.len);
}

// Larger than the dispatcher's frame on the stack
struct Table {
  int32_t entries[5000];
};
ICFFI_STRUCT(Table, entries)

ICFFI_KERNEL(table_ends)(LaunchParams p, Table table, Out<double> seen) {
  return report(p, seen, table.entries[0], table.entries[4999]);
}
