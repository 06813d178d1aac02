"""Greedy decoding with a Llama-style model of random weights. The whole step is one Pipeline.

python examples/llama/run.py checks it against the same model in torch. On a GPU it then times both.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F

import icffi
from icffi import ops

PAGE = 64


class Sizes(NamedTuple):
    layers: int = 12
    width: int = 1024
    heads: int = 16
    kv_heads: int = 4
    hidden: int = 2816
    vocabulary: int = 32000
    batch: int = 8
    prompt: int = 512  # tokens already in the cache
    capacity: int = 640


TINY = Sizes(2, 128, 2, 1, 96, 200, 2, 62, 128)


class Model:
    """Weights, and the keys and values of a prompt."""

    def __init__(self, sizes: Sizes, device: str) -> None:
        generator = torch.Generator(device).manual_seed(0)

        def normal(*shape: int, scale: float = 1.0) -> torch.Tensor:
            return (torch.randn(shape, generator=generator, device=device) * scale).bfloat16()

        def weight(rows: int, columns: int) -> torch.Tensor:
            return normal(rows, columns, scale=columns**-0.5)

        self.sizes, self.dim, width = sizes, sizes.width // sizes.heads, sizes.width
        self.embedding, self.head = normal(sizes.vocabulary, width), weight(sizes.vocabulary, width)
        self.norms = 1 + normal(2 * sizes.layers + 1, width, scale=0.1)
        shapes = (
            (width + 2 * sizes.kv_heads * self.dim, width),
            (width, width),
            (2 * sizes.hidden, width),
            (width, sizes.hidden),
        )
        self.layers = [[weight(*shape) for shape in shapes] for _ in range(sizes.layers)]
        self.cache = normal(sizes.layers, 2, sizes.batch, sizes.capacity, sizes.kv_heads, self.dim)
        self.first_tokens = torch.arange(sizes.batch, dtype=torch.int32, device=device)


class Ours:
    def __init__(self, model: Model) -> None:
        sizes, lib = model.sizes, icffi.load(Path(__file__).parent)
        self.tokens = model.first_tokens.clone()
        self.lengths = torch.full_like(self.tokens, sizes.prompt)
        caches = model.cache.clone().view(sizes.layers, 2, -1, PAGE, sizes.kv_heads, model.dim)
        table = torch.arange(caches.shape[2]).to(self.tokens).view(sizes.batch, -1)
        x = model.embedding.new_empty(sizes.batch, sizes.width)
        q = x.new_empty(sizes.batch, 1, sizes.heads, model.dim)
        with icffi.Pipeline() as self.pipeline:
            lib.embed(model.embedding, self.tokens, self.lengths, x)
            h = ops.rms_norm(x, model.norms[0])
            for index, (to_qkv, to_out, to_hidden, from_hidden) in enumerate(model.layers):
                qkv, (keys, values) = ops.matmul(h, to_qkv.T).view(sizes.batch, -1, model.dim), caches[index]
                lib.rotate_and_cache(
                    qkv, q, {"keys": keys, "values": values, "table": table, "lengths": self.lengths}
                )
                attended = ops.paged_attention(q, keys, values, table, self.lengths)
                h, x = ops.rms_norm(
                    ops.matmul(attended.view_as(x), to_out.T), model.norms[2 * index + 1], residual=x
                )
                to_gate, to_up = to_hidden.chunk(2)
                h = ops.mul(ops.matmul(h, to_gate.T, activation="silu"), ops.matmul(h, to_up.T))
                h = ops.matmul(h, from_hidden.T)
                h, x = ops.rms_norm(h, model.norms[2 * index + 2], residual=x)
            self.logits = ops.matmul(h, model.head.T)
            lib.pick(self.logits, ops.max(self.logits, 1), self.tokens)

    def step(self) -> None:
        self.pipeline.run()


class InTorch:
    """With fixed shapes, so that a CUDA graph can hold it."""

    def __init__(self, model: Model) -> None:
        self.model, self.tokens = model, model.first_tokens.clone()
        self.lengths = self.tokens.new_full((1,), model.sizes.prompt, dtype=torch.int64)
        self.cache = model.cache.transpose(3, 4).clone(memory_format=torch.contiguous_format)
        self.positions = torch.arange(model.sizes.capacity, device=self.tokens.device)
        angles = self.positions[:, None] * 10000 ** -(self.positions[: model.dim // 2] / (model.dim // 2))
        self.turns = torch.stack(
            [angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)], 1
        ).bfloat16()

    def step(self) -> None:
        model, sizes = self.model, self.model.sizes
        cosine, sine = self.turns[self.lengths][0]
        mask = torch.where(self.positions <= self.lengths, 0, -torch.inf).bfloat16()[None]
        x = model.embedding[self.tokens]
        for index, (to_qkv, to_out, to_hidden, from_hidden) in enumerate(model.layers):
            h = F.rms_norm(x, (sizes.width,), model.norms[2 * index], 1e-6)
            qk, v = F.linear(h, to_qkv).view(sizes.batch, -1, 1, model.dim).tensor_split([-sizes.kv_heads], 1)
            q, k = torch.addcmul(qk * cosine, qk.roll(model.dim // 2, -1), sine).split(sizes.heads, 1)
            keys, values = (
                cache.index_copy_(2, self.lengths, new)
                for cache, new in zip(self.cache[index], (k, v), strict=True)
            )
            attended = F.scaled_dot_product_attention(
                q.view(sizes.batch, sizes.kv_heads, -1, model.dim), keys, values, mask
            )
            x = torch.addmm(x, attended.reshape_as(x), to_out.T)
            gate, up = F.linear(
                F.rms_norm(x, (sizes.width,), model.norms[2 * index + 1], 1e-6), to_hidden
            ).chunk(2, 1)
            x = torch.addmm(x, F.silu(gate) * up, from_hidden.T)
        self.logits = F.linear(F.rms_norm(x, (sizes.width,), model.norms[-1], 1e-6), model.head)
        self.tokens.copy_(self.logits.argmax(1))
        self.lengths += 1


def compare(ours: Ours, theirs: InTorch, steps: int = 4) -> float:
    """The largest relative difference of the logits. Both follow our tokens, since two may nearly tie."""
    worst = 0.0
    for _ in range(steps):
        ours.step(), theirs.step()
        assert torch.equal(ours.tokens, ours.logits.argmax(1).int())
        theirs.tokens.copy_(ours.tokens)
        difference = float(
            torch.dist(ours.logits.float(), theirs.logits.float()) / theirs.logits.float().norm()
        )
        assert difference < 0.03, difference
        worst = max(worst, difference)
    return worst


def main() -> None:
    has_gpu = icffi.device_count() > 0
    model = Model(Sizes() if has_gpu else TINY, "cuda" if has_gpu else "cpu")
    ours, theirs = Ours(model), InTorch(model)
    print(f"The logits differ from torch's by {compare(ours, theirs):.1%}.")
    if not has_gpu:
        return
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        theirs.step()

    def generate(lengths: torch.Tensor, step: Callable[[], None], steps: int = 32) -> None:
        lengths.fill_(model.sizes.prompt)
        for _ in range(steps):
            step()

    ways = {
        "icffi": lambda: generate(ours.lengths, ours.step),
        "torch eager": lambda: generate(theirs.lengths, theirs.step),
        "torch's CUDA graph": lambda: generate(theirs.lengths, graph.replay),
    }
    for name, timing in icffi.benchmark(ways, rounds=5, warmup=1).items():
        print(f"{name:20} {32 * model.sizes.batch / timing.median:8,.0f} tokens/s")


if __name__ == "__main__":
    main()
