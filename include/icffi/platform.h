// Chooses the target and brings in its runtime under CUDA's names.
#pragma once

#if !defined(__cplusplus) || __cplusplus < 202002L
#error "icffi needs C++20: pass -std=c++20"
#endif

#if defined(ICFFI_TARGET_CPU)
#include "cpu.h"
#define ICFFI_TARGET_NAME "cpu"
#elif defined(__HIP__)
#define ICFFI_TARGET_HIP 1
#include "hip.h"
#define ICFFI_TARGET_NAME "hip"
#else
#define ICFFI_TARGET_CUDA 1
#include <cuda_runtime.h>
#define ICFFI_TARGET_NAME "cuda"
#if CUDART_VERSION < 12000
#error "icffi needs CUDA 12.0 or later"
#endif
#endif

// Statics in inline functions and templates are otherwise shared between libraries, even under RTLD_LOCAL
// and -Bsymbolic.
#define ICFFI_LOCAL __attribute__((visibility("hidden")))

// For code off the launch path: it is compiled once and barely optimised, which keeps builds short.
#ifdef __clang__
#define ICFFI_COLD __attribute__((cold, noinline))
#else
#define ICFFI_COLD __attribute__((cold, noinline, optimize("Og")))
#endif
