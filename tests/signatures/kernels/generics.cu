// Generics, and default arguments.
#include <cuda_fp16.h>
#include <icffi.h>

#ifdef ICFFI_TARGET_HIP
#define FLOATS float, __half
#else
#include <cuda_bf16.h>
#define FLOATS float, __half, __nv_bfloat16
#endif

using namespace icffi;

template <class T>
__global__ void rms_norm_kernel(In<T> x, InArray<T, "d"> weight, Out<T> out, float eps) {
  int64_t d = weight.size(0);
  for (uint64_t row : grid_stride(x.len / d)) {
    float squares = 0;
    for (int64_t i = 0; i < d; ++i) squares += float(x[row * d + i]) * float(x[row * d + i]);
    float scale = rsqrtf(squares / d + eps);
    for (int64_t i = 0; i < d; ++i) out[row * d + i] = T(float(x[row * d + i]) * scale * float(weight[i]));
  }
}

ICFFI_GENERIC(rms_norm, (T, FLOATS))(LaunchParams p, InArray<T, "*batch d"> x, InArray<T, "d"> weight,
                                     NewArray<T, "*batch d"> out, float eps = 1e-6f) {
  int64_t d = x.size(-1), rows = d ? element_count(x) / d : 0;
  return launch(cover_strided(p, rows), rms_norm_kernel<T>, x, weight, out, eps);
}

template <class T, class I>
__global__ void gather_kernel(InTensor<T, 2> table, InTensor<I, 1> rows, OutTensor<T, 2> out) {
  for (int64_t i : grid_stride(rows.size(0))) {
    for (int64_t j = 0; j < table.size(1); ++j) out(i, j) = table(rows(i), j);
  }
}

// Twelve members.
ICFFI_GENERIC(gather, (T, float, double, __half, int32_t), (I, int32_t, int64_t, unsigned char))
(LaunchParams p, InArray<T, "_ d"> table, InArray<I, "n"> rows, NewArray<T, "n d"> out) {
  return launch(cover_strided(p, rows.size(0)), gather_kernel<T, I>, table, rows, out);
}

template <class T, int Count>
struct Packed {
  T lanes[Count];
};
ICFFI_ELEMENT(Packed<uint8_t, 3>, uchar3)

// Three parameters, a type with a comma in it, and a default that depends on a type.
ICFFI_GENERIC(widths, (A, float, Packed<uint8_t, 3>), (B, int8_t), (C, int16_t, double))
(LaunchParams, In<A>, In<B>, In<C>, Result<double> digits, C extra = sizeof(C)) {
  digits = 1000 * sizeof(A) + 100 * sizeof(B) + 10 * sizeof(C) + extra;
  return cudaSuccess;
}

enum class Rounding : int8_t { down = -1, auto_, up };

struct Window {
  int8_t before;
  int32_t after;
};
ICFFI_STRUCT(Window, before, after)

struct Received {
  float eps;
  int64_t count;
  bool flag;
  Rounding rounding;
  uint64_t label_bytes;
  Window window;
  float limit;       // -1 if absent
  float bias_count;  // -1 if absent
};
ICFFI_STRUCT(Received, eps, count, flag, rounding, label_bytes, window, limit, bias_count)

constexpr int64_t usual_count = 6;

// Returns what it was passed.
ICFFI_KERNEL(echo_defaults)(LaunchParams, Result<Received> received, float eps = 1e-6f,
                            int64_t count = usual_count * 7 << 32, bool flag = 1 < 2,
                            Rounding rounding = Rounding::up, Str label = "a, \"é\"", Window window = {1, 2},
                            Optional<float> limit = {2.5f, true}, Optional<In<float>> bias = {}) {
  received = {
      eps, count, flag, rounding, label.len, window, limit ? *limit : -1, bias ? float(bias->len) : -1};
  return cudaSuccess;
}
