"""The reference kernels against float64. `make sanitize` runs this file under compute-sanitizer."""

import numpy as np
import pytest

import icffi

SIZES = [1, 3, 4, 255, 1025, 70_001]


def random(size, dtype="float32", seed=0):
    return np.random.default_rng([size, seed]).uniform(-1, 1, size).astype(dtype)


def placed(host, offset):
    """A device copy that starts `offset` items into its allocation, with NaN before and after."""
    whole = icffi.to_device(np.concatenate([[np.nan] * offset, host, [np.nan]]).astype(host.dtype))
    return whole[offset:-1], whole


def assert_close(result, exact, plain):
    """Within twice the error of the same sums done plainly."""
    tolerance = 2 * np.abs(plain - exact).max() + np.finfo(result.dtype).eps
    assert np.abs(result - exact).max() <= tolerance


def chain(x, dtype):
    for _ in range(20):
        x = x.astype(dtype) * dtype(0.75) + dtype(0.5)
    return x


MAPS = {
    "vector_add_f32": (lambda k, x, y, out: k(x, y, out), lambda x, y, t: x + y),
    "scale_f32": (lambda k, x, y, out: k(x, out, 2.5), lambda x, y, t: 2.5 * x),
    "fma_chain_f32": (lambda k, x, y, out: k(x, out, 0.75, 0.5, 20), lambda x, y, t: chain(x, t)),
    "saxpy_f32": (lambda k, x, y, out: k(x, out.copy_from(y), 2.5), lambda x, y, t: 2.5 * x + y),
    "daxpy_f64": (lambda k, x, y, out: k(x, out.copy_from(y), 2.5), lambda x, y, t: 2.5 * x + y),
}


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("offset", [0, 1])
def test_a_map_is_right_and_stays_in_bounds(builtin, name, offset):
    call, formula = MAPS[name]
    dtype, wide = (np.float64, np.longdouble) if name.endswith("64") else (np.float32, np.float64)
    for size in SIZES:
        x, y = random(size, dtype), random(size, dtype, 1)
        out, whole = placed(np.full(size, np.nan, dtype), offset)
        call(builtin[name], placed(x, offset)[0], icffi.to_device(y), out)
        assert_close(out.numpy(), formula(x.astype(wide), y.astype(wide), wide), formula(x, y, dtype))
        assert np.isnan(whole.numpy()).sum() == offset + 1


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("size", [*SIZES, 1_000_003])
def test_reductions(builtin, size, offset):
    x, out = random(size), np.full(1, np.nan, "float32")
    on_device = placed(x, offset)[0]
    builtin.reduce_max_f32(on_device, out)
    assert out[0] == x.max()
    builtin.reduce_sum_f32(on_device, out)
    first, exact = out[0], np.cumsum(x, dtype="float64")
    assert abs(first - exact[-1]) <= 2 * np.abs(np.cumsum(x) - exact).max() + 1e-6
    builtin.reduce_sum_f32(on_device, out)
    assert out[0] == first


def test_the_maximum_of_special_values(builtin):
    out = np.zeros(1, "float32")
    builtin.reduce_max_f32(np.full(9000, -np.inf, "float32"), out)
    assert out[0] == -np.inf
    x = random(70_001)
    x[12_345] = np.nan
    builtin.reduce_max_f32(x, out)
    assert np.isnan(out[0])


def test_empty_arrays(builtin):
    nothing, out = icffi.empty(0), np.ones(1, "float32")
    builtin.vector_add_f32(nothing, np.empty(0, "float32"), nothing)
    builtin.reduce_sum_f32(nothing, out)
    assert out[0] == 0
    with pytest.raises(icffi.ArgumentValueError, match="no maximum"):
        builtin.reduce_max_f32(nothing, out)


def test_lengths_must_agree(builtin):
    x, y = random(4), random(5)
    for call in (
        lambda: builtin.vector_add_f32(x, x, y),
        lambda: builtin.vector_add_f32(x, y, x),
        lambda: builtin.saxpy_f32(x, y, 1),
        lambda: builtin.scale_f32(x, y, 1),
        lambda: builtin.reduce_sum_f32(x, y),
    ):
        with pytest.raises(icffi.ArgumentValueError, match="has 5"):
            call()
    assert np.array_equal(y, random(5))
