// The math of the Hopper main loop for float operands: tf32 on the tensor cores, or plain arithmetic.
#pragma once

#include "hopper_launch.cuh"

namespace ops::hopper {

constexpr int square_side = line_bytes / sizeof(float), square_bytes = square_side * line_bytes;

// Transposes a stage's tiles in place. Each warp takes whole squares.
struct Turns {
  bool a, b;

  template <class Shape>
  __device__ void apply(const Stream& stream) const {
    if (!a && !b) return;
    unsigned lane = threadIdx.x % 32;
    Shared end = stream.b() + b * Shape::columns * line_bytes;
#pragma unroll 1
    for (Shared square = (a ? stream.a() : stream.b()) + stream.warp * square_bytes; square < end;
         square += Shape::warps * square_bytes) {
      Lanes<float, square_side> column;
#pragma unroll
      for (int line = 0; line < 8; ++line) {
        const float* first = &at<float>(swizzled(square, line, lane / 4) + lane % 4 * 4);
        for (int i = 0; i < square_side; i += 8) column[line + i] = first[i * square_side];
      }
      __syncwarp();
      auto packs = bit_cast<Lanes<Pack<float>, 8>>(column);
#pragma unroll
      for (int pack = 0; pack < 8; ++pack) at<Pack<float>>(swizzled(square, lane, pack)) = packs[pack];
    }
    fence_for_engines();
    sync_named(1, Shape::warps * 32);
  }
};

// The tensor cores read floats only along the depth.
struct Tf32Math : WithoutExtras {
  using Choices = Tiles<Tile<2, 1, 256>, Tile<2, 1, 192>, Tile<2, 2, 128>, Tile<2, 1, 128>, Tile<2, 2, 64>,
                        Tile<1, 1, 64>>;
  Turns turns;

  void choose(const Operands& given) { turns = {given.is_a_transposed, given.is_b_transposed}; }

  template <class Shape>
  __device__ void run(typename Shape::Sums& sums, Stream& stream, int steps, Place) const {
    sum_stages<Shape, Input::tf32>(sums, stream, steps, [&] { turns.apply<Shape>(stream); });
  }
};

// b's lines run across the depth: the numbers of one load then go to different sums, which can lie in
// different banks of registers.
struct FloatMath : WithoutExtras {
  using Choices =
      Tiles<Tile<2, 2, 128>, Tile<2, 2, 96>, Tile<2, 2, 64>, Tile<2, 1, 96>, Tile<2, 1, 64>, Tile<1, 1, 64>>;
  Turns turns;
  int rows;

  void choose(const Operands& given) {
    turns = {given.is_a_transposed, !given.is_b_transposed}, rows = given.rows;
  }

  // A thread has every fourth of its warp's rows, and four neighbouring columns out of every 32.
  template <class Shape>
  __device__ void run(typename Shape::Sums& sums, Stream& stream, int steps, Place place) const {
    constexpr int height = 4 * Shape::slabs, fours = Shape::columns / 32;
    unsigned lane = threadIdx.x % 32, down = lane / 16 * 2 + lane / 2 % 2,
             across = lane / 4 % 4 * 2 + lane % 2;
    int first_row = Chunks<Shape>::place({}, stream.warp, 0).row, real_rows = rows - place.row - first_row;
    float own[height][fours][4] = {};
    auto add_stage = [&]<int Height>() {
      // Tiles start on 1024 bytes, so a bitwise xor finds the other packs of a swizzled line.
      Shared a = swizzled(stream.a() + first_row * line_bytes, down, 0), b = stream.b() + 16 * across;
#pragma unroll(Height > 2 ? 1 : 4)
      for (int pack = 0; pack < 8; ++pack, b = (b ^ 64) + 4 * line_bytes) {
        Lanes<float, 4> left[Height];
#pragma unroll
        for (int r = 0; r < Height; ++r)
          left[r] = read(a ^ 16 * pack ^ r % 2 * 64, (r / 4 * 64 + r % 4 * 4) * line_bytes);
#pragma unroll
        for (int k = 0; k < 4; ++k) {
#pragma unroll
          for (int j = 0; j < fours; ++j) {
            Lanes<float, 4> right = read(b ^ 16 * k, k * line_bytes + j * square_bytes);
#pragma unroll
            for (int i = 0; i < 4 * Height; ++i) own[i / 4][j][i % 4] += left[i / 4][k] * right[i % 4];
          }
        }
      }
    };
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stream.ring.advance()) {
      stream.ring.wait_until_full();
      turns.apply<Shape>(stream);
      // The smallest tile also serves products of a few rows, which one warp must then keep up with.
      if (Shape::groups > 1 || real_rows > 8) {
        add_stage.template operator()<height>();
      } else if (real_rows > 0) {
        real_rows > 4 ? add_stage.template operator()<2>() : add_stage.template operator()<1>();
      }
      __syncwarp();
      stream.release(stream.ring.empty());
    }

    // Into the lanes of a Chunk. Sets of four threads trade four sums each, in four rounds.
    unsigned taker = lane / 16 * 2 + lane % 2,
             first_giver = lane / 8 % 2 * 16 + lane / 4 % 2 * 2 + lane / 2 % 2;
#pragma unroll
    for (int i = 0; i < height * fours; ++i) {
      int r = i / 2 / fours * 2, j = i / 2 % fours, e = i % 2;
      Lanes<float, 4> four =
          reorder({{own[r][j][e], own[r][j][2 + e], own[r + 1][j][e], own[r + 1][j][2 + e]}}, across / 2);
#pragma unroll
      for (int round = 0; round < 4; ++round)
        four[round] = icffi::shuffle(four[round], first_giver + 4 * (taker ^ round));
      four = reorder(four, taker);
#pragma unroll
      for (int n = 0; n < 4; ++n) sums[r / 4][16 * j + 4 * n + r % 4 + e] = four[n];
    }
  }

  // Lane i becomes lane i ^ key.
  __device__ static Lanes<float, 4> reorder(Lanes<float, 4> x, unsigned key) {
    if (key & 1) x = {{x[1], x[0], x[3], x[2]}};
    if (key & 2) x = {{x[2], x[3], x[0], x[1]}};
    return x;
  }

  // Given apart, the offset becomes part of the instruction.
  __device__ static Lanes<float, 4> read(Shared address, int offset) {
    return bit_cast<Lanes<float, 4>>((&at<float4>(address))[offset / 16]);
  }
};

}  // namespace ops::hopper
