// Defines icffilib_layout. It is compiled with the kernels themselves, since their view of the ABI is what
// counts.
#pragma once

#include "abi.h"
#include "interface.h"
#include "platform.h"

// Weak, so every file may define such a function and a library keeps one.
#define ICFFI_EXPORT_ extern "C" __attribute__((weak, visibility("default")))

#if !defined(__CUDA_ARCH__) || defined(ICFFI_TARGET_CPU)

#define ICFFI_PLACE_(Struct, field) offsetof(icffi::Struct, field), sizeof(icffi::Struct::field)

ICFFI_EXPORT_ const uint32_t* icffilib_layout(size_t* count) {
  static constexpr uint32_t table[] = {
      sizeof(icffi::LaunchParams),
      alignof(icffi::LaunchParams),
      ICFFI_PLACE_(LaunchParams, grid_x),
      ICFFI_PLACE_(LaunchParams, grid_y),
      ICFFI_PLACE_(LaunchParams, grid_z),
      ICFFI_PLACE_(LaunchParams, block_x),
      ICFFI_PLACE_(LaunchParams, block_y),
      ICFFI_PLACE_(LaunchParams, block_z),
      ICFFI_PLACE_(LaunchParams, shared_mem_bytes),
      ICFFI_PLACE_(LaunchParams, stream),
      sizeof(icffi::Out<float>),
      alignof(icffi::Out<float>),
      ICFFI_PLACE_(Out<float>, ptr),
      ICFFI_PLACE_(Out<float>, len),
  };
  if (count) *count = sizeof table / sizeof table[0];
  return table;
}

#undef ICFFI_PLACE_

#endif
