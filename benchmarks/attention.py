"""Attention beside cuDNN, FlashAttention-2 and a copy: python -m benchmarks.attention [group ...]"""

import random
import sys
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from statistics import geometric_mean
from typing import Any

import torch

from benchmarks import torch_ops
from benchmarks.record import attempt, record, run
from benchmarks.tensors import E4M3, check, ints, normal, paged
from benchmarks.timing import Ways, medians
from benchmarks.torch_ops import BACKENDS
from icffi import ops

# Batch, heads, KV heads, tokens, dim and whether it is causal.
PREFILL = [
    (4, 16, 16, 4096, 128, False),
    (4, 16, 16, 4096, 128, True),
    (1, 32, 8, 16384, 128, True),
    (4, 32, 32, 4096, 64, True),
    (16, 32, 8, 1024, 128, True),
    (2, 28, 4, 5000, 128, True),
    (8, 24, 24, 2048, 64, False),
    (2, 16, 8, 8192, 256, True),
]
# Batch, heads, KV heads, cached tokens and page size.
DECODE = [
    (64, 32, 8, 4096, 16),
    (64, 32, 8, 4096, 256),
    (1, 32, 8, 32768, 16),
    (1, 32, 8, 32768, 256),
    (13, 64, 8, 9001, 64),
    (200, 28, 4, 777, 32),
]


def seconds(ways: Ways, batch: int = 1) -> dict[str, float]:
    return medians(ways, rounds=11, warmup=2, batch=batch, cold_l2=True)


def prefill() -> None:
    ratios: dict[str, list[float]] = {}
    for batch, heads, kv_heads, tokens, dim, causal in PREFILL:
        case = f"b{batch} h{heads}/{kv_heads} s{tokens} d{dim} {'causal' * causal}"
        with attempt(case):
            arrays = [normal(batch, tokens, each, dim) for each in (heads, kv_heads, kv_heads)]
            ways = {"ours": partial(ops.attention, *arrays, causal), **torch_ops.attention(*arrays, causal)}
            check(ways["ours"](), ways["cuDNN"]())
            if dim == 128:
                codes = [each.to(E4M3) for each in arrays]
                ways["FP8"] = partial(ops.attention, *codes, causal)
                check(ways["FP8"](), ops.attention(*[each.bfloat16() for each in codes], causal), 4e-2)
            times = seconds(ways)
            flop = 4 * batch * heads * tokens**2 * dim / (1 + causal)
            record("prefill", case, times["ours"], {name: times[name] for name in BACKENDS})
            line = f"{case:36}{flop / times['ours'] / 1e12:4.0f} TFLOP/s"
            for name in list(ways)[1:]:
                label = "in FP8" if name == "FP8" else name
                ratios.setdefault(label, []).append(
                    (times[name] / times["ours"]) ** (-1 if name == "FP8" else 1)
                )
                line += f"  {ratios[label][-1]:.2f}x {label}"
            print(line, flush=True)
    print(
        "geometric means:", ", ".join(f"{geometric_mean(each):.2f}x {name}" for name, each in ratios.items())
    )


def ragged() -> None:
    """Causal, with 32 heads over 8, against the dense rate at 4,096 tokens."""
    dense = [normal(4, 4096, heads, 128) for heads in (32, 8, 8)]

    def report(name: str, function: Callable[[], Any], pairs: float) -> None:
        times = seconds({"ours": function, "dense": partial(ops.attention, *dense, True)})
        record("ragged", name, times["ours"], {})
        share = pairs / times["ours"] / (2 * 4096**2 / times["dense"])
        print(
            f"{name:44} {pairs * 4 * 32 * 128 / times['ours'] / 1e12:4.0f} TFLOP/s  {share:.0%} of dense",
            flush=True,
        )

    for count, longest in (8, 8192), (24, 4096):
        lengths = random.Random(count).sample(range(1, longest), count)
        starts = ints(accumulate(lengths, initial=0))
        arrays = [normal(sum(lengths), heads, 128) for heads in (32, 8, 8)]
        function = partial(ops.attention_varlen, *arrays, starts, starts, longest, longest, True)
        check(
            function()[None, -lengths[-1] :],
            torch_ops.attention(*[each[None, -lengths[-1] :] for each in arrays], True)["FlashAttention-2"](),
        )
        report(f"{count} sequences of up to {longest}", function, sum(each**2 / 2 for each in lengths))

    chunks, lengths = [512, 1024, 300, 2048, 212], [8192, 5000, 7300, 4096, 3000]
    q, k, v = normal(sum(chunks), 32, 128), normal(5, 8192, 8, 128), normal(5, 8192, 8, 128)
    for page in 16, 64, 256:
        function = partial(
            ops.paged_attention,
            q,
            *paged(page, k, v),
            ints(lengths),
            ints(accumulate(chunks, initial=0)),
            True,
        )
        check(function()[None, :512], ops.attention(q[None, :512], k[:1], v[:1], True))
        pairs = sum(chunk * (length - chunk / 2) for chunk, length in zip(chunks, lengths, strict=True))
        report(f"chunked prefill, pages of {page}", function, pairs)


def decode() -> None:
    for batch, heads, kv_heads, tokens, page in DECODE:
        case = f"b{batch} h{heads}/{kv_heads} kv{tokens} pages of {page}"
        with attempt(case):
            q, k, v = (
                normal(batch, 1, heads, 128),
                normal(batch, tokens, kv_heads, 128),
                normal(batch, tokens, kv_heads, 128),
            )
            ours = partial(ops.paged_attention, q, *paged(page, k, v), ints([tokens] * batch))
            ways = {
                "ours": ours,
                "copy": partial(torch.empty_like(k).copy_, k),
                **torch_ops.attention(q, k, v, False),
            }
            check(ours(), ways["FlashAttention-2"]())
            times = seconds(ways)
            record("decode", case, times["ours"], {name: times[name] for name in BACKENDS})
            line = f"{case:36}{times['ours'] * 1e6:7.1f} µs {2 * k.nbytes / times['ours'] / 1e9:5.0f} GB/s"
            print(
                line, *[f" {times[name] / times['ours']:.2f}x {name}" for name in list(ways)[1:]], flush=True
            )


def mla() -> None:
    for batch, tokens, heads, length, varies in [
        (64, 1, 16, 4096, False),
        (64, 1, 128, 4096, False),
        (128, 2, 128, 4096, False),
        (96, 1, 32, 8192, True),
        (96, 1, 128, 8192, True),
    ]:
        q, cache = normal(batch, tokens, heads, 576), normal(batch, length, 1, 576)
        lengths = (
            [length, *random.Random(0).sample(range(1, length), batch - 1)] if varies else [length] * batch
        )
        ours = partial(ops.mla_decode, q, *paged(64, cache), ints(lengths), 0.07)
        keys = cache[0, :, 0].float()
        check(ours()[0], (q[0].float() @ keys.T * 0.07).softmax(-1) @ keys[:, :512])
        case = f"b{batch} q{tokens} h{heads} kv{'≤' * varies}{length}"
        line = f"{case:24}"
        # Clearing the cache leaves it full of lines to write back, which one short call pays for alone.
        for name, calls in ("one call", 1), ("8 in a row", 8):
            time = seconds({"ours": ours}, calls)["ours"]
            record("MLA", f"{case}, {name}", time, {})
            line += f"  {name}: {time * 1e6:6.1f} µs {sum(lengths) * 1152 / time / 1e9:5.0f} GB/s"
            line += f" {sum(lengths) * tokens * heads * 2176 / time / 1e12:4.0f} TFLOP/s"
        print(line, flush=True)


GROUPS = {"prefill": prefill, "ragged": ragged, "decode": decode, "mla": mla}


def main() -> None:
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    for name in sys.argv[1:] or GROUPS:
        print(f"-- {name}")
        with attempt(name):
            GROUPS[name]()


if __name__ == "__main__":
    run(main)
