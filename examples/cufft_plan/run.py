"""Runs several FFTs with one plan. Needs an NVIDIA GPU, and cuFFT in the toolkit or from its wheel."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np

import icffi
from icffi.toolchain.toolkit import find_cuda_include

options = {}
if not (find_cuda_include() / "cufft.h").exists():
    wheel = Path(distribution("nvidia-cufft").locate_file("nvidia/cu13"))
    options = {"include": [wheel / "include"], "link_dirs": [wheel / "lib"]}
lib = icffi.load(Path(__file__).parent, target="cuda", **options)

signals = np.random.default_rng(0).standard_normal((4, 16, 1000), np.float32)
with lib.make_plan(batch=16, n=1000) as plan:
    for signal in signals:
        spectrum = lib.rfft(plan, icffi.to_device(signal))
        np.testing.assert_allclose(spectrum.numpy(), np.fft.rfft(signal.astype(np.float64)), atol=1e-3)
print(f"{len(signals)} transforms with one cuFFT plan")
