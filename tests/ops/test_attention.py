import itertools

import numpy as np
import pytest
from ops.support import assert_same, exact, random

import icffi
from icffi import ArgumentTypeError, ArgumentValueError, ops
from icffi.abi.dtypes import numpy_dtype

E4M3, E8M0 = numpy_dtype("float8_e4m3fn"), numpy_dtype("float8_e8m0fnu")
EDGES = [0, 1, 15, 16, 17, 63, 64, 65, 127, 128, 129, 191, 193, 256, 257]
DIMS = [(64, 64), (128, 128), (192, 128), (192, 192), (256, 256), (80, 40), (32, 8), (136, 200), (7, 131)]


def ints(values):
    return np.array(values, np.int32)


def starts(lengths):
    return ints([0, *np.cumsum(lengths)])


class Reference:
    """One sequence's attention in float64. `spread` is the root sum of squares of an output's terms."""

    def __init__(self, q, k, v, causal=False, mask=True, scale=None):
        q, k, v = (exact(each).transpose(1, 0, 2) for each in (q, k, v))
        k, v = (each.repeat(len(q) // len(k), 0) for each in (k, v))
        scores = q @ k.transpose(0, 2, 1) * (scale or q.shape[-1] ** -0.5)
        rows, columns = scores.shape[1:]
        scores = np.where(
            np.tri(rows, columns, columns - rows if causal else columns, bool) & mask, scores, -np.inf
        )
        top = scores.max(-1, keepdims=True, initial=-1e300)
        weights = np.exp(scores - top)
        total = weights.sum(-1, keepdims=True)
        weights /= np.maximum(total, 1)
        self.out, self.spread = (
            (weights @ v).transpose(1, 0, 2),
            np.sqrt(weights**2 @ v**2).transpose(1, 0, 2),
        )
        with np.errstate(divide="ignore"):
            self.lse = (top + np.log(total))[..., 0]

    def check(self, out, lse, weight_error=None):
        """Each probability is rounded once, to the operands' type, and so is the result."""
        unit = 2**-11 if out.dtype == np.float16 else 2**-8
        allowed = (
            3.5 * (weight_error or unit) * self.spread
            + 1.1 * unit * np.abs(self.out)
            + 1e-7 * (self.spread > 0)
        )
        is_off = ~(np.abs(exact(out) - self.out) <= allowed)
        at = tuple(np.argwhere(is_off)[:1].flat)
        assert not is_off.any(), (
            f"{is_off.sum()} of {out.shape} are off; at {at}: {out[at]} is not {self.out[at]}"
        )
        np.testing.assert_allclose(lse, self.lse, 1e-5, 1e-2 if weight_error else 1e-4)


def run(device, op, q, *args, v_dim, dtype=None, **keywords):
    *outer, tokens, heads, _ = q.shape
    dtype = numpy_dtype(dtype or q.dtype)
    like = np.empty((*outer, tokens, heads, v_dim), dtype), np.empty((*outer, heads, tokens), np.float32)
    return device.run(op, q, *args, like=like, return_lse=True, **keywords)


def operands(outer, q_tokens, k_tokens, heads, dims, dtype="bfloat16"):
    shapes = (q_tokens, heads[0], dims[0]), (k_tokens, heads[1], dims[0]), (k_tokens, heads[1], dims[1])
    return [random((*outer, *shape), dtype, seed, 1.5) for seed, shape in enumerate(shapes)]


def check_dense(device, q, k, v, causal=False, mask=None, scale=None, **keywords):
    out, lse = run(device, ops.attention, q, k, v, causal, mask, scale, v_dim=v.shape[-1], **keywords)
    masks = np.broadcast_to(True if mask is None else mask, (*lse.shape, k.shape[1]))
    for b in range(len(q)):
        Reference(q[b], k[b], v[b], causal, masks[b], scale).check(out[b], lse[b])
    return out


@pytest.mark.parametrize("dims", DIMS, ids=str)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_dim(device, dims, dtype):
    check_dense(device, *operands((2,), 200, 331, (2, 2), dims, dtype), causal=dtype == "float16")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("rows", "keys"), [(1, 1), (1, 1500), (129, 127), (64, 128), (300, 70), (5, 0), (0, 5)]
)
def test_lengths_that_differ(device, rows, keys, causal):
    check_dense(device, *operands((2,), rows, keys, (4, 2), (64, 64)), causal, scale=0.2)


@pytest.mark.parametrize("heads", [(8, 1), (7, 1), (12, 2), (200, 1)], ids=str)
def test_grouped_heads(device, heads):
    check_dense(device, *operands((1,), 41 if heads[0] < 100 else 3, 140, heads, (128, 128)), causal=True)


@pytest.mark.parametrize("layout", ["aligned rows", "misaligned", "every other", "transposed"])
def test_views(device, layout):
    check_dense(device, *operands((2,), 70, 90, (4, 2), (64, 64)), layout=layout)


def test_views_of_a_packed_qkv(torch, target):
    qkv = torch.randn((2, 150, 3, 4, 128), dtype=torch.bfloat16, device=target)
    views = qkv.unbind(2)
    assert torch.equal(
        ops.attention(*views, True), ops.attention(*[each.contiguous() for each in views], True)
    )
    q, k, v = (each.transpose(1, 2).double() for each in views)
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
    torch.testing.assert_close(ops.attention(*views, True).double(), wanted, atol=2e-2, rtol=1e-2)


@pytest.mark.parametrize("shape", [(2, 4, 150, 270), (150, 270), (2, 1, 1, 270)], ids=str)
@pytest.mark.parametrize("dim", [64, 256])
def test_a_mask(device, shape, dim):
    mask = random(shape) > 0.5
    mask[..., :130] &= np.arange(shape[-2])[:, None] % 3 > 0
    mask[..., 130:] &= np.arange(shape[-2])[:, None] % 5 < 4
    check_dense(device, *operands((2,), 150, 270, (4, 2), (dim, dim)), causal=len(shape) == 2, mask=mask)


@pytest.mark.parametrize("dtype", ["bfloat16", E4M3], ids=["bfloat16", "e4m3"])
def test_scores_that_rise_from_far_below_zero(device, dtype):
    """Maxima are found one way while any is negative, and another way after."""
    q, k, v = operands((1,), 200, 1300, (1, 1), (128, 128), dtype)
    q[..., 0], k[0, :, 0, 0] = 16, np.linspace(-24, 12, 1300)
    out, lse = run(device, ops.attention, q, k, v, v_dim=128, dtype="bfloat16")
    Reference(q[0], k[0], v[0]).check(out[0], lse[0], 2**-4 if q.itemsize == 1 else None)


@pytest.mark.parametrize("length", [0, 700, 5000, -1])
def test_one_paged_sequence(device, length):
    """It needs no planner, and may be much shorter than its table."""

    def spoil(table, lengths):
        lengths[0] = length
        return 0

    check_paged(device, 1, [abs(length)], 16, spoil=spoil if length < 0 else None, width=400)


def test_large_scores_do_not_overflow(device):
    q, k, v = operands((1,), 40, 300, (1, 1), (64, 64), "float16")
    q, k = np.round(q * 8), np.round(k * 8)
    check_dense(device, q, k, v, scale=2**-4)


@pytest.mark.gpu
@pytest.mark.parametrize("dims", DIMS[:3], ids=str)
def test_many_tiles_give_the_same_bits_each_time(gpu, dims):
    arrays = operands((3,), 700, 700, (24, 12), dims)
    assert_same(
        check_dense(gpu, *arrays, causal=True), run(gpu, ops.attention, *arrays, True, v_dim=dims[1])[0]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_decoding_ignores_what_an_earlier_call_left_on_the_chip(gpu, dim):
    decoding, (q, k, v) = (
        [icffi.to_device(each) for each in operands((8,), 1, 2000, (4, 2), (dim, dim))],
        operands((1,), 192, 8, (400, 400), (dim, dim)),
    )
    results = []
    for earlier in np.zeros_like(q), (exact(q) * 1000).astype(q.dtype):
        ops.attention(earlier, k, v)
        results.append(ops.attention(*decoding).numpy())
    assert_same(*results)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dim", [64, 128])
def test_ragged_batches(device, causal, dim):
    q_lengths, k_lengths = [*EDGES, 3, 130], [*EDGES[3:], 0, 0, 300, 900, 130]
    q_starts, k_starts = starts(q_lengths) + 2, starts(k_lengths)
    q, k, v = operands((), q_starts[-1] + 70, k_starts[-1] + 9, (4, 2), (dim, dim))
    k[k_starts[-1] :] = v[k_starts[-1] :] = v[k_starts[5] : k_starts[6]] = np.nan
    out, lse = run(device, ops.attention_varlen, q, k, v, q_starts, k_starts, 257, 900, causal, v_dim=dim)
    for b in set(range(len(q_lengths))) - {5}:
        rows, keys = slice(*q_starts[b : b + 2]), slice(*k_starts[b : b + 2])
        Reference(q[rows], k[keys], v[keys], causal).check(out[rows], lse[:, rows])
    assert not exact(out[:2]).any()
    assert not exact(out[-70:]).any()


@pytest.mark.parametrize(
    ("q_starts", "k_starts"),
    [
        ([0, 10, 30], [0, 20, 51]),
        ([0, 10, 30], [0, 20, 19]),
        ([0, 10, 2**31 - 1], [0, 20, 40]),
        ([0, 10, 30], [0, 20, 50]),
    ],
)
def test_a_ragged_length_out_of_range_gives_nan(device, q_starts, k_starts):
    q, k, v = operands((), 30, 50, (2, 2), (64, 64))
    out, lse = run(device, ops.attention_varlen, q, k, v, ints(q_starts), ints(k_starts), 20, 25, v_dim=64)
    Reference(q[:10], k[:20], v[:20]).check(out[:10], lse[:, :10])
    assert np.isnan(exact(out[10:])).all()


@pytest.mark.heavy
def test_very_many_ragged_sequences(device):
    """Were each as long as all together, their tiles would pass 2^31. Most are empty, to be quick."""
    q, k, v = operands((), 300, 300, (8, 8), (8, 8))
    edges = starts([1] * 300 + [0] * 1_000_000)
    assert_same(run(device, ops.attention_varlen, q, k, v, edges, edges, 1, 1, v_dim=8)[0], v)


@pytest.mark.heavy
def test_ragged_queries_that_overlap_endlessly_give_nan(device):
    q, k, v = operands((), 1000, 1, (8, 8), (8, 8))
    edges = ints([0, 1000] * 300_000)
    out, _ = run(device, ops.attention_varlen, q, k, v, edges, 0 * edges, 1, 1, v_dim=8)
    assert np.isnan(exact(out)).all()


class Pages:
    """Shuffled pages, with wild numbers in the table's unused entries."""

    def __init__(self, lengths, page, width=None):
        self.lengths, self.page = lengths, page
        counts, generator = [-(-length // page) for length in lengths], np.random.default_rng(page)
        self.count = sum(counts) + 3
        self.table = generator.integers(-(2**31), 2**31, (len(lengths), width or max(counts) + 2), np.int32)
        for row, pages in zip(
            self.table, np.split(generator.permutation(self.count), np.cumsum(counts)), strict=False
        ):
            row[: len(pages)] = pages

    def cache(self, heads, dim, dtype, seed):
        """NaN in every unused slot."""
        cache = np.full((self.count, self.page, heads, dim), np.nan, numpy_dtype(dtype))
        for b, length in enumerate(self.lengths):
            cache[self.places(b)] = random((length, heads, dim), dtype, seed + 2 * b, 1.5)
        return cache

    def places(self, b):
        tokens = np.arange(self.lengths[b])
        return self.table[b, tokens // self.page], tokens % self.page


def check_paged(
    device, q_lengths, k_lengths, page, heads=(8, 2), dim=128, layout="dense", spoil=None, width=None
):
    """`q_lengths` is one number for a dense q. spoil(table, lengths) returns the sequence that it spoils."""
    pages, is_packed = Pages(k_lengths, page, width), isinstance(q_lengths, list)
    k, v = (pages.cache(heads[1], dim, "bfloat16", seed) for seed in (0, 1))
    q_starts = starts(q_lengths) if is_packed else None
    q = random((*([sum(q_lengths)] if is_packed else [len(k_lengths), q_lengths]), heads[0], dim), "bfloat16")
    table, lengths = pages.table.copy(), ints(k_lengths)
    spoiled = spoil and spoil(table, lengths)
    caches = device.put(k, layout), device.put(v, layout)
    out, lse = run(device, ops.paged_attention, q, *caches, table, lengths, q_starts, True, v_dim=dim)
    for b in range(len(k_lengths)):
        rows = slice(*q_starts[b : b + 2]) if is_packed else b
        if b == spoiled:
            assert np.isnan(exact(out[rows])).all()
        else:
            Reference(q[rows], k[pages.places(b)], v[pages.places(b)], True).check(
                out[rows], lse[:, rows] if is_packed else lse[b]
            )


@pytest.mark.parametrize("page", [8, 16, 48, 64, 256, 1024, 17])
def test_paged_decode(device, page):
    check_paged(device, 1, [*EDGES, 2500], page)


@pytest.mark.parametrize(("dim", "layout"), [(64, "dense"), (128, "heads first"), (256, "dense")])
def test_chunked_prefill_beside_decode(device, dim, layout):
    check_paged(device, [1, 70, 0, 1, 200, 4, 33], [900, 70, 40, 1, 457, 0, 20], 16, (4, 2), dim, layout)


@pytest.mark.parametrize("lengths", [[9000], [3000, 3000], [40] * 300 + [2000]], ids=["one", "even", "many"])
@pytest.mark.parametrize("dim", [64, 40])
def test_long_sequences_are_shared_out(device, lengths, dim):
    check_paged(device, 2, lengths, 32, (2, 1), dim)


@pytest.mark.parametrize(
    ("entry", "value"), [(0, -1), (17, 2**31 - 1), (37, 10_000), (None, -1), (None, 40 * 16 + 1)]
)
@pytest.mark.parametrize("q_lengths", [1, [1, 150, 1]], ids=["decode", "prefill"])
def test_a_page_or_length_out_of_range_spoils_only_its_sequence(device, q_lengths, entry, value):
    def spoil(table, lengths):
        (lengths if entry is None else table[:, entry])[1] = value
        return 1

    check_paged(device, q_lengths, [100, 600, 300], 16, spoil=spoil)


@pytest.mark.parametrize(
    ("tokens", "heads", "page", "parts"),
    [(1, 16, 64, ""), (2, 128, 128, "k"), (4, 24, 64, "qk"), (3, 80, 64, "q")],
)
def test_mla(device, tokens, heads, page, parts):
    lengths = [0, 1, 64, 65, 333] + [5000] * (icffi.Device().capability > (8, 0))
    pages, dtype = Pages(lengths, page), "float16" if parts == "k" else "bfloat16"
    q, cache = random((len(lengths), tokens, heads, 576), dtype), pages.cache(1, 576, dtype, 1)
    arrays = [
        (device.put(each[..., :512]), device.put(each[..., 512:])) if name in parts else device.put(each)
        for name, each in [("q", q), ("k", cache[:, :, 0] if parts == "qk" else cache)]
    ]
    like = np.empty((*q.shape[:-1], 512), q.dtype), np.empty((len(q), heads, tokens), np.float32)
    out, lse = device.run(
        ops.mla_decode, *arrays, pages.table, ints(lengths), 0.06, True, like=like, return_lse=True
    )
    for b in range(len(lengths)):
        keys = cache[pages.places(b)]
        Reference(q[b], keys, keys[..., :512], True, scale=0.06).check(out[b], lse[b])


def descales(batch, heads):
    return {
        f"{name}_descale": 2 ** random((batch, heads), seed=seed, scale=0.4)
        for seed, name in enumerate("qkv")
    }


def check_fp8(q, k, v, scales, b, out, lse):
    q, k, v = (
        exact(each) * scale[b].repeat(each.shape[1] // k.shape[1])[:, None]
        for each, scale in zip((q, k, v), scales.values(), strict=True)
    )
    Reference(q, k, v, True).check(out, lse, 2**-4)


@pytest.mark.parametrize("dim", [48, 128, 136])
def test_fp8(device, dim):
    (q, k, v), scales = operands((2,), 150, 420, (4, 2), (dim, dim), E4M3), descales(2, 2)
    out, lse = run(device, ops.attention, q, k, v, True, v_dim=dim, dtype="bfloat16", **scales)
    for b in range(2):
        check_fp8(q[b], k[b], v[b], scales, b, out[b], lse[b])


@pytest.mark.parametrize("dim", [80, 128])
def test_paged_fp8(device, dim):
    pages, scales = Pages([0, 5, 129, 3000], 16), descales(4, 2)
    q, k, v = random((4, 2, 8, dim), E4M3), pages.cache(2, dim, E4M3, 0), pages.cache(2, dim, E4M3, 1)
    arrays = q, k, v, pages.table, ints(pages.lengths), None, True
    out, lse = run(
        device, ops.paged_attention, *arrays, v_dim=dim, dtype="float16", out_dtype="float16", **scales
    )
    for b in range(4):
        check_fp8(q[b], k[pages.places(b)], v[pages.places(b)], scales, b, out[b], lse[b])


@pytest.mark.gpu
@pytest.mark.heavy
def test_a_long_fp8_sum_loses_nothing(gpu):
    """With many tiles, no sum is shared out. The tensor cores' own would come out several percent short."""
    q, k = np.zeros((1, 128, 400, 128), E4M3), np.zeros((1, 40_000, 1, 128), E4M3)
    v = np.abs(random(k.shape, E4M3))
    out, _ = run(gpu, ops.attention, q, k, v, v_dim=128, dtype="float16", out_dtype="float16")
    np.testing.assert_allclose(exact(out[0, -1, -1]), exact(v).mean((0, 1, 2)), 6e-3)


@pytest.mark.parametrize(("is_paged", "p_scale"), list(itertools.product([False, True], [256, 3])))
def test_mxfp8(device, is_paged, p_scale):
    q, k, v = operands((2,), 20, 80, (4, 2), (72, 40), E4M3)
    shapes = {"q_descale": (2, 20, 4, 3), "k_descale": (2, 80, 2, 3), "v_descale": (2, 3, 2, 40)}
    powers = {
        name: (2.0 ** np.round(random(shape, scale=0.7) - 1)).astype(E8M0) for name, shape in shapes.items()
    }
    op, pages = (ops.paged_attention, (ints([[1], [0]]), ints([80, 80]))) if is_paged else (ops.attention, ())
    out, lse = run(device, op, q, k, v, *pages, v_dim=40, dtype="bfloat16", p_scale=p_scale, **powers)
    q, k, v = (
        exact(each) * exact(scales).repeat(32, axis).take(range(each.shape[axis]), axis)
        for each, scales, axis in zip((q, k, v), powers.values(), (3, 3, 1), strict=True)
    )
    for b in range(2):
        Reference(q[b], k[b ^ is_paged], v[b ^ is_paged]).check(out[b], lse[b], 2**-4)


def test_p_scale_keeps_small_probabilities(device):
    """One key has 4096 times the weight of each other, which rounds to zero in e4m3 unless it is scaled."""
    q, k, v = np.ones((1, 1, 1, 128), E4M3), np.zeros((1, 64, 1, 128), E4M3), np.ones((1, 64, 1, 128), E4M3)
    k[0, 0, 0, 0], v[0, 0] = 1, 0
    options = {"v_dim": 128, "dtype": "bfloat16", "softmax_scale": float(np.log(4096))}
    assert not exact(run(device, ops.attention, q, k, v, p_scale=1, **options)[0]).any()
    np.testing.assert_allclose(exact(run(device, ops.attention, q, k, v, **options)[0]), 63 / 4159, 1e-2)


Q, K, V = operands((2,), 3, 5, (4, 2), (8, 8))
Q8, K8 = Q.astype(E4M3), K.astype(E4M3)
TABLE, LENGTHS = ints([[0], [1]]), ints([5, 5])
REFUSALS = [
    (
        lambda: ops.attention(Q[0], K, V),
        ArgumentValueError,
        r"q must be \(batch, tokens, heads, dim\), got shape \(3, 4, 8\)",
    ),
    (lambda: ops.attention(Q, K[:1], V[:1]), ArgumentValueError, r"q \(2, 3, 4, 8\), k \(1, 5, 2, 8\) and v"),
    (lambda: ops.attention(Q, K, V[:, :4]), ArgumentValueError, "do not match"),
    (lambda: ops.attention(Q[:, :, :3], K, V), ArgumentValueError, "3 query heads cannot be grouped over 2"),
    (lambda: ops.attention(exact(Q), K, V), ArgumentTypeError, "got float64"),
    (lambda: ops.attention(Q, K8, V), ArgumentTypeError, "k must be bfloat16 too"),
    (lambda: ops.attention(Q, K, V, mask=random((3, 5))), ArgumentTypeError, "mask must be bool"),
    (
        lambda: ops.attention(Q, K, V, mask=random((5, 3)) > 0),
        ArgumentValueError,
        r"\(5, 3\) and \(2, 4, 3, 5\)",
    ),
    (lambda: ops.attention(Q, K, V, softmax_scale=0), ArgumentValueError, "softmax_scale must be positive"),
    (lambda: ops.attention(Q, K, V, q_descale=random((2, 2))), ArgumentTypeError, "descales are for"),
    (
        lambda: ops.attention(Q8, K8, K8, v_descale=random((2, 4))),
        ArgumentValueError,
        r"must have shape \(2, 2\)",
    ),
    (lambda: ops.attention(Q8, K8, K8, q_descale=random((2, 3, 4, 1), E8M0)), ArgumentTypeError, "all three"),
    (lambda: ops.attention(Q8, K8, K8, p_scale=500), ArgumentValueError, "p_scale must be from 1 to 448"),
    (lambda: ops.attention(Q, K, V, return_lse=True, out=Q.copy()), ArgumentTypeError, "a pair of arrays"),
    (
        lambda: ops.attention_varlen(Q[0], K[0], V[0], np.array([0, 3]), ints([0, 5]), 3, 5),
        ArgumentTypeError,
        "must be int32",
    ),
    (
        lambda: ops.attention_varlen(Q[0], K[0], V[0], ints([0, 3]), ints([5]), 3, 5),
        ArgumentValueError,
        r"\(2,\); got \(1,\)",
    ),
    (
        lambda: ops.paged_attention(Q, K, V, TABLE[:1], LENGTHS),
        ArgumentValueError,
        r"block_table must have shape \(2, ",
    ),
    (lambda: ops.paged_attention(Q, K, V, TABLE, None), ArgumentTypeError, "cache_seqlens takes an array"),
    (lambda: ops.mla_decode(Q, K, TABLE, LENGTHS, 0.1), ArgumentValueError, r"\(pages, page, 1, dim\), got"),
    (lambda: ops.mla_decode(Q, K[:, :, 0], TABLE, LENGTHS, 0.1), ArgumentValueError, "v_dim=512"),
    (
        lambda: ops.mla_decode(Q, K[:, :, 0], TABLE, LENGTHS, 0.1, v_dim=None),
        ArgumentTypeError,
        "v_dim takes",
    ),
    (
        lambda: ops.attention_varlen(Q[0], K[0], V[0], ints([0, 3]), ints([0, 5]), ints(3), 5),
        ArgumentTypeError,
        "max_seqlen_q takes integers",
    ),
    (
        lambda: ops.attention_varlen(Q[0], K[0], V[0], ints([0, 3]), ints([0, 5]), 3, 2**31 - 1),
        ArgumentValueError,
        "max_seqlen_k must be at most",
    ),
]


@pytest.mark.parametrize(("call", "kind", "text"), REFUSALS, ids=[text for _, _, text in REFUSALS])
def test_refusals(on_cpu, call, kind, text):
    with pytest.raises(kind, match=text):
        call()


def test_ragged_queries_whose_offsets_fall_give_nan_throughout(device):
    q = np.ones((30, 1, 8), "float16")
    out, _ = run(
        device, ops.attention_varlen, q, q, q, ints([0, 20, 10, 30]), ints([0, 10, 20, 30]), 30, 30, v_dim=8
    )
    assert np.isnan(out).all()
