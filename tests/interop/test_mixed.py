"""Arrays of several frameworks in one call, each with slow work pending on its own stream."""

import numpy as np
import pytest

import icffi

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("target", ["cuda"], indirect=True)]


@pytest.fixture
def numba():
    return pytest.importorskip("numba.cuda")


@pytest.fixture
def late_fives(lib, jax, jnp):
    """Makes a JAX array that XLA is still computing."""
    function = jax.jit(lambda x: icffi.interop.jax.wrap(lib.late_copy, outputs="x")(x) + 1)
    function(jnp.zeros(256)).block_until_ready()
    return lambda: function(jnp.full(256, 4.0))


def test_jax_into_torch_on_a_side_stream(lib, torch, late_fives):
    with torch.cuda.stream(torch.cuda.Stream()):
        y = torch.ones(256, device="cuda")
        lib.saxpy(late_fives(), y, 2.0)
        lib.spread(y.clone(), [y], [1.0], late_fives())
        assert y.tolist() == [27] * 256


def test_jax_into_cupy_and_an_own_array(lib, cupy, late_fives):
    own = icffi.zeros(256)
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.zeros(256, "float32")
        lib.spread(late_fives(), [y, own], [1.0, 2.0], None)
        assert (y.tolist(), own.numpy().tolist()) == ([5] * 256, [10] * 256)


def test_a_dropped_jax_input_keeps_its_memory_until_the_kernel_ends(lib, jnp):
    out = icffi.zeros(256)
    jnp.full(256, 0.0).block_until_ready()
    lib.late_copy(jnp.full(256, 5.0), out, stream=icffi.Stream())
    litter = [jnp.full(256, 9.0).block_until_ready() for _ in range(8)]
    assert out.numpy().tolist() == [5] * 256, len(litter)


@pytest.mark.parametrize("own_stream", [False, True])
def test_numba_and_torch_wait_for_each_other(lib, torch, numba, own_stream):
    stream = numba.stream() if own_stream else 0
    x = numba.to_device(np.zeros(256, "float32"), stream=stream)
    lib.late_fill(x, 5.0, stream=int(stream))
    with torch.cuda.stream(torch.cuda.Stream()):
        y = torch.ones(256, device="cuda")
        lib.saxpy(x, y, 2.0)
        lib.late_copy(y, x)
    host = x.copy_to_host(stream=stream)
    if own_stream:
        stream.synchronize()
    assert host.tolist() == [11] * 256


def test_jax_into_a_numba_view(lib, numba, late_fives):
    stream = numba.stream()
    y = numba.to_device(np.zeros(300, "float32"), stream=stream)
    lib.late_copy(late_fives(), y[44:].bind(stream))
    host = y.copy_to_host(stream=stream)
    stream.synchronize()
    assert host.tolist() == [0] * 44 + [5] * 256
