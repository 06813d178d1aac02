// Names and parameter lists that are awkward in Python, in C or to read.
#include <icffi.h>

using icffi::LaunchParams;

struct Größe {
  int restrict, lambda, höhe, list;
};
ICFFI_STRUCT(Größe, restrict, lambda, höhe, list)

struct Point {  // kinds.cu has another
  double z;
};
ICFFI_STRUCT(Point, z)

enum class Unnamed : int {};

ICFFI_KERNEL(café)(LaunchParams, Größe größe, icffi::Result<int> total) {
  total = größe.restrict + größe.höhe;
  return cudaSuccess;
}

ICFFI_KERNEL(lambda)(LaunchParams, int in, int block, int self, int p, int restrict, int in_) {
  return cudaSuccess;
}

ICFFI_KERNEL(names)(LaunchParams, Point point, int Config, Unnamed) { return cudaSuccess; }

ICFFI_KERNEL(declared)(LaunchParams, int, float);
ICFFI_KERNEL(declared)(LaunchParams, int count, float scale) { return cudaSuccess; }
ICFFI_KERNEL(never_defined)(LaunchParams, int count);
ICFFI_KERNEL(saxpy)(LaunchParams, icffi::In<float>, icffi::Out<float>, float);

ICFFI_KERNEL(written)(LaunchParams, [[maybe_unused]] icffi::InTensor<float, (1 < 2) + 1, icffi::Rows> commas,
                      const unsigned int, int marked __attribute__((unused)), icffi::In<float>) {
  return cudaSuccess;
}
