// A wrapper around cuBLAS that keeps its handle between calls, since making one takes milliseconds.
#include <cublas_v2.h>
#include <icffi.h>

#include <algorithm>
#include <map>
#include <mutex>

ICFFI_ONLY(cuda);

// Wrappers run in several threads at once. A handle holds its stream, so a call has it to itself from
// cublasSetStream until its work is enqueued.
static std::mutex handles_lock;
// One for each device. They are never destroyed: at exit, CUDA may already be gone.
static std::map<int, cublasHandle_t> handles;
static int handles_made;

ICFFI_KERNEL(matmul)(icffi::LaunchParams p, icffi::InTensor<float, 2> a, icffi::InTensor<float, 2> b,
                     icffi::OutTensor<float, 2> c) {
  const int64_t m = a.shape[0], k = a.shape[1], n = b.shape[1];
  ICFFI_REQUIRE(b.shape[0] == k, "a has ", k, " columns but b has ", b.shape[0], " rows");
  ICFFI_REQUIRE(c.shape[0] == m && c.shape[1] == n, "c must have shape (", m, ", ", n, ")");
  if (!m || !n) return cudaSuccess;

  int device;
  ICFFI_TRY(cudaGetDevice(&device));  // icffi has made the arguments' device current.
  std::lock_guard lock(handles_lock);
  cublasHandle_t& handle = handles[device];
  if (!handle) {
    cublasHandle_t made;
    ICFFI_TRY(cublasCreate(&made));
    handle = made;
    ++handles_made;
  }
  ICFFI_TRY(cublasSetStream(handle, p.stream));

  // cuBLAS is column-major, so it sees each matrix transposed, and C' = B' A'.
  const float one = 1, zero = 0;
  ICFFI_TRY(cublasSgemm_64(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b.ptr, n, a.ptr,
                           std::max<int64_t>(k, 1), &zero, c.ptr, n));
  return cudaSuccess;
}

ICFFI_KERNEL(handle_count)(icffi::LaunchParams, icffi::Result<int> count) {
  std::lock_guard lock(handles_lock);
  count = handles_made;
  return cudaSuccess;
}
