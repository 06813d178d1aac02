// The kernel that icffi and every peer launch, so that only the launchers differ.
extern "C" __global__ void add_kernel(const float* a, const float* b, float* out, unsigned long long n) {
  unsigned long long i = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = a[i] + b[i];
}
