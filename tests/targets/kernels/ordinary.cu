// CUDA as people write it. The targets must agree on every result.
#include <icffi.h>

#include "syntax.cuh"

using icffi::In, icffi::LaunchParams, icffi::Out;

constexpr unsigned everyone = 0xFFFFFFFF;

template <class T>
struct Box {
  T value;
};

template <class T>
__global__ void add_boxed(int* out, Box<T> box, const int* unused = nullptr) {
  if (!unused) out[threadIdx.x] += sizeof(box.value);
}

extern "C" __global__ void __launch_bounds__(32 << 1, 1) count_down(int* out, int steps) {
  while (steps--) ++out[threadIdx.x];  // each thread has its own copy of a parameter
}

ICFFI_KERNEL(launch_syntax)(LaunchParams p, In<int>, Out<int> out) {
  const char* text = "k<<<1, 1>>>(); __shared__ int x;";
  dim3 gridDim(1), blockDim(32);
  void (*table[])(int*) = {header::add<int, 100>};
  header::add_seven(out.ptr, p.stream);
  LAUNCH_ONE_WARP((header::add<int, 10>), p.stream, out.ptr);
  // clang-format off
  if (strlen(text) == 32) ::header::add<int, (2 > 1)>
      <<<gridDim,
         64 >> 1, 0,
         p.stream>>>
      (out.ptr);
  else table[0]<<<1, 1, 0, p.stream>>>(out.ptr);
  // clang-format on
  table[0]<<<gridDim, blockDim, 0, p.stream>>>(out.ptr);
  if (out.len) (*table[0])<<<1, 32, 0, p.stream>>>(out.ptr);
  add_boxed<<<1, 32, 0, p.stream>>>(out.ptr, Box<short>{});
  add_boxed<Box<double>><<<1, 32, 0, p.stream>>>(out.ptr, {}, NULL);
  count_down<<<1, 32, 0, p.stream>>>(out.ptr, 1'000);
  return cudaGetLastError();
}

__global__ void coordinates_kernel(int* out) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  if (thread % 7 == 0) return;
  __syncthreads();
  int* row = out + 6 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
  for (unsigned value : {blockIdx.z, blockIdx.y, blockIdx.x, threadIdx.z, threadIdx.y, threadIdx.x})
    *row++ = value;
}

ICFFI_KERNEL(coordinates)(LaunchParams p, In<int>, Out<int> out) {
  coordinates_kernel<<<dim3(4, 3, 2), dim3(7, 5, 3), 0, p.stream>>>(out.ptr);
  return cudaGetLastError();
}

template <class T, int Tile>
__global__ void transpose_kernel(const T* __restrict__ x, T* __restrict__ out, int side) {
  __shared__ __align__(16) T tile[Tile][Tile + 1], corner;
  const auto read = [=](int row, int column) { return tile[row][column] + corner; };
  tile[threadIdx.y][threadIdx.x] =
      x[(blockIdx.y * Tile + threadIdx.y) * side + blockIdx.x * Tile + threadIdx.x];
  if (threadIdx.x == Tile - 1 && threadIdx.y == Tile - 1) corner = 1;
  __syncthreads();
  out[(blockIdx.x * Tile + threadIdx.y) * side + blockIdx.y * Tile + threadIdx.x] =
      read(threadIdx.x, threadIdx.y);
}

ICFFI_KERNEL(transpose)(LaunchParams p, In<int> x, Out<int> out) {
  transpose_kernel<int, 32><<<dim3(2, 2), dim3(32, 32), 0, p.stream>>>(x.ptr, out.ptr, 64);
  return cudaGetLastError();
}

extern __shared__ __align__(16) int outer_dynamic[];
__shared__ int outer_static;

template <class T>
__device__ __noinline__ T* dynamic_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

__global__ void scan_kernel(const int* x, int* out, int offset) {
  int* sums = dynamic_memory<int>() + offset;
  const int t = threadIdx.x;
  sums[t] = x[blockIdx.x * blockDim.x + t];
  if (t == 5) outer_static = offset;
  for (int step = 1; step < blockDim.x; step *= 2) {
    __syncthreads();
    const int left = t >= step ? sums[t - step] : 0;
    __syncthreads();
    sums[t] += left;
  }
  out[blockIdx.x * blockDim.x + t] = outer_dynamic[outer_static + t];
}

ICFFI_KERNEL(scan_in_large_shared)(LaunchParams p, In<int> x, Out<int> out) {
  ICFFI_TRY(cudaFuncSetAttribute(scan_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
  scan_kernel<<<x.len / 128, 128, 65536, p.stream>>>(x.ptr, out.ptr, 65536 / 4 - 128);
  return cudaGetLastError();
}

__global__ void barrier_votes_kernel(const int* x, int* out) {
  const int value = x[threadIdx.x];
  int* row = out + 5 * threadIdx.x;
  row[0] = __syncthreads_count(value & 6);
  row[1] = __syncthreads_and(value >= 0) != 0;
  row[2] = __syncthreads_and(threadIdx.x != 70) != 0;
  row[3] = __syncthreads_or(threadIdx.x == 70) != 0;
  row[4] = __syncthreads_or(value < 0) != 0;
}

ICFFI_KERNEL(barrier_votes)(LaunchParams p, In<int> x, Out<int> out) {
  return icffi::launch(icffi::blocks(p, 1, 96), barrier_votes_kernel, x.ptr, out.ptr);
}

__global__ void warp_kernel(const int* x, int* out) {
  const int value = x[threadIdx.x], lane = threadIdx.x % warpSize;
  int* row = out + 18 * threadIdx.x;
  *row++ = __shfl_sync(everyone, value, 37);
  *row++ = __shfl_sync(everyone, value, lane + 1, 8);
  *row++ = __shfl_up_sync(everyone, value, 3, 16);
  *row++ = __shfl_down_sync(everyone, double(value), 5);
  *row++ = __shfl_xor_sync(everyone, value, 9, 8);
  *row++ = __ballot_sync(everyone, value & 1);
  *row++ = __any_sync(everyone, threadIdx.x == 40) != 0;
  *row++ = __all_sync(everyone, threadIdx.x != 40) != 0;
  *row++ = __match_any_sync(everyone, value % 3);
  *row++ = __reduce_add_sync(everyone, value);
  const unsigned half = lane % 2 ? 0xAAAAAAAA : 0x55555555;
  if (lane % 2) {
    __syncwarp(half);
    *row++ = __reduce_max_sync(half, value);
  } else {
    *row++ = __shfl_sync(half, value, 4);
  }
  *row++ = icffi::shuffle(value, 7);
  *row++ = icffi::shuffle_up(value, 1);
  *row++ = icffi::shuffle_down(value, 1, 4);
  *row++ = icffi::shuffle_xor(value, 16);
  *row++ = icffi::find_first_set(icffi::ballot(lane > 20)) + 100 * icffi::find_first_set(1ull << (lane + 32));
  __syncwarp();
  *row++ = __activemask() >> lane & 1;
  if (lane >= 20) return;
  *row++ = __ballot_sync(0xFFFFF, 1);
}

ICFFI_KERNEL(warp_operations)(LaunchParams p, In<int> x, Out<int> out) {
  return icffi::launch(icffi::blocks(p, 1, 64), warp_kernel, x.ptr, out.ptr);
}

// The last warp of the classic reduction, which counts on lanes moving in step.
__device__ void finish_in_warp(volatile int* sums, int t) {
  for (int step = 32; step > 0; step /= 2) sums[t] += sums[t + step];
}

__device__ volatile int turn;

__global__ void volatile_kernel(const int* x, int* out) {
  __shared__ int sums[64];
  volatile __shared__ int ready;
  if (threadIdx.x < 64) sums[threadIdx.x] = x[threadIdx.x];
  if (threadIdx.x == 0) ready = 0, turn = 0;
  __syncthreads();
  if (threadIdx.x < 32) finish_in_warp(sums, threadIdx.x);
  if (threadIdx.x == 95) turn = 1;
  if (threadIdx.x == 63) {
    while (turn != 1) continue;
    ready = 1;
  }
  if (threadIdx.x == 0) {
    while (!ready) continue;
    while (*(volatile int*)&sums[0] < 0) continue;
    out[0] = sums[0];
  }
}

ICFFI_KERNEL(volatile_memory)(LaunchParams p, In<int> x, Out<int> out) {
  return icffi::launch(icffi::blocks(p, 1, 96), volatile_kernel, x.ptr, out.ptr);
}

__global__ void atomics_kernel(const int* x, int* out, float* total) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  const int value = x[blockIdx.x * blockDim.x + threadIdx.x];
  atomicAdd_block(&count, value % 2);
  atomicAdd(&out[0], value);
  atomicSub(&out[1], value);
  atomicMin(&out[2], -value);
  atomicMax(&out[3], value);
  atomicOr(&out[4], value);
  atomicXor(&out[5], value);
  atomicInc(reinterpret_cast<unsigned*>(&out[6]), 99);
  atomicDec(reinterpret_cast<unsigned*>(&out[7]), 99);
  atomicAdd(total, 1);
  __syncthreads();
  if (threadIdx.x) return;
  while (atomicCAS(&out[8], 0, 1)) continue;
  __threadfence();
  *(volatile int*)&out[9] = *(volatile int*)&out[9] + count;
  __threadfence();
  atomicExch(&out[8], 0);
}

ICFFI_KERNEL(atomics)(LaunchParams p, In<int> x, Out<int> out) {
  return icffi::launch(icffi::blocks(p, x.len / 64, 64), atomics_kernel, x.ptr, out.ptr,
                       reinterpret_cast<float*>(out.ptr + 10));
}

__global__ void meet_kernel(int* out) {
  if (threadIdx.x == 0) {
    atomicAdd(out, 1);
    while (atomicAdd(out, 0) < gridDim.x) continue;
  }
  __syncthreads();
  atomicAdd(out + 1, atomicAdd(out, 0));
}

// Few enough blocks to be resident together on any GPU, but maybe more than there are cores.
ICFFI_KERNEL(blocks_meet)(LaunchParams p, In<int>, Out<int> out) {
  return icffi::launch(icffi::blocks(p, 6, 32), meet_kernel, out.ptr);
}

__constant__ int weights[4];
__constant__ int bias = 5;
__device__ int4 last_seen;

struct Weigher {
  int scale;
  __host__ __device__ explicit Weigher(int scale) : scale{scale} {}
  __device__ __forceinline__ int operator()(int4 v) const {
    return scale * (v.x * weights[0] + v.y * weights[1] + v.z * weights[2] + v.w * weights[3]) + bias;
  }
};

__global__ void weigh_kernel(const int4* x, int* out, const Weigher weigh) {
  out[threadIdx.x] = weigh(__ldg(x + threadIdx.x));
  if (threadIdx.x == 3) last_seen = make_int4(1, 2, 3, x[3].w);
}

ICFFI_KERNEL(variables_and_copies)(LaunchParams p, In<int> x, Out<int> out) {
  static const int host_weights[] = {1, 10, 100, 1000};
  int *temporary, warp = 0;
  ICFFI_TRY(cudaDeviceGetAttribute(&warp, cudaDevAttrWarpSize, 0));
  ICFFI_TRY(cudaMemcpyToSymbolAsync(weights, host_weights, 16, 0, cudaMemcpyHostToDevice, p.stream));
  ICFFI_TRY(cudaMallocAsync(&temporary, 36 * sizeof(int), p.stream));
  ICFFI_TRY(cudaMemsetAsync(temporary, 1, 36 * sizeof(int), p.stream));
  weigh_kernel<<<1, warp, 0, p.stream>>>(reinterpret_cast<const int4*>(x.ptr), temporary, Weigher(2));
  ICFFI_TRY(cudaMemcpyAsync(out.ptr, temporary, 36 * sizeof(int), cudaMemcpyDeviceToDevice, p.stream));
  ICFFI_TRY(cudaMemcpyFromSymbolAsync(out.ptr + 36, last_seen, 16, 0, cudaMemcpyDeviceToDevice, p.stream));
  return cudaFreeAsync(temporary, p.stream);
}
