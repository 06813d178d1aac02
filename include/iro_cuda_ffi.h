// Lets a source written for the Rust crate iro-cuda-ffi build unchanged: the ABI is the same.
#pragma once

#include "icffi.h"

#if defined(ICFFI_TARGET_HIP)
#include <hip/hip_fp16.h>
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
