"""Builds saxpy.cu and calls it: on the GPU if there is one, else on the CPU."""

from pathlib import Path

import numpy as np

import icffi

lib = icffi.load(Path(__file__).parent)
print(lib.saxpy)

x = np.arange(5, dtype=np.float32)
y = np.ones(5, dtype=np.float32)
lib.saxpy(x, y, 2.0)
print(f"NumPy arrays on {lib.target}:", y)

on_device = icffi.to_device(y)
lib.saxpy(icffi.to_device(x), on_device, a=-2.0)
print("Device arrays, undoing that:", on_device.numpy())

for wrong in (x.astype(np.float64), x[:3]):
    try:
        lib.saxpy(wrong, y, 2.0)
    except icffi.Error as error:
        print("Refused:", error)
