// The cpu target: CUDA C++ for the host compiler. icffi's builder includes this ahead of every source, and
// icffi/toolchain/rewrite.py turns the syntax that C++ lacks into calls of what is defined here.
#pragma once

// These stay in the preprocessed text, where the rewrite looks for them.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __device__
#define __cluster_dims__(...) __cluster_dims__(__VA_ARGS__)
#define __block_size__(...) __block_size__(__VA_ARGS__)
#define __assert_fail icffi_assert_fail
// That header would declare threadIdx and the others as plain constants.
#define __DEVICE_LAUNCH_PARAMETERS_H__

// What nvcc includes unasked.
#include <assert.h>
#include <cuda_runtime.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>

// nvcc accepts recursion in such functions; GCC's always_inline does not.
#undef __forceinline__
#define __forceinline__ inline
#define __builtin_assume(condition) ((void)0)

#include "icffi/cpu/atomics.h"
#include "icffi/cpu/bits.h"
#include "icffi/cpu/floats.h"
#include "icffi/cpu/grid.h"
#include "icffi/cpu/halves.h"
#include "icffi/cpu/runtime.h"
#include "icffi/cpu/sync.h"
