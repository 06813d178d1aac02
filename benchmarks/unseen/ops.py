"""Every op on torch tensors, beside torch."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import torch_ops
from benchmarks.sizes import Sizes
from benchmarks.tensors import BF16, E4M3, F16, F32, ints, normal, paged
from benchmarks.timing import Ways
from benchmarks.unseen.comparison import Way, compare, returns
from icffi import ops

_tried: set[str] = set()


def beside(peers: Ways, detail: str, ours: partial[Any], tolerance: float = 1e-2) -> None:
    _tried.add(name := ours.func.__name__)
    compare("ops", f"{name} {detail}", ours, peers, returns(next(iter(peers.values())), tolerance))


def beside_torch(detail: str, ours: Callable[..., Any], peer: Callable[..., Any], *arguments: Any) -> None:
    beside({"torch": partial(peer, *arguments)}, detail, partial(ours, *arguments))


def memory_bound(sizes: Sizes) -> None:
    rows, columns = sizes.side(), sizes.side()
    x, y, w, size = normal(rows, columns), normal(rows, columns).exp(), normal(columns), f"{rows}x{columns}"
    for name in "add", "sub", "mul", "div":
        beside_torch(size, getattr(ops, name), getattr(torch, name), x, y)
    for name in "relu", "sigmoid", "tanh":
        beside_torch(size, getattr(ops, name), getattr(torch, name), x)
    beside_torch(size, ops.silu, F.silu, x)
    beside_torch(size, ops.gelu, F.gelu, x)
    beside_torch(f"a row to {size}", ops.add, torch.add, x, w)
    beside_torch(size, ops.sum, torch.sum, y)
    beside_torch(f"of rows {size}", ops.max, torch.amax, x, 1)
    beside_torch(f"of columns {size}", ops.min, torch.amin, x, 0)
    beside({"torch": partial(torch.softmax, x, -1)}, size, partial(ops.softmax, x))
    for name, vectors in ("layer_norm", (w, normal(columns))), ("rms_norm", (w,)):
        ours, peer = getattr(ops, name), getattr(torch_ops, name)
        beside_torch(size, ours, peer, x, *vectors)
        added = partial(torch_ops.added_norm, peer, x, y, *vectors)
        beside({"torch": added}, f"with a residual {size}", partial(ours, x, *vectors, residual=y))
    beside_torch(size, ops.transpose, lambda x: x.T.contiguous(), x)
    beside_torch(size, ops.contiguous, Tensor.contiguous, x[:, 1:])
    beside_torch(size, ops.cast, Tensor.to, x, F32)


def quantization(sizes: Sizes) -> None:
    rows, columns = sizes.side(), sizes.side()
    x = normal(rows, columns)
    for scaling in "tensor", "row", "1x128", "128x128", "mx":
        beside_torch(f"{scaling} {rows}x{columns}", ops.quantize, torch_ops.quantize, x, scaling)
    for scaling in "1x128", "mx":
        arguments = *ops.quantize(x, scaling), scaling
        peers = {"torch": partial(torch_ops.dequantize, *arguments)}
        beside(peers, f"{scaling} {rows}x{columns}", partial(ops.dequantize, *arguments, BF16))


def _product_sizes(sizes: Sizes) -> list[int]:
    return [16 * sizes.draw((1, 7), (125, 281)) for _ in range(3)]


def products(sizes: Sizes) -> None:
    m, n, k = _product_sizes(sizes)
    for name, dtype, odd in ("bf16", BF16, 0), ("bf16, odd rows", BF16, 1), ("f16", F16, 0), ("f32", F32, 0):
        arrays = normal(m, k + odd, dtype=dtype), normal(k + odd, n + odd, dtype=dtype)
        beside_torch(f"{name} {m}x{n}x{k}", ops.matmul, torch.matmul, *arrays)
    torch.set_float32_matmul_precision("high")
    beside(
        {"torch": partial(torch.matmul, *arrays)},
        f"tf32 {m}x{n}x{k}",
        partial(ops.matmul, *arrays, tf32=True),
    )
    torch.set_float32_matmul_precision("highest")


def quantized_products(sizes: Sizes) -> None:
    m, n, k = _product_sizes(sizes)
    for scaling in "tensor", "row":
        (a, scale_a), (w, scale_w) = ops.quantize(normal(m, k), scaling), ops.quantize(normal(n, k), scaling)
        arrays = a, w.T, scale_a, scale_w.t()
        peers = {"torch": torch_ops.scaled_matmul(*arrays)}
        beside(peers, f"{scaling} {m}x{n}x{k}", partial(ops.scaled_matmul, *arrays))
    batch, m, n = sizes.draw((2, 9), (500, 4000)), sizes.between(32, 257), 16 * sizes.between(4, 9)
    arrays = normal(batch, m, 128), normal(128, n)
    peers = {"torch": partial(torch_ops.matmul_quantize, *arrays)}
    # A scale that differs in its last bit sends the ties to the next code.
    beside(peers, f"{batch}x{m}x{n}x128", partial(ops.matmul_quantize, *arrays), 3e-2)


def convolutions(sizes: Sizes) -> None:
    torch.backends.cudnn.benchmark = True
    channels = 32 * sizes.between(2, 9)
    planes = sizes.draw((1, 3), (12, 24)), channels, *[sizes.draw((10, 21), (28, 65))] * 2
    volumes = sizes.between(1, 3), channels, *[sizes.draw((5, 10), (20, 36))] * 3
    for ours, peer, shape, layout in [
        (ops.conv2d, F.conv2d, planes, torch.channels_last),
        (ops.conv2d, F.conv2d, planes, torch.contiguous_format),
        (ops.conv3d, F.conv3d, volumes, torch.channels_last_3d),
    ]:
        filters = channels, channels, *[3] * (len(shape) - 2)
        x, weight = (normal(*each).to(memory_format=layout) for each in (shape, filters))
        beside_torch(f"{shape} {layout}", ours, peer, x, weight, normal(channels), 1, 1)


def _attention_peers(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> dict[str, Way]:
    """Choosing a backend costs host time, so torch's own choice is a peer too."""
    views = [each.transpose(1, 2) for each in (q, k, v)]
    plain = partial(
        F.scaled_dot_product_attention, *views, is_causal=causal, enable_gqa=q.shape[2] != k.shape[2]
    )
    return {"torch": lambda: plain().transpose(1, 2), **torch_ops.attention(q, k, v, causal)}


def attention(sizes: Sizes) -> None:
    batch, tokens = sizes.between(1, 5), sizes.draw((20, 100), (2000, 4500))
    for dim in 96, 128:
        arrays = [normal(batch, tokens, 12, dim) for _ in range(3)]
        ours = partial(ops.attention, *arrays, True)
        beside(_attention_peers(*arrays, True), f"b{batch} s{tokens} d{dim}", ours)
    # torch has no FP8 attention, so it gets the same values in bf16.
    codes = [each.to(E4M3) for each in arrays]
    peers = _attention_peers(*[each.bfloat16() for each in codes], True)
    beside(peers, f"FP8 b{batch} s{tokens} d128", partial(ops.attention, *codes, True), 4e-2)


def ragged_attention(sizes: Sizes) -> None:
    lengths = [sizes.draw((1, 100), (1, 4500)) for _ in range(sizes.between(3, 13))]
    starts, longest = ints(accumulate(lengths, initial=0)), max(lengths)
    arguments = *[normal(sum(lengths), 12, 128) for _ in range(3)], starts, starts, longest, longest
    flash = partial(torch.ops.aten._flash_attention_forward.default, *arguments, 0.0, True, False)
    beside(
        {"FlashAttention-2": lambda: flash()[0]},
        f"{len(lengths)} sequences of up to {longest}",
        partial(ops.attention_varlen, *arguments, True),
    )


def decoding(sizes: Sizes) -> None:
    """The peers' caches are not paged."""
    batch, tokens, page = sizes.draw((1, 5), (16, 65)), sizes.side(), 16 << sizes.between(4)
    lengths, size = ints([tokens] * batch), f"b{batch} kv{tokens} pages of {page}"
    q, k, v = normal(batch, 1, 24, 128), normal(batch, tokens, 4, 128), normal(batch, tokens, 4, 128)
    beside(
        _attention_peers(q, k, v, False), size, partial(ops.paged_attention, q, *paged(page, k, v), lengths)
    )

    heads, scale = 16 << sizes.between(4), 0.05
    q, cache = normal(batch, 1, heads, 576), normal(batch, tokens, 1, 576)
    keys = cache.transpose(1, 2)  # With one KV head, the heads can stand as queries.
    columns, values = keys.mT, keys[..., :512]
    peers = {
        "torch's attention": partial(F.scaled_dot_product_attention, q, keys, values, scale=scale),
        "torch's products": lambda: (q @ columns).mul_(scale).softmax(-1) @ values,
    }
    beside(peers, f"h{heads} {size}", partial(ops.mla_decode, q, *paged(page, cache), lengths, scale), 3e-2)


def none_left_out(_: Sizes) -> None:
    assert _tried >= set(ops.__all__), f"no case has {', '.join(sorted(set(ops.__all__) - _tried))}"


PARTS = [
    memory_bound,
    quantization,
    products,
    quantized_products,
    convolutions,
    attention,
    ragged_attention,
    decoding,
    none_left_out,
]
