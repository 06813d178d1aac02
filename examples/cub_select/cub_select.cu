// CUB's select: a result whose size depends on the data, so the wrapper allocates it.
#include <icffi.h>

#include <cub/device/device_select.cuh>

ICFFI_ONLY(cuda);

using icffi::InArray, icffi::LaunchParams, icffi::NewArray, icffi::Scratch;

struct IsAbove {
  float threshold;
  __host__ __device__ bool operator()(float value) const { return value > threshold; }
};

ICFFI_KERNEL(above)(LaunchParams p, InArray<float, "n"> x, NewArray<float> kept, float threshold = 0) {
  int64_t n = x.size(0), count = 0;
  ICFFI_REQUIRE(n <= INT32_MAX, "x has ", n, " elements, but older versions of CUB count them in an int");
  if (!n) return kept.allocate({count});

  // Select into a buffer that has room for every element.
  Scratch<float> selected(p, n);
  ICFFI_TRY(selected.status);
  Scratch<int64_t> counted(p, 1);
  ICFFI_TRY(counted.status);
  size_t bytes = 0;
  auto select_with = [&](void* storage) {
    return cub::DeviceSelect::If(storage, bytes, x.ptr, selected.ptr, counted.ptr, n, IsAbove{threshold},
                                 p.stream);
  };
  ICFFI_TRY(select_with(nullptr));  // only sets `bytes`
  Scratch<void> storage(p, bytes);
  ICFFI_TRY(storage.status);
  ICFFI_TRY(select_with(storage.ptr));

  // The host needs the count, so this wrapper waits for its stream, and cannot be captured in a graph.
  ICFFI_TRY(cudaMemcpyAsync(&count, counted.ptr, sizeof count, cudaMemcpyDeviceToHost, p.stream));
  ICFFI_TRY(cudaStreamSynchronize(p.stream));
  ICFFI_TRY(kept.allocate({count}));
  if (!count) return cudaSuccess;
  return cudaMemcpyAsync(kept.ptr, selected.ptr, count * sizeof(float), cudaMemcpyDeviceToDevice, p.stream);
}
