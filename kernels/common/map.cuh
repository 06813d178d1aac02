// The elementwise template: out[i] = op(a[i]) or op(a[i], b[i]), a pack at a time.
#pragma once

#include "view.cuh"

namespace ops {

constexpr int map_threads = 256;

// Blocks on a multiprocessor. A thread has one load under way, so it takes all of them to keep memory busy.
// Bytes and doubles need more registers than that leaves.
template <class T>
constexpr int map_blocks =
    sizeof(T) == 2 || sizeof(T) == 4 ? (OPS_ARCH == 860 || OPS_ARCH == 890 || OPS_ARCH >= 1200 ? 6 : 8) : 5;

// A View known to be contiguous and aligned. It needs fewer registers, and launches faster for being small.
template <class T>
struct Flat {
  using Number = std::remove_const_t<T>;
  T* ptr;

  __device__ explicit operator bool() const { return ptr; }

  template <int N>
  __device__ Pack<Number, N> load(int64_t index, int) const {
    return *reinterpret_cast<const Pack<Number, N>*>(ptr + index);
  }
  template <int N>
  __device__ void store(int64_t index, Pack<T, N> pack, int) const {
    *reinterpret_cast<Pack<T, N>*>(ptr + index) = pack;
  }
};

struct NoInput {};

// No __restrict__: the output may be one of the inputs. An input that was left out reads as zeros.
template <int N, class Op, class Out, class A, class B>
__global__ void __launch_bounds__(map_threads, map_blocks<typename Out::Number>)
    map_kernel(Op op, int64_t n, const __grid_constant__ Out out, const __grid_constant__ A a,
               const __grid_constant__ B b) {
  icffi::wait_for_previous();
  int64_t index = (int64_t{blockIdx.x} * map_threads + threadIdx.x) * N;
  if (index >= n) return;
  int count = least(n - index, N);
  auto load = [&](const auto& from) {
    return from ? from.template load<N>(index, count) : decltype(from.template load<N>(0, 0)){};
  };
  auto first = load(a);
  if constexpr (std::is_same_v<B, NoInput>) {
    out.store(index, op(first), count);
  } else {
    out.store(index, op(first, load(b)), count);
  }
}

// The arrays are Views, or anything with their load and store.
template <int N, class Op, class Out, class A, class B = NoInput>
cudaError_t map(const icffi::LaunchParams& p, Op op, int64_t n, const Out& out, const A& a, const B& b = {}) {
  int64_t blocks = divide_up(n, map_threads * N);
  // An unchanged grid launches faster, and a few idle blocks cost nothing.
  if (blocks > 0 && blocks < 64) blocks = next_power_of_two(blocks);
  return icffi::launch(
      icffi::blocks(p, blocks, map_threads).dependent(overlap_for(n * sizeof(typename Out::Number))),
      map_kernel<N, Op, Out, A, B>, op, n, out, a, b);
}

// The same for Views of one type, as Flats where that is possible.
template <class Op, class T, class... In>
cudaError_t map_alike(const icffi::LaunchParams& p, Op op, int64_t n, const View<T>& out, const In&... in) {
  constexpr int N = pack_size<T>;
  auto is_flat = [](const auto& view) { return view.rank == 0 && is_aligned(view.ptr, 16); };
  if (n % N == 0 && (is_flat(out) && ... && is_flat(in))) {
    return map<N>(p, op, n, Flat<T>{out.ptr}, Flat<const T>{in.ptr}...);
  }
  return map<N>(p, op, n, out, in...);
}

}  // namespace ops
