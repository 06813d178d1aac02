"""Declared shapes, as a call checks them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from signatures import shape_model

import icffi


def ones(*shape):
    return np.ones(shape, "float32")


def test_a_mismatch_names_both_parameters_the_axes_and_the_sizes(lib, kind):
    with pytest.raises(icffi.ArgumentValueError) as refusal:
        lib.rms_norm(kind.put(ones(2, 4096)), kind.put(ones(5)))
    assert "d is 4096 in x but 5 in weight (axis 1 of x and axis 0 of weight)" in str(refusal.value)


REFUSALS = {
    "number": (lambda lib: lib.fill_points(ones(3), ones(2, 4)), "axis 1 of points is 4 but must be 3\n"),
    "rank": (
        lambda lib: lib.fill_points(ones(1, 3), ones(2, 3)),
        r'point takes 1 axis \("3"\), got shape \(1, 3\)',
    ),
    "too few": (lambda lib: lib.last_axis(ones()), "takes 1 to 16 axes"),
    "too many": (lambda lib: lib.copy(ones(*[1] * 17)), "takes 0 to 16 axes"),
    "remainder": (
        lambda lib: lib.split(ones(3)),
        "n/2 in the shape of even divides 3 by 2, .* n is 3 by axis 0 of x",
    ),
    "broadcast": (lambda lib: lib.broadcast_add(ones(2, 3), ones(1, 2)), "n is 3 in a but 2 in b"),
    "list": (
        lambda lib: lib.nested([ones(2), ones(3)], {"scale": ones(2), "shift": 0}),
        r"n is 2 in parts\[0\] but 3 in parts\[1\]",
    ),
    "optional": (
        lambda lib: lib.nested([], {"scale": ones(2), "shift": 0}, ones(1)),
        "2 in affine.scale but 1 in bias",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_says_why(lib, case):
    call, words = REFUSALS[case]
    with pytest.raises(icffi.ArgumentValueError, match=words):
        call(lib)


def test_shapes_inside_lists_structs_and_optionals(lib, kind):
    x = kind.put([1, 2])
    assert kind.read(lib.nested([x] * 20, {"scale": x, "shift": 1})) == [21, 81]
    assert kind.read(lib.nested([x], {"scale": x, "shift": 0}, x)) == [2, 6]


def test_the_wrapper_sees_any_rank_and_stride(lib, torch, target):
    x = torch.ones(2, 3, 8, device=target)[..., ::2]
    assert lib.last_axis(x) == (3, 4, 2 if target == "cuda" else 1, 24)
    assert lib.dense_axis(icffi.empty((2, 3, 8)), -2) == (3, 8)
    assert lib.matmul(x[0].t(), x[1].contiguous()).tolist() == [[3] * 4] * 4


def source_of(kernels):
    lines = ["#include <icffi.h>", "using namespace icffi;"]
    for index, kernel in enumerate(kernels):
        arrays = [
            f'InArray<char, "{shape_model.spell(each)}"> x{at}' for at, each in enumerate(kernel.arrays)
        ]
        arrays += [
            f'NewArray<char, "{shape_model.spell(each)}"> out{at}' for at, each in enumerate(kernel.results)
        ]
        integers = [f"int64_t {name}" for name in shape_model.INTEGERS]
        lines.append(
            f"ICFFI_KERNEL(k{index})(LaunchParams, {', '.join(arrays + integers)}) {{ return cudaSuccess; }}"
        )
    return "\n".join(lines)


@pytest.mark.fuzz
def test_the_matcher_agrees_with_a_plain_model(on_cpu):
    from icffi.interop import xla

    kernels, outcomes = [], set()
    settings(max_examples=120)(given(shape_model.kernels())(lambda kernel: kernels.append(kernel)))()
    lib, memory = icffi.load_source(source_of(kernels)), icffi.empty(1, "int8")

    @settings(max_examples=20 * settings().max_examples)
    @given(st.integers(0, len(kernels) - 1), st.data())
    def check(index, data):
        shapes, integers = data.draw(shape_model.calls(kernels[index]))
        try:
            expected = shape_model.match(kernels[index], shapes, integers)
        except shape_model.RefusedError:
            expected = None
        if any(np.prod([size or 1 for size in shape], dtype=float) > 2**62 for shape in expected or ()):
            return
        # Stand-ins have no memory, so results of any size can be checked.
        arrays = [xla.stand_in(shape, memory.dtype, "cpu") for shape in shapes]
        try:
            made = [each.shape for each in xla.CheckedCall(lib[f"k{index}"], arrays, integers).new_arrays]
        except icffi.ArgumentValueError:
            made = None
        assert made == expected
        outcomes.add(made is None)

    check()
    assert outcomes == {True, False}
