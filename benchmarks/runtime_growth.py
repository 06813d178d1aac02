"""Growth with the number and size of arrays, calls and tokens: python -m benchmarks.runtime_growth [word ...]

Words pick the cases whose names hold one of them. With no GPU it runs on the cpu target.
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import numpy as np

import icffi
from benchmarks import peers
from benchmarks.growth import Work, grow, print_heading
from benchmarks.record import run
from icffi import ops

SMALL, HEADS, DIM, PAGE = 64, 2, 64, 16


def ones(*shape: int) -> icffi.DeviceArray:
    return icffi.to_device(np.ones(shape, "float32"))


def holds(wanted: Any, array: Any) -> bool:
    return np.allclose(array.numpy() if type(array) is icffi.DeviceArray else array, wanted, 0, 2e-3)


def add(*arrays: Any, **keywords: Any) -> None:
    icffi.builtin.vector_add_f32(*arrays, **keywords)


def recorded_chain(arrays: list[Any], step: Any, streams: list[icffi.Stream]) -> icffi.Pipeline:
    with icffi.Pipeline() as pipe:
        for (source, result), stream in zip(pairwise(arrays), cycle(streams)):
            add(source, step, result, stream=stream)
    return pipe


def pipeline(n: int, streams: int = 1) -> Work:
    arrays, branches = [ones(SMALL) for _ in range(n + 1)], [icffi.Stream() for _ in range(streams)]
    return Work(lambda: recorded_chain(arrays, arrays[0], branches).run(), lambda _: holds(n + 1, arrays[-1]))


def pipeline_on_views(n: int) -> Work:
    """Every call reads and writes the same strided host array."""
    total, step = np.zeros((SMALL, 2), "float32")[:, 0], ones(SMALL)

    def record_and_run() -> None:
        total[:] = 0
        with icffi.Pipeline() as pipe:
            for _ in range(n):
                icffi.builtin.saxpy_f32(step, total, 1.0)
        pipe.run()

    return Work(record_and_run, lambda _: holds(n, total))


def rebinding(n: int) -> Work:
    old, new = ([ones(SMALL) for _ in range(n + 1)] for _ in range(2))
    pipe = recorded_chain(old, ones(SMALL), [icffi.current_stream()])

    def rebind_all() -> icffi.DeviceArray:
        nonlocal old, new
        pipe.rebind(*[array for pair in zip(old, new, strict=True) for array in pair])
        pipe.run()
        old, new = new, old
        return old[-1]

    return Work(rebind_all, partial(holds, n + 1))


def jobs(n: int) -> Work:
    a, outs = np.ones(SMALL, "float32"), np.zeros((n, SMALL), "float32")

    def submit_then_wait() -> None:
        for job in [icffi.builtin.vector_add_f32.submit(a, a, out) for out in outs]:
            job.wait()

    return Work(submit_then_wait, lambda _: holds(2, outs))


def live_arrays(n: int) -> Work:
    return Work(lambda: [icffi.zeros(SMALL) for _ in range(n)], lambda made: len({a.ptr for a in made}) == n)


def reading_streams(n: int) -> Work:
    a, outs, streams = ones(SMALL), [ones(SMALL) for _ in range(n)], [icffi.Stream() for _ in range(n)]

    def read_then_write() -> None:
        for out, stream in zip(outs, streams, strict=True):
            add(a, a, out, stream=stream)
        a.fill(3)

    return Work(read_then_write, lambda _: all(holds(2, out) for out in outs))


def staged(n: int, stride: int = 1) -> Work:
    a, out = (np.ones(n * stride, "float32")[::stride] for _ in range(2))
    return Work(partial(add, a, a, out), lambda _: out.min() == out.max() == 2)


def listed(make: Callable[[int], list[Any]], n: int) -> Work:
    return Work(partial(icffi.load(peers.KERNELS).count, make(n)), lambda count: count == n * SMALL)


def cpu_grid(n: int) -> Work:
    lib = icffi.load(peers.KERNELS, target="cpu")
    a, out = (icffi.to_device(np.ones(n, "float32"), target="cpu") for _ in range(2))
    return Work(partial(lib.add, a, a, out), lambda _: holds(2, out))


def on_rows(op: Callable[..., Any], wanted: Callable[[np.ndarray], Any], n: int) -> Work:
    x = np.random.default_rng(0).random((4, n), "float32")
    return Work(partial(op, icffi.to_device(x)), lambda out: np.allclose(out.numpy(), wanted(x), 1e-3, 0))


def attending(call: Callable[..., Any], batch: int, queries: int, keys: int) -> Work:
    """Queries of zeros weigh all keys alike."""
    q = icffi.zeros((batch, queries, HEADS, DIM), "float16")
    values = np.random.default_rng(0).random((batch, keys, HEADS, DIM), "float32").astype("float16")
    return Work(
        call(q, icffi.to_device(values)),
        lambda out: holds(values.mean(1, "float64", keepdims=True), out.reshape(q.shape)),
    )


def dense(q: icffi.DeviceArray, kv: icffi.DeviceArray) -> Callable[[], Any]:
    return partial(ops.attention, q, kv, kv)


def packed(q: icffi.DeviceArray, kv: icffi.DeviceArray) -> Callable[[], Any]:
    batch, tokens = q.shape[:2]
    starts = icffi.to_device(np.arange(batch + 1, dtype="int32") * tokens)
    q, kv = (each.reshape((-1, HEADS, DIM)) for each in (q, kv))
    return partial(ops.attention_varlen, q, kv, kv, starts, starts, tokens, tokens)


def paged(q: icffi.DeviceArray, kv: icffi.DeviceArray) -> Callable[[], Any]:
    (batch, tokens), cache = kv.shape[:2], kv.reshape((-1, PAGE, HEADS, DIM))
    table, lengths = (
        np.arange(cache.shape[0], dtype="int32").reshape(batch, -1),
        np.full(batch, tokens, "int32"),
    )
    return partial(ops.paged_attention, q, cache, cache, icffi.to_device(table), icffi.to_device(lengths))


def cases(scale: int) -> dict[str, tuple[Any, ...]]:
    """The arguments of `grow`. `scale` is for work that the device does."""
    return {
        "pipeline: calls": (pipeline, 200),
        "pipeline: calls on two streams": (partial(pipeline, streams=2), 200),
        "pipeline: calls on a strided host array": (pipeline_on_views, 50),
        "pipeline: arrays rebound": (rebinding, 100),
        "jobs in flight": (jobs, 100),
        "live arrays": (live_arrays, 2000),
        "streams that read one array": (reading_streams, 30),
        "staged floats": (staged, 2**21),
        "staged floats, strided": (partial(staged, stride=2), 2**20),
        "List: DeviceArrays": (partial(listed, lambda n: [ones(SMALL) for _ in range(n)]), 200),
        "List: NumPy rows": (partial(listed, lambda n: list(np.ones((n, SMALL), "float32"))), 200),
        "List: NumPy columns": (partial(listed, lambda n: list(np.ones((SMALL, n), "float32").T)), 200),
        "cpu target: threads": (cpu_grid, 2**20, 10, 1),
        "sum: columns": (
            partial(on_rows, partial(ops.sum, axis=1), partial(np.sum, axis=1)),
            scale << 15,
            10,
            1,
        ),
        "softmax: columns": (
            partial(on_rows, ops.softmax, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
            scale << 14,
        ),
        "attention: tokens": (lambda n: attending(dense, 1, n, n), 128 * scale, 100),
        "attention_varlen: sequences": (lambda n: attending(packed, n, 32, 32), 8 * scale),
        "paged_attention: sequences": (lambda n: attending(paged, n, 1, 64), 8 * scale),
        "paged_attention: cached tokens": (lambda n: attending(paged, 1, 1, n), 512 * scale, 10, 1),
    }


def main() -> None:
    print_heading()
    for name, (make, usual, *needs) in cases(1 if icffi.builtin.target == "cpu" else 16).items():
        if any(word in name for word in sys.argv[1:] or [""]):
            grow(name, make, usual, *needs, first=usual // 8)  # small, as the pools keep what it takes


if __name__ == "__main__":
    run(main)
