from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icffi
from icffi import ArgumentValueError
from icffi.runtime import parallel_copy, pinned

# On both sides of each change of route.
SIZES = [1, 1000, 9001, 70_001, 200_001, 300_001, 1_500_003, 9_000_001]


def ramp(size):
    return (np.arange(size) % 1021).astype("float32")


@pytest.mark.parametrize("size", SIZES)
def test_every_size_with_each_kind_of_access(builtin, size):
    x, y, out = ramp(size), np.ones(size, "float32"), np.full(size + 1, np.nan, "float32")
    builtin.saxpy_f32(x, y, 2)
    builtin.vector_add_f32(x, y, out[:-1])
    assert np.array_equal(y, 2 * x + 1)
    assert np.array_equal(out[:-1], 3 * x + 1)
    assert np.isnan(out[-1])
    assert np.array_equal(icffi.to_device(x[1:]).numpy(), x[1:])


@pytest.mark.parametrize("size", [1000, 70_001, 5_000_001])
def test_pinned_arrays(builtin, size):
    x, y, out = (icffi.pinned(size) for _ in range(3))
    x[:], y[:], out[:] = ramp(size), 1, np.nan
    builtin.saxpy_f32(x, y, 2)
    builtin.vector_add_f32(x, y, out)
    assert np.array_equal(out, 3 * ramp(size) + 1)


@pytest.mark.parametrize("rows", [6, 3000])
def test_strided_views_are_staged_in_c_order(builtin, rows):
    x, y = ramp(rows * 1000).reshape(1000, rows).T, np.zeros((rows, 2000), "float32")
    builtin.saxpy_f32(x, y[::-1, ::2], 1)
    assert np.array_equal(y[::-1, ::2], x)
    assert not y[:, 1::2].any()
    builtin.saxpy_f32(np.broadcast_to(np.float32(1), x.shape), y[:, 1::2], 1)
    assert (y[:, 1::2] == 1).all()


def test_an_unaligned_array(lib):
    y = np.zeros(33, "uint8")[1:].view("float32")
    lib.saxpy(ramp(8), y, 1)
    assert y.tolist() == list(range(8))


def test_overlapping_arrays_behave_as_on_the_device(lib):
    @given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 20))
    def check(x_start, y_start, size):
        host = ramp(40) * 100
        device = icffi.to_device(host)
        for array in (host, device):
            lib.increment_in_order(array[x_start : x_start + size], array[y_start : y_start + size])
        assert np.array_equal(host, device.numpy())

    check()


def test_an_overwritten_array_may_be_an_input_too(builtin):
    x = ramp(100)
    builtin.vector_add_f32(x, x, x)
    assert np.array_equal(x, 2 * ramp(100))


def test_views_may_interleave_but_not_share(lib):
    array = ramp(8)
    lib.saxpy(array[::2], array[1::2], 1)
    assert array.tolist() == [0, 1, 2, 5, 4, 9, 6, 13]
    with pytest.raises(ArgumentValueError, match="shares elements"):
        lib.saxpy(array[:4], array[::2], 1)


def test_a_read_only_or_broadcast_output_is_refused(lib):
    x = ramp(4)
    x.flags.writeable = False
    with pytest.raises(ArgumentValueError, match="parameter y is written, but the array is read-only"):
        lib.saxpy(x, x, 1)
    with pytest.raises(ArgumentValueError, match=r"parameter y .* broadcast"):
        lib.saxpy(x, np.lib.stride_tricks.as_strided(ramp(1), (4,), (0,)), 1)


@pytest.mark.parametrize("size", [8, 70_001, 5_000_001])
def test_only_what_a_successful_kernel_wrote_changes(lib, size):
    for y in (np.empty(size, "float32"), icffi.pinned(size)):
        y[:] = ramp(size)
        lib.scribble_on_input(y)
        with pytest.raises(ArgumentValueError, match="too late"):
            lib.write_then_refuse(np.ones(size, "float32"), y)
        lib.set_first(y)
        assert y[0] == 1
        assert np.array_equal(y[1:], ramp(size)[1:])


@pytest.mark.parametrize("way", list(parallel_copy.Way))
def test_a_parallel_copy_moves_exactly_its_bytes(way):
    @given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 3000), st.sampled_from([0, 1 << 17]))
    def check(to, source, size, more):
        size += more
        old, new = np.arange(size + 20).astype("uint8") % 127 + 1, np.zeros(size + 20, "uint8")
        moved = old[source : source + size].copy()
        parallel_copy.copy(new.ctypes.data + to, old.ctypes.data + source, size, way)
        assert np.array_equal(new[to : to + size], moved)
        assert np.count_nonzero(new) == size
        assert np.count_nonzero(old == 0xFF) == size * (way == parallel_copy.Way.THEN_POISON)

    check()


def test_threads_may_copy_at_once():
    def copy_often(value):
        new = np.zeros(300_000, "int32")
        for step in range(200):
            old = np.full_like(new, value + step)
            parallel_copy.copy(new.ctypes.data, old.ctypes.data, old.nbytes)
            assert np.array_equal(new, old)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(copy_often, [0, 1000, 2000]))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("how", ["call", "submit", "bound", "pinned"])
def test_what_a_kernel_skips_in_an_overwrite_has_nothing_of_another_call(lib, builtin, size, how):
    out = icffi.pinned(size + 1) if how == "pinned" else np.zeros(size + 1, "float32")
    count = icffi.empty(1, "uint64")
    submit = lambda: lib.write_some.submit(count, out).wait()  # noqa: E731
    run = {"submit": submit, "bound": lib.write_some.bind(count, out)}.get(
        how, lambda: lib.write_some(count, out)
    )
    for written in (size + 1, 1):
        builtin.scale_f32(ramp(size), ramp(size), 1)
        count.fill(written)
        run()
        assert (out[:written] == 7).all()
        assert np.isnan(out[written:]).all()


@pytest.mark.gpu
@pytest.mark.parametrize("mib", [130, 200, 270])
def test_transfers_through_several_blocks(mib):
    host = np.arange((mib << 18) + 1, dtype="uint32")
    assert np.array_equal(icffi.to_device(host, target="cuda").numpy(), host)


@pytest.mark.gpu
def test_staging_is_bounded(run_python):
    script = """
        import resource, numpy as np, icffi
        x = np.ones(1 << 27, "float32")
        icffi.builtin.saxpy_f32(x[: 1 << 23], x[-(1 << 23) :], 0)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        icffi.builtin.saxpy_f32(x, x, 2)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
        assert x.min() == x.max() == 3
    """
    assert int(run_python(script, ICFFI_TARGET="cuda").stdout) < 128 << 10  # KiB
    assert pinned.MOST_BLOCKS * (pinned.BLOCK_BYTES + pinned.OUTPUT_BYTES) <= 256 << 20
