// Small enough to build for every target.
#include <icffi.h>

ICFFI_KERNEL(address_of)(icffi::LaunchParams, icffi::In<float> x, icffi::Result<uint64_t> address) {
  address = reinterpret_cast<uint64_t>(x.ptr);
  return cudaSuccess;
}
