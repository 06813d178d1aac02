"""Sorts with CUB. Needs an NVIDIA GPU."""

from pathlib import Path

import numpy as np

import icffi

lib = icffi.load(Path(__file__).parent, target="cuda")

for count in (0, 1, 1000, 3_000_000):
    keys = np.random.default_rng(count).standard_normal(count, np.float32)
    np.testing.assert_array_equal(lib.sort(keys), np.sort(keys))
    print(f"Sorted {count:,} keys")
