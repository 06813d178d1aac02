"""Attention for inference, with flash-attn's names, layouts and meanings."""

from __future__ import annotations

import operator
from typing import Any

from icffi.errors import ArgumentTypeError
from icffi.ops.attention_call import DENSE, PACKED, PAGED, Attention
from icffi.ops.entry import Array, op
from icffi.ops.layouts import check_count


def _required(**arrays: Any) -> None:
    for name, array in arrays.items():
        if array is None:
            raise ArgumentTypeError(f"{name} takes an array, got None")


@op
def attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    mask: Array | None = None,
    softmax_scale: float | None = None,
    *,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    p_scale: float = 256.0,
    return_lse: bool = False,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """softmax(q k^T * softmax_scale) v for arrays of (batch, tokens, heads, dim). True in `mask` attends."""
    job = Attention(q, DENSE)
    job.set_keys(k, v, DENSE)
    if mask is not None:
        job.set_mask(mask)
    job.set_scales(q_descale, k_descale, v_descale, p_scale)
    return job.run(causal, softmax_scale, return_lse, out_dtype, out)


@op
def attention_varlen(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool = False,
    softmax_scale: float | None = None,
    *,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    p_scale: float = 256.0,
    return_lse: bool = False,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """For sequences packed as (tokens, heads, dim): b has those from cu_seqlens[b] to [b + 1]."""
    _required(cu_seqlens_k=cu_seqlens_k)
    check_count("max_seqlen_q", max_seqlen_q, 0)
    check_count("max_seqlen_k", max_seqlen_k, 0)
    job = Attention(q, PACKED)
    job.set_keys(k, v, PACKED)
    job.set_starts(cu_seqlens_q, cu_seqlens_k)
    job.options.update(longest_q=max_seqlen_q, longest_k=max_seqlen_k)
    job.set_scales(q_descale, k_descale, v_descale, p_scale)
    return job.run(causal, softmax_scale, return_lse, out_dtype, out)


@op
def paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    cache_seqlens: Array,
    cu_seqlens_q: Array | None = None,
    causal: bool = False,
    softmax_scale: float | None = None,
    *,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    p_scale: float = 256.0,
    return_lse: bool = False,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """For caches of (pages, page, kv_heads, dim): token j of sequence b is in page block_table[b, j // page].

    q is (batch, tokens, heads, dim), or packed if `cu_seqlens_q` is given. The cache holds q's own tokens.
    """
    _required(cache_seqlens=cache_seqlens)
    job = Attention(q, DENSE if cu_seqlens_q is None else PACKED)
    job.set_keys(k_cache, v_cache, PAGED, ("k_cache", "v_cache"))
    if cu_seqlens_q is not None:
        job.set_starts(cu_seqlens_q)
    job.set_pages(block_table, cache_seqlens)
    job.set_scales(q_descale, k_descale, v_descale, p_scale)
    return job.run(causal, softmax_scale, return_lse, out_dtype, out)


def _parts(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list):
        return value, None
    if len(value) != 2:
        raise ArgumentTypeError(
            f"{name} is an array, or a pair of its latent and rope parts; got {len(value)} parts"
        )
    return value[0], value[1]


@op
def mla_decode(
    q: Array | tuple[Array, Array],
    kv_cache: Array | tuple[Array, Array],
    block_table: Array,
    cache_seqlens: Array,
    softmax_scale: float,
    causal: bool = False,
    v_dim: int = 512,
    *,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """paged_attention over one shared KV head, whose first `v_dim` columns are also the values.

    q and kv_cache may each be a pair of arrays: the latent and the rope columns.
    """
    _required(cache_seqlens=cache_seqlens)
    if softmax_scale is None:
        raise ArgumentTypeError("softmax_scale has no default, since the model's own head dim sets it")
    check_count("v_dim", v_dim, 1)
    latent, q_rope = _parts("q", q)
    job = Attention(latent, DENSE)
    if job.q.item_size != 2:
        raise ArgumentTypeError(f"takes float16, bfloat16; got {job.q.dtype}")
    job.set_latent_keys(*_parts("kv_cache", kv_cache), q_rope, operator.index(v_dim))
    job.set_pages(block_table, cache_seqlens)
    return job.run(causal, softmax_scale, return_lse, None, out)
