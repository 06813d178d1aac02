"""`icffi new`: a starter kernel and its test."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from icffi.errors import ArgumentValueError

_KERNEL = """\
#include <icffi.h>

__global__ void saxpy_kernel(icffi::In<float> x, icffi::In<float> y, icffi::Out<float> out, float a) {
  for (uint64_t i : icffi::grid_stride(out.len)) out[i] = a * x[i] + y[i];
}

// Python calls this as out = lib.saxpy(x, y, a). Every argument is checked against these types and shapes.
ICFFI_KERNEL(saxpy)(icffi::LaunchParams p, icffi::InArray<float, "n"> x, icffi::InArray<float, "n"> y,
                    icffi::NewArray<float, "n"> out, float a = 1) {
  return icffi::launch(icffi::cover_strided(p, out.size(0)), saxpy_kernel, x, y, out, a);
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
    np.testing.assert_allclose(lib.saxpy(x, y, 2.0), 2 * x + y, rtol=1e-6)


def test_saxpy_refuses_unequal_lengths(lib):
    with pytest.raises(icffi.ArgumentValueError, match="n is 3 in x but 4 in y"):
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
