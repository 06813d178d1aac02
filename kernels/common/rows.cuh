// The row template: summarise each row of a matrix, then report the summary, or rewrite the row with it.
//
// A team keeps one segment of a row in shared memory, so a row is read once however many passes an op makes.
// The summaries of a long row's segments are merged within a cluster on Hopper. Otherwise, and for a row too
// long for a cluster, a second kernel merges them and a third reads the row again.
//
// An op has:
//   Number, Summary           the type of x, and what is known of a segment or a row
//   x, copies()               the input View, and how many copies of a segment it needs room for
//   head(segment)             how many of its elements come before the first pack
//   prepare(segment)          optional: changes the segment before anything reads it
//   summarize(segment)        the same for all of the team
//   nothing(), merge(a, b)    the summary of no elements, and of two runs of them
//   report(row, summary)      optional: called once for each row
//   write(segment, summary)   optional: the pass that fills the output
#pragma once

#include "cluster.cuh"
#include "math.cuh"
#include "team.cuh"
#include "view.cuh"

namespace ops {

// Several blocks fit on a multiprocessor, and take turns to load.
constexpr int64_t usual_block_bytes = 32 << 10;
constexpr int64_t most_block_bytes = 96 << 10;  // what every GPU can give
constexpr int largest_block = 512;

template <class Op>
concept Writes = requires { &Op::write; };
template <class Op>
concept Reports = requires { &Op::report; };

// Rows of any length start anywhere, so a segment is aligned packs with some loose elements at each end.
// A thread visits the same slots in every pass, and so needs no barrier between them.
template <class T>
struct Segment {
  static constexpr int N = pack_size<T>;
  int64_t first, column;  // of its first element: the flat index, and the place in its row
  int length, head;       // `head` elements come before the first pack
  int room;               // in packs, for one copy
  Pack<T>* slots;

  static constexpr int64_t room_for(int64_t length) { return length / N + 2; }

  __device__ int packs() const { return unsigned(length - head) / N; }

  // visit(slot, position) for each of this thread's packs, of its loose elements, or of both.
  template <class Visit>
  __device__ void for_each_pack(Visit visit) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < packs(); i += blockDim.x) visit(slots[2 + i], head + i * N);
  }
  template <class Visit>
  __device__ void for_each_loose(Visit visit) const {
    auto* loose = reinterpret_cast<Pack<T, 1>*>(slots);
    int packed = packs() * N;
#pragma unroll 1
    for (int i = threadIdx.x; i < length - packed; i += blockDim.x)
      visit(loose[i], i < head ? i : i + packed);
  }
  template <class Visit>
  __device__ void for_each(Visit visit) const {
    for_each_pack(visit);
    for_each_loose(visit);
  }

  // The segment's part of an array, or null if that is not dense.
  template <class U>
  __device__ U* part_of(const View<U>& view) const {
    auto place = view.locate(first);
    return place.step == 1 && place.run >= length ? place.address : nullptr;
  }

  // The head that aligns an array's packs. If it is not dense, every element is loose.
  template <class U>
  __device__ int head_for(const View<U>& view) const {
    U* part = part_of(view);
    return part ? least(length, -(reinterpret_cast<uintptr_t>(part) / sizeof(U)) % N) : length;
  }

  // Returns store(position, pack), for an output that chose the head.
  template <class U>
  __device__ auto writer(const View<U>& view) const {
    return [&view, first = first, part = part_of(view)]<int Size>(int position, Pack<U, Size> pack) {
      *reinterpret_cast<Pack<U, Size>*>(Size > 1 || part ? part + position : &view[first + position]) = pack;
    };
  }

  // The same place in another copy.
  template <class Slot>
  __device__ Slot& twin(Slot& slot, int copy = 1) const {
    return *reinterpret_cast<Slot*>(reinterpret_cast<char*>(&slot) + copy * room * sizeof(Pack<T>));
  }

  __device__ void stage(const View<const T>& from, int copy = 0) const {
    auto load = [&]<int Size>(Pack<T, Size>& slot, int at) {
      twin(slot, copy) = from.template load<Size>(first + at);
    };
    if (const T* part = part_of(from); part && is_aligned(part + head, sizeof(Pack<T>))) {
      for_each_pack([&](Pack<T>& slot, int position) { start_copy(&twin(slot, copy), part + position); });
    } else {
      for_each_pack(load);
    }
    for_each_loose(load);
  }

  // Combines term(x) over the whole segment.
  template <class Value, class Combine, class Term>
  __device__ Value reduce(Value value, Combine combine, Term term) const {
    finish_copies();
    for_each([&](auto slot, int) {
      auto lanes = widen(slot);
      Value part = term(lanes[0]);  // Short chains lose less to rounding.
#pragma unroll
      for (int i = 1; i < slot.size; ++i) part = combine(part, term(lanes[i]));
      value = combine(value, part);
    });
    return team_reduce(value, combine);
  }
};

struct Split {
  int64_t rows, columns;
  Divisor parts;  // segments in a row
  int length;     // of all but the last
  int room;
};

enum class Pass { whole, summarize, write };

// The row's summary, from those of the blocks in this cluster.
template <class Op, class Summary>
__device__ Summary merge_in_cluster(const Op& op, Exchange<Summary>& exchange, Summary own, int part,
                                    int parts) {
  exchange.share(own, part, parts);
  int lane = threadIdx.x % largest_cluster;
  auto merge = [&](Summary a, Summary b) { return op.merge(a, b); };
  Summary summary =
      warp_reduce(lane < parts ? exchange.of_block[threadIdx.y][lane] : op.nothing(), merge, largest_cluster);
  // Each lane merged in another order, so all take the first one's rounding.
  return shuffle_words(summary, [](uint32_t word) { return icffi::shuffle(word, 0); });
}

template <class Op>
__global__ void __launch_bounds__(largest_block, sizeof(typename Op::Number) == 8 ? 2 : 3)
    rows_kernel(const __grid_constant__ Op op, Split split, Pass pass, typename Op::Summary* summaries) {
  using T = typename Op::Number;
  extern __shared__ uint4 shared[];
  __shared__ Exchange<typename Op::Summary> exchange;
  icffi::wait_for_previous();
  bool is_clustered = OPS_ARCH >= 900 && Writes<Op> && pass == Pass::whole && split.parts.value > 1;
  if (is_clustered) exchange.open(split.parts.value);
  // The teams of a block take the same part of neighbouring rows. Those past the last row get no elements.
  int64_t band = split.parts.quotient(blockIdx.x), row = band * blockDim.y + threadIdx.y;
  int part = blockIdx.x - band * split.parts.value;
  bool is_real = row < split.rows, is_leader = is_real && threadIdx.x == 0;

  Segment<T> segment;
  segment.column = int64_t{part} * split.length;
  segment.first = is_real ? row * split.columns + segment.column : 0;
  segment.length = is_real ? least(split.length, split.columns - segment.column) : 0;
  segment.room = split.room;
  segment.slots = reinterpret_cast<Pack<T>*>(shared) + threadIdx.y * op.copies() * split.room;
  segment.head = op.head(segment);

  segment.stage(op.x);
  if constexpr (requires { op.prepare(segment); }) op.prepare(segment);
  typename Op::Summary summary = pass == Pass::write ? summaries[is_real ? row : 0] : op.summarize(segment);
  if (pass == Pass::summarize) {
    if (is_leader) summaries[row * split.parts.value + part] = summary;
    return;
  }
  if (is_clustered) summary = merge_in_cluster(op, exchange, summary, part, split.parts.value);
  if constexpr (Reports<Op>) {
    if (is_leader && part == 0) op.report(row, summary);
  }
  if constexpr (Writes<Op>) {
    finish_copies();
    op.write(segment, summary);
  }
}

// Merges summaries of shape (rows / inner, parts, inner) along their parts.
template <class Op>
__global__ void __launch_bounds__(1024)
    merge_kernel(const __grid_constant__ Op op, const typename Op::Summary* of_part, int64_t rows,
                 int64_t parts, Divisor inner, typename Op::Summary* of_row) {
  using Summary = typename Op::Summary;
  icffi::wait_for_previous();
  int64_t row = team_index();
  if (row >= rows) return;
  of_part += inner.quotient(row) * (parts - 1) * inner.value + row;
  Summary summary = op.nothing();
  for (int64_t first = threadIdx.x; first < parts; first += 4 * blockDim.x) {
    Summary batch[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      int64_t part = first + i * blockDim.x;
      batch[i] = part < parts ? of_part[part * inner.value] : op.nothing();
    }
    summary = op.merge(summary, op.merge(op.merge(batch[0], batch[1]), op.merge(batch[2], batch[3])));
  }
  summary = team_reduce(summary, [&](Summary a, Summary b) { return op.merge(a, b); });
  if (threadIdx.x != 0) return;
  if constexpr (Writes<Op>) {
    of_row[row] = summary;
  } else {
    op.report(row, summary);
  }
}

inline icffi::LaunchConfig for_teams(const icffi::LaunchParams& p, int64_t teams, int64_t size,
                                     icffi::Overlap overlap) {
  icffi::Extent block = team_block(size);
  return icffi::blocks(p, divide_up(teams, block.y), block).dependent(overlap);
}

template <class Op, class Summary = typename Op::Summary>
cudaError_t merge_parts(const icffi::LaunchParams& p, icffi::Overlap overlap, const Op& op,
                        const Summary* of_part, int64_t rows, int64_t parts, int64_t inner,
                        Summary* of_row = nullptr) {
  icffi::LaunchConfig config =
      for_teams(p, rows, least(next_power_of_two(divide_up(parts, 16)), 1024), overlap);
  return icffi::launch(config, merge_kernel<Op>, op, of_part, rows, parts, Divisor(inner), of_row);
}

// With `together` above 1, a block takes that many long rows, so that what the op reads for each column comes
// from the cache for all but one of them.
template <class Op>
cudaError_t over_rows(const icffi::LaunchParams& p, const Op& op, int64_t rows, int64_t columns,
                      int together = 1) {
  using T = typename Op::Number;
  using Summary = typename Op::Summary;
  constexpr int N = pack_size<T>;
  if (rows == 0) return cudaSuccess;

  // Cut a row into parts.
  int64_t bytes = columns * sizeof(T) * op.copies(),
          parts = most(divide_up(bytes, usual_block_bytes / together), 1);
  bool is_clustered = false;
  if (Writes<Op> && parts > 1) {
    is_clustered = bytes <= largest_cluster * most_block_bytes && has_clusters(rows_kernel<Op>);
    if (is_clustered || bytes <= most_block_bytes) parts = is_clustered ? least(parts, largest_cluster) : 1;
  }
  // With so little to do, a second kernel would cost more than the parts gain.
  if (!Writes<Op> && bytes <= most_block_bytes && rows * parts <= 32) parts = 1;
  int64_t length = parts == 1 ? columns : divide_up(columns, parts * 8 * N) * 8 * N;  // whole cache lines
  if (parts > 1) parts = divide_up(columns, length);
  Split split{rows, columns, Divisor(parts), int(length), int(Segment<T>::room_for(length))};

  // Fewer than 8 threads would not cover a cache line.
  int64_t packs = length / N * op.copies(), team_bytes = op.copies() * split.room * sizeof(Pack<T>);
  int packs_per_thread = parts == 1 && packs <= 512 ? 4 : 8;
  int64_t team =
      most(next_power_of_two(divide_up(packs, packs_per_thread)), least(next_power_of_two(packs), 8));
  icffi::Extent block = team_block(least(team, largest_block));
  if (parts > 1 && together * team_bytes <= most_block_bytes)
    block = {least(team, largest_block / together), least(together, rows)};
  icffi::LaunchConfig config = icffi::blocks(p, divide_up(rows, block.y) * parts, block);
  config.shared(block.y * team_bytes).dependent(overlap_for(rows * bytes));
  if (is_clustered) config.cluster(parts);
  if (is_clustered || parts == 1)
    return icffi::launch(config, rows_kernel<Op>, op, split, Pass::whole, nullptr);

  icffi::Scratch<Summary> summaries(p, rows * (parts + 1));
  Summary *of_row = summaries.ptr, *of_part = of_row + rows;
  ICFFI_TRY(icffi::launch(config, rows_kernel<Op>, op, split, Pass::summarize, of_part));
  ICFFI_TRY(merge_parts(p, config.overlap, op, of_part, rows, parts, 1, of_row));
  return Writes<Op> ? icffi::launch(config, rows_kernel<Op>, op, split, Pass::write, of_row) : cudaSuccess;
}

}  // namespace ops
