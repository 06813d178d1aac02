// matmul: out[batch, m, n] = activation(a[batch, m, k] times the transpose of b[batch, n, k], + bias).
#include "product.cuh"

using icffi::In, icffi::LaunchParams, icffi::Optional, icffi::Overwrite;
using namespace ops;

cudaError_t ops::multiply_halves(const LaunchParams& p, const HalfProduct& job,
                                 const Optional<Tiling>& tiling) {
  return gemm(p, job, tiling, on_hopper);
}

namespace {

// A batch that shares one b is a single tall product, if its rows are evenly spaced.
template <class Job>
void fold_batch(Job& job) {
  Axes b = job.b.starts;
  int64_t stride, rows = int64_t{job.batch} * job.a.rows;
  if (job.batch == 1 || !b.take(job.b.rows, stride) || b.rank != 1 || b.axes[0].stride != 0) return;
  if (job.a.starts.rank > 1 || job.out.starts.rank > 1 || rows > INT32_MAX / 2) return;
  job.batch = 1, job.a.rows = job.out.rows = rows;
}

template <class T>
cudaError_t matmul(const LaunchParams& p, int64_t batch, int64_t m, int64_t n, int64_t k, bool allows_tf32,
                   Optional<Activation> activation, Optional<In<T>> bias, In<T> a,
                   const MaybeLayout& a_layout, In<T> b, const MaybeLayout& b_layout, Overwrite<T> out,
                   const MaybeLayout& out_layout, const Optional<Tiling>& tiling) {
  Product<typename CodecOf<T>::Code, CodecOf<T>> job{int(batch), arithmetic_for<T>(allows_tf32)};
  ICFFI_TRY(job.out.open(out, out_layout, batch, m, n, bias, activation));
  if (out.len == 0) return cudaSuccess;
  ICFFI_TRY(job.a.open("a", a, a_layout, batch, m, k));
  ICFFI_TRY(job.b.open("b", b, b_layout, batch, n, k));
  fold_batch(job);
  return gemm(p, job, tiling, on_hopper);
}

template <class T>
cudaError_t linear(const LaunchParams& p, In<T> a, const icffi::InTensor<T, 2, icffi::Strided>& b,
                   Optional<In<T>> bias, Overwrite<T> out) {
  auto [k, n] = b.shape;
  bool is_dense = (b.strides[0] == n && b.strides[1] == 1) || (b.strides[0] == 1 && b.strides[1] == k);
  ICFFI_REQUIRE(is_dense && k > 0 && n > 0, "b must be contiguous or the transpose of that, and not empty");
  MaybeLayout b_layout{{0, 2, {n, k}, {b.strides[1], b.strides[0]}}, true};
  return matmul<T>(p, 1, a.len / k, n, k, false, {}, bias, a, {}, {b.ptr, uint64_t(n * k)}, b_layout, out, {},
                   {});
}

}  // namespace

// `linear` is the usual call, with less to pass: a contiguous a[..., k] times b[k, n].
#define MATMUL(name, T)                                                                               \
  ICFFI_KERNEL(matmul_##name)                                                                         \
  (LaunchParams p, int64_t batch, int64_t m, int64_t n, int64_t k, bool allows_tf32,                  \
   Optional<Activation> activation, Optional<In<T>> bias, In<T> a, MaybeLayout a_layout, In<T> b,     \
   MaybeLayout b_layout, Overwrite<T> out, MaybeLayout out_layout, Optional<Tiling> tiling) {         \
    return matmul<T>(p, batch, m, n, k, allows_tf32, activation, bias, a, a_layout, b, b_layout, out, \
                     out_layout, tiling);                                                             \
  }                                                                                                   \
  ICFFI_KERNEL(linear_##name)                                                                         \
  (LaunchParams p, In<T> a, icffi::InTensor<T, 2, icffi::Strided> b, Optional<In<T>> bias,            \
   Overwrite<T> out) {                                                                                \
    return linear<T>(p, a, b, bias, out);                                                             \
  }
MATMUL(float16, __half)
MATMUL(bfloat16, __nv_bfloat16)
MATMUL(float32, float)
