"""NumPy in and NumPy out, beside CuPy and torch: python -m benchmarks.host_arrays"""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
import torch

import icffi
from benchmarks import peers
from benchmarks.record import record
from benchmarks.timing import medians

TRANSFER_BYTES = 256 << 20


def report(title: str, functions: dict[str, Callable[[], Any]], nbytes: int) -> None:
    rounds, batch = (7, 1) if nbytes > 64 << 20 else (15, 2) if nbytes > 2 << 20 else (21, 20)
    seconds = medians(functions, rounds=rounds, warmup=1, batch=batch, clock="host")
    ratio = min(seconds["CuPy"], seconds["torch"]) / seconds["icffi"]
    record("NumPy arrays", title, seconds["icffi"], {name: seconds[name] for name in ("CuPy", "torch")})
    times = "  ".join(f"{name} {each * 1e6:9.1f} µs" for name, each in seconds.items())
    print(f"{title:20} {ratio:5.2f}x {nbytes / seconds['icffi'] / 1e9:5.1f} GB/s  {times}")


def add(size: int, title: str) -> None:
    a, b = np.random.default_rng(size).random((2, size), np.float32)
    out, expected = np.empty_like(a), a + b
    kernel = icffi.builtin.vector_add_f32
    functions = {"icffi": lambda: kernel(a, b, out), **peers.numpy_adds(a, b, out)}
    for name, function in functions.items():
        out[:] = np.nan
        function()
        assert np.array_equal(out, expected), name
    report(title, functions, 3 * a.nbytes)


def finished(function: Callable[[], Any]) -> Callable[[], Any]:
    """The peers' uploads return before the copy has ended."""
    return lambda: (function(), torch.cuda.synchronize())


def transfers() -> None:
    host = np.random.default_rng(0).random(TRANSFER_BYTES // 4, np.float32)
    ours, cupys, torchs = icffi.to_device(host), cupy.asarray(host), torch.from_numpy(host).cuda()
    assert np.array_equal(ours.numpy(), host)
    pinned = torch.from_numpy(host).pin_memory()
    uploads = {
        "icffi": lambda: icffi.to_device(host),
        "CuPy": lambda: cupy.asarray(host),
        "torch": lambda: torch.from_numpy(host).cuda(),
        "pinned": lambda: torchs.copy_(pinned),
    }
    report("to_device, 256 MiB", {name: finished(each) for name, each in uploads.items()}, TRANSFER_BYTES)
    downloads = {"icffi": ours.numpy, "CuPy": cupys.get, "torch": torchs.cpu}
    report(".numpy(), 256 MiB", {**downloads, "pinned": lambda: pinned.copy_(torchs)}, TRANSFER_BYTES)


def main() -> None:
    for power in range(10, 27, 2):
        add(1 << power, f"a + b, 2^{power}")
    for size in (7, 12_345, 700_001, 5_000_011):
        add(size, f"a + b, {size}")
    transfers()


if __name__ == "__main__":
    main()
