from pathlib import Path

import numpy as np
import pytest

import icffi
from icffi import ArgumentValueError


def geometry(kernel, *arguments, **keywords):
    seen = np.zeros(6, "uint32")
    kernel(seen, *arguments, **keywords)
    return tuple(seen[:3]), tuple(seen[3:])


def test_the_callers_geometry_arrives_as_given(lib):
    assert geometry(lib.as_given, grid=(2, 3, 4), block=[5, np.int64(6)]) == ((2, 3, 4), (5, 6, 1))
    with pytest.raises(ArgumentValueError, match="pass grid= and block="):
        geometry(lib.as_given, grid=1)


def test_cover_gives_a_thread_to_each_item(lib):
    for axes, items in [(1, (257, 1, 1)), (2, (33, 9, 1)), (3, (17, 5, 9))]:
        grid, block = geometry(lib.covering, axes, *items)
        assert all((g - 1) * b < n <= g * b for g, b, n in zip(grid, block, items, strict=True))
    assert geometry(lib.covering, 1, 100, 0, 0, block=32) == ((4, 1, 1), (32, 1, 1))
    assert geometry(lib.covering, 1, 100, 0, 0, block=32, grid=9) == ((9, 1, 1), (32, 1, 1))
    assert geometry(lib.covering, 2, 100, 0, 0) == ((0, 0, 0), (0, 0, 0))


@pytest.mark.parametrize(
    ("items", "keywords", "words"),
    [
        (100, {"block": 32, "grid": 3}, r"too small .* at least grid=\(4, 1, 1\)"),
        (100, {"block": (32, 2)}, "is 1-D"),
        (-1, {}, "negative"),
        (2**50, {}, "outside the limits"),
    ],
)
def test_cover_refuses(lib, items, keywords, words):
    with pytest.raises(ArgumentValueError, match=words):
        geometry(lib.covering, 1, items, 0, 0, **keywords)


@pytest.mark.parametrize("keywords", [{}, {"grid": 1, "block": 1}, {"grid": (2, 3, 2), "block": (3, 5, 2)}])
def test_a_strided_loop_visits_each_item_once_on_any_grid(lib, keywords):
    visits = np.zeros(3001, "uint32")
    lib.count_visits(visits, **keywords)
    assert (visits == 1).all()


def test_fixed_geometry(lib):
    assert geometry(lib.fixed) == geometry(lib.fixed, grid=(2, 3), block=64) == ((2, 3, 1), (64, 1, 1))
    for name in ("grid", "block"):
        with pytest.raises(ArgumentValueError, match=f"fixes its {name}"):
            geometry(lib.fixed, **{name: 32})


def test_launch_never_narrows_an_integer(lib):
    out = np.zeros(1, "int32")
    lib.narrow(out, -(2**31))
    with pytest.raises(ArgumentValueError, match="is 2147483648, which does not fit its 32-bit signed"):
        lib.narrow(out, 2**31)
    assert out[0] == -(2**31)


def test_large_shared_memory_works_up_to_the_limit(lib):
    out = np.zeros(1, "uint32")
    for kib in (1, 45, 48, 90, 2, 90):  # Beside 4 KiB of static memory; every supported GPU has 99.
        lib.use_shared(out, 256 * kib)
        assert out[0] == 256 * kib - 1 + 256 * kib % 1024
    with pytest.raises(icffi.Error, match="shared memory"):
        lib.use_shared(out, 256 * 300)


def test_scratch(lib):
    y = np.arange(1000, dtype="float32")
    lib.reverse_in_place(y, 1000)
    with pytest.raises(icffi.CudaError, match="no Scratch of"):
        lib.reverse_in_place(y, 2**58)
    assert y.tolist() == list(range(999, -1, -1))
    lib.reverse_in_place(y, 1000)
    assert y.tolist() == list(range(1000))


@pytest.mark.gpu
def test_running_out_of_memory_takes_back_a_dead_pipelines_scratch(monkeypatch):
    from cuda.bindings import driver

    def kept_for_graphs():
        attribute = driver.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
        return int(driver.cuDeviceGetGraphMemAttribute(driver.CUdevice(device.index), attribute)[1])

    monkeypatch.setenv("ICFFI_TARGET", "cuda")
    with icffi.Device() as device:
        icffi.load(Path(__file__).with_name("calls")).reverse_in_place.bind(icffi.zeros(4), 1 << 26)()
        icffi.synchronize()
        before = kept_for_graphs()
        with pytest.raises(icffi.CudaError, match="out of memory"):
            icffi.empty(2 * device.memory, "uint8")
        assert kept_for_graphs() <= before - (1 << 28)


def test_require_gives_its_parts(lib):
    with pytest.raises(ArgumentValueError, match=r"^saxpy: x has 2 elements but y has 3$"):
        lib.saxpy(icffi.zeros(2), icffi.zeros(3), 1)


def test_try_gives_another_librarys_status_with_its_line(lib):
    with pytest.raises(
        icffi.CudaError, match=r"other_library\(status\) returned 7 at calls.cu:\d+"
    ) as caught:
        lib.tries(7)
    assert caught.value.code == 7
    assert lib.tries(0) is None


def test_an_exception_is_an_error_and_the_process_lives(lib):
    with pytest.raises(icffi.Error, match=r"throws threw a C\+\+ exception: the plan is stale"):
        lib.throws(True)
    with pytest.raises(icffi.Error, match="no std::exception"):
        lib.throws(False)
    assert lib.tries(0) is None
