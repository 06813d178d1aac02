// The wrapper behind attention, attention_varlen, paged_attention and mla_decode.
#include "portable.cuh"

using icffi::In, icffi::LaunchParams, icffi::Optional, icffi::Overwrite;
using namespace ops;
using namespace ops::attention;

// With q_starts the queries are packed, and with k_starts the keys. With k_lengths they are in pages.
// Without v, the values are k's first columns. The scales are float descales, or with is_mx powers of two.
ICFFI_KERNEL(attend)
(LaunchParams p, Options options, In<void> q, MaybeLayout q_layout, Optional<In<void>> q_rest,
 MaybeLayout q_rest_layout, In<void> k, MaybeLayout k_layout, Optional<In<void>> k_rest,
 MaybeLayout k_rest_layout, Optional<In<void>> v, MaybeLayout v_layout, Optional<In<int32_t>> q_starts,
 Optional<In<int32_t>> k_starts, Optional<In<int32_t>> k_lengths, Optional<In<int32_t>> table,
 MaybeLayout table_layout, Optional<In<bool>> mask, MaybeLayout mask_layout, Optional<In<void>> q_scales,
 MaybeLayout q_scales_layout, Optional<In<void>> k_scales, MaybeLayout k_scales_layout,
 Optional<In<void>> v_scales, MaybeLayout v_scales_layout, Overwrite<void> out, MaybeLayout out_layout,
 Optional<Overwrite<float>> lse, MaybeLayout lse_layout) {
  const Options& o = options;
  auto is_half = [](Format format) { return format == Format::float16 || format == Format::bfloat16; };
  auto is_length = [](int32_t length) { return length >= 0 && length <= 1 << 30; };
  ICFFI_REQUIRE((is_half(o.format) || o.format == Format::float8_e4m3fn) && is_half(o.out_format),
                "takes float16, bfloat16 or float8_e4m3fn, and gives one of the first two");
  ICFFI_REQUIRE(o.kv_heads > 0 && o.heads >= 0 && o.heads % o.kv_heads == 0, o.heads,
                " query heads cannot be grouped over ", o.kv_heads, " KV heads");
  ICFFI_REQUIRE(o.dim > 0 && o.v_dim > 0 && o.dim <= 1024 && o.v_dim <= 1024,
                "a head has 1 to 1024 columns, got ", o.dim, " and ", o.v_dim);
  ICFFI_REQUIRE(is_length(o.batch) && is_length(o.q_tokens) && is_length(o.k_tokens) &&
                    is_length(o.longest_q) && is_length(o.longest_k),
                "sequences and tokens must each number 0 to 2^30");
  ICFFI_REQUIRE(o.scale >= FLT_MIN && o.scale < INFINITY, "softmax_scale must be positive and finite, got ",
                o.scale);
  ICFFI_REQUIRE(o.p_scale >= 1 && o.p_scale <= 448, "p_scale must be from 1 to 448, got ", o.p_scale);
  ICFFI_REQUIRE((!q_starts || q_starts->len == o.batch + 1) && (!k_starts || k_starts->len == o.batch + 1) &&
                    (!k_lengths || k_lengths->len == o.batch),
                "the starts and lengths must be for ", o.batch, " sequences");
  ICFFI_REQUIRE(table.present == k_lengths.present &&
                    (!table || (!k_starts && o.longest_k <= int64_t{o.table_width} * o.k_tokens)),
                "paged keys need lengths, and a table that can hold the longest");
  ICFFI_REQUIRE(
      (!k_starts || q_starts) && (!mask || (!q_starts && !table)) &&
          (q_starts || o.longest_q == o.q_tokens) && (k_starts || table || o.longest_k == o.k_tokens),
      "packed keys need packed queries, a mask needs dense ones, and dense ones are all the longest");
  ICFFI_REQUIRE((q_rest ? (o.dim - o.q_tail) % 8 == 0 : !o.q_tail) &&
                    (k_rest ? (o.dim - o.k_tail) % 8 == 0 : !o.k_tail) && (v || o.v_dim <= o.dim - o.k_tail),
                "a head's first part must be a multiple of 8 columns, and hold any values");
  ICFFI_REQUIRE(!(q_scales || k_scales || v_scales) || (!is_half(o.format) && v && !q_rest && !k_rest),
                "only whole float8_e4m3fn operands take scales");

  Common job{o};
  int q_outer = q_starts ? 1 : o.batch, k_outer = table ? o.pages : k_starts ? 1 : o.batch;
  job.q_starts = q_starts->ptr, job.k_starts = k_starts->ptr, job.k_lengths = k_lengths->ptr;
  ICFFI_TRY(job.out.open("out", out, out_layout, q_outer, o.q_tokens, o.heads, o.v_dim));
  if (!job.out) return cudaSuccess;
  if (lse) ICFFI_TRY(job.lse.open("lse", *lse, lse_layout, q_outer, o.heads, o.q_tokens, 1));
  if (table) ICFFI_TRY(job.table.open("block_table", *table, table_layout, 1, 1, o.batch, o.table_width));
  if (mask && o.k_tokens)
    ICFFI_TRY(job.mask.open("mask", *mask, mask_layout, o.batch, o.heads, o.q_tokens, o.k_tokens));
  auto open_descale = [&](auto& array, const char* name, Optional<In<void>> buffer,
                          const MaybeLayout& layout) {
    return buffer && !o.is_mx ? array.open(name, *buffer, layout, 1, 1, o.batch, o.kv_heads) : cudaSuccess;
  };
  ICFFI_TRY(open_descale(job.q_descale, "q_descale", q_scales, q_scales_layout));
  ICFFI_TRY(open_descale(job.k_descale, "k_descale", k_scales, k_scales_layout));
  ICFFI_TRY(open_descale(job.v_descale, "v_descale", v_scales, v_scales_layout));

  auto run = [&]<class Code>(Attempt (*on_hopper)(const LaunchParams&, const Problem<Code>&)) {
    Problem<Code> whole{job};
    ICFFI_TRY(whole.q.open("q", q, q_layout, q_outer, o.q_tokens, o.heads, o.dim - o.q_tail));
    ICFFI_TRY(whole.k.open("k", k, k_layout, k_outer, o.k_tokens, o.kv_heads, o.dim - o.k_tail));
    if (q_rest)
      ICFFI_TRY(
          whole.q_rest.open("q's rope", *q_rest, q_rest_layout, q_outer, o.q_tokens, o.heads, o.q_tail));
    if (k_rest)
      ICFFI_TRY(
          whole.k_rest.open("k's rope", *k_rest, k_rest_layout, k_outer, o.k_tokens, o.kv_heads, o.k_tail));
    whole.is_latent = !v, whole.v = whole.k, whole.v.shape[3] = o.v_dim;
    if (v) ICFFI_TRY(whole.v.open("v", *v, v_layout, k_outer, o.k_tokens, o.kv_heads, o.v_dim));
    if (o.is_mx) {
      int blocks = divide_up(o.dim, mx_block);
      ICFFI_TRY(
          whole.q_powers.open("q_descale", *q_scales, q_scales_layout, q_outer, o.q_tokens, o.heads, blocks));
      ICFFI_TRY(whole.k_powers.open("k_descale", *k_scales, k_scales_layout, k_outer, o.k_tokens, o.kv_heads,
                                    blocks));
      ICFFI_TRY(whole.v_powers.open("v_descale", *v_scales, v_scales_layout, k_outer,
                                    divide_up(o.k_tokens, mx_block), o.kv_heads, o.v_dim));
    }
    Attempt attempt = on_hopper ? on_hopper(p, whole) : Attempt{};
    return attempt ? *attempt : portable(p, whole);
  };
  if (!is_half(o.format)) return run(e4m3_on_hopper);
  return run(o.format == Format::float16 ? float16_on_hopper : bfloat16_on_hopper);
}
