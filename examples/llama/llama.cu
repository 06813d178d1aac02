// The parts of a decode step that icffi.ops does not have: they move tokens in and out of the model.
#include <cuda_bf16.h>
#include <icffi.h>

using icffi::InArray, icffi::InTensor, icffi::LaunchParams, icffi::OutArray;
using bf16 = __nv_bfloat16;

__global__ void embed_kernel(InTensor<bf16, 2> table, const int32_t* tokens, int32_t* lengths, bf16* out) {
  icffi::wait_for_previous();
  int64_t width = table.shape[1];
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    out[blockIdx.x * width + i] = table(tokens[blockIdx.x], i);
  if (threadIdx.x == 0) ++lengths[blockIdx.x];
}

// Looks up each sequence's token, and counts it.
ICFFI_KERNEL(embed)(LaunchParams p, InArray<bf16, "_ width"> table, InArray<int32_t, "batch"> tokens,
                    OutArray<int32_t, "batch"> lengths, OutArray<bf16, "batch width"> out) {
  auto config = icffi::blocks(p, tokens.size(0), 256).dependent(icffi::Overlap::in_graphs);
  return icffi::launch(config, embed_kernel, table, tokens.ptr, lengths.ptr, out.ptr);
}

struct Cache {
  OutArray<bf16, "pages page kv_heads dim"> keys, values;
  InArray<int32_t, "batch _"> table;
  InArray<int32_t, "batch"> lengths;
};
ICFFI_STRUCT(Cache, keys, values, table, lengths)

// A block takes one head of one sequence, and a thread the two columns that turn together.
__global__ void rotate_kernel(InTensor<bf16, 3> qkv, bf16* queries, Cache cache) {
  icffi::wait_for_previous();
  auto [pages, page, kv_heads, dim] = cache.keys.shape;
  int sequence = blockIdx.y, position = cache.lengths.ptr[sequence] - 1;
  if (position >= cache.table.shape[1] * page) return;  // Attention will answer with NaN.
  int heads = qkv.shape[1] - 2 * kv_heads, kv_head = int(blockIdx.x) - heads;  // negative for a query's
  const bf16* pair = qkv.ptr + (sequence * qkv.shape[1] + blockIdx.x) * dim + threadIdx.x;
  float x = pair[0], y = pair[blockDim.x], sine = 0, cosine = 1;
  if (kv_head < kv_heads) sincosf(position * powf(10000, -float(threadIdx.x) / blockDim.x), &sine, &cosine);
  bf16* to = queries + (sequence * heads + blockIdx.x) * dim;
  if (kv_head >= 0) {
    int64_t slot = cache.table(sequence, position / page) * page + position % page;
    to = (kv_head < kv_heads ? cache.keys : cache.values).ptr + (slot * kv_heads + kv_head % kv_heads) * dim;
  }
  to[threadIdx.x] = x * cosine - y * sine, to[threadIdx.x + blockDim.x] = y * cosine + x * sine;
}

// Turns the queries and keys by their position, and puts the keys and values in the cache.
ICFFI_KERNEL(rotate_and_cache)(LaunchParams p, InArray<bf16, "batch all_heads dim"> qkv,
                               OutArray<bf16, "batch 1 all_heads-2*kv_heads dim"> queries, Cache cache) {
  auto config = icffi::blocks(p, {qkv.shape[1], qkv.shape[0]}, qkv.shape[2] / 2);
  return icffi::launch(config.dependent(icffi::Overlap::in_graphs), rotate_kernel, qkv, queries.ptr, cache);
}

__global__ void pick_kernel(InTensor<bf16, 2> logits, const bf16* tops, int32_t* tokens) {
  icffi::wait_for_previous();
  __shared__ int first;
  if (threadIdx.x == 0) first = logits.shape[1] - 1;
  __syncthreads();
  float top = tops[blockIdx.x];
#pragma unroll 8
  for (int i = threadIdx.x; i < logits.shape[1]; i += blockDim.x) {
    if (float(logits(blockIdx.x, i)) == top) atomicMin(&first, i);
  }
  __syncthreads();
  if (threadIdx.x == 0) tokens[blockIdx.x] = first;
}

// Each sequence's next token is the first that has its top logit.
ICFFI_KERNEL(pick)(LaunchParams p, InArray<bf16, "batch _"> logits, InArray<bf16, "batch"> tops,
                   OutArray<int32_t, "batch"> tokens) {
  auto config = icffi::blocks(p, tokens.size(0), 1024).dependent(icffi::Overlap::in_graphs);
  return icffi::launch(config, pick_kernel, logits, tops.ptr, tokens.ptr);
}
