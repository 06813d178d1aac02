"""Every row of types.def, through kernels that are generated from it."""

import math
import re
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from abi.support import PRELUDE, ROW_INCLUDES, ROWS

import icffi
from icffi.abi.dtypes import ELEMENTS

COMMON = """
template <class T>
__global__ void trip(char before, T value, const T* array, T* copy, uint64_t n) {
  if (before == 'x') copy[threadIdx.x] = threadIdx.x < n ? array[threadIdx.x] : value;
}
template <class T>
cudaError_t start(LaunchParams p, char before, T value, In<T> array, Out<T> copy, Result<T> back) {
  ICFFI_REQUIRE(copy.len == array.len + 1);
  back = value;
  return launch(blocks(p, 1, copy.len), trip<T>, before, value, array.ptr, copy.ptr, array.len);
}
"""
TRIP = """
ICFFI_KERNEL(trip_{name})(LaunchParams p, char before, {cxx} value, In<{cxx}> array, Out<{cxx}> copy,
                          Result<{cxx}> back) {{
  return start(p, before, value, array, copy, back);
}}
"""
# CUDA's own conversions say whether a row pairs the right C++ and NumPy types.
CONVERT = """
ICFFI_KERNEL(decode_{name})(LaunchParams, {cxx} value, Result<float> number) {{
  number = float(value);
  return cudaSuccess;
}}
ICFFI_KERNEL(encode_{name})(LaunchParams, double number, {cxx} value, Result<bool> is_same) {{
  {cxx} own(number);
  is_same = !memcmp(&own, &value, sizeof own);
  return cudaSuccess;
}}
"""
LANES = """
ICFFI_KERNEL(nibbles)(LaunchParams, __nv_fp4x2_e2m1 pair, Result<float2> lanes) {
  lanes = pair.operator float2();
  return cudaSuccess;
}
"""
NUMBERS = [row for row in ROWS if not row.is_vector and not row.is_packed]
INTEGERS = [row for row in NUMBERS if row.dtype.kind in "iu"]
SMALL_FLOATS = [row for row in NUMBERS if "float" in row.name and row.size < 4]


def name_of(row):
    return re.sub(r"\W+", "_", row.cxx).strip("_")


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=name_of)


@cache
def library(target):
    kernels = [TRIP.format(name=name_of(row), cxx=row.cxx) for row in ROWS]
    kernels += [CONVERT.format(name=name_of(row), cxx=row.cxx) for row in SMALL_FLOATS]
    kernels += [LANES] if ELEMENTS["__nv_fp4x2_e2m1"] in ROWS else []
    return icffi.load_source(ROW_INCLUDES + PRELUDE + COMMON + "".join(kernels), target=target)


def random_bits(row, count):
    """`count` elements as rows of lanes. The first has every bit set, which in a float is a NaN."""
    data = np.random.default_rng(row.size).integers(0, 256, (count, row.size), np.uint8)
    data[0] = 255
    bits = 1 if row.numpy_name == "bool" else 8 if row.is_packed else min(row.code >> 8 & 255, 8)
    return (data & (1 << bits) - 1).view(row.dtype)


def echo(row, value):
    empty = np.empty(0, row.dtype)
    return library("cpu")[f"trip_{name_of(row)}"](ord("x"), value, empty, np.empty(row.lanes, row.dtype))


@each(ROWS)
def test_a_round_trip_keeps_every_bit(target, row):
    kernel = library(target)[f"trip_{name_of(row)}"]
    array = random_bits(row, 37)
    for lanes, place in zip(array[:3], (np.asarray, icffi.to_device, icffi.to_device), strict=True):
        value = tuple(lanes) if row.is_vector else lanes[0]
        copy = place(np.zeros((38, row.lanes), row.dtype))
        kernel(ord("x"), value, place(array), copy)
        arrived = copy if isinstance(copy, np.ndarray) else copy.numpy()
        assert arrived.tobytes() == array.tobytes() + lanes.tobytes()


@each(ROWS)
def test_a_result_can_be_passed_back_unchanged(row):
    lanes = random_bits(row, 2)[1]
    back = echo(row, lanes if row.is_vector else lanes[0])
    copy = np.zeros_like(lanes)
    library("cpu")[f"trip_{name_of(row)}"](ord("x"), back, lanes[:0], copy)
    assert copy.tobytes() == lanes.tobytes()


def test_the_compiler_agrees_with_the_table(target):
    described = [
        library(target).description.signature(f"trip_{name_of(row)}").parameters[1].type for row in ROWS
    ]
    assert [(each.name, each.size, each.align) for each in described] == [
        (row.cxx, row.size, row.align) for row in ROWS
    ]


@each(ROWS)
def test_an_array_of_another_dtype_of_the_same_size_is_refused(row):
    other = np.dtype(f"{'u' if row.dtype.kind == 'i' else 'i'}{min(row.dtype.itemsize, 8)}")
    kernel, right = library("cpu")[f"trip_{name_of(row)}"], random_bits(row, 2)
    with pytest.raises(icffi.ArgumentTypeError, match=f"parameter array takes an array of .*, got {other}"):
        kernel(ord("x"), right[0] if row.is_vector else right[0, 0], right[:1].view(other), right)


@each(INTEGERS)
def test_an_integer_is_range_checked(row):
    lowest, highest = int(np.iinfo(row.dtype).min), int(np.iinfo(row.dtype).max)
    assert [echo(row, lowest), echo(row, highest), echo(row, np.int8(5))] == [lowest, highest, 5]
    # Python holds an int in 30-bit digits, and the dispatcher reads one of a single digit itself.
    edges = [each for each in (0, -1, 2**30 - 1, 2**30, 1 - 2**30, -(2**30)) if lowest <= each <= highest]
    assert [echo(row, each) for each in edges] == edges
    for wrong in (lowest - 1, highest + 1, 1 << 64, -(10**5000)):
        with pytest.raises(
            icffi.ArgumentValueError, match=f"parameter value takes {lowest} to {highest}, got"
        ):
            echo(row, wrong)
    for wrong in (1.0, np.float32(1), "1", None, np.timedelta64(1, "s"), np.ones(1, row.dtype)):
        with pytest.raises(icffi.ArgumentTypeError, match="parameter value takes an integer"):
            echo(row, wrong)


def every_value(row):
    """Each bit pattern of a small float; of the 16-bit ones, a sample."""
    bits = row.code >> 8 & 255
    return np.arange(0, 1 << bits, 1 if bits <= 8 else 251).astype(f"u{row.size}").view(row.dtype)


@each(SMALL_FLOATS)
def test_numpy_and_cuda_read_the_same_bits_as_the_same_number(row):
    values = every_value(row)
    decoded = [library("cpu")[f"decode_{name_of(row)}"](value) for value in values]
    np.testing.assert_array_equal(decoded, [float(value) for value in values])


@each([row for row in SMALL_FLOATS if "e8m0" not in row.name])  # CUDA rounds that one upwards.
def test_a_python_float_rounds_as_cuda_rounds_it(row):
    encode = library("cpu")[f"encode_{name_of(row)}"]
    values = every_value(row)
    following = (values.view(f"u{row.size}") + 1).view(row.dtype)
    pairs = [(float(low), float(high)) for low, high in zip(values[:-1], following, strict=False)]
    ties = [(low + high) / 2 for low, high in pairs if math.isfinite(low + high) and abs(low) < abs(high)]
    # Going through float32 would turn a number next to a tie into the tie.
    numbers = [number for tie in ties for number in (tie * (1 - 1e-12), tie, tie * (1 + 1e-12))]
    numbers += [low for low, _ in pairs if math.isfinite(low)]
    assert len(numbers) > 30
    assert [number for number in numbers if not encode(number, number)] == []


@each([row for row in NUMBERS if "float" in row.numpy_name and row.size < 8])
def test_a_float_that_does_not_fit_is_refused(row):
    largest = float(ml_dtypes.finfo(row.dtype).max)
    assert float(echo(row, largest)) == largest
    for wrong in (2 * largest, -2 * largest, 1e300, 10**400):
        with pytest.raises(icffi.ArgumentValueError, match="parameter value takes"):
            echo(row, wrong)
    for special in (math.inf, math.nan):
        if repr(float(np.array(special).astype(row.dtype))) == repr(special):
            assert repr(float(echo(row, special))) == repr(special)
        else:
            with pytest.raises(icffi.ArgumentValueError, match=f"that {row.name} can hold"):
                echo(row, special)
    for wrong in (1j, np.complex64(1), "1", None, (1.0,)):
        with pytest.raises(icffi.ArgumentTypeError, match="parameter value takes a real number"):
            echo(row, wrong)


def test_complex_numbers():
    single = ELEMENTS["cuda::std::complex<float>"]
    assert [echo(single, value) for value in (1 - 2j, 3, np.complex128(4j))] == [1 - 2j, 3, 4j]
    assert echo(ELEMENTS["double2"], 1 - 2j) == (1, -2)  # cuDoubleComplex
    with pytest.raises(icffi.ArgumentValueError, match="that float32 can hold"):
        echo(single, 1e300j)


@each([row for row in ROWS if row.is_packed and not row.is_vector])
def test_the_first_of_two_fp4_numbers_is_in_the_low_nibble(row):
    nibbles = library("cpu").nibbles
    assert nibbles((0.5, -6)) == nibbles(np.uint8(0xF1)) == (0.5, -6)
    with pytest.raises(icffi.ArgumentTypeError, match="a pair of numbers"):
        nibbles(0xF1)


@each([row for row in ROWS if row.name in ("float8_e8m0fnu", "float4_e2m1fn_x2")])
def test_torch_block_scaling_dtypes_pass(target, torch, row):
    sent = torch.arange(0, 250, 5, dtype=torch.uint8, device=target)
    copy = torch.zeros(51, dtype=torch.uint8, device=target)
    dtype = getattr(torch, row.name)
    value = np.uint8(9).view(row.dtype)
    library(target)[f"trip_{name_of(row)}"](ord("x"), value, sent.view(dtype), copy.view(dtype))
    assert copy.tolist() == [*sent.tolist(), 9]
