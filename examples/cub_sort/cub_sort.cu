// CUB's radix sort, with its temporary storage in an icffi::Scratch.
#include <icffi.h>

#include <cub/device/device_radix_sort.cuh>

ICFFI_ONLY(cuda);

ICFFI_KERNEL(sort)(icffi::LaunchParams p, icffi::In<float> keys, icffi::Overwrite<float> sorted) {
  ICFFI_REQUIRE(keys.len == sorted.len, "keys has ", keys.len, " elements but sorted has ", sorted.len);
  ICFFI_REQUIRE(keys.ptr + keys.len <= sorted.ptr || sorted.ptr + sorted.len <= keys.ptr,
                "CUB cannot sort in place: keys and sorted must not overlap");
  size_t bytes = 0;
  auto sort_with = [&](void* storage) {
    return cub::DeviceRadixSort::SortKeys(storage, bytes, keys.ptr, sorted.ptr, keys.len, 0, 32, p.stream);
  };
  ICFFI_TRY(sort_with(nullptr));  // only sets `bytes`
  icffi::Scratch<void> storage(p, bytes);
  ICFFI_TRY(storage.status);
  return sort_with(storage.ptr);
}
