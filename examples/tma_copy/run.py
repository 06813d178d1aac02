"""A TMA copy, with tensor maps made in Python and in C++. Needs compute capability 9.0 or later."""

from pathlib import Path

import numpy as np

import icffi

lib = icffi.load(Path(__file__).parent, target="cuda")
host = np.random.default_rng(0).random((1000, 300), np.float32)  # no multiple of the tile
x = icffi.to_device(host)

y = icffi.zeros(x.shape)
tile = lib.tile_shape()
lib.copy_maps(icffi.TensorMap(x, tile, read_only=True), icffi.TensorMap(y, tile), *x.shape)
np.testing.assert_array_equal(y.numpy(), host)
print("Copied with icffi.TensorMap")

y = icffi.zeros(x.shape)
lib.copy(x, y)
np.testing.assert_array_equal(y.numpy(), host)
print("Copied with icffi::encode_tensor_map")
