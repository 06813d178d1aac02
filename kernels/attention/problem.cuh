// One description of dense, ragged, paged and latent attention.
#pragma once

#include "../common/formats.cuh"

namespace ops::attention {

struct Options {
  Format format, out_format;
  int32_t batch, heads, kv_heads, dim, v_dim;
  int32_t q_tokens, k_tokens;  // the arrays' token axes: of a sequence, of all packed ones, or of a page
  int32_t longest_q, longest_k;
  int32_t q_tail = 0, k_tail = 0;  // so many of the last columns are an array of their own
  int32_t pages = 0, table_width = 0;
  bool causal = false, is_mx = false;
  float scale, p_scale = 1;
};
ICFFI_STRUCT(Options, format, out_format, batch, heads, kv_heads, dim, v_dim, q_tokens, k_tokens, longest_q,
             longest_k, q_tail, k_tail, pages, table_width, causal, is_mx, scale, p_scale)

constexpr int mx_block = 32;

// Four axes with any strides. Most are (sequence or page, token, head, column).
template <class T>
struct Array4 {
  using Number = std::remove_const_t<T>;
  T* ptr = nullptr;  // null if it was left out, or is empty
  int64_t strides[4];
  int shape[4] = {};

  template <class Buffer>
  cudaError_t open(const char* name, const Buffer& buffer, const MaybeLayout& layout, int a, int b, int c,
                   int d) {
    View<T> view;
    int64_t count = count_of(a, b, c, d);
    ICFFI_TRY(view.open(name, buffer, layout, count));
    view.unfold(count);
    *this = {count ? view.ptr : nullptr, {}, {a, b, c, d}};
    for (int i = 3; i >= 0; --i)
      ICFFI_REQUIRE(view.take(shape[i], strides[i]), name, "'s layout has another shape");
    return cudaSuccess;
  }

  __host__ __device__ explicit operator bool() const { return ptr; }
  __device__ T* at(int a, int b, int c, int d = 0) const {
    return ptr + a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
  }
  // Zeros past the last column.
  template <int N>
  __device__ Pack<Number, N> load(int a, int b, int c, int d) const {
    return gather<N>(at(a, b, c, d), strides[3], shape[3] - d);
  }
};

struct Sequence {
  int batch;
  int q_first, q_length, k_first, k_length;  // along the arrays' token axes, or a paged one's from 0
  bool is_bad;                               // it then has no keys, and gives NaN
};

// All but the operands.
struct Common : Options {
  Array4<uint16_t> out;
  Array4<float> lse;                                    // (sequence, head, token, 1)
  Array4<const uint8_t> mask;                           // (sequence, head, query, key)
  Array4<const int32_t> table;                          // (1, 1, sequence, page)
  Array4<const float> q_descale, k_descale, v_descale;  // (1, 1, sequence, kv head)
  const int32_t *q_starts, *k_starts, *k_lengths;

  __host__ __device__ bool is_paged() const { return k_lengths; }
  __host__ __device__ int group() const { return heads / kv_heads; }
  __host__ __device__ Halves out_codec() const { return {out_format == Format::bfloat16}; }

  // Packed tokens before the first sequence and after the last count as two more, without keys.
  __host__ __device__ int sequences() const { return q_starts ? batch + 2 : batch; }

  __device__ Sequence sequence(int index) const {
    Sequence each{index, 0, q_tokens, 0, k_tokens, false};
    if (q_starts) {
      int first = index == batch + 1 ? 0 : q_starts[index];
      int end = index == batch ? q_tokens : q_starts[index == batch + 1 ? 0 : index + 1];
      each.q_first = min(max(first, 0), q_tokens);
      each.q_length = max(min(max(end, 0), q_tokens) - each.q_first, 0);
      if (index >= batch) return {0, each.q_first, each.q_length};
      each.is_bad = first < 0 || end > q_tokens || each.q_length > longest_q;
    }
    int64_t length = k_lengths ? k_lengths[index] : k_tokens;
    if (k_starts) {
      each.k_first = k_starts[index], length = int64_t{k_starts[index + 1]} - each.k_first;
      each.is_bad |= each.k_first < 0 || each.k_first + length > k_tokens;
    }
    each.is_bad |= length < 0 || length > longest_k;
    each.k_length = each.is_bad ? 0 : length;
    return each;
  }

  __device__ int q_outer(const Sequence& each) const { return q_starts ? 0 : each.batch; }

  // The first two coordinates of a key. `outer` is -1 for one that does not exist, or a page that does not.
  struct Key {
    int outer, token;
  };
  __device__ Key key(const Sequence& each, int index) const {
    if (index >= each.k_length) return {-1, 0};
    if (!is_paged()) return {k_starts ? 0 : each.batch, each.k_first + index};
    unsigned entry = unsigned(index) / k_tokens;
    int page = *table.at(0, 0, each.batch, entry);
    return {unsigned(page) < unsigned(pages) ? page : -1, int(index - entry * k_tokens)};
  }
};

template <class Code>
struct Problem : Common {
  Array4<const Code> q, k, v, q_rest, k_rest;
  Array4<const uint8_t> q_powers, k_powers, v_powers;  // MX scales
  bool is_latent;                                      // v is k's first columns
};

// Each is null unless the library was built for Hopper.
__attribute__((weak)) Attempt float16_on_hopper(const icffi::LaunchParams&, const Problem<uint16_t>&);
__attribute__((weak)) Attempt bfloat16_on_hopper(const icffi::LaunchParams&, const Problem<uint16_t>&);
__attribute__((weak)) Attempt e4m3_on_hopper(const icffi::LaunchParams&, const Problem<uint8_t>&);

}  // namespace ops::attention
