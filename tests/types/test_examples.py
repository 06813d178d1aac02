"""The examples that need a GPU. Each run.py checks its own answer."""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

import icffi
from icffi.testing import describe
from icffi.toolchain.builder import cached_build
from icffi.toolchain.toolkit import find_cuda_include

EXAMPLES = Path(__file__).parents[2] / "examples"


def has_cublas():
    return (find_cuda_include() / "cublas_v2.h").exists() or any(distributions(name="nvidia-cublas"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "last_line"),
    [
        ("tma_copy", "encode_tensor_map"),
        ("cub_sort", "3,000,000 keys"),
        ("cublas_matmul", "one cuBLAS handle"),
    ],
)
def test_an_example_runs(name, last_line):
    if name == "tma_copy" and icffi.Device().capability < (9, 0):
        pytest.skip("needs compute capability 9.0")
    if name == "cublas_matmul" and not has_cublas():
        pytest.skip("needs cuBLAS")
    ran = subprocess.run(
        [sys.executable, EXAMPLES / name / "run.py"], capture_output=True, text=True, timeout=200
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout.rstrip().endswith(last_line)


def test_a_library_that_encodes_tensor_maps_does_not_link_the_driver():
    library = cached_build(EXAMPLES / "tma_copy", target="cuda", arch="sm_90")
    assert describe(library).kernel_names == ["copy", "copy_maps", "tile_shape"]
    dynamic = subprocess.check_output(["readelf", "--dynamic", "--dyn-syms", "--wide", library], text=True)
    assert "libc.so" in dynamic
    assert "libcuda" not in dynamic
    assert "cuTensorMap" not in dynamic
