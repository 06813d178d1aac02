// CUB's radix sort, with its temporary storage in an icffi::Scratch.
#include <icffi.h>

#include <cub/device/device_radix_sort.cuh>

ICFFI_ONLY(cuda);

ICFFI_KERNEL(sort)(icffi::LaunchParams p, icffi::InArray<float, "n"> keys,
                   icffi::NewArray<float, "n"> sorted) {
  int64_t n = keys.size(0);
  ICFFI_REQUIRE(keys.ptr + n <= sorted.ptr || sorted.ptr + n <= keys.ptr,
                "CUB cannot sort in place: keys and sorted must not overlap");
  size_t bytes = 0;
  auto sort_with = [&](void* storage) {
    return cub::DeviceRadixSort::SortKeys(storage, bytes, keys.ptr, sorted.ptr, n, 0, 32, p.stream);
  };
  ICFFI_TRY(sort_with(nullptr));  // only sets `bytes`
  icffi::Scratch<void> storage(p, bytes);
  ICFFI_TRY(storage.status);
  return sort_with(storage.ptr);
}
