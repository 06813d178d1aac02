// Returns the bytes of tensor maps, so that those from Python and from C++ can be compared.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <icffi.h>
#include <icffi/tensor_map.h>

using namespace icffi;

struct Words {
  uint64_t words[16];
};
ICFFI_STRUCT(Words, words)

ICFFI_KERNEL(words_of)(LaunchParams, CUtensorMap map, Result<Words> words) {
  memcpy(words.ptr, &map, sizeof map);
  return cudaSuccess;
}

template <class T, int Rank, class Layout>
cudaError_t encode(LaunchParams p, Tensor<T, Rank, Layout> x, HostIn<int64_t> box, TensorMapOptions options,
                   Result<Words> words) {
  int64_t sizes[Rank] = {};
  for (uint64_t axis = 0; axis < Rank && axis < box.len; ++axis) sizes[axis] = box[axis];
  CUtensorMap map;
  ICFFI_TRY(encode_tensor_map(map, x, sizes, options));
  return icffi_words_of(p, map, words);
}

#define ENCODE(name, ...)                                                                       \
  ICFFI_KERNEL(name)(LaunchParams p, InTensor<__VA_ARGS__> x, HostIn<int64_t> box, int swizzle, \
                     int l2_promotion, bool nan_fill, Result<Words> words) {                    \
    return encode(p, x, box, {swizzle, l2_promotion, nan_fill}, words);                         \
  }
ENCODE(encode_f32, float, 2, Strided)
ENCODE(encode_f16, __half, 2, Rows)
ENCODE(encode_bf16, __nv_bfloat16, 3)
ENCODE(encode_f64, double, 1)
ENCODE(encode_i32, int32_t, 2)
ENCODE(encode_u8, uint8_t, 5)
ICFFI_OVERLOADS(encode, encode_f32, encode_f16, encode_bf16, encode_f64, encode_i32, encode_u8)

ICFFI_KERNEL(mend_ones)(LaunchParams p, int major, Result<Words> words) {
  CUtensorMap map;
  memset(&map, 0xFF, sizeof map);
  detail::mend_small_map(map, major);
  return icffi_words_of(p, map, words);
}
