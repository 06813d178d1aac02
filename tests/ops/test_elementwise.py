import operator

import numpy as np
import pytest
from ops.support import ACTIVATIONS, FLOATS, INTEGERS, LAYOUTS, assert_close, assert_same, random, wide

from icffi import ops
from icffi.abi.dtypes import numpy_dtype

OPERATORS = {ops.add: operator.add, ops.sub: operator.sub, ops.mul: operator.mul, ops.div: operator.truediv}
SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 1e-6, 60000, -60000, 100, -100, 20, -20]


def expected(function, a, b):
    """One correctly rounded operation, so the result is exact."""
    dtype = (a if isinstance(a, np.ndarray) else b).dtype
    with np.errstate(all="ignore"):
        arguments = [wide(x) if isinstance(x, np.ndarray) and dtype.kind not in "iu" else x for x in (a, b)]
        return np.asarray(function(*arguments)).astype(dtype)


def check(device, op, a, b, **layouts):
    wanted = expected(OPERATORS[op], a, b)
    assert_same(device.run(op, a, b, like=wanted, **layouts), wanted)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "uint16", "uint32", "uint64"])
def test_arithmetic_is_exact(device, dtype):
    for op in OPERATORS if dtype in FLOATS else (ops.add, ops.sub, ops.mul):
        for n in (0, 1, 4096, 5003):
            a, b = random(n, dtype, 1), random(n, dtype, 2)
            if dtype in FLOATS and n > 200:
                a[:169], b[:169] = np.repeat(SPECIALS, 13), np.tile(SPECIALS, 13)
            check(device, op, a, b)
        number = 0.1 if dtype in FLOATS else 3
        check(device, op, a, number)
        check(device, op, number, a[:4096])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8"])
def test_broadcasting(device, dtype):
    pairs = [
        ((9, 64), (64,)),
        ((7, 37), (37,)),
        ((7, 37), (7, 1)),
        ((5, 1, 3), (4, 1)),
        ((33,), ()),
        ((), ()),
    ]
    pairs += [((2, 3, 7, 7), (3, 1, 1)), ((2, 1, 2, 1, 2, 1, 2, 1), (3, 1, 3, 1, 3, 1, 3)), ((0, 4), (1, 4))]
    for one, other in pairs:
        a, b = random(one, dtype, 1), random(other, dtype, 2)
        check(device, ops.sub, a, b)
        check(device, ops.sub, b, a)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(device, layout):
    for dtype in (*FLOATS, "uint8"):
        a, b = random((3, 5, 43), dtype, 1), random((5, 43), dtype, 2)
        check(device, ops.sub, a, b, layout=layout)
        check(device, ops.sub, a, b, layout=layout, out_layout="dense")
        check(device, ops.sub, a, b, out_layout=layout)
        assert_same(device.run(ops.relu, a, like=a, layout=layout), np.maximum(a, 0) + 0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(device, name, dtype):
    if numpy_dtype(dtype).itemsize == 2:
        x = np.arange(65536, dtype=np.uint16).view(numpy_dtype(dtype))
    else:
        x = np.concatenate([np.array(SPECIALS, dtype), random(5003, dtype, scale=3)])
    op, options = (ops.gelu, {"approximate": "tanh"}) if name == "gelu_tanh" else (getattr(ops, name), {})
    actual = device.run(op, x, like=x, **options)
    with np.errstate(all="ignore"):  # gelu's formula cancels in its tail, so there the error goes by x.
        scale = x.astype(np.float64) if "gelu" in name else None
        if name == "silu":  # Near 1e-36 a quick division gives zero.
            scale = np.maximum(np.abs(ACTIVATIONS[name](x.astype(np.float64))), 1e-29)
    assert_close(actual, ACTIVATIONS[name], x, scale=scale)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_relu_of_integers(device, dtype):
    for x in (random(1024, dtype), random(1001, dtype)):
        assert_same(device.run(ops.relu, x, like=x), np.maximum(x, 0))
