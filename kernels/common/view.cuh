// View<T> reads and writes an array of any strides and alignment by flat index, in C order.
#pragma once

#include "pack.cuh"

namespace ops {

constexpr int most_axes = 8;

// Where the elements of an array lie in its buffer. Python passes None for a contiguous one.
struct Layout {
  int64_t offset;  // of the first element
  int32_t rank;
  int64_t shape[most_axes];
  int64_t strides[most_axes];  // in elements; 0 broadcasts
};
ICFFI_STRUCT(Layout, offset, rank, shape, strides)

using MaybeLayout = icffi::Optional<Layout>;

// The elements in a shape; -1, which no array has, if an extent is negative or they are too many.
template <class... Extent>
int64_t count_of(Extent... extents) {
  int64_t count = 1;
  return (... && (extents >= 0 && !__builtin_mul_overflow(count, extents, &count))) ? count : -1;
}

// Divides numbers below 2^63 with a multiplication, in a tenth of the instructions.
struct Divisor {
  int64_t value = 1;
  uint64_t magic = 1;
  int shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t divisor)
      : value(most(divisor, 1)), shift(__builtin_ctzll(next_power_of_two(value))) {
    magic = uint64_t((__uint128_t((uint64_t{1} << shift) - value) << 64) / value) + 1;
  }

  __device__ int64_t quotient(int64_t n) const { return (__umul64hi(n, magic) + n) >> shift; }
};

// A Layout that has been checked, in the form that kernels use.
struct Axes {
  int rank = 0;  // 0 if contiguous
  struct {
    Divisor size;
    int64_t stride = 1;
  } axes[most_axes];  // innermost first

  __attribute__((noinline)) cudaError_t set(const char* name, const MaybeLayout& layout, int64_t count,
                                            uint64_t length, bool is_aligned) {
    ICFFI_REQUIRE(count >= 0, name, " cannot have a negative or overflowing size");
    ICFFI_REQUIRE(is_aligned || count == 0, name, " is not aligned to its elements");
    if (!layout) {
      ICFFI_REQUIRE(length == uint64_t(count), name, " has ", length, " elements, not ", count);
      return cudaSuccess;
    }
    rank = layout->rank;
    ICFFI_REQUIRE(rank >= 1 && rank <= most_axes, name, "'s layout has ", rank, " axes");
    __int128 first = layout->offset, last = first, elements = 1;
    for (int i = 0; i < rank; ++i) {
      int64_t size = layout->shape[i], stride = layout->strides[i];
      ICFFI_REQUIRE(size > 0 && (elements *= size) <= count, name, "'s layout exceeds ", count, " elements");
      (stride < 0 ? first : last) += __int128{size - 1} * stride;
      axes[rank - 1 - i] = {Divisor(size), stride};
    }
    ICFFI_REQUIRE(elements == count && first >= 0 && last < length, name, "'s layout does not place ", count,
                  " elements within its buffer of ", length);
    return cudaSuccess;
  }

  // Spells out the one axis of a contiguous array, for take().
  void unfold(int64_t count) {
    if (rank == 0 && count > 1) axes[rank++] = {Divisor(count), 1};
  }

  // Removes the innermost axis of the array's shape, which may have merged with others. False if its elements
  // are not evenly spaced. An axis of one element gets the stride 0.
  bool take(int64_t size, int64_t& stride) {
    stride = 0;
    if (size <= 1 || rank == 0) return true;
    if (axes[0].size.value % size != 0) return false;
    stride = axes[0].stride;
    if (axes[0].size.value > size) {
      axes[0] = {Divisor(axes[0].size.value / size), stride * size};
    } else {
      for (int i = 1; i < rank; ++i) axes[i - 1] = axes[i];
      --rank;
    }
    return true;
  }
};

template <class T>
struct View : Axes {
  using Number = std::remove_const_t<T>;

  struct Place {
    T* address;
    int64_t run, step;  // so many elements from here on are `step` apart
  };

  T* ptr = nullptr;  // null for an array that was left out

  // Refuses a buffer that does not hold `count` elements in that layout. The buffer's own type may be void,
  // or another of T's size.
  template <class Item>
  cudaError_t open(const char* name, icffi::BufferDesc<Item> buffer, const MaybeLayout& layout,
                   int64_t count) {
    ptr = reinterpret_cast<T*>(buffer.ptr) + (layout ? layout->offset : 0);
    uint64_t length = std::is_void_v<Item> ? buffer.len / sizeof(T) : buffer.len;
    return set(name, layout, count, length, is_aligned(ptr, sizeof(T)));
  }

  __host__ __device__ explicit operator bool() const { return ptr; }

  __device__ Place locate(int64_t index) const {
    if (rank == 0) return {ptr + index, INT64_MAX, 1};
    Place place{ptr, INT64_MAX, axes[0].stride};
#pragma unroll 1
    for (int i = 0; i + 1 < rank; ++i) {
      int64_t outer = axes[i].size.quotient(index), position = index - outer * axes[i].size.value;
      if (i == 0) place.run = axes[0].size.value - position;
      place.address += position * axes[i].stride;
      index = outer;
    }
    place.address += index * axes[rank - 1].stride;
    return place;
  }

  __device__ T& operator[](int64_t index) const { return *locate(index).address; }

  // Lanes from `count` on are zero.
  template <int N>
  __device__ Pack<Number, N> load(int64_t index, int count = N) const {
    Place place = locate(index);
    Pack<Number, N> pack{};
    if (N > 1 && place.run < count) {
#pragma unroll 1
      for (int i = 0; i < N; ++i) pack.shift_in(i < count ? (*this)[index + i] : Number{});
    } else if (N == 1 || (count == N && place.step == 0)) {
      pack = pack.of(filled<N>(*place.address));
    } else {
      pack = gather<N>(place.address, place.step, count);
    }
    return pack;
  }

  template <int N>
  __device__ void store(int64_t index, Pack<T, N> pack, int count = N) const {
    Place place = locate(index);
    if (count == N && place.run >= N && place.step == 1 && is_aligned(place.address, alignof(Pack<T, N>))) {
      *reinterpret_cast<Pack<T, N>*>(place.address) = pack;
    } else {
#pragma unroll 1
      for (int i = 0; i < count; ++i) (*this)[index + i] = pack.shift_in(T{});
    }
  }
};

}  // namespace ops
