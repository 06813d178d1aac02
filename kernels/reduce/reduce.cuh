// Reduces the middle axis of x[outer, n, inner]. There are no atomics, so every run gives the same bits.
#pragma once

#include "../common/rows.cuh"

namespace ops {

constexpr int column_threads = 128;
constexpr int column_packs = 4;              // a thread loads this many before it uses the first
constexpr int64_t enough_threads = 1 << 18;  // to keep the largest GPU's memory busy

// A row op, from a Rule with Number, Summary, Result, nothing(), enter(x), merge(a, b) and leave(summary).
template <class Rule>
struct Reduction : Rule {
  using typename Rule::Number, typename Rule::Result, typename Rule::Summary;
  View<const Number> x;
  View<Result> results;

  __host__ __device__ static int copies() { return 1; }
  __device__ int head(const Segment<Number>& segment) const {
    return segment.part_of(x) ? segment.head_for(x) : 0;
  }

  __device__ Summary summarize(const Segment<Number>& segment) const {
    auto merge = [&](Summary a, Summary b) { return this->merge(a, b); };
    return segment.reduce(this->nothing(), merge, [&](Wide<Number> x) { return this->enter(x); });
  }

  __device__ void report(int64_t row, Summary summary) const { results[row] = Result(this->leave(summary)); }
};

// Each x[outer] is a slab, read as lines of `width` elements: one or more of its rows. blockIdx.y picks a
// band of lines, and a thread sums one pack of columns down it.
struct Columns {
  int64_t outer, slab, width, band;  // the last three in elements
  Divisor packs;                     // in a line
};

template <class Op>
__global__ void __launch_bounds__(column_threads)
    columns_kernel(const __grid_constant__ Op op, Columns shape, typename Op::Summary* of_part) {
  using T = typename Op::Number;
  using Summary = typename Op::Summary;
  constexpr int N = pack_size<T>;
  icffi::wait_for_previous();
  int64_t item = int64_t{blockIdx.x} * column_threads + threadIdx.x, outer = shape.packs.quotient(item);
  if (outer >= shape.outer) return;
  int64_t column = (item - outer * shape.packs.value) * N,
          first = outer * shape.slab + blockIdx.y * shape.band;
  int64_t end = least(first + shape.band, (outer + 1) * shape.slab), at = first + column;

  auto totals = filled<N>(op.nothing());
  auto take = [&](Summary total, Wide<T> x) { return op.merge(total, op.enter(x)); };
  // The usual case, with no addressing to speak of and several loads in flight.
  bool is_packed = op.x.rank == 0 && is_aligned(op.x.ptr + at, sizeof(Pack<T>)) && shape.width % N == 0;
#pragma unroll 1
  for (; is_packed && at + (column_packs - 1) * shape.width + N <= end; at += column_packs * shape.width) {
    Pack<T> packs[column_packs];
#pragma unroll
    for (int i = 0; i < column_packs; ++i)
      packs[i] = *reinterpret_cast<const Pack<T>*>(op.x.ptr + at + i * shape.width);
#pragma unroll
    for (int i = 0; i < column_packs; ++i) totals = each(take, totals, widen(packs[i]));
  }
#pragma unroll 1
  for (; at < end; at += shape.width) {
    int count = least(end - at, N);
    auto lanes = widen(op.x.template load<N>(at, count));
#pragma unroll
    for (int i = 0; i < N; ++i) totals[i] = i < count ? take(totals[i], lanes[i]) : totals[i];
  }

  int count = least(shape.width - column, N);
  if (!of_part) {
    auto results = narrow<typename Op::Result>(each([&](Summary total) { return op.leave(total); }, totals));
    return op.results.store(outer * shape.width + column, results, count);
  }
  of_part += (outer * gridDim.y + blockIdx.y) * shape.width + column;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) of_part[i] = totals[i];
  }
}

template <class Op>
cudaError_t over_columns(const icffi::LaunchParams& p, const Op& op, int64_t outer, int64_t n,
                         int64_t inner) {
  using T = typename Op::Number;
  using Summary = typename Op::Summary;
  constexpr int N = pack_size<T>;
  if (outer * inner == 0) return cudaSuccess;
  int64_t workspace = most(outer * n * inner * sizeof(T) / 100, 1 << 20);
  int64_t most_parts = least(workspace / (outer * inner * sizeof(Summary)), n / 16);

  // Rows that are odd or narrow are read several to a line, so that each warp reads whole, aligned packs.
  int64_t fold = 1;
  while (inner * fold % N != 0 || inner * fold < 32 * N) fold *= 2;
  while (fold > 1 && fold > most_parts) fold /= 2;
  int64_t width = fold * inner, packs = divide_up(width, N), lines = most(divide_up(n, fold), 1);
  int64_t bands = most(least(enough_threads / (outer * packs), most_parts / fold), 1);
  int64_t band = divide_up(lines, least(bands, 65535));
  bands = divide_up(lines, band);

  int64_t parts = bands * fold;
  icffi::Scratch<Summary> of_part(p, parts > 1 ? outer * parts * inner : 0);
  icffi::LaunchConfig config =
      icffi::blocks(p, {divide_up(outer * packs, column_threads), bands}, column_threads);
  Columns shape{outer, n * inner, width, band * width, Divisor(packs)};
  ICFFI_TRY(icffi::launch(config.dependent(overlap_for(outer * n * inner * sizeof(T))), columns_kernel<Op>,
                          op, shape, of_part.ptr));
  return parts > 1 ? merge_parts(p, config.overlap, op, of_part.ptr, outer * inner, parts, inner)
                   : cudaSuccess;
}

template <class Rule>
cudaError_t reduce(const icffi::LaunchParams& p, Rule rule, int64_t outer, int64_t n, int64_t inner,
                   icffi::In<typename Rule::Number> x, const MaybeLayout& x_layout,
                   icffi::Overwrite<typename Rule::Result> out, const MaybeLayout& out_layout) {
  Reduction<Rule> op{rule};
  ICFFI_TRY(op.x.open("x", x, x_layout, count_of(outer, n, inner)));
  ICFFI_TRY(op.results.open("out", out, out_layout, count_of(outer, inner)));
  return inner == 1 ? over_rows(p, op, outer, n) : over_columns(p, op, outer, n, inner);
}

}  // namespace ops
