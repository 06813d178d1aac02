// A thread's two query rows: masking, the running softmax, and writing the results. Lanes are as in a Chunk.
#pragma once

#include <float.h>

#include "../common/gemm/output.cuh"
#include "plan.cuh"

namespace ops::attention {

// Row `index` of a tile. One that is not real is computed like the others, and not stored.
struct Query {
  int token, head;
  bool is_real;

  __device__ Query(const Tiles& tiles, const Work& work, unsigned index) {
    int down = index / tiles.heads, across = index - down * tiles.heads;
    token = work.token + down, head = work.head + across, is_real = down < work.tokens && across < work.heads;
  }
  __device__ float* lse(const Common& job, const Sequence& each) const {
    return job.lse.at(job.q_outer(each), head, each.q_first + token);
  }
  __device__ uint16_t* out(const Common& job, const Sequence& each) const {
    return job.out.at(job.q_outer(each), each.q_first + token, head);
  }
};

// Four neighbouring columns out of every 16. `IsPlain` promises dense, aligned rows of whole fours.
template <bool IsPlain, int N>
__device__ void write_fours(const Common& job, uint16_t* row, int column, const Lanes<float, N>& values) {
  auto fours = bit_cast<Lanes<Pack<uint16_t, 4>, N / 4>>(job.out_codec().encode(values));
#pragma unroll
  for (int i = 0; i < N / 4; ++i, column += 16) {
    if constexpr (IsPlain) {
      if (column < job.v_dim) *reinterpret_cast<Pack<uint16_t, 4>*>(row + column) = fours[i];
    } else {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (column + j < job.v_dim) row[(column + j) * job.out.strides[3]] = fours[i].lanes()[j];
      }
    }
  }
}

struct Rows {
  const Common& job;
  const Tiles& tiles;
  const Work& work;
  int row;         // the first; the other is 8 further
  int clear_keys;  // no row of the tile has any of these masked
  float scale;     // turns a score into a power of two
  float offset;    // log2 of what the probabilities are multiplied by
  float slack;     // log2 of how far a score may pass the maximum before that follows
  float max[2] = {-INFINITY, -INFINITY}, shift[2] = {}, sum[2] = {};

  __device__ Rows(const Common& job, const Tiles& tiles, const Work& work, int first_row, bool is_e4m3)
      : job(job), tiles(tiles), work(work), row(first_row + fragment_row()) {
    clear_keys = job.mask ? 0 : visible_keys(work.token);
    scale = job.scale * float(M_LOG2E), offset = is_e4m3 ? log2f(job.p_scale) : 0;
    slack = is_e4m3 ? fminf(log2f(448) - offset, 1) : 8;
    // Never zero, since a masked score is -infinity.
    if (is_e4m3) scale = Max{}(scale * descale(job.q_descale) * descale(job.k_descale), FLT_MIN);
  }

  __device__ float descale(const Array4<const float>& scales) const {
    return scales ? *scales.at(0, 0, work.sequence.batch, work.kv_head) : 1;
  }
  __device__ int visible_keys(int token) const {
    return work.sequence.k_length - (job.causal ? ::max(work.sequence.q_length - 1 - token, 0) : 0);
  }

  template <int N>
  __device__ void mask(Lanes<float, N>& scores, int first_key) const {
    if (first_key + 2 * N <= clear_keys) return;
    int key = first_key + fragment_column();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Query query(tiles, work, row + 8 * h);
      int count = query.is_real ? visible_keys(query.token) - key : 0;
      if (job.mask) {
        // As bits first, so that this rare code stays small.
        const uint8_t* attends = job.mask.at(work.sequence.batch, query.head, query.token, key);
        uint32_t bits = 0;
#pragma unroll 8
        for (int i = 0; i < N / 2; ++i) {
          int at = i / 2 * 8 + i % 2;
          bits |= uint32_t(at < count && attends[at * job.mask.strides[3]]) << i;
        }
#pragma unroll
        for (int i = 0; i < N / 2; ++i) {
          if (!(bits >> i & 1)) scores[i / 2 * 4 + 2 * h + i % 2] = -INFINITY;
        }
      } else {
#pragma unroll
        for (int i = 0; i < N / 2; ++i) {
          if (i / 2 * 8 + i % 2 >= count) scores[i / 2 * 4 + 2 * h + i % 2] = -INFINITY;
        }
      }
    }
  }

  __device__ static Lanes<float, 2> larger(const Lanes<float, 2>& a, const Lanes<float, 2>& b) {
    return {{fmaxf(a[0], b[0]), fmaxf(a[1], b[1])}};
  }

  template <class T, int N, class Larger>
  __device__ Lanes<float, 2> tops_as(const Lanes<float, N>& floats, Larger larger) const {
    auto scores = bit_cast<Lanes<T, N>>(floats);
    Lanes<T, 4> tops{{bit_cast<T>(max[0]), bit_cast<T>(max[1]), bit_cast<T>(max[0]), bit_cast<T>(max[1])}};
#pragma unroll
    for (int i = 0; i < N / 2; ++i)
      tops[i % 4] = larger(tops[i % 4], larger(scores[2 * i], scores[2 * i + 1]));
    return {{bit_cast<float>(larger(tops[0], tops[2])), bit_cast<float>(larger(tops[1], tops[3]))}};
  }

  // Of this thread's scores so far, in each row.
  template <int N>
  __device__ Lanes<float, 2> tops_with(const Lanes<float, N>& scores) const {
    // Hopper finds the largest of three integers in one instruction, and only negative floats order
    // otherwise.
    if (OPS_ARCH >= 900 && __all_sync(~0u, max[0] > 0 && max[1] > 0))
      return tops_as<int>(scores, [](int a, int b) { return ::max(a, b); });
    return tops_as<float>(scores, [](float a, float b) { return fmaxf(a, b); });
  }

  // For the whole warp. Thanks to the slack, most steps need not.
  __device__ bool must_raise(const Lanes<float, 2>& tops) const {
    return __any_sync(~0u, (tops[0] - max[0]) * scale > slack || (tops[1] - max[1]) * scale > slack);
  }

  __device__ float base(int h) const { return max[h] == -INFINITY ? 0 : max[h]; }
  __device__ float shrink_since(float earlier_max, int h) const {
    return quick_exp2((earlier_max - base(h)) * scale);
  }

  // Returns what each row's earlier results must be multiplied by.
  __device__ Lanes<float, 2> raise_max(Lanes<float, 2> tops) {
    Lanes<float, 2> shrink;
    tops = warp_reduce(tops, [](const auto& a, const auto& b) { return larger(a, b); }, 4);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float before = max[h];
      max[h] = tops[h], shift[h] = offset - base(h) * scale;
      sum[h] *= shrink[h] = shrink_since(before, h);
    }
    return shrink;
  }

  // Turns the scores into probabilities.
  template <int N>
  __device__ void exponentiate(Lanes<float, N>& scores) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      sum[i / 2 % 2] += scores[i] = quick_exp2(fmaf(scores[i], scale, shift[i / 2 % 2]));
  }

  template <int N>
  __device__ static void rescale(Lanes<float, N>& results, const Lanes<float, 2>& shrink) {
#pragma unroll
    for (int i = 0; i < N; ++i) results[i] *= shrink[i / 2 % 2];
  }

  // With `IsInterleaved`, each 16 columns of the results are the even ones and then the odd ones.
  template <bool IsPlain, bool IsInterleaved = false, int N>
  __device__ void store(const Plan& plan, const Lanes<float, N>& results, int first_column) const {
    bool is_odd = threadIdx.x % 2;
    int column = first_column + (IsInterleaved ? 2 * fragment_column() : fragment_column() + 6 * is_odd);
    if (work.slot >= 0 && row == 0 && column == 0) plan.works[work.slot] = work;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Query query(tiles, work, row + 8 * h);
      float total = work.sequence.is_bad ? NAN : warp_reduce(sum[h], Plus{}, 4);
      float factor = total == 0 ? 0 : __fdividef(descale(job.v_descale), total);
      float lse = total == 0 ? -INFINITY : (max[h] * scale - offset + __log2f(total)) * float(M_LN2);
      int64_t in_slots = int64_t{work.slot} * tiles.rows() + row + 8 * h;
      if (query.is_real && column == 0 && (work.slot >= 0 || job.lse))
        *(work.slot >= 0 ? plan.lses + in_slots : query.lse(job, work.sequence)) = lse;

      // Four neighbouring columns to a thread, so that a store fills whole sectors.
      Lanes<Lanes<float, 4>, N / 8> fours;
#pragma unroll
      for (int i = 0; i < N / 8; ++i) {
        const float *left = &results[8 * i + 2 * h], *right = left + 4;
        fours[i] = {{left[0], right[0], left[1], right[1]}};
#pragma unroll
        for (int e = 0; e < 2 && !IsInterleaved; ++e) {
          float other = icffi::shuffle_xor(is_odd ? left[e] : right[e], 1);
          fours[i][e] = is_odd ? other : left[e], fours[i][2 + e] = is_odd ? right[e] : other;
        }
        fours[i] = each([&](float x) { return x * factor; }, fours[i]);
      }
      if (query.is_real && work.slot >= 0) {
        auto* share = reinterpret_cast<Pack<float>*>(plan.rows + in_slots * plan.row_pitch + column);
#pragma unroll
        for (int i = 0; i < N / 8; ++i) {
          if (column + 16 * i < job.v_dim) share[4 * i] = Pack<float>::of(fours[i]);
        }
      } else if (query.is_real) {
        write_fours<IsPlain>(job, query.out(job, work.sequence), column,
                             bit_cast<Lanes<float, N / 2>>(fours));
      }
    }
  }
};

}  // namespace ops::attention
