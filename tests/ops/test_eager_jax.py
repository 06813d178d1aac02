"""Ops on JAX arrays outside jax.jit, which run as cached programs."""

import gc
import weakref

import numpy as np
import pytest
from ops.support import assert_same, random

from icffi import ArgumentTypeError, ArgumentValueError, ops
from icffi.ops.frameworks import Jax

jax = pytest.importorskip("jax")
eager_jax = pytest.importorskip("icffi.ops.eager_jax")


@pytest.fixture
def put(target):
    if (jax.default_backend() == "cpu") != (target == "cpu"):
        pytest.skip("only arrays on JAX's default backend have programs")
    return jax.numpy.asarray


@pytest.fixture
def traced(monkeypatch):
    """The kernels that an op's own code has launched."""
    kernels, launch = [], Jax.launch

    def counted(self, kernel, arguments):
        kernels.append(kernel)
        launch(self, kernel, arguments)

    monkeypatch.setattr(Jax, "launch", counted)
    return kernels


@pytest.fixture
def numbers_are_arrays(monkeypatch, put):
    ops.relu(put(np.ones(1, "float32")))
    monkeypatch.setattr(eager_jax, "MOST_NUMBERS", 0)
    monkeypatch.setattr(eager_jax, "_numbers", {name: set() for name in eager_jax._numbers})


def test_a_known_call_does_not_run_the_op_again(put, traced):
    for seed in range(3):
        traced.clear()
        x, w = random((3, 5), seed=seed), random(5, seed=9)
        results = ops.rms_norm(put(x), put(w), eps=0.5, residual=put(x))
        assert type(results) is tuple
        assert bool(traced) == (seed == 0)
        for actual, wanted in zip(results, ops.rms_norm(x, w, eps=0.5, residual=x), strict=True):
            assert_same(np.asarray(actual), wanted)


def test_calls_are_told_apart(put):
    x = random((3, 5))
    for axis, keepdims in (0, False), (1, False), (1, True), (None, True):
        actual = ops.max(put(x), axis, keepdims=keepdims)
        assert_same(np.asarray(actual), x.max(axis, keepdims=keepdims))
    assert [np.signbit(ops.mul(put(abs(x)), zero)).all() for zero in (0.0, -0.0)] == [False, True]
    assert_same(np.asarray(ops.sub(1, put(x))), 1 - x)
    assert_same(np.asarray(ops.sub(put(x), 1)), x - 1)
    assert_same(np.asarray(ops.sub(b=put(x), a=put(x * 2))), x)


def test_refusals_are_the_ops_own(put):
    x = put(random((3, 5)))
    assert ops.add(x, x).shape == (3, 5)
    with pytest.raises(ArgumentTypeError, match=r"^ops.add: b must be float32 too, got int32"):
        ops.add(x, x.astype("int32"))
    with pytest.raises(ArgumentValueError, match=r"^ops.sum: .*axis"):
        ops.sum(x, 2)
    with pytest.raises(ArgumentTypeError, match=r"an axis is one integer, got Array\(0"):
        ops.sum(x, put(0))


def test_an_array_that_jax_would_narrow_is_refused(put):
    with jax.enable_x64():
        x = put(np.full(3, 0.1))
        assert ops.add(x, x).tolist() == [0.2] * 3
    with pytest.raises(ArgumentTypeError, match="float64"):
        ops.add(x, x)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
def test_a_number_that_keeps_changing_stops_compiling(put, traced, numbers_are_arrays, dtype):
    x = (random((3, 5)) * 9).astype(jax.numpy.dtype(dtype))
    for step in range(3):
        traced.clear()
        number = step - 1 if dtype == "int8" else step + 0.1
        assert_same(np.asarray(ops.mul(put(x), number)), ops.mul(x, number))
        assert_same(np.asarray(ops.sub(number, put(x))), ops.sub(number, x))
    assert not traced


@pytest.mark.parametrize(("dtype", "number"), [("int8", 128), ("int8", 0.5), ("float32", 1e39)])
def test_a_changing_number_must_still_fit(put, numbers_are_arrays, dtype, number):
    with pytest.raises((ArgumentTypeError, ArgumentValueError), match="scalar"):
        ops.add(put(np.ones(3, dtype)), number)


def test_no_array_is_kept(put):
    x = put(random((7, 3)))
    references = weakref.ref(x), weakref.ref(ops.softmax(x))
    del x
    gc.collect()
    assert [each() for each in references] == [None, None]
