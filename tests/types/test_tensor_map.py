"""icffi.TensorMap and icffi::encode_tensor_map keep the same rules, which are the driver's."""

import gc
import weakref
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import icffi
from icffi.launch.tensor_map import mend_small_map

HERE = Path(__file__).parent
DEFAULTS = {"swizzle": 0, "l2_promotion": 128, "nan_fill": False}


@cache
def library(target):
    return icffi.load(HERE / "tensor_maps.cu", target=target)


@pytest.fixture
def hopper(monkeypatch):
    monkeypatch.setenv("ICFFI_TARGET", "cuda")
    if icffi.Device().capability < (9, 0):
        pytest.skip("needs compute capability 9.0")
    return library("cuda")


@pytest.fixture
def tma(hopper):
    return icffi.load(HERE.parents[1] / "examples" / "tma_copy")


def assert_both_refuse(lib, words, array, box, **options):
    with pytest.raises(icffi.ArgumentValueError, match=f"TensorMap: .*{words}"):
        icffi.TensorMap(array, box, **options)
    with pytest.raises(icffi.ArgumentValueError, match=f"tensor map: .*{words}"):
        lib.encode(array, box, **{**DEFAULTS, **options})


def assert_both_agree(lib, array, box, **options):
    from_python = lib.words_of(icffi.TensorMap(array, box, read_only=True, **options))
    assert any(from_python.words)
    assert from_python == lib.encode(array, box, **{**DEFAULTS, **options})


@pytest.mark.parametrize(
    ("words", "shape", "dtype", "box", "options"),
    [
        ("each axis must have 1 to 2.32 items", (0, 64), "float32", (8, 8), {}),
        ("box sizes must be 1 to 256", (64, 64), "float32", (257, 8), {}),
        ("box sizes must be 1 to 256", (64, 64), "float32", (0, 8), {}),
        ("box must be a multiple of 16 bytes, got 24", (64, 64), "float32", (8, 6), {}),
        ("swizzle must be one of", (64, 64), "float32", (8, 4), {"swizzle": 16}),
        ("128 bytes, must fit swizzle=64", (64, 64), "float16", (8, 64), {"swizzle": 64}),
        ("l2_promotion must be one of", (64, 64), "float32", (8, 8), {"l2_promotion": 32}),
        ("nan_fill needs a float", (64, 64), "int32", (8, 8), {"nan_fill": True}),
        ("strides must be multiples of 16 bytes", (64, 63), "float32", (8, 8), {}),
    ],
)
def test_both_refuse_what_the_driver_would(target, words, shape, dtype, box, options):
    assert_both_refuse(library(target), words, icffi.zeros(shape, dtype), box, **options)


def test_both_refuse_a_misaligned_array(target):
    assert_both_refuse(library(target), "start on a multiple of 16", icffi.zeros(9, "float64")[1:], (2,))


def test_a_map_needs_an_array_on_a_gpu(on_cpu):
    assert_both_refuse(library("cpu"), "must be on an NVIDIA GPU", icffi.zeros((8, 8)), (8, 8))
    with pytest.raises(icffi.ArgumentValueError, match="must be on an NVIDIA GPU"):
        icffi.TensorMap(np.zeros((8, 16), np.float32)[:, :8], (8, 8))
    with pytest.raises(icffi.ArgumentTypeError, match=r"parameter map takes an icffi.TensorMap"):
        library("cpu").words_of(bytes(128))


@pytest.mark.parametrize(
    ("words", "shape", "dtype", "box"),
    [
        ("1 to 5 axes", (4,) * 6, "float32", (4,) * 6),
        ("1 to 5 axes", (), "float32", ()),
        ("one size for each axis", (8, 8), "float32", 8),
        ("items must be 1, 2, 4 or 8 bytes", (8,), "complex128", 8),
        ("an integer or a tuple of integers", (8,), "float32", 8.0),
    ],
)
def test_python_refuses_what_would_not_compile(on_cpu, words, shape, dtype, box):
    with pytest.raises(icffi.Error, match=words):
        icffi.TensorMap(icffi.zeros(shape, dtype), box)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dtype", "box", "options"),
    [
        ((1,), "float64", (256,), {"nan_fill": True}),
        ((100, 64), "float32", (256, 4), {"l2_promotion": 0}),
        ((1, 7), "float32", (1, 8), {"swizzle": 32, "l2_promotion": 64}),
        ((100, 64), "float16", (64, 64), {"swizzle": 128, "l2_promotion": 256, "nan_fill": True}),
        ((3, 5, 40), "bfloat16", (2, 4, 32), {"swizzle": 64}),
        ((100, 64), "int32", (96, 256), {}),
        ((2, 1, 3, 4, 48), "uint8", (2, 1, 2, 2, 16), {}),
    ],
)
def test_both_encode_the_same_map(hopper, shape, dtype, box, options):
    assert_both_agree(hopper, icffi.zeros(shape, dtype), box, **options)


@pytest.mark.gpu
def test_both_refuse_a_box_that_no_shared_memory_holds(hopper):
    assert_both_refuse(hopper, "262144 bytes, must fit in .* shared memory", icffi.zeros((8, 8)), (256, 256))


@pytest.mark.gpu
def test_views(hopper, cupy):
    x = cupy.zeros((64, 64), "float32")
    for view in (x[::2, 4:31], x[:, :1], cupy.broadcast_to(x[0], (5, 64))):
        assert_both_agree(hopper, view, (8, 8))
    assert_both_refuse(hopper, "last axis must be dense", x.T, (8, 8))
    assert_both_refuse(hopper, "strides must be multiples of 16 bytes", x[::-1], (8, 8))


@pytest.mark.gpu
def test_a_map_is_ordered_and_checked_like_its_array(tma, torch):
    tile, side = tma.tile_shape(), torch.cuda.Stream()
    x, y = torch.zeros(70, 200, device="cuda"), torch.zeros(70, 256, device="cuda")
    source, destination = icffi.TensorMap(x, tile, read_only=True), icffi.TensorMap(y[:, 4:204], tile)
    torch.cuda.synchronize()
    for value in (1, 2, 3):
        with torch.cuda.stream(side):
            torch.cuda._sleep(5_000_000)
            x.fill_(value)
            version = y._version
            tma.copy_maps(source, destination, *x.shape)
            assert y.sum().item() == y[:, 4:204].sum().item() == value * x.numel()
            assert y._version > version
    x.set_(torch.zeros_like(x))
    with pytest.raises(icffi.ArgumentValueError, match="source maps an array that has moved"):
        tma.copy_maps(source, destination, *x.shape)


@pytest.mark.gpu
def test_a_map_keeps_its_array_and_notices_a_free(hopper, cupy):
    owner = cupy.zeros((8, 8), "float32")
    alive, kept = weakref.ref(owner), icffi.TensorMap(owner, (8, 8))
    del owner
    gc.collect()
    assert alive() is kept.array

    array = icffi.zeros((8, 8))
    stale = icffi.TensorMap(array, (8, 8))
    array.free()
    with pytest.raises(icffi.ArgumentValueError, match="freed"):
        hopper.words_of(stale)
    with pytest.raises(icffi.ArgumentValueError, match="freed"):
        icffi.TensorMap(array, (8, 8))


@pytest.mark.gpu
def test_new_maps_reach_a_kernel_that_has_run_before(tma):
    """icffi::launch updates a cached graph, and a pipeline replays one."""
    hosts = [np.full((40, 68), value, np.float32) for value in range(5)]
    outputs = [icffi.zeros((40, 68)) for _ in hosts]
    for host, output in zip(hosts[:-1], outputs, strict=False):
        tma.copy(icffi.to_device(host), output)
    maps = (icffi.TensorMap(array, tma.tile_shape()) for array in (icffi.to_device(hosts[-1]), outputs[-1]))
    tma.copy_maps.bind(*maps, 40, 68)()
    np.testing.assert_array_equal([output.numpy() for output in outputs], hosts)


@pytest.mark.parametrize(("major", "cleared"), [(9, 0), (10, 1 << 21), (12, 1 << 21), (13, 0)])
def test_both_mend_a_small_map_for_blackwell_alone(major, cleared):
    expected = [2**64 - 1, 2**64 - 1 - cleared, *[2**64 - 1] * 14]
    assert list(library("cpu").mend_ones(major).words) == expected
    assert np.frombuffer(mend_small_map(b"\xff" * 128, major), "<u8").tolist() == expected
