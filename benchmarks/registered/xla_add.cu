// An FFI handler for the add kernel, written by hand as JAX's documentation advises.
#include <icffi.h>

#include "../kernels/add.cuh"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error add(cudaStream_t stream, ffi::Buffer<ffi::F32> a, ffi::Buffer<ffi::F32> b,
                      ffi::ResultBuffer<ffi::F32> out) {
  size_t n = out->element_count();
  add_kernel<<<(n + 255) / 256, 256, 0, stream>>>(a.typed_data(), b.typed_data(), out->typed_data(), n);
  return cudaGetLastError() ? ffi::Error::Internal("the launch failed") : ffi::Error::Success();
}

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(xla_add, add,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>());
#pragma GCC visibility pop
