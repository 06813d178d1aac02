// Launch configurations: cover, cover_strided and blocks, and the loop that goes with cover_strided.
#pragma once

#include "abi.h"
#include "status.h"

namespace icffi {

// A grid, a block or a count of items. It is wide, so that too large a value is refused, not wrapped.
struct Extent {
  int64_t x, y, z;

  template <class X, class Y = int, class Z = int>
    requires(std::is_integral_v<X> && std::is_integral_v<Y> && std::is_integral_v<Z>)
  constexpr Extent(X x, Y y = 1, Z z = 1) : x(x), y(y), z(z) {}
  constexpr Extent(dim3 extent) : x(extent.x), y(extent.y), z(extent.z) {}

  constexpr bool is_unset() const { return (x | y | z) == 0; }
  constexpr bool has_zero() const { return x == 0 || y == 0 || z == 0; }
  constexpr bool within(Extent most) const {
    return x > 0 && y > 0 && z > 0 && x <= most.x && y <= most.y && z <= most.z;
  }
  constexpr bool operator==(const Extent&) const = default;
  dim3 narrow() const { return dim3(unsigned(x), unsigned(y), unsigned(z)); }
};

// When a kernel may start before the one ahead of it in the stream has ended.
enum class Overlap { never, in_graphs, always };

// What icffi::launch takes. The options chain: cover(p, n).shared(bytes).cluster(2).
struct LaunchConfig {
  Extent grid, block;
  uint64_t shared_bytes;
  cudaStream_t stream;
  cudaError_t refusal = cudaSuccess;
  bool has_work = true;
  bool is_cooperative = false;
  Overlap overlap = Overlap::never;
  Extent cluster_size{0, 0, 0};

  // Exactly what the caller passed.
  LaunchConfig(const LaunchParams& p)
      : grid(p.grid_x, p.grid_y, p.grid_z),
        block(p.block_x, p.block_y, p.block_z),
        shared_bytes(p.shared_mem_bytes),
        stream(p.stream) {}

  // At least this much dynamic shared memory; the caller may ask for more.
  LaunchConfig& shared(uint64_t bytes) {
    if (bytes > shared_bytes) shared_bytes = bytes;
    return *this;
  }
  LaunchConfig& cluster(Extent size) {
    cluster_size = size;
    return *this;
  }
  LaunchConfig& cooperative() {
    is_cooperative = true;
    return *this;
  }
  // Only for a kernel that calls wait_for_previous() before it touches memory.
  LaunchConfig& dependent(Overlap when = Overlap::always) {
    overlap = when;
    return *this;
  }
};

namespace detail ICFFI_LOCAL {

constexpr int64_t divide_up(int64_t items, int64_t per_block) { return (items - 1) / per_block + 1; }

// The caller's geometry with a block filled in, or a refusal if it cannot serve these items.
inline LaunchConfig with_block(const LaunchParams& p, Extent items, Extent usual_block) {
  LaunchConfig config(p);
  if (config.block.is_unset()) config.block = usual_block;
  config.has_work = !items.has_zero();
  if ((items.x | items.y | items.z) < 0) {
    config.refusal = refuse("cannot cover a negative number of items: ", items);
  } else if (config.block.has_zero()) {
    config.refusal = refuse("block ", config.block, " has a zero: give all three sizes or none");
  }
  return config;
}

inline LaunchConfig cover(const LaunchParams& p, Extent items, Extent usual_block, int axes) {
  LaunchConfig config = with_block(p, items, usual_block);
  if (config.refusal || !config.has_work) return config;
  const Extent& block = config.block;
  Extent needed(divide_up(items.x, block.x), divide_up(items.y, block.y), divide_up(items.z, block.z));
  if (config.grid.is_unset()) config.grid = needed;
  const Extent& grid = config.grid;
  // Threads along an axis that the kernel ignores would each repeat the same item.
  if ((axes < 2 && grid.y * block.y > 1) || (axes < 3 && grid.z * block.z > 1)) {
    config.refusal = refuse("this kernel is ", axes, "-D, but got grid ", grid, " and block ", block);
  } else if (!needed.within(grid)) {
    config.refusal = refuse("grid ", grid, " of block ", block, " is too small for ", items,
                            " items: pass at least grid=", needed, ", or leave grid out");
  }
  return config;
}

}  // namespace detail ICFFI_LOCAL

// At least one thread per item. The kernel must ignore the threads past the end.
ICFFI_LOCAL inline LaunchConfig cover(const LaunchParams& p, int64_t n) {
  return detail::cover(p, n, 256, 1);
}

ICFFI_LOCAL inline LaunchConfig cover(const LaunchParams& p, int64_t nx, int64_t ny) {
  return detail::cover(p, {nx, ny}, {32, 8}, 2);
}

ICFFI_LOCAL inline LaunchConfig cover(const LaunchParams& p, int64_t nx, int64_t ny, int64_t nz) {
  return detail::cover(p, {nx, ny, nz}, {16, 4, 4}, 3);
}

// For a kernel that loops with grid_stride(n), so any grid is right.
ICFFI_LOCAL inline LaunchConfig cover_strided(const LaunchParams& p, int64_t n) {
  LaunchConfig config = detail::with_block(p, n, 256);
  if (config.refusal || !config.has_work || !config.grid.is_unset()) return config;
  // Powers of two are few, and a grid that recurs launches faster.
  uint64_t needed = detail::divide_up(detail::divide_up(n, config.block.x), config.block.y * config.block.z);
  config.grid = needed >= 65536 ? 65536 : uint64_t{1} << (63 - __builtin_clzll(needed));
  return config;
}

// Geometry that the kernel fixes. A grid with a zero launches nothing.
ICFFI_LOCAL inline LaunchConfig blocks(const LaunchParams& p, Extent grid, Extent block) {
  LaunchConfig config(p);
  if (!config.grid.is_unset() && config.grid != grid) {
    config.refusal =
        detail::refuse("this kernel fixes its grid at ", grid, " but got ", config.grid, ": leave grid out");
  } else if (!config.block.is_unset() && config.block != block) {
    config.refusal = detail::refuse("this kernel fixes its block at ", block, " but got ", config.block,
                                    ": leave block out");
  }
  config.grid = grid;
  config.block = block;
  config.has_work = !grid.has_zero();
  return config;
}

#if defined(__CUDACC__) || !defined(ICFFI_TARGET_CUDA)
// for (uint64_t i : grid_stride(n)) gives each index below n to exactly one thread of any grid.
class grid_stride {
 public:
  struct Position {
    uint64_t index, step;

    __device__ uint64_t operator*() const { return index; }
    __device__ void operator++() { index += step; }
    __device__ bool operator!=(uint64_t count) const { return index < count; }
  };

  __device__ explicit grid_stride(uint64_t count) : count_(count) {}

  __device__ Position begin() const {
    uint32_t threads = blockDim.x * blockDim.y * blockDim.z;
    uint32_t thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    uint64_t block = blockIdx.x + uint64_t{gridDim.x} * (blockIdx.y + gridDim.y * blockIdx.z);
    return {block * threads + thread, uint64_t{gridDim.x} * (gridDim.y * gridDim.z) * threads};
  }
  __device__ uint64_t end() const { return count_; }

 private:
  uint64_t count_;
};
#endif

}  // namespace icffi
