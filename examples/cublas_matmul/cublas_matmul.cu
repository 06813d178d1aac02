// A wrapper around cuBLAS. Python holds cuBLAS's handle between calls, since making one takes milliseconds.
#include <cublas_v2.h>
#include <icffi.h>

#include <algorithm>
#include <mutex>

ICFFI_ONLY(cuda);

using icffi::Handle, icffi::InArray, icffi::LaunchParams, icffi::NewArray, icffi::Result;

struct Blas {
  cublasHandle_t cublas;
  std::mutex lock;  // cuBLAS's handle holds its stream, and wrappers run in several threads at once.

  explicit Blas(cublasHandle_t cublas) : cublas(cublas) {}
  ~Blas() { cublasDestroy(cublas); }
};

ICFFI_KERNEL(make_blas)(LaunchParams, Result<Handle<Blas>> blas) {
  cublasHandle_t cublas;
  ICFFI_TRY(cublasCreate(&cublas));
  blas = icffi::make_handle<Blas>(cublas);
  return cudaSuccess;
}

ICFFI_KERNEL(matmul)(LaunchParams p, Handle<Blas> blas, InArray<float, "m k"> a, InArray<float, "k n"> b,
                     NewArray<float, "m n"> c) {
  const int64_t m = a.size(0), k = a.size(1), n = b.size(1);
  if (!m || !n) return cudaSuccess;
  std::lock_guard lock(blas->lock);
  ICFFI_TRY(cublasSetStream(blas->cublas, p.stream));

  // cuBLAS is column-major, so it sees each matrix transposed, and C' = B' A'.
  const float one = 1, zero = 0;
  ICFFI_TRY(cublasSgemm_64(blas->cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b.ptr, n, a.ptr,
                           std::max<int64_t>(k, 1), &zero, c.ptr, n));
  return cudaSuccess;
}
