#include <icffi.h>

#include "add.cuh"

using icffi::In, icffi::LaunchParams, icffi::Overwrite;

__global__ void add_strided_kernel(const float* a, const float* b, float* out, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) out[i] = a[i] + b[i];
}

ICFFI_KERNEL(add)(LaunchParams p, In<float> a, In<float> b, Overwrite<float> out) {
  ICFFI_REQUIRE(a.len == out.len && b.len == out.len);
  return icffi::launch(icffi::cover(p, out.len), add_kernel, a.ptr, b.ptr, out.ptr, out.len);
}

struct Operands {
  In<float> a, b;
  Overwrite<float> out;
};
ICFFI_STRUCT(Operands, a, b, out)

ICFFI_KERNEL(add_struct)(LaunchParams p, Operands sum) { return icffi_add(p, sum.a, sum.b, sum.out); }

ICFFI_KERNEL(add_strided)(LaunchParams p, In<float> a, In<float> b, Overwrite<float> out) {
  ICFFI_REQUIRE(a.len == out.len && b.len == out.len);
  return icffi::launch(icffi::cover_strided(p, out.len), add_strided_kernel, a.ptr, b.ptr, out.ptr, out.len);
}

ICFFI_KERNEL(add_chevrons)(LaunchParams p, In<float> a, In<float> b, Overwrite<float> out) {
  ICFFI_REQUIRE(a.len == out.len && b.len == out.len);
  add_kernel<<<(out.len + 255) / 256, 256, 0, p.stream>>>(a.ptr, b.ptr, out.ptr, out.len);
  return cudaGetLastError();
}

ICFFI_KERNEL(check_only)(LaunchParams p, In<float> a, In<float> b, Overwrite<float> out) {
  ICFFI_REQUIRE(a.len == out.len && b.len == out.len);
  return cudaSuccess;
}

// What a C++ program pays for its launches. A <<<>>> here would take icffi's route.
ICFFI_KERNEL(add_in_a_loop)(LaunchParams p, In<float> a, In<float> b, Overwrite<float> out, int count) {
#ifndef __CUDA_ARCH__
  void* arguments[] = {&a.ptr, &b.ptr, &out.ptr, &out.len};
  for (int i = 0; i < count; ++i) {
    ICFFI_TRY(ICFFI_REAL_(cudaLaunchKernel)(reinterpret_cast<void*>(add_kernel), (out.len + 255) / 256, 256,
                                            arguments, 0, p.stream));
  }
#endif
  return cudaSuccess;
}

ICFFI_KERNEL(count)(LaunchParams, icffi::List<In<float>> arrays, icffi::Result<uint64_t> elements) {
  for (const In<float>& each : arrays) *elements += each.len;
  return cudaSuccess;
}
