import ctypes

import ml_dtypes
import numpy as np
import pytest

import icffi
from icffi import ArgumentTypeError, ArgumentValueError

X = np.arange(8, dtype="float32")
cuda_only = pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)


@pytest.fixture
def device(target, torch):
    if target == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs torch with CUDA")
    return target


def test_positional_and_keyword_arguments(lib):
    x, y = icffi.to_device(X), icffi.zeros(8)
    assert lib.saxpy(x, y, 1.0) is None
    lib.saxpy(x, y, a=np.float64(2))
    lib.saxpy(a=4, y=y, x=x, grid=None, block=None, stream=None, shared_mem=0)
    lib.saxpy(x, y, 0, stream=np.uint64(0), shared_mem=np.int32(0))
    lib.saxpy.__call__(x, y=y, a=8)
    assert np.array_equal(y.numpy(), 15 * X)


def test_names_that_python_or_the_launch_has_taken(lib):
    assert lib.keywords(in_=-5, block_=2**32 - 1, lambda_=True, block=32) == 2**32 - 5


def test_raw_pointers_and_structs(lib):
    x, y = icffi.to_device(X), icffi.zeros(8)
    lib.saxpy(icffi.DevicePointer(x.ptr, 8, "float32"), icffi.DevicePointer(y.ptr, 8, "float32"), 1)
    params = icffi.LaunchParams(1, 1, 1, 32, 1, 1, 0, None)
    lib.saxpy(params, icffi.BufferDesc(x.ptr, 8), icffi.BufferDesc(y.ptr, 8), 2)
    assert np.array_equal(y.numpy(), 3 * X)


REFUSALS = [
    (lambda k, x, y: k(x, y), ArgumentTypeError, "is missing a"),
    (lambda k, x, y: k(x, y, 1, 2), ArgumentTypeError, "takes 3 arguments, got 4"),
    (lambda k, x, y: k(x, y, 1, 2, block=8), ArgumentTypeError, "takes 3 arguments, got 4"),
    (lambda k, x, y: k(x, 1.0, y), ArgumentTypeError, "parameter y takes an array"),
    (lambda k, x, y: k(x, y, y), ArgumentTypeError, "parameter a takes"),
    (lambda k, x, y: k(x, y, "1"), ArgumentTypeError, "parameter a takes"),
    (lambda k, x, y: k(x, y, 1e300), ArgumentValueError, "parameter a .*1e\\+300"),
    (lambda k, x, y: k(x, y, 1, blok=8), ArgumentTypeError, "no parameter 'blok' .did you mean 'block'"),
    (lambda k, x, y: k(x, y, x=x), ArgumentTypeError, "got parameter x twice"),
    (lambda k, x, y: k(X.astype("float64"), y, 1), ArgumentTypeError, "x takes .* float32, got float64"),
    (lambda k, x, y: k(icffi.zeros(8, "int32"), y, 1), ArgumentTypeError, "x takes .* float32, got int32"),
    (lambda k, x, y: k(X.astype(">f4"), y, 1), ArgumentTypeError, "parameter x .*swapped bytes"),
    (lambda k, x, y: k(x.ptr, y, 1), ArgumentTypeError, "parameter x .*DevicePointer"),
    (lambda k, x, y: k([1.0] * 8, y, 1), ArgumentTypeError, "parameter x takes an array"),
    (lambda k, x, y: k(None, y, 1), ArgumentTypeError, "parameter x takes an array"),
    (lambda k, x, y: k(np.ma.array(X), y, 1), ArgumentTypeError, "parameter x .*masked"),
    (lambda k, x, y: k(icffi.BufferDesc(0, 8), y, 1), ArgumentValueError, "parameter x .*not null"),
    (lambda k, x, y: k(icffi.BufferDesc(x.ptr + 1, 7), y, 1), ArgumentValueError, "x .*4-byte aligned"),
    (lambda k, x, y: k(x, y, 1, grid=0), ArgumentValueError, "grid takes sizes from 1"),
    (lambda k, x, y: k(x, y, 1, grid=2**32 + 1), ArgumentValueError, "got 4294967297"),
    (lambda k, x, y: k(x, y, 1, grid=(1, 65536)), ArgumentValueError, "grid .* past the limit"),
    (lambda k, x, y: k(x, y, 1, grid=(1, 1, 1, 1)), ArgumentValueError, "one to three sizes"),
    (lambda k, x, y: k(x, y, 1, grid=1.5), ArgumentTypeError, "grid takes"),
    (lambda k, x, y: k(x, y, 1, block=2048), ArgumentValueError, "past the limit of 1024 threads"),
    (lambda k, x, y: k(x, y, 1, block=(64, 64)), ArgumentValueError, "past the limit of 1024 threads"),
    (lambda k, x, y: k(x, y, 1, shared_mem=-1), ArgumentValueError, "shared_mem takes"),
    (lambda k, x, y: k(x, y, 1, shared_mem=np.ones(2, int)), ArgumentTypeError, "shared_mem takes an int"),
    (lambda k, x, y: k(x, y, 1, stream="main"), ArgumentTypeError, "stream takes"),
    (lambda k, x, y: k(x, y, 1, stream=-1), ArgumentValueError, "not a stream's handle"),
    (lambda k, x, y: k(icffi.LaunchParams(), x, y, 1, block=8), ArgumentTypeError, "not both"),
]


@pytest.mark.parametrize(("call", "kind", "words"), REFUSALS)
def test_a_refusal_shows_the_signature_and_writes_nothing(lib, call, kind, words):
    x, y = icffi.to_device(X), icffi.zeros(8)
    with pytest.raises(kind, match=words) as caught:
        call(lib.saxpy, x, y)
    assert str(caught.value).startswith("saxpy: ")
    assert str(caught.value).endswith("saxpy(In<float> x, Out<float> y, float a)")
    assert not y.numpy().any()


@pytest.mark.parametrize("arguments", [(2**31, 0, True), (0, -1, True), (0, 2**32, True), (0, 0, 2)])
def test_an_integer_is_never_wrapped(lib, arguments):
    with pytest.raises((ArgumentValueError, ArgumentTypeError), match="keywords: parameter"):
        lib.keywords(*arguments)


@pytest.mark.parametrize("struct", [icffi.LaunchParams, icffi.BufferDesc])
def test_the_raw_structs_never_wrap(struct):
    for bad in (-1, 2**64):
        with pytest.raises(ArgumentValueError, match=struct.__name__):
            struct(1, bad)


def test_a_device_pointer_checks_its_range(target):
    array = icffi.zeros(8)
    for address, length in [(0, 8), (4096, 8), (-4, 1), (array.ptr, 2**40)]:
        with pytest.raises(ArgumentValueError, match="DevicePointer"):
            icffi.DevicePointer(address, length, "float32")
    assert icffi.DevicePointer(0, 0, "float32").size == 0


@pytest.mark.gpu
def test_a_host_address_is_no_device_pointer():
    with pytest.raises(ArgumentValueError, match="pass a host array itself"):
        icffi.DevicePointer(X.ctypes.data, 8, "float32", target="cuda")


@pytest.mark.gpu
def test_arrays_of_two_targets_are_refused(builtin, target):
    other = icffi.zeros(8, target={"cpu": "cuda", "cuda": "cpu"}[target])
    with pytest.raises(ArgumentValueError, match=f"parameter y takes an array on the {target} target"):
        builtin.saxpy_f32(X, other, 1)


@cuda_only
def test_arrays_on_two_devices_are_refused(lib):
    class OnDeviceOne:
        """DLPack's device index follows the pointer and the device type."""

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, **options):
            capsule = array.__dlpack__()
            pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_int32.from_address(tensor + 12).value = 1
            return capsule

    array = icffi.zeros(8)
    with pytest.raises(ArgumentValueError, match=r"parameter y is on device 1, .* is on device 0"):
        lib.saxpy(array, OnDeviceOne(), 1)


def test_torch_tensors(lib, torch, device):
    x, y = torch.arange(8.0, device=device), torch.zeros(2, 4, device=device)
    lib.saxpy(x, y, 2)
    lib.saxpy(X, y, 1)
    lib.saxpy(x[:0], y[:0], 1)
    assert y.flatten().tolist() == (3 * X).tolist()


@cuda_only
def test_device_views_are_never_copied(lib, torch):
    x = torch.zeros(4, 4, device="cuda")
    for view in (x.flatten()[::2], x.T, x[0].expand(4, 4)):
        with pytest.raises(ArgumentValueError, match="takes a contiguous array"):
            lib.saxpy(view, view.contiguous(), 1)


@cuda_only
def test_the_stream_is_read_at_each_call(torch, lib):
    x, side, own = torch.zeros(1, device="cuda"), torch.cuda.Stream(), icffi.Stream()
    assert lib.stream_of(x) == 0
    with torch.cuda.stream(side):
        assert lib.stream_of(x) == lib.stream_of(x, stream=None) == side.cuda_stream
        assert lib.stream_of(x, stream=0) == 0
        with own:
            assert lib.stream_of(x) == own.handle
    assert lib.stream_of(x, stream=side) == side.cuda_stream
    assert lib.stream_of(x) == 0


def test_a_source_for_the_rust_crate_runs_unchanged(lib):
    x, y = X.astype("float16"), np.zeros(8, ml_dtypes.bfloat16)
    with pytest.raises(icffi.CudaError, match="pass grid= and block="):
        lib.iro_double(x, y)
    lib.iro_double(x, y, grid=2, block=4)
    assert np.array_equal(y.astype("float32"), 2 * X)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_a_block_past_the_launch_bounds_is_named(lib):
    y = icffi.zeros(128)
    for _ in range(3):  # plainly, then through a cached graph
        with pytest.raises(icffi.ArgumentValueError, match=r"128 threads.*at most 64.*__launch_bounds__"):
            lib.bounded(y, grid=1, block=128)
        lib.bounded(y, grid=1, block=64)
    assert y.numpy().sum() == 64
