// The math of the Hopper main loop for 16-bit operands, and what other kinds share with it.
#pragma once

#include "../mma.cuh"
#include "hopper_loop.cuh"

namespace ops::hopper {

constexpr int panel_bytes = 64 * line_bytes;

struct AsLoaded {
  __device__ void operator()() const {}
};

// Sums so many stages on the tensor cores. arrange() may rework each one first.
template <class Shape, Input Type, bool TransposedA = false, bool TransposedB = false, int Width = line_bytes,
          class Arrange = AsLoaded>
__device__ void sum_stages(typename Shape::Sums& sums, Stream& stream, int steps, Arrange arrange = {}) {
  constexpr int slab_bytes = 64 * Width;
  Barrier previous;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, stream.ring.advance()) {
    Descriptor a(stream.a() + stream.warp / 4 * Shape::slabs * slab_bytes, 16, Width);
    Descriptor b(stream.b(), panel_bytes, Width);
    stream.ring.wait_until_full();
    arrange();
    begin_batch();
#pragma unroll
    for (int k = 0; k < Width / 32; ++k) {
#pragma unroll
      for (int s = 0; s < Shape::slabs; ++s) {
        Wgmma<Shape::columns>::template start<Type, TransposedA, TransposedB>(
            sums[s].lane, a + (s * slab_bytes + k * slice_bytes(TransposedA)),
            b + k * slice_bytes(TransposedB), k > 0 || step > 0);
      }
    }
    end_batch();
    // One batch stays under way, so the tensor cores never wait for this warp.
    wait_for_batches<1>();
    if (step > 0) stream.release(previous);
    previous = stream.ring.empty();
  }
  wait_for_batches<0>();
  for (auto& slab : sums) pin(slab);
  stream.release(previous);
}

// Math that needs only the operands.
struct WithoutExtras {
  static constexpr int extra_bytes = 0;

  template <class Shape>
  __device__ void begin(int) const {}
};

// What a kind of math is set up from.
struct Operands {
  Arithmetic arithmetic;
  int rows;
  bool is_a_transposed, is_b_transposed;
  int width = line_bytes;

  Lines lines() const { return {.width = width, .is_tf32 = arithmetic == Arithmetic::tf32}; }
};

// Type and layouts are chosen at run time, since the loop is a small part of a kernel.
template <bool MayTransposeA, bool MayTransposeB, bool MayBeNarrow = false>
struct HalfMath : WithoutExtras {
  bool is_bfloat, is_a_transposed, is_b_transposed, is_narrow;

  void choose(const Operands& given) {
    *this = {{},
             given.arithmetic == Arithmetic::bfloat16,
             given.is_a_transposed,
             given.is_b_transposed,
             given.width < line_bytes};
  }

  template <class Shape>
  __device__ void run(typename Shape::Sums& sums, Stream& stream, int steps, Place) const {
    auto with_type = [&]<Input Type>() {
      if (MayTransposeA && is_a_transposed) {
        is_b_transposed ? sum_stages<Shape, Type, MayTransposeA, MayTransposeB>(sums, stream, steps)
                        : sum_stages<Shape, Type, MayTransposeA, false>(sums, stream, steps);
      } else if (MayTransposeB && is_b_transposed) {
        sum_stages<Shape, Type, false, MayTransposeB>(sums, stream, steps);
      } else if (MayBeNarrow && is_narrow) {
        sum_stages<Shape, Type, false, false, line_bytes / (1 + MayBeNarrow)>(sums, stream, steps);
      } else {
        sum_stages<Shape, Type, false, false>(sums, stream, steps);
      }
    };
    is_bfloat ? with_type.template operator()<Input::bfloat16>()
              : with_type.template operator()<Input::float16>();
  }
};

}  // namespace ops::hopper
