"""Scalars, vectors, enums, HostIn and Result."""

import array
import enum

import ml_dtypes
import numpy as np
import pytest

import icffi

NUMBERS = {"f": 2.0, "h": 1.5, "i": -(2**31), "u": 2**32 - 1, "b": True}


def seen_by(kernel, count, *args, **keywords):
    seen = np.full(count, np.nan)
    kernel(*args, **keywords, seen=seen)
    return seen.tolist()


def test_numbers_are_converted_by_the_declared_type(lib):
    assert seen_by(lib.numbers, 5, **NUMBERS) == list(NUMBERS.values())
    others = np.int64(3), ml_dtypes.bfloat16(0.25), np.uint8(200), np.int64(7), np.False_
    assert seen_by(lib.numbers, 5, *others) == [3, 0.25, 200, 7, 0]
    assert seen_by(lib.numbers, 5, 0.1, 0.1, True, 0, 1)[:3] == [np.float32(0.1), np.float16(0.1), 1]


@pytest.mark.parametrize(
    ("name", "value"), [("i", 2**31), ("u", -1), ("u", np.int64(-1)), ("f", 1e300), ("h", 65520), ("b", 2)]
)
def test_a_number_that_does_not_fit_is_refused_before_the_launch(cpu_lib, name, value):
    seen = np.zeros(5)
    with pytest.raises(icffi.ArgumentValueError, match=f"numbers: parameter {name} takes .*, got"):
        cpu_lib.numbers(**{**NUMBERS, name: value}, seen=seen)
    assert not seen.any()


def test_a_tensor_is_no_scalar(cpu_lib, torch):
    for name in NUMBERS:
        with pytest.raises(icffi.ArgumentTypeError, match=f"parameter {name} takes .* of type Tensor"):
            seen_by(cpu_lib.numbers, 5, **{**NUMBERS, name: torch.tensor(1)})


@pytest.mark.parametrize("quad", [(1, -2, 3, 4), [1, -2, 3, 4], np.array([1, -2, 3, 4], np.int32)], ids=type)
def test_a_vector_after_a_char_arrives_whole(lib, quad):
    assert seen_by(lib.char_then_int4, 5, 65, quad) == [65, 1, -2, 3, 4]


@pytest.mark.parametrize(
    ("quad", "error", "words"),
    [
        ((1, 2, 3), ValueError, "quad takes 4 items, got 3"),
        ((1, 2, 2**31, 4), ValueError, r"quad\[2\] takes -2147483648 to 2147483647"),
        ((1, 2.5, 3, 4), TypeError, r"quad\[1\] takes an integer"),
        (np.arange(4), TypeError, "quad takes a list or an array of int32, got one of int64"),
        (1, TypeError, "quad takes a list"),
        (range(10**30), ValueError, "quad takes at most"),
    ],
)
def test_a_wrong_vector_is_refused(cpu_lib, quad, error, words):
    with pytest.raises(error, match=words) as refusal:
        seen_by(cpu_lib.char_then_int4, 5, 65, quad)
    assert isinstance(refusal.value, icffi.Error)


def test_an_enum_goes_by_member_name_or_number(lib):
    mode, listed = lib.types.Mode, lib.types.Listed
    assert {each.name: each.value for each in mode} == {"fast": 0, "exact": 7, "None_": 200}
    mirror = enum.Enum("Mode", {"exact": 7})
    for value in (mode.exact, "exact", 7, np.uint8(7), mirror.exact):
        assert seen_by(lib.enums, 3, value, listed.low, -5) == [7, -70000, -5]
    assert seen_by(lib.enums, 3, "None", "high", 32767) == [200, 70001, 32767]


def test_a_value_outside_an_enum_is_refused(cpu_lib):
    stale = enum.IntEnum("Mode", {"fast": 7})
    for wrong in (1, 263, "slow", stale.fast, cpu_lib.types.Listed.low):
        with pytest.raises(icffi.ArgumentValueError, match=r"mode takes a Mode: fast \(0\), exact \(7\)"):
            seen_by(cpu_lib.enums, 3, wrong, "low", 0)
    with pytest.raises(icffi.ArgumentTypeError, match="mode takes an integer"):
        seen_by(cpu_lib.enums, 3, 7.0, "low", 0)
    with pytest.raises(icffi.ArgumentValueError, match="handle takes -32768 to 32767"):
        seen_by(cpu_lib.enums, 3, 7, "low", 32768)


def test_a_parameter_may_have_the_name_of_its_type(lib):
    assert seen_by(lib.named_like_types, 2, level="high", half=0.5) == [1, 0.5]


def test_host_in_takes_any_sequence_or_host_array(lib, torch):
    spread = np.array([1, 0, 2, 0, 3], np.int32)[::2]
    tensor = torch.tensor([1, 2, 3], dtype=torch.int32)
    for values in ([1, 2, 3], (1, 2, 3), range(1, 4), spread, tensor, array.array("i", [1, 2, 3])):
        assert lib.host_sum(values) == 14
    assert lib.host_sum([]) == lib.host_sum(spread[:0]) == 0
    assert lib.host_sum(np.ones(100_000, np.int32)) == 5_000_050_000


def test_host_in_refuses_what_it_would_have_to_convert_or_fetch(lib):
    ones = np.ones(3, np.int32)
    with pytest.raises(icffi.ArgumentTypeError, match="an array of int32, got one of int64"):
        lib.host_sum(ones.astype(np.int64))
    with pytest.raises(icffi.ArgumentValueError, match=r"values\[1\] takes"):
        lib.host_sum([1, 2**31])
    with pytest.raises(icffi.ArgumentTypeError, match=r"values is read on the host, but .* on a device"):
        lib.host_sum(icffi.to_device(ones))
    with pytest.raises(icffi.ArgumentTypeError, match="mask"):
        lib.host_sum(np.ma.array(ones, mask=[0, 1, 0]))
    with pytest.raises(icffi.ArgumentTypeError, match="takes a list"):
        lib.host_sum("123")


def test_results_are_returned_in_order_and_take_no_argument(lib):
    point = lib.types.Point
    expected = lib.types.Mode.exact, point(3, 4), (2, -1), False
    assert lib.results([{"x": 1}, point(3, 4)]) == expected
    assert lib.results(np.array([(1, 2), (3, 4)], point.dtype)) == expected
    assert lib.results([{"x": 1}])[0] is lib.types.Mode.exact
    with pytest.raises(icffi.ArgumentTypeError, match="has no parameter 'last'"):
        lib.results([{"x": 1}], last=None)
    with pytest.raises(icffi.ArgumentValueError, match="no points"):
        lib.results([])
