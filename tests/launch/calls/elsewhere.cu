#include <icffi.h>

ICFFI_ONLY(hip);

ICFFI_KERNEL(amd_only)(icffi::LaunchParams p) { return cudaSuccess; }
