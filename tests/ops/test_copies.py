import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ops.support import LAYOUTS, Device, assert_same, random

from icffi import ops

SIZES = ["uint8", "int16", "int32", "int64"]


@pytest.mark.parametrize("dtype", SIZES)
def test_transpose_around_the_edges_of_tiles(device, dtype):
    for shape in [
        (256, 128),
        (257, 129),
        (255, 16),
        (16, 263),
        (515, 9),
        (3, 100),
        (1, 9),
        (0, 9),
        (2, 70, 33),
    ]:
        x = random(shape, dtype)
        for layout in "dense", "misaligned", "padded rows":
            wanted = x.swapaxes(-1, -2)
            assert_same(device.run(ops.transpose, x, like=wanted, layout=layout), wanted)


def test_any_two_axes(device):
    x = random((9, 2, 17, 24), "bfloat16")
    for one, other in itertools.product(range(4), range(-4, 0)):
        wanted = x.swapaxes(one, other)
        assert_same(device.run(ops.transpose, x, one, other, like=wanted), wanted)


@pytest.mark.parametrize("dtype", ["bool", "float8_e4m3fn", "complex64"])
def test_any_dtype(device, dtype):
    x = random((20, 30), dtype)
    assert_same(ops.transpose(device.put(x)).numpy(), x.T)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_contiguous(device, layout):
    for dtype, out_layout in itertools.product(SIZES, ("dense", layout)):
        x = random((12, 3, 40), dtype)
        assert_same(device.run(ops.contiguous, x, like=x, layout=layout, out_layout=out_layout), x)


@pytest.mark.fuzz
@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=3),
    st.sampled_from(SIZES),
    st.lists(st.sampled_from(list(LAYOUTS)), min_size=2, max_size=2),
    st.data(),
)
def test_any_layout_to_any_other(target, shape, dtype, layouts, data):
    device, x = Device(), random(shape, dtype)
    axes = [data.draw(st.integers(0, len(shape) - 1)) for _ in range(2)]
    wanted = np.swapaxes(x, *axes)
    actual = device.run(ops.transpose, x, *axes, like=wanted, layout=layouts[0], out_layout=layouts[1])
    assert_same(actual, wanted)
    device.check_padding()
