__constant__ float bias = 0.25f, taps[3];
__device__ int hits, table[2][3] = {{1, 2, 3}, {4, 5, 6}};
__device__ float2 point;
__device__ const int fixed = 3;

struct Settings {
  float gain;
  int steps;
};

namespace state {
__constant__ Settings settings;
}

__global__ void filter(float* out) {
  *out = bias + taps[0] + 10 * taps[1] + 100 * taps[2] + state::settings.gain * state::settings.steps;
}

__global__ void hit() { atomicAdd(&hits, table[1][2] + fixed); }

template <class T, int Times = 1>
__global__ void total(const T* x, T* out, int n) {
  static_assert(Times != 13, "thirteen will not do");
  float sum = bias;
  for (int i = 0; i < n; ++i) sum += float(x[i]);
  *out = T(sum * Times);
}

namespace counting {
template <bool Up>
__global__ void step() {
  atomicAdd(&hits, Up ? 1 : -1);
}
}  // namespace counting
