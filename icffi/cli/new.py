"""`icffi new`: a starter kernel and its test."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from icffi.errors import ArgumentValueError

_KERNEL = """\
#include <icffi.h>

__global__ void saxpy_kernel(const float* x, float* y, float a, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) y[i] += a * x[i];
}

// Python calls this as lib.saxpy(x, y, a), and every argument is checked against these types.
ICFFI_KERNEL(saxpy)(icffi::LaunchParams p, icffi::In<float> x, icffi::Out<float> y, float a) {
  ICFFI_REQUIRE(x.len == y.len, "x has ", x.len, " elements but y has ", y.len);
  return icffi::launch(icffi::cover_strided(p, y.len), saxpy_kernel, x.ptr, y.ptr, a, y.len);
}
"""

_TEST = """\
from pathlib import Path

import numpy as np
import pytest

import icffi


@pytest.fixture(scope="module")
def lib():
    # This runs on the GPU if there is one, else on the CPU. ICFFI_TARGET=cpu chooses.
    return icffi.load(Path(__file__).parent)


@pytest.mark.parametrize("n", [0, 1, 1000, 100_003])
def test_saxpy_matches_numpy(lib, n):
    x, y = np.random.default_rng(0).random((2, n), dtype=np.float32)
    expected = y + 2 * x
    lib.saxpy(x, y, 2.0)
    np.testing.assert_allclose(y, expected, rtol=1e-6)


def test_saxpy_refuses_unequal_lengths(lib):
    with pytest.raises(icffi.ArgumentValueError, match="x has 3 elements but y has 4"):
        lib.saxpy(np.ones(3, np.float32), np.ones(4, np.float32), 2.0)
"""


def new(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is not there.")]) -> None:
    """Write a starter kernel and its pytest file."""
    files = {folder / "saxpy.cu": _KERNEL, folder / "test_saxpy.py": _TEST}
    for path in files:
        if os.path.lexists(path):
            raise ArgumentValueError(f"{path} exists already, so nothing was written; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
        typer.echo(f"wrote {path}")
    typer.echo(f"Try it with: pytest {shlex.quote(str(folder))}")
