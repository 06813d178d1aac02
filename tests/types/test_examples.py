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


def options_for(name):
    """Finds the library that an example links, as its run.py does, or skips the test."""
    library = {"cublas_matmul": "cublas", "cufft_plan": "cufft"}.get(name)
    if not library or (find_cuda_include() / f"{library}.h").exists():
        return {}
    wheel = next(iter(distributions(name=f"nvidia-{library}")), None) or pytest.skip(f"needs {library}")
    folder = Path(wheel.locate_file("nvidia/cu13"))
    return {"include": [folder / "include"], "link_dirs": [folder / "lib"]}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "last_line"),
    [
        ("tma_copy", "encode_tensor_map"),
        ("cub_sort", "3,000,000 keys"),
        ("cub_select", "of 3,000,000 elements"),
        ("cufft_plan", "one cuFFT plan"),
        ("cublas_matmul", "one cuBLAS handle"),
    ],
)
def test_an_example_runs(name, last_line):
    if name == "tma_copy" and icffi.Device().capability < (9, 0):
        pytest.skip("needs compute capability 9.0")
    options_for(name)
    ran = subprocess.run(
        [sys.executable, EXAMPLES / name / "run.py"], capture_output=True, text=True, timeout=200
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout.rstrip().endswith(last_line)


@pytest.mark.parametrize(
    ("name", "kernel", "result"),
    [
        ("cub_select", "above", "NewArray<float> kept"),
        ("cufft_plan", "make_plan", "Result<Handle<Plan>> plan"),
    ],
)
def test_an_example_builds(name, kernel, result):
    library = cached_build(EXAMPLES / name, target="cuda", arch="sm_90", **options_for(name))
    assert result in str(describe(library).signature(kernel))


def test_a_library_that_encodes_tensor_maps_does_not_link_the_driver():
    library = cached_build(EXAMPLES / "tma_copy", target="cuda", arch="sm_90")
    assert describe(library).kernel_names == ["copy", "copy_maps", "tile_shape"]
    dynamic = subprocess.check_output(["readelf", "--dynamic", "--dyn-syms", "--wide", library], text=True)
    assert "libc.so" in dynamic
    assert "libcuda" not in dynamic
    assert "cuTensorMap" not in dynamic
