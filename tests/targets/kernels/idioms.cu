// Declarations that a token-level rewrite could trip over.
#include <cuComplex.h>
#include <device_launch_parameters.h>
#include <iro_cuda_ffi.h>

#include <algorithm>
#include <cuda/std/complex>
#include <memory>

using namespace std;

template <class T>
struct Dynamic {
  __device__ operator T*() {
    extern __shared__ int words[];
    return reinterpret_cast<T*>(words);
  }
};

template <class T, int Size>
struct Array {
  T items[Size];
  __device__ T& operator[](int i) { return items[i]; }
  __device__ bool operator==(const Array& other) const { return this == &other; }
};

struct Geometry {
  dim3 gridDim;
  __device__ int rows() const { return gridDim.y; }
};

template <int blockDim>
__device__ int constant() {
  const int value = blockDim;
  return value;
}

__device__ constexpr int down_to_one(int n) {
  do --n;
  while (n > 1);
  return n;
}
static_assert(down_to_one(9) == 1);

__device__ int declared_first(int);
__device__ int (*indirect)(int) = declared_first;
__device__ __managed__ int managed = 1;

template <class T, class = enable_if_t<(sizeof(T) > 1)>>
static __global__ __launch_bounds__(sizeof(T) >= 4
                                        ? 128
                                        : 64) void count(T* out, const __grid_constant__ Geometry geometry) {
  static __shared__ Array<T, 4> array;
  __shared__ union {
    int whole;
    float real;
  } either;
  alignas(16) __shared__ half halves[8];
  __shared__ T *pointer, value;
  __shared__ typename conditional<true, int, T>::type sized[sizeof(T) > 2 ? 4 : 8];
  using Volatile = volatile T;
  const auto thread = threadIdx;
  const dim3 block = blockDim;
  T* dynamic = Dynamic<T>();

  *out += (array[3] = either.whole = sized[3] = dynamic[0] = 1) && array == array;
  *out += *static_cast<Volatile*>(pointer = &(value = 1));
  *out += (halves[7] = 0, atomicAdd(&halves[7], 1), __half2int_rn(halves[7]));
  *out += thread.x + block.x;
  *out += geometry.rows() - 6;
  *out += constant<1>();
  *out += indirect(managed);
  *out += min(1, 2u) * max(1.0f, 0.5);
  *out += cuCrealf(make_cuComplex(1, 0)) * cuda::std::complex<float>(0, 1).imag();
}

__device__ int declared_first(int x) { return x; }

template <class Function>
__global__ void apply_once(Function function) {
  function();
}

ICFFI_KERNEL(count_to_ten)(icffi::LaunchParams p, icffi::Out<int> out) {
  count<<<1, 1, 16, p.stream>>>(out.ptr, Geometry{dim3(1, 7)});
  apply_once<<<1, 1, 0, p.stream>>>([=] __device__() { *out.ptr += 1; });
  return cudaGetLastError();
}
