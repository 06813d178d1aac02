"""Keeps the elements above a threshold, with CUB. Needs an NVIDIA GPU."""

from pathlib import Path

import numpy as np

import icffi

lib = icffi.load(Path(__file__).parent, target="cuda")

for count in (0, 1, 1000, 3_000_000):
    x = np.random.default_rng(count).standard_normal(count, np.float32)
    kept = lib.above(x)
    np.testing.assert_array_equal(kept, x[x > 0])
    np.testing.assert_array_equal(lib.above(icffi.to_device(x), 1.5).numpy(), x[x > 1.5])
    assert lib.above(x, threshold=100).shape == (0,)
    print(f"Kept {len(kept):,} of {count:,} elements")
