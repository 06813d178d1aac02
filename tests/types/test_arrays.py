"""Buffers, tensors, Optional, List and overload sets."""

import ml_dtypes
import numpy as np
import pytest

import icffi

SMALL_FLOATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
EXACT = [0.0, 0.5, -1.5, 3.0, 224.0]  # in all of those


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_an_untyped_buffer_takes_any_dtype_and_counts_bytes(lib):
    record = np.array([(1, 2.5), (3, 4.5)], "i2,f8")
    for x in (floats(2, 5), record, np.ones(10, ml_dtypes.bfloat16), b"twenty bytes of text"):
        y = np.zeros(len(bytes(memoryview(x)) if isinstance(x, bytes) else x.tobytes()) // 2, np.uint16)
        lib.copy_bytes(x, y)
        assert y.tobytes() == (x if isinstance(x, bytes) else x.tobytes())
    with pytest.raises(icffi.ArgumentValueError, match="x has 16 elements but y has 32"):
        lib.copy_bytes(icffi.zeros(4, "float32"), icffi.zeros(4, "float64"))
    with pytest.raises(icffi.ArgumentTypeError, match="Python objects"):
        lib.copy_bytes(np.array([None]), np.zeros(1))


def test_out_keeps_what_the_kernel_does_not_write(lib):
    y = np.arange(4.0)
    lib.set_first(y)
    assert y.tolist() == [42, 1, 2, 3]


def test_overwrite_is_an_output(lib):
    y = np.full(8, np.nan, np.float32)
    lib.copy_quads(floats(8), y)
    assert y.tolist() == list(range(8))
    y.flags.writeable = False
    with pytest.raises(icffi.ArgumentValueError, match="y is written, but the array is read-only"):
        lib.copy_quads(floats(8), y)


def test_a_float_array_passes_for_vectors_if_it_divides_and_is_aligned(lib):
    x, y = icffi.to_device(floats(12)), icffi.zeros(8)
    lib.copy_quads(x[4:], y)
    assert y.numpy().tolist() == list(range(4, 12))
    with pytest.raises(icffi.ArgumentValueError, match=r"x is misaligned: .* multiple of 16 bytes"):
        lib.copy_quads(x[1:9], y)
    with pytest.raises(icffi.ArgumentValueError, match="x takes a multiple of 4 items, got 7"):
        lib.copy_quads(x[:7], y)
    lib.copy_quads(floats(9)[1:], y)  # Staging aligns a host array.
    assert y.numpy().tolist() == list(range(1, 9))


def test_complex_arrays_pass_for_float2_and_integers_for_enums(lib):
    y = np.zeros(4, np.float32)
    lib.copy_pairs(np.array([1 + 2j, 3 + 4j], np.complex64), y)
    assert y.tolist() == [1, 2, 3, 4]
    lib.copy_modes(np.array([0, 7, 200, 7], np.uint8), y)
    assert y.tolist() == [0, 7, 200, 7]


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, "float32"])
@pytest.mark.parametrize("source", ["ml_dtypes", "icffi", "torch", "jax"])
def test_an_overload_set_takes_each_float_from_each_library(lib, request, source, dtype):
    x = np.array(EXACT).astype(dtype)
    if source == "icffi":
        x = icffi.to_device(x)
    elif source == "torch":
        torch = request.getfixturevalue("torch")
        x = torch.tensor(EXACT, device=lib.target).to(getattr(torch, dtype))
    elif source == "jax":
        jax = pytest.importorskip("jax")
        x = jax.device_put(x, jax.devices(lib.target)[0])
    y = np.full(len(EXACT), np.nan, np.float32)
    lib.widen(x, y)
    assert y.tolist() == EXACT


def test_an_overload_set_converts_nothing(cpu_lib):
    with pytest.raises(
        icffi.ArgumentTypeError, match=r"widen: parameter x .* float32, float16, .*got float64"
    ):
        cpu_lib.widen(np.zeros(3), floats(3))
    with pytest.raises(
        icffi.ArgumentTypeError, match=r"parameter y takes an array of float32.*\n.*widen_f16"
    ):
        cpu_lib.widen(icffi.zeros(3, "float16"), np.zeros(3))


def test_an_overload_set_does_not_guess_a_raw_buffers_dtype(cpu_lib):
    x, y = np.array([1.5], "float16"), floats(1)
    raw_x, raw_y = (icffi.BufferDesc(each.ctypes.data, 1) for each in (x, y))
    with pytest.raises(icffi.ArgumentTypeError, match="no dtype to choose among widen_f32, widen_f16"):
        cpu_lib.widen(raw_x, raw_y)
    cpu_lib.widen(x=x, y=raw_y)
    assert y.tolist() == [1.5]


def test_the_most_exact_overload_wins(lib):
    x, integers = icffi.zeros(4), icffi.zeros(4, "int32")
    assert [lib.pick(x), lib.pick(x=x), lib.pick(floats(4)), lib.pick(integers)] == [2, 2, 2, 0]
    assert [lib.pick(x, x), lib.pick(x, integers), lib.pick(y=integers, x=x)] == [3, 4, 4]
    assert [lib.pick(np.float32(1)), lib.pick(1.0), lib.pick(1), lib.pick([x])] == [5, 6, 7, 8]


VIEWS = {
    "whole": (lambda x: x, {"contiguous", "rows", "strided"}),
    "one row": (lambda x: x[2:3, 1:], {"contiguous", "rows", "strided"}),
    "empty": (lambda x: x[:0, ::2], {"contiguous", "rows", "strided"}),
    "columns": (lambda x: x[:, 1:5], {"rows", "strided"}),
    "one column": (lambda x: x[:, 3:4], {"rows", "strided"}),
    "every other row": (lambda x: x[::2], {"rows", "strided"}),
    "every other column": (lambda x: x[:, ::2], {"strided"}),
    "transposed": (lambda x: x.T, {"strided"}),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("layout", ["contiguous", "rows", "strided"])
def test_a_host_view_passes_for_any_tensor(lib, layout, view):
    x, whole = VIEWS[view][0](floats(5, 6)), np.full((5, 6), -1, np.float32)
    expected = whole.copy()
    VIEWS[view][0](expected)[...] = x
    lib[f"copy_{layout}"](x, VIEWS[view][0](whole))
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("layout", ["contiguous", "rows", "strided"])
def test_a_device_view_passes_where_the_layout_admits_it(lib, torch, cupy, layout, view):
    take, admitted = VIEWS[view]
    for upload in (cupy.asarray, lambda host: torch.from_numpy(host).cuda()):
        expected = np.full((5, 6), -1, np.float32)
        x, whole = take(upload(floats(5, 6))), upload(expected)
        if layout in admitted:
            lib[f"copy_{layout}"](x, take(whole))
            take(expected)[...] = take(floats(5, 6))
        else:
            with pytest.raises(
                icffi.ArgumentValueError, match=r"x takes a (contiguous array|dense last axis)"
            ):
                lib[f"copy_{layout}"](x, take(whole))
        assert whole.tolist() == expected.tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_reversed_broadcast_and_vector_views_on_the_device(lib, cupy):
    x, y = cupy.asarray(floats(5, 6)), cupy.zeros((5, 6), "float32")
    broadcast = cupy.broadcast_to(x[1], (5, 6))
    for view in (x[::-1, ::-1], broadcast):
        lib.copy_strided(view, y)
        assert y.tolist() == view.tolist()
    with pytest.raises(icffi.ArgumentValueError, match="y is written"):
        lib.copy_strided(y, broadcast)

    seen = np.zeros(6)
    lib.quad_axes(cupy.zeros((4, 3, 16), "float32")[::2, :, 4:12], seen)
    assert seen.tolist() == [2, 3, 2, 24, 4, 1]
    with pytest.raises(icffi.ArgumentValueError, match="strides that are multiples of 4"):
        lib.quad_axes(cupy.zeros((2, 3, 10), "float32")[:, :, :8], seen)
    with pytest.raises(icffi.ArgumentValueError, match="a dense last axis"):
        lib.quad_axes(cupy.zeros((2, 3, 16), "float32")[:, :, ::2], seen)


def test_a_tensor_counts_in_elements_and_checks_its_rank(lib):
    seen = np.zeros(6)
    lib.quad_axes(icffi.zeros((2, 3, 8)), seen)
    assert seen.tolist() == [2, 3, 2, 6, 2, 1]
    with pytest.raises(icffi.ArgumentValueError, match=r"x takes 3 axes, got shape \(6, 8\)"):
        lib.quad_axes(icffi.zeros((6, 8)), seen)
    with pytest.raises(icffi.ArgumentValueError, match="multiple of 4 items in its last axis, got 6"):
        lib.quad_axes(icffi.zeros((2, 2, 6)), seen)
    with pytest.raises(icffi.ArgumentTypeError, match="needs a shape"):
        lib.quad_axes(icffi.BufferDesc(256, 8), seen)


def test_optional_takes_none(lib):
    y = floats(3)
    lib.add_optional(y, None, None)
    assert y.tolist() == [1000, 1001, 1002]
    lib.add_optional(y, icffi.to_device(floats(3)), 0.0)
    assert y.tolist() == [1000, 1002, 1004]
    with pytest.raises(icffi.ArgumentTypeError, match=r"y takes an array .* got None"):
        lib.add_optional(None, None, None)
    with pytest.raises(icffi.ArgumentTypeError, match="x takes an array of float32, got float64"):
        lib.add_optional(y, np.zeros(3), None)


def test_a_list_mixes_host_and_device_arrays(lib):
    ys = [floats(2), icffi.zeros(3), floats(1)]
    lib.add_each((icffi.to_device(floats(2)), floats(3), None), ys)
    assert [ys[0].tolist(), ys[1].numpy().tolist(), ys[2].tolist()] == [[0, 2], [0, 1, 2], [0]]
    lib.add_each([], [])

    rows = np.zeros((500, 2), np.float32)
    lib.add_each(list(floats(500, 2)), list(rows))
    np.testing.assert_array_equal(rows, floats(500, 2))


@pytest.mark.parametrize("make", [lambda n: np.empty(n, "float32"), icffi.pinned], ids=["plain", "pinned"])
def test_neighbouring_host_arrays_of_all_sizes_each_arrive(lib, make):
    """Small ones go to the device together."""
    sizes = [3, 9000, 70, 40_000, 1, 20_000, 20_000, 5] * 2
    memory = make(2 * sum(sizes))
    memory[:] = np.arange(memory.size) % 4099
    arrays = np.split(memory, np.cumsum(sizes * 2)[:-1])
    xs, ys = arrays[: len(sizes)], arrays[len(sizes) :]
    wanted = np.concatenate(xs) + np.concatenate(ys)
    lib.add_each(xs, ys)
    np.testing.assert_array_equal(np.concatenate(ys), wanted)


def test_a_wrong_item_of_a_list_is_named(cpu_lib):
    first = floats(2)
    with pytest.raises(icffi.ArgumentTypeError, match=r"parameter ys\[1\] takes an array of float32"):
        cpu_lib.add_each([floats(2), None], [first, np.zeros(2)])
    assert first.tolist() == [0, 1]
    with pytest.raises(icffi.ArgumentTypeError, match="xs takes a list or a tuple"):
        cpu_lib.add_each(floats(1, 2), [first])
