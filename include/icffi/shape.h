// A shape's text, from a string literal to a type.
#pragma once

#include <utility>

#include "tensor.h"

namespace icffi {

// A string literal as a template argument, eight bytes to a field. nvcc spells one for the host compiler as a
// list of its fields, and garbles that list if a field is an array.
struct ShapeLiteral {
  uint64_t a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p;

  constexpr ShapeLiteral(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g,
                         uint64_t h, uint64_t i, uint64_t j, uint64_t k, uint64_t l, uint64_t m, uint64_t n,
                         uint64_t o, uint64_t p)
      : a(a), b(b), c(c), d(d), e(e), f(f), g(g), h(h), i(i), j(j), k(k), l(l), m(m), n(n), o(o), p(p) {}

  template <size_t Size>
  constexpr ShapeLiteral(const char (&text)[Size])
      : ShapeLiteral(text, Size, std::make_index_sequence<16>{}) {
    static_assert(Size <= 128, "a shape has at most 127 bytes");
  }

  constexpr char at(size_t position) const {
    const uint64_t fields[] = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p};
    return position < sizeof fields ? char(fields[position / 8] >> position % 8 * 8) : 0;
  }

  constexpr size_t length() const {
    size_t count = 0;
    while (at(count)) ++count;
    return count;
  }

 private:
  template <size_t... Field>
  constexpr ShapeLiteral(const char* text, size_t size, std::index_sequence<Field...>)
      : ShapeLiteral(pack(text, size, 8 * Field)...) {}

  static constexpr uint64_t pack(const char* text, size_t size, size_t from) {
    uint64_t field = 0;
    for (size_t byte = 0; byte < 8 && from + byte < size; ++byte) {
      field |= uint64_t{static_cast<unsigned char>(text[from + byte])} << 8 * byte;
    }
    return field;
  }
};

namespace detail ICFFI_LOCAL {

// The number of axes, or any_rank. The build checks the rest of the notation, in icffi/abi/shapes.py.
constexpr int rank_of(const char* shape) {
  int rank = 0;
  bool in_axis = false, in_modifiers = false;
  for (const char* at = shape; *at; ++at) {
    bool is_space = *at == ' ' || (*at >= '\t' && *at <= '\r');
    if (!is_space && !in_axis) ++rank, in_modifiers = true;
    in_axis = !is_space;
    if (in_modifiers && (*at == '*' || (*at == '.' && at[1] == '.' && at[2] == '.'))) return any_rank;
    in_modifiers = *at == '=' || (in_modifiers && (*at == '#' || *at == '_'));
  }
  return rank;
}

}  // namespace detail ICFFI_LOCAL

// A shape as a type, which a compiler prints readably.
template <char... Character>
struct ShapeText {
  static constexpr char text[] = {Character..., 0};
  static constexpr int rank = detail::rank_of(text);
};

// The shape of a NewArray<T>, which its wrapper gives to allocate. The character stands for "left out".
template <>
struct ShapeText<'\1'> {
  static constexpr const char* text = nullptr;
  static constexpr int rank = detail::any_rank;
};
using ShapeFromWrapper = ShapeText<'\1'>;

namespace detail ICFFI_LOCAL {

template <ShapeLiteral Shape, class Positions = std::make_index_sequence<Shape.length()>>
struct ShapeType;

template <ShapeLiteral Shape, size_t... Position>
struct ShapeType<Shape, std::index_sequence<Position...>> {
  using type = ShapeText<Shape.at(Position)...>;
};

}  // namespace detail ICFFI_LOCAL

}  // namespace icffi
