"""Calls cuBLAS from eight threads. Needs an NVIDIA GPU, and cuBLAS in the toolkit or from its wheel."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

import icffi
from icffi.toolchain.toolkit import find_cuda_include

options = {}
if not (find_cuda_include() / "cublas_v2.h").exists():
    wheel = Path(distribution("nvidia-cublas").locate_file("nvidia/cu13"))
    options = {"include": [wheel / "include"], "link_dirs": [wheel / "lib"]}
lib = icffi.load(Path(__file__).parent, target="cuda", **options)
blas = lib.make_blas()


def multiply(seed):
    random = np.random.default_rng(seed)
    # Small integers, so that the product is exact in any order of summation.
    a, b = (random.integers(-8, 8, shape).astype(np.float32) for shape in ((70, 300), (300, 50)))
    with icffi.Stream():
        c = lib.matmul(blas, icffi.to_device(a), icffi.to_device(b))
        np.testing.assert_array_equal(c.numpy(), a @ b)


with blas, ThreadPoolExecutor(8) as threads:
    products = len(list(threads.map(multiply, range(64))))
print(f"{products} products from 8 threads and {products} streams, with one cuBLAS handle")
