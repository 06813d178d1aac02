// Which elements of x[batch, rows, columns] share a scale, and where that scale is kept.
#pragma once

#include "../common/formats.cuh"

namespace ops {

// A whole tensor is one row.
enum class Scaling { row, row_of_128, tile_of_128, mx };
ICFFI_ENUM(Scaling, row, row_of_128, tile_of_128, mx)

struct Scaled {
  Scaling scaling;
  Format format;  // of the codes
  int64_t batch, rows, columns;
};
ICFFI_STRUCT(Scaled, scaling, format, batch, rows, columns)

// The scales have shape (batch, down, across): e8m0 for MX, else float. Byte is void or const void.
template <class Byte>
struct Scales {
  template <class T>
  using Alike = std::conditional_t<std::is_const_v<Byte>, const T, T>;
  int row_shift, column_shift;  // log2 of a block's sides
  int64_t count;
  Divisor rows, columns, down, across;
  View<Alike<float>> floats;
  View<Alike<uint8_t>> powers;

  cudaError_t open(const Scaled& shape, icffi::BufferDesc<Byte> buffer, const MaybeLayout& layout) {
    ICFFI_REQUIRE(shape.format >= Format::float8_e4m3fn && shape.format != Format::float8_e8m0fnu,
                  "the codes must be a signed float of 8 bits or fewer");
    ICFFI_REQUIRE(shape.format != Format::float4_e2m1fn_x2 || shape.columns % 2 == 0,
                  "pairs of codes need an even number of columns, got ", shape.columns);
    row_shift = shape.scaling == Scaling::tile_of_128 ? 7 : 0;
    column_shift = shape.scaling == Scaling::row ? 62 : shape.scaling == Scaling::mx ? 5 : 7;
    int64_t blocks_down = divide_up(shape.rows, 1 << row_shift);
    int64_t blocks_across = shape.scaling == Scaling::row ? 1 : divide_up(shape.columns, 1 << column_shift);
    rows = Divisor(shape.rows), columns = Divisor(shape.columns);
    down = Divisor(blocks_down), across = Divisor(blocks_across);
    count = count_of(shape.batch, blocks_down, blocks_across);
    return shape.scaling == Scaling::mx ? powers.open("scales", buffer, layout, count)
                                        : floats.open("scales", buffer, layout, count);
  }
};

}  // namespace ops
