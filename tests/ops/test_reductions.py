import numpy as np
import pytest
from ops.support import FLOATS, INTEGERS, LAYOUTS, assert_close, assert_same, random

from icffi import ops

# Rows for part of a warp, a block and several blocks; columns that are whole, odd, narrow, short and batched.
CASES = [
    ((), None),
    ((1,), 0),
    ((70001,), None),
    ((300, 3), 1),
    ((9, 1031), -1),
    ((2, 40003), 1),
    ((200, 512), 0),
    ((700, 131), 0),
    ((9001, 3), 0),
    ((3, 1001), 0),
    ((5, 301, 7), 1),
    ((40, 2, 24), 1),
]


def check(device, x, axis, **layouts):
    for op, function in (ops.max, np.max), (ops.min, np.min):
        wanted = np.asarray(function(x, axis))
        assert_same(device.run(op, x, axis, like=wanted, **layouts), wanted)
    if x.dtype.kind in "iu":
        wanted = np.asarray(x.sum(axis, dtype=np.int64))
        assert_same(device.run(ops.sum, x, axis, like=wanted, **layouts), wanted)
    else:
        actual = device.run(ops.sum, x, axis, like=wanted, **layouts)
        magnitude = np.abs(x.astype(np.float64)).sum(axis)
        assert_close(actual, lambda x: x.sum(axis), x, scale=magnitude, floor=2)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_each_path(device, dtype):
    for shape, axis in CASES:
        check(device, random(shape, dtype, mean=0.5), axis)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(device, layout):
    for axis in (None, 0, 1, 2):
        check(device, random((6, 70, 45), "int16"), axis, layout=layout)


@pytest.mark.parametrize(("shape", "axis"), [((20011,), None), ((4, 301), 1), ((301, 4), 0)])
def test_nan_and_infinity_propagate(device, shape, axis):
    for special in (np.nan, np.inf, -np.inf):
        for at in (0, 617, -1):
            x = random(shape)
            x.flat[at] = special
            check(device, x, axis)
    check(device, np.full(shape, -np.inf, np.float32), axis)
    check(device, -np.abs(random(shape)), axis)


def test_empty_arrays(device):
    for shape, axis in [((0,), None), ((3, 0), 1), ((0, 3), 0), ((0, 3), 1), ((2, 3, 0), 1), ((2, 0, 3), 1)]:
        x = np.zeros(shape, np.float32)
        wanted = np.asarray(x.sum(axis))
        assert_same(device.run(ops.sum, x, axis, like=wanted), wanted)
        if axis is not None and shape[axis]:
            assert ops.max(device.put(x), axis).shape == wanted.shape
        else:
            with pytest.raises(ValueError, match="empty axis has no maximum"):
                ops.max(device.put(x), axis)


def test_keepdims(device):
    x = random((3, 4, 5), "int32")
    for axis in (None, 0, -2):
        assert_same(ops.max(device.put(x), axis, keepdims=True).numpy(), x.max(axis, keepdims=True))


def test_every_run_gives_the_same_bits(device):
    x = device.put(random((600, 257), scale=1e3))
    for axis in (None, 0, 1):
        assert len({ops.sum(x, axis).numpy().tobytes() for _ in range(4)}) == 1
