#include <icffi.h>

#include <cub/device/device_reduce.cuh>

ICFFI_KERNEL(sum)(icffi::LaunchParams p, icffi::In<int> x, icffi::Out<int> total, icffi::Out<char> room) {
  size_t bytes = room.len;
  return cub::DeviceReduce::Sum(room.ptr, bytes, x.ptr, total.ptr, x.len, p.stream);
}
