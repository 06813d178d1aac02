import numpy as np
import pytest
from ops.support import FLOATS, LAYOUTS, assert_close, assert_same, random, wide

from icffi import ops

# For part of a warp, a warp, a block, a cluster (or else one large block), and two passes.
SHAPES = [(70, 1), (37, 5), (9, 64), (9, 1031), (3, 4096), (3, 9001), (3, 40003), (2, 400009)]
LONG = [(4, 300), (4, 30011), (4, 200003)]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def rms_norm(x, weight=None, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * (1 if weight is None else weight)


def layer_norm(x, weight=None, bias=None):
    return rms_norm(x - x.mean(-1, keepdims=True), weight, 1e-5) + (0 if bias is None else bias)


def check_layer_norm(actual, x, weight=None, bias=None):
    """Its terms may cancel, so the error goes by their sizes."""
    terms = (np.abs(layer_norm(x.astype(np.float64))) + 1) * (1 if weight is None else np.abs(wide(weight)))
    assert_close(
        actual, layer_norm, x, weight, bias, scale=terms + (0 if bias is None else np.abs(wide(bias)))
    )


def check(device, shape, dtype, **layouts):
    x, residual = random(shape, dtype, 1, scale=3), random(shape, dtype, 2)
    weight, bias = random(shape[-1], dtype, 3), random(shape[-1], dtype, 4)
    assert_close(device.run(ops.softmax, x, like=x, **layouts), softmax, x)
    assert_close(device.run(ops.rms_norm, x, weight, like=x, **layouts), rms_norm, x, weight)
    check_layer_norm(device.run(ops.layer_norm, x, weight, bias, like=x, **layouts), x, weight, bias)
    out, total = device.run(ops.rms_norm, x, weight, residual=residual, like=(x, x), **layouts)
    assert_same(total, (wide(x) + wide(residual)).astype(x.dtype))
    assert_close(out, rms_norm, total, weight)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_path(device, shape, dtype):
    check(device, shape, dtype)


@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
def test_views(device, layout):
    for shape in (2, 3, 77), (2, 20001):
        check(device, shape, "bfloat16", layout=layout, out_layout="dense")
        check(device, shape, "float32", out_layout=layout)


def test_optional_arguments(device):
    x, residual, bias = random((5, 99), seed=1), random((5, 99), seed=2), random(99, seed=3)
    check_layer_norm(device.run(ops.layer_norm, x, like=x), x)
    check_layer_norm(device.run(ops.layer_norm, x, bias=bias, like=x), x, None, bias)
    assert_close(device.run(ops.rms_norm, x, eps=0.5, like=x), lambda x: rms_norm(x, eps=0.5), x)
    check_layer_norm(device.run(ops.layer_norm, x, residual=residual, like=(x, x))[0], x + residual)


@pytest.mark.parametrize("shape", LONG, ids=str)
def test_large_logits_and_masked_entries(device, shape):
    for dtype in "float32", "bfloat16":
        x = random(shape, dtype, scale=20, mean=3e4)
        x[0, :-3] = x[1] = x[2, ::2] = -np.inf
        x[3, -1] = np.nan
        assert_close(device.run(ops.softmax, x, like=x), softmax, x)


@pytest.mark.parametrize("shape", LONG, ids=str)
def test_a_large_mean_costs_no_accuracy(device, shape):
    x = random(shape, mean=1e6)
    x[1] = 12345.678
    x[2, 5] = np.nan
    actual = device.run(ops.layer_norm, x, like=x)
    np.testing.assert_allclose(actual, layer_norm(x.astype(np.float64)), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("shape", LONG, ids=str)
def test_in_place(device, shape):
    x, residual = random(shape, seed=1), random(shape, seed=2)
    arrays = device.put(x), device.put(residual)
    assert ops.rms_norm(arrays[0], residual=arrays[1], out=arrays) == arrays
    assert_same(arrays[1].numpy(), x + residual)
    assert_close(arrays[0].numpy(), rms_norm, x + residual)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0,)])
def test_empty_arrays(device, shape):
    x = device.put(np.zeros(shape, np.float32))
    assert ops.softmax(x).shape == ops.layer_norm(x).shape == ops.rms_norm(x, residual=x)[1].shape == shape
