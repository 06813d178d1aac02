// As someone wrote it before icffi: no include of icffi's, and no wrapper.
#include <cuda_runtime.h>

#include "plain_helpers.cuh"

#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define FILL(type) \
  __global__ void fill_##type(type* out, type value) { out[INDEX] = value; }

extern "C" __global__ void scale(const float* __restrict__ x, float* __restrict__ y, float a, int n) {
  if (int i = INDEX; i < n) y[i] = a * x[i];
}

// A host function may share a kernel's name.
void twice(float* host, int) { *host *= 2; }
__global__ void twice(float* x) { x[INDEX] *= 2; }
__global__ void twice(double* x) { x[INDEX] *= 2; }
__global__ void twice(int* x) { x[INDEX] *= 2; }

FILL(short)

namespace image {
struct Pixel {
  float red, green, blue;
};
enum Channel { red, green, blue };

inline namespace v2 {
__global__ void pick(const Pixel* pixels, float* out, Channel channel) {
  out[INDEX] = channel == green ? pixels[INDEX].green : pixels[INDEX].blue;
}
}  // namespace v2

__global__ void paint(Pixel* pixels, Pixel colour);
__global__ void tag(int* out) { *out = 1; }
}  // namespace image

namespace sound {
__global__ void tag(int* out) { *out = 2; }
}  // namespace sound

__global__ void image::paint(Pixel* pixels, Pixel colour) { pixels[INDEX] = colour; }

extern "C" {
__global__ void __launch_bounds__(64) geometry(unsigned* out) {
  unsigned sizes[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
  for (int i = 0; i < 6; ++i) out[i] = sizes[i];
}
}

__global__ void count_threads(unsigned* count, int threads) { atomicAdd(count, threads); }

__global__ void add_vector(float4* x, float4 by) {
  float4& each = x[INDEX];
  each = make_float4(each.x + by.x, each.y + by.y, each.z + by.z, each.w + by.w);
}

__global__ void reverse(int* x) {
  extern __shared__ int tile[];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void staged(int* x) {
  __shared__ int tile[100];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[x[99]];
}

__global__ void first_byte(int* out, const void* data) { *out = data ? *static_cast<const char*>(data) : -1; }

__global__ void echo(unsigned long long* out, unsigned long long texture) { *out = texture; }

__global__ void nothing(void) {}

__global__ void with_defaults(float out[4 >> 1], float small = 1e-5f, float half = .5f) {
  *out = small + half;
}

__global__ void rows(int, float** table) { table[0][0] = 1; }

static __global__ void helper() {}

// A macro that comes later must not disturb the lines that follow this file.
#define n 100
