import shutil
from pathlib import Path

import pytest

import icffi

KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture
def lib(target):
    return icffi.load(KERNELS)


@pytest.fixture
def cpu_lib(on_cpu):
    return icffi.load(KERNELS)


@pytest.fixture
def copied(tmp_path):
    """A copy of a built library, whose variables are as they started."""
    return lambda lib: icffi.load(shutil.copy(lib.path, tmp_path / "copy.so"))
