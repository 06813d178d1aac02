// Attention for any GPU, any dims and any strides. Operands pass through shared memory 64 columns at a time.
#pragma once

#include "../common/mma.cuh"
#include "run.cuh"

namespace ops::attention {

constexpr int side = 64;  // query rows of a tile, keys of a step, and columns of a load
constexpr int portable_threads = 128, result_columns = 128;

struct Source {
  int outer, token, head;  // `outer` is -1 for a row of zeros
};

// Eight numbers of an operand, in 16 bits. A bfloat16 holds an e4m3 times its MX scale exactly.
template <class Code>
__device__ Pack<uint16_t> fetch(const Array4<const Code>& array, const Array4<const uint8_t>& powers,
                                bool is_v, Source from, int column) {
  if (from.outer < 0 || column >= array.shape[3]) return {};
  Pack<Code, 8> codes = array.template load<8>(from.outer, from.token, from.head, column);
  if constexpr (sizeof(Code) == 1) {
    auto values = Minifloat::of(Format::float8_e4m3fn).decode(codes);
    if (powers) {
      auto scales = is_v ? powers.load<8>(from.outer, from.token / mx_block, from.head, column).lanes()
                         : filled<8>(*powers.at(from.outer, from.token, from.head, column / mx_block));
      values = each([](float x, uint8_t power) { return x * decode_power(power); }, values, scales);
    }
    return Halves{true}.encode(values);
  } else {
    return codes;
  }
}

template <class Code>
__global__ void __launch_bounds__(portable_threads, 3)
    portable_kernel(const __grid_constant__ Problem<Code> job, const __grid_constant__ Tiles tiles,
                    const __grid_constant__ Plan plan) {
  constexpr bool is_e4m3 = sizeof(Code) == 1;
  // `left` holds queries and then probabilities; `right` holds keys and then transposed values.
  __shared__ PaddedRow<uint16_t, side> left[side], right[result_columns];
  __shared__ Source queries[side], keys[side];
  __shared__ Work work;
  icffi::wait_for_previous();
  const Arithmetic arithmetic = job.format == Format::float16 ? Arithmetic::float16 : Arithmetic::bfloat16;
  const int first_row = threadIdx.x / 32 * chunk_rows;
  Dealer dealer{job, tiles, plan};

  auto load_rows = [&](auto* tile, const Source* sources, const auto& main, const auto& rest,
                       const auto& powers, int first) {
#pragma unroll 2
    for (int i = threadIdx.x; i < side * 8; i += portable_threads) {
      int column = first + i % 8 * 8, past = column - main.shape[3];
      tile[i / 8].packs[i % 8] =
          fetch(past < 0 ? main : rest, powers, false, sources[i / 8], past < 0 ? column : past);
    }
  };

  for (;;) {
    __syncthreads();
    if (threadIdx.x < 32) {
      Work next = dealer.work_of(dealer.claim());
      if (threadIdx.x == 0) work = next;
    }
    __syncthreads();
    if (work.steps < 0) return;
    const Sequence& sequence = work.sequence;
    bool has_rows = first_row < work.tokens * tiles.heads;
    if (threadIdx.x < side) {
      Query query(tiles, work, threadIdx.x);
      queries[threadIdx.x] = {query.is_real ? job.q_outer(sequence) : -1, sequence.q_first + query.token,
                              query.head};
    }

    // Results wider than the registers take several passes over the keys.
    for (int first_column = 0; first_column < job.v_dim; first_column += result_columns) {
      Rows rows(job, tiles, work, first_row, is_e4m3);
      Lanes<float, result_columns / 2> results[1] = {};
      for (int key = work.first_step * side; key < (work.first_step + work.steps) * side; key += side) {
        __syncthreads();
        if (threadIdx.x < side) {
          auto [outer, token] = job.key(sequence, key + threadIdx.x);
          keys[threadIdx.x] = {outer, token, work.kv_head};
        }
        Lanes<float, side / 2> scores[1] = {};
        for (int column = 0; column < job.dim; column += side) {
          __syncthreads();
          load_rows(left, queries, job.q, job.q_rest, job.q_powers, column);
          load_rows(right, keys, job.k, job.k_rest, job.k_powers, column);
          __syncthreads();
          if (has_rows) multiply(arithmetic, scores, left + first_row, right);
        }
        __syncthreads();

#pragma unroll 2
        for (int i = threadIdx.x; i < side * result_columns / 8; i += portable_threads) {
          auto codes = fetch(job.v, job.v_powers, true, keys[i % side], first_column + i / side * 8).lanes();
          for (int j = 0; j < 8; ++j)
            reinterpret_cast<uint16_t*>(&right[i / side * 8 + j])[i % side] = codes[j];
        }
        if (has_rows) {
          rows.mask(scores[0], key);
          auto tops = rows.tops_with(scores[0]);
          if (rows.must_raise(tops)) Rows::rescale(results[0], rows.raise_max(tops));
          rows.exponentiate(scores[0]);
          if constexpr (is_e4m3) {
            Minifloat codec = Minifloat::of(Format::float8_e4m3fn).saturating();
            scores[0] = codec.decode(codec.encode(scores[0]));
          }
          auto pairs = Halves{arithmetic == Arithmetic::bfloat16}.encode(scores[0]);
#pragma unroll
          for (int i = 0; i < side / 4; ++i)
            left[rows.row + i % 2 * 8].packs[i / 2].word[threadIdx.x % 4] = pairs.word[i];
        }
        __syncthreads();
        if (has_rows) multiply(arithmetic, results, left + first_row, right);
      }
      if (has_rows) rows.store<false>(plan, results[0], first_column);
    }
  }
}

template <class Code>
cudaError_t portable(const icffi::LaunchParams& p, const Problem<Code>& job) {
  int device, multiprocessors;
  ICFFI_TRY(cudaGetDevice(&device));
  ICFFI_TRY(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  return run_planned(p, job, tiles_for(job, side, side, 3 * multiprocessors),
                     [&](Tiles tiles, Plan plan, int blocks) {
                       return icffi::launch(icffi::blocks(p, blocks, portable_threads).dependent(),
                                            portable_kernel<Code>, job, tiles, plan);
                     });
}

}  // namespace ops::attention
