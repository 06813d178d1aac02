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
def cuda_lib():
    return icffi.load(KERNELS, target="cuda")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def jnp(jax, target):
    """jax.numpy, with new arrays on the target's device."""
    with jax.default_device(jax.devices(target)[0]):
        yield jax.numpy
