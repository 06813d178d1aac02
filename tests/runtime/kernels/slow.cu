// Kernels that take their time, so that a missing wait shows as a wrong value.
#include <icffi.h>

using icffi::In, icffi::LaunchParams, icffi::Out, icffi::Result;

namespace {

#ifdef ICFFI_TARGET_CUDA
__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ void spin(uint64_t milliseconds, const volatile int* until = nullptr) {
  for (uint64_t end = nanoseconds() + milliseconds * 1000000; nanoseconds() < end && !(until && *until);) {
    __nanosleep(2000);
  }
}
#else
void spin(uint64_t, const volatile int* = nullptr) {}  // Nothing overlaps here, so nothing can race.
#endif

__global__ void copy_kernel(const volatile float* x, float* out, uint64_t n, uint32_t milliseconds) {
  spin(milliseconds);
  for (uint64_t i : icffi::grid_stride(n)) out[i] = x[i];
}

__global__ void gate_kernel(const int* is_open) { spin(5000, is_open); }

__global__ void meet_kernel(int* mine, const volatile int* theirs, int* met) {
  atomicExch(mine, 1);
  spin(2000, theirs);
  *met = *theirs;
}

__global__ void trap_kernel() { icffi::trap(); }

__global__ void say_kernel(int number) { printf("device %d\n", number); }

}  // namespace

// Reads x and writes out only after the delay.
ICFFI_KERNEL(copy_after)(LaunchParams p, In<float> x, Out<float> out, uint32_t milliseconds) {
  ICFFI_REQUIRE(x.len == out.len, "x has ", x.len, " elements but out has ", out.len);
  return icffi::launch(icffi::blocks(p, 1, 64), copy_kernel, x.ptr, out.ptr, out.len, milliseconds);
}

// Holds its stream up until the host sets the flag, for five seconds at most.
ICFFI_KERNEL(gate)(LaunchParams p, In<int> is_open) {
  return icffi::launch(icffi::blocks(p, 1, 1), gate_kernel, is_open.ptr);
}

// Sets `met` if another kernel sets `theirs` while this one runs.
ICFFI_KERNEL(meet)(LaunchParams p, Out<int> mine, In<int> theirs, Out<int> met) {
  return icffi::launch(icffi::blocks(p, 1, 1), meet_kernel, mine.ptr, theirs.ptr, met.ptr);
}

ICFFI_KERNEL(crash)(LaunchParams p, Out<float> out) {
  return icffi::launch(icffi::blocks(p, 1, 1), trap_kernel);
}

ICFFI_KERNEL(say)(LaunchParams p, In<float> x, int number) {
  return icffi::launch(icffi::blocks(p, 1, 1), say_kernel, number);
}

ICFFI_KERNEL(first_of)(LaunchParams p, icffi::HostIn<float> values, Result<float> first) {
  first = values[0];
  return cudaSuccess;
}

ICFFI_KERNEL(synchronize)(LaunchParams p, In<float> x) { return cudaStreamSynchronize(p.stream); }

ICFFI_KERNEL(stream_of)(LaunchParams p, In<float> x, Result<uint64_t> stream) {
  stream = reinterpret_cast<uint64_t>(p.stream);
  return cudaSuccess;
}

ICFFI_KERNEL(length_of)(LaunchParams p, In<float> x, Result<uint64_t> length) {
  length = x.len;
  return cudaSuccess;
}
