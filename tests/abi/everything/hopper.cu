#include <icffi.h>

ICFFI_ONLY(sm_90);

ICFFI_KERNEL(hopper)(icffi::LaunchParams, icffi::Out<float> out) { return cudaSuccess; }
