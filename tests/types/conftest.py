from functools import cache
from pathlib import Path

import pytest

import icffi

HERE = Path(__file__).parent


@cache
def _load(name, target):
    return icffi.load(HERE / name, target=target)


@pytest.fixture
def lib(target):
    """A kernel for each kind of parameter, on each target."""
    return _load("additions.cu", target)


@pytest.fixture
def cpu_lib(on_cpu):
    """The same, for what is settled before a target matters."""
    return _load("additions.cu", "cpu")
