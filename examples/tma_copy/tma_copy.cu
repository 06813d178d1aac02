// Copies a matrix through shared memory with Hopper's tensor memory accelerator. Needs CUDA 12.5 or later.
#include <icffi.h>
#include <icffi/tensor_map.h>

#include <cuda/barrier>
#include <cuda/ptx>

ICFFI_ONLY(sm_90);

constexpr int tile_rows = 32, tile_columns = 64;

// One thread is enough: the accelerator moves the data, and clips a tile that hangs over the edge.
__global__ void copy_tile(const __grid_constant__ CUtensorMap from, const __grid_constant__ CUtensorMap to) {
  namespace ptx = cuda::ptx;
  __shared__ alignas(128) float tile[tile_rows][tile_columns];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> loaded;
  init(&loaded, 1);
  ptx::fence_proxy_async(ptx::space_shared);  // The accelerator must see the barrier initialised.

  const int32_t corner[] = {int32_t(blockIdx.x * tile_columns), int32_t(blockIdx.y * tile_rows)};
  ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &from, corner,
                            cuda::device::barrier_native_handle(loaded));
  loaded.wait(cuda::device::barrier_arrive_tx(loaded, 1, sizeof tile));

  ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &to, corner, tile);
  ptx::cp_async_bulk_commit_group();
  ptx::cp_async_bulk_wait_group(ptx::n32_t<0>{});  // Shared memory must outlast the store.
}

ICFFI_KERNEL(tile_shape)(icffi::LaunchParams, icffi::Result<int2> shape) {
  shape = {tile_rows, tile_columns};
  return cudaSuccess;
}

// Python encodes the maps. Their box must be the tile, since the barrier waits for that many bytes.
ICFFI_KERNEL(copy_maps)(icffi::LaunchParams p, CUtensorMap source, CUtensorMap destination, int64_t rows,
                        int64_t columns) {
  icffi::Extent tiles((columns + tile_columns - 1) / tile_columns, (rows + tile_rows - 1) / tile_rows);
  return icffi::launch(icffi::blocks(p, tiles, 1), copy_tile, source, destination);
}

// The wrapper encodes the maps, so Python passes plain arrays.
ICFFI_KERNEL(copy)(icffi::LaunchParams p, icffi::InArray<float, "rows columns", icffi::Rows> x,
                   icffi::OutArray<float, "rows columns", icffi::Rows> y) {
  if (!icffi::element_count(x)) return cudaSuccess;
  CUtensorMap source, destination;
  ICFFI_TRY(icffi::encode_tensor_map(source, x, {tile_rows, tile_columns}));
  ICFFI_TRY(icffi::encode_tensor_map(destination, y, {tile_rows, tile_columns}));
  return icffi_copy_maps(p, source, destination, x.shape[0], x.shape[1]);
}
