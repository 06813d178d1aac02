// encode_tensor_map: a CUtensorMap from a tensor, for a wrapper that chooses its own tiles. icffi.h leaves
// this header out, as cuda.h would add to every build. icffi/launch/tensor_map.py has the same rules.
#pragma once

#include <cuda.h>

#include "describe.h"
#include "status.h"

#ifdef ICFFI_TARGET_CUDA
#include "driver.h"
#endif

namespace icffi {

struct TensorMapOptions {
  int swizzle = 0;         // 0, 32, 64 or 128 bytes
  int l2_promotion = 128;  // 0, 64, 128 or 256 bytes
  bool nan_fill = false;   // items outside the tensor load as NaN, not as zero
};

namespace detail ICFFI_LOCAL {

// A tensor with its type and rank erased, so that the checks are compiled once. The last axis is fastest.
struct TiledTensor {
  const void* address;
  int64_t item_size;
  CUtensorMapDataType data_type;
  bool is_float;
  int rank;
  const int64_t *shape, *strides, *box;  // strides is null for a contiguous tensor
};

// Any other type is moved as bits of its size.
template <class T>
constexpr CUtensorMapDataType tensor_map_type() {
  if (std::is_same_v<T, __half>) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (std::is_same_v<T, __nv_bfloat16>) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  if (std::is_same_v<T, float> || std::is_same_v<T, tf32>) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  if (std::is_same_v<T, double>) return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
  if (std::is_same_v<T, int32_t>) return CU_TENSOR_MAP_DATA_TYPE_INT32;
  if (std::is_same_v<T, int64_t>) return CU_TENSOR_MAP_DATA_TYPE_INT64;
  return sizeof(T) == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
         : sizeof(T) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
         : sizeof(T) == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                          : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

// The driver numbers its choices of 0, `least`, twice and four times `least` bytes from 0 to 3. Else -1.
constexpr int choice_of(int bytes, int least) {
  return bytes == 0 ? 0 : bytes == least ? 1 : bytes == 2 * least ? 2 : bytes == 4 * least ? 3 : -1;
}

// For Blackwell, some drivers mark a small view as safe to fetch 128 KiB around, and a copy then faults now
// and again. NVIDIA's release notes give this remedy, and say that it may not suit other GPUs.
constexpr double small_tensor_bytes = 128 << 10;

inline void mend_small_map(CUtensorMap& map, int major) {
  if (major >= 10 && major <= 12) map.opaque[1] &= ~(cuuint64_t{1} << 21);
}

#ifdef ICFFI_TARGET_CUDA
inline cudaError_t read_attribute(cudaDeviceAttr attribute, int& value) {
  int device;
  ICFFI_TRY(cudaGetDevice(&device));
  return cudaDeviceGetAttribute(&value, attribute, device);
}

// Looked up, not linked, so that the library still loads with no driver.
inline cudaError_t find_tensor_map_encoder(decltype(&cuTensorMapEncodeTiled)& encoder) {
  if (!current_context()) {  // A C host may call a wrapper as its thread's first use of CUDA.
    int device;
    ICFFI_TRY(cudaGetDevice(&device));
    ICFFI_TRY(cudaSetDevice(device));
  }
  static void* const found = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuTensorMapEncodeTiled");
  encoder = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
  return found ? cudaSuccess : cudaErrorInsufficientDriver;
}

// The driver has one rule that it does not document, and that depends on the device.
ICFFI_COLD inline cudaError_t explain_encoding(CUresult status, const TiledTensor& tensor) {
  int64_t box_bytes = tensor.item_size;
  for (int axis = 0; axis < tensor.rank; ++axis) box_bytes *= tensor.box[axis];
  int room;
  ICFFI_TRY(read_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, room));
  ICFFI_REQUIRE(box_bytes <= room, "tensor map: the box, ", box_bytes, " bytes, must fit in ", room,
                " of shared memory");
  return pass_on(status, false, "cuTensorMapEncodeTiled", __FILE__, __LINE__);
}
#endif

inline cudaError_t encode_tiled([[maybe_unused]] CUtensorMap& map, const TiledTensor& tensor,
                                const TensorMapOptions& options) {
  const int last = tensor.rank - 1;
  for (int axis = 0; axis <= last; ++axis) {
    ICFFI_REQUIRE(tensor.shape[axis] >= 1 && tensor.shape[axis] <= int64_t{1} << 32,
                  "tensor map: each axis must have 1 to 2^32 items, got ", tensor.shape[axis]);
    ICFFI_REQUIRE(tensor.box[axis] >= 1 && tensor.box[axis] <= 256,
                  "tensor map: box sizes must be 1 to 256, got ", tensor.box[axis]);
  }
  const int64_t row_bytes = tensor.box[last] * tensor.item_size;
  const int swizzle = choice_of(options.swizzle, 32), promotion = choice_of(options.l2_promotion, 64);
  ICFFI_REQUIRE(row_bytes % 16 == 0, "tensor map: a row of the box must be a multiple of 16 bytes, got ",
                row_bytes);
  ICFFI_REQUIRE(swizzle >= 0, "tensor map: swizzle must be one of (0, 32, 64, 128), got ", options.swizzle);
  ICFFI_REQUIRE(!swizzle || row_bytes <= options.swizzle, "tensor map: a row of the box, ", row_bytes,
                " bytes, must fit swizzle=", options.swizzle);
  ICFFI_REQUIRE(promotion >= 0, "tensor map: l2_promotion must be one of (0, 64, 128, 256), got ",
                options.l2_promotion);
  ICFFI_REQUIRE(!options.nan_fill || tensor.is_float,
                "tensor map: nan_fill needs a float of 16 bits or more");
  ICFFI_REQUIRE(!tensor.strides || tensor.strides[last] == 1 || tensor.shape[last] == 1,
                "tensor map: the last axis must be dense, got stride ", tensor.strides[last]);

  // The driver takes the fastest axis first, and no stride for that one.
  [[maybe_unused]] cuuint64_t sizes[5], pitches[5] = {};
  [[maybe_unused]] cuuint32_t box[5], steps[5] = {1, 1, 1, 1, 1};
  [[maybe_unused]] double span = double(tensor.shape[last] * tensor.item_size);  // may pass 2^64
  int64_t dense = 1;
  for (int axis = last; axis >= 0; dense *= tensor.shape[axis--]) {
    sizes[last - axis] = tensor.shape[axis];
    box[last - axis] = cuuint32_t(tensor.box[axis]);
    if (axis == last) continue;
    // The stride of an axis with one item is never used, and may be anything.
    int64_t stride = tensor.strides ? tensor.strides[axis] : dense;
    int64_t pitch = tensor.shape[axis] > 1 ? stride * tensor.item_size : 16;
    ICFFI_REQUIRE(pitch >= 0 && pitch < int64_t{1} << 40 && pitch % 16 == 0,
                  "tensor map: the other strides must be multiples of 16 bytes from 0 to below 2^40, got ",
                  pitch, ": pad the rows");
    pitches[last - axis - 1] = pitch;
    span += double(pitch) * double(tensor.shape[axis] - 1);
  }
  ICFFI_REQUIRE(reinterpret_cast<uintptr_t>(tensor.address) % 16 == 0,
                "tensor map: the array must start on a multiple of 16 bytes, got ", tensor.address);
#ifdef ICFFI_TARGET_CUDA
  decltype(&cuTensorMapEncodeTiled) encode;
  ICFFI_TRY(find_tensor_map_encoder(encode));
  CUresult status = encode(&map, tensor.data_type, tensor.rank, const_cast<void*>(tensor.address), sizes,
                           pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(swizzle),
                           CUtensorMapL2promotion(promotion), CUtensorMapFloatOOBfill(options.nan_fill));
  if (status) return explain_encoding(status, tensor);
  if (span < small_tensor_bytes) {
    int major;
    ICFFI_TRY(read_attribute(cudaDevAttrComputeCapabilityMajor, major));
    mend_small_map(map, major);
  }
  return cudaSuccess;
#else
  return refuse("tensor map: the array must be on an NVIDIA GPU");
#endif
}

}  // namespace detail ICFFI_LOCAL

// Describes a tensor and the box that one TMA copy moves: ICFFI_TRY(encode_tensor_map(map, x, {32, 64})).
// The box follows the tensor's own axis order, last axis fastest; coordinates in the kernel go the other way.
template <class T, int Rank, class Layout>
static cudaError_t encode_tensor_map(CUtensorMap& map, const Tensor<T, Rank, Layout>& tensor,
                                     const std::type_identity_t<int64_t[Rank]>& box,
                                     const TensorMapOptions& options = {}) {
  static_assert(Rank >= 1 && Rank <= 5, "a tensor map has 1 to 5 axes");
  static_assert(8 % sizeof(T) == 0, "a tensor map's items are 1, 2, 4 or 8 bytes");
  constexpr CUtensorMapDataType type = detail::tensor_map_type<std::remove_const_t<T>>();
  constexpr bool is_float = type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  const int64_t* strides = nullptr;
  if constexpr (!std::is_same_v<Layout, Contiguous>) strides = tensor.strides;
  detail::TiledTensor tiled{tensor.ptr, sizeof(T), type, is_float, Rank, tensor.shape, strides, box};
  return detail::encode_tiled(map, tiled, options);
}

}  // namespace icffi
