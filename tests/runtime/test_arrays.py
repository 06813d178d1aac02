import copy
import ctypes
import gc
import pickle
import time
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import icffi

pytestmark = pytest.mark.usefixtures("target")

MIB = 1 << 20
RECORD = np.dtype([("weight", "f4"), ("tag", "u1"), ("index", "i2")])


def table():
    return np.arange(24, dtype="float32").reshape(6, 4)


def test_an_array_describes_itself(target):
    array = icffi.empty((3, 5), "float16")
    assert (array.shape, array.ndim, array.size, array.nbytes, len(array)) == ((3, 5), 2, 15, 30, 3)
    assert array.dtype == np.float16
    assert array.ptr % 256 == 0
    assert array.device == icffi.Device(0)
    assert repr(array) == f"<icffi.DeviceArray (3, 5) float16 on {target}:0>"


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "complex128", ml_dtypes.bfloat16, RECORD])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (7,), (2, 3, 5)])
def test_a_round_trip_keeps_every_byte(dtype, shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    host = np.random.default_rng(0).integers(0, 256, size, "uint8").view(dtype).reshape(shape)
    back = icffi.to_device(host).copy().numpy()
    assert (back.dtype, back.shape, back.tobytes()) == (host.dtype, shape, host.tobytes())


def test_zeros_clears_memory_that_was_used_before():
    icffi.empty(1001, "uint8").fill(255)
    assert not icffi.zeros(1001, "uint8").numpy().any()


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        (-1, "float32", icffi.ArgumentValueError),
        ((2**40, 2**40), "float32", icffi.ArgumentValueError),
        ((1,) * 33, "float32", icffi.ArgumentValueError),
        (2.5, "float32", icffi.ArgumentTypeError),
        (None, "float32", icffi.ArgumentTypeError),
        (4, object, icffi.ArgumentTypeError),
        (4, "U3", icffi.ArgumentTypeError),
        (4, "no such type", icffi.ArgumentTypeError),
        (4, ">f4", icffi.ArgumentTypeError),
        (4, [("name", object)], icffi.ArgumentTypeError),
    ],
)
def test_a_bad_shape_or_dtype_is_refused(shape, dtype, error):
    with pytest.raises(error):
        icffi.empty(shape, dtype)


@pytest.mark.parametrize(
    "index", [0, -1, np.int64(2), slice(1, 4), slice(-2, None), slice(5, 2), slice(9, 99)]
)
def test_a_slice_is_a_view(index):
    expected = table()
    array = icffi.to_device(expected)
    assert_array_equal(array[index].numpy(), expected[index])
    array[index].fill(-1)
    expected[index] = -1
    assert_array_equal(array.numpy(), expected)


def test_a_reshape_is_a_view():
    array = icffi.to_device(table())
    assert array.reshape(2, -1, 3).shape == array.reshape((2, 4, 3)).shape == (2, 4, 3)
    array.reshape(-1)[5:6].fill(-1)
    assert array.numpy()[1, 1] == -1
    assert [row.numpy()[0] for row in array] == [0, 4, 8, 12, 16, 20]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda array: array[::2], icffi.ArgumentValueError),
        (lambda array: array[:, 1], icffi.ArgumentTypeError),
        (lambda array: array[np.array([0, 1])], icffi.ArgumentTypeError),
        (lambda array: array[True], icffi.ArgumentTypeError),
        (lambda array: array[6], IndexError),
        (lambda array: array[0][0][0], icffi.ArgumentTypeError),
        (lambda array: array.reshape(5, -1), icffi.ArgumentValueError),
        (lambda array: array.reshape(-2, -12), icffi.ArgumentValueError),
        (np.asarray, icffi.ArgumentTypeError),
        (pickle.dumps, icffi.ArgumentTypeError),
        (copy.copy, icffi.ArgumentTypeError),
    ],
)
def test_what_is_no_contiguous_view_is_refused(make, error):
    with pytest.raises(error):
        make(icffi.to_device(table()))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 7),
        ("bool", True),
        ("int16", -2),
        (ml_dtypes.bfloat16, 1.5),
        ("float32", np.nan),
        ("float64", 0.1),
        ("int64", -1),
        ("complex128", 1 - 2j),
    ],
)
def test_a_fill_covers_its_view_and_no_more(dtype, value):
    expected = np.zeros(1003, dtype)
    array = icffi.to_device(expected)
    array[1:1000].fill(value)
    expected[1:1000] = value
    assert array.numpy().tobytes() == expected.tobytes()


def test_a_fill_converts_nothing_lossily():
    array = icffi.zeros(4, "uint8")
    for value in (256, -1, 1.5, "1"):
        with pytest.raises(icffi.Error):
            array.fill(value)
    assert not array.numpy().any()


def test_copies_go_in_every_direction():
    array = icffi.empty((4, 6)).copy_from(table().T)
    other = array.copy_to(icffi.empty((4, 6)))
    assert other.ptr != array.ptr
    assert_array_equal(other.copy_to(np.empty((4, 6), "float32")), table().T)
    wide = np.zeros((4, 12), "float32")
    other.copy_to(wide[:, ::2])
    assert_array_equal(wide[:, ::2], table().T)
    assert not wide[:, 1::2].any()


def test_copies_go_between_targets():
    there = icffi.to_device(icffi.to_device(table(), target="cpu"))
    assert there.device == icffi.Device()
    assert_array_equal(icffi.to_device(there, target="cpu").numpy(), table())


def test_copies_take_cpu_tensors(torch):
    out = torch.zeros(6, 4)
    icffi.to_device(torch.from_numpy(table())).copy_to(out)
    assert_array_equal(out.numpy(), table())


@pytest.mark.parametrize("shift", [1, -1])
def test_an_overlapping_copy_reads_before_it_writes(shift):
    expected = np.arange(MIB, dtype="int32")
    array = icffi.to_device(expected)
    to, source = (slice(1, None), slice(None, -1))[::shift]
    array[to].copy_from(array[source])
    expected[to] = expected[source]
    assert_array_equal(array.numpy(), expected)


def test_a_copy_that_does_not_fit_is_refused():
    array = icffi.to_device(table())
    frozen = table()
    frozen.flags.writeable = False
    with pytest.raises(icffi.ArgumentTypeError, match="float64"):
        array.copy_from(np.zeros((6, 4)))
    with pytest.raises(icffi.ArgumentValueError, match=r"\(24,\)"):
        array.copy_from(icffi.zeros(24))
    with pytest.raises(icffi.ArgumentValueError, match="read-only"):
        array.copy_to(frozen)
    with pytest.raises(icffi.ArgumentTypeError, match="list"):
        array.copy_to([0] * 24)
    assert_array_equal(array.numpy(), table())


def test_every_use_after_free_is_an_error(lib):
    array, other = icffi.zeros(8), icffi.zeros(8)
    view, bound = array.reshape(8), lib.copy_after.bind(array, other, 0)
    array.free()
    array.free()
    assert "freed" in repr(view)
    for use in (
        view.numpy,
        view.copy,
        view.__dlpack__,
        bound,
        lambda: view.ptr,
        lambda: view[:2],
        lambda: view.fill(1),
        lambda: view.copy_from(np.zeros(8, "float32")),
        lambda: other.copy_from(view),
        lambda: lib.copy_after(view, other, 0),
    ):
        with pytest.raises(icffi.ArgumentValueError, match="freed"):
            use()


def test_memory_goes_back_with_its_last_view_or_when_freed(used_mib):
    view = icffi.empty(8 * MIB, "uint8")[:1]
    assert used_mib() == 8
    del view
    assert used_mib() == 0
    array = icffi.zeros(8 * MIB, "uint8", stream=icffi.Stream())
    array.copy(stream=icffi.Stream())
    array.free()
    assert used_mib() == 0


def test_arrays_in_a_cycle_are_collected(lib, used_mib):
    stream = icffi.Stream()
    # The collector clears the oldest object first, and here that is the memory, not the view that holds it.
    view = icffi.zeros(MIB, stream=stream)[:]
    cycle = [stream, view]
    pointer = icffi.DevicePointer(view.ptr, MIB, "float32", owner=cycle)
    cycle.append(lib.copy_after.bind(pointer, view.copy(), 0))
    icffi.synchronize()
    del stream, view, cycle, pointer
    gc.collect()
    assert used_mib() == 0


def test_an_export_keeps_freed_memory_until_it_is_dropped(torch, used_mib):
    array = icffi.empty(2 * MIB).fill(3)
    tensor, unused_capsule = torch.from_dlpack(array), array.__dlpack__()
    array.free()
    icffi.empty(2 * MIB).fill(4)
    assert tensor.min() == tensor.max() == 3
    del tensor
    assert used_mib() == 8
    del unused_capsule
    assert used_mib() == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_torch_shares_memory_both_ways(torch, target, dtype):
    tensor = torch.zeros(6, 4, dtype=getattr(torch, dtype), device=target)
    array = icffi.from_dlpack(tensor)
    assert (array.shape, array.dtype.name, array.ptr) == ((6, 4), dtype, tensor.data_ptr())
    array[1].fill(True)
    back = torch.from_dlpack(array[1:3])
    assert (back.dtype, back.device, back.data_ptr()) == (tensor.dtype, tensor.device, tensor[1].data_ptr())
    assert back.sum(1).tolist() == [4, 0]


def test_an_import_keeps_its_owner_alive_and_no_longer(torch, target):
    tensor = torch.ones(8, device=target)
    storage = weakref.ref(tensor.untyped_storage())
    array = icffi.from_dlpack(tensor)
    del tensor
    gc.collect()
    assert storage() is not None
    assert_array_equal(array.numpy(), np.ones(8))
    array.free()
    deadline = time.monotonic() + 10
    while storage() is not None and time.monotonic() < deadline:
        time.sleep(0.005)
    assert storage() is None


def test_an_import_must_be_contiguous_and_on_the_device(torch, target):
    with pytest.raises(icffi.ArgumentValueError, match="contiguous"):
        icffi.from_dlpack(torch.zeros(4, 4, device=target).T)
    with pytest.raises(icffi.ArgumentTypeError, match="__dlpack__"):
        icffi.from_dlpack([1.0])
    if target == "cuda":
        with pytest.raises(icffi.ArgumentValueError, match="to_device"):
            icffi.from_dlpack(table())


def test_an_export_may_ask_for_a_copy(torch):
    array = icffi.to_device(table())
    torch.from_dlpack(array.__dlpack__(copy=True)).zero_()
    assert_array_equal(np.from_dlpack(array, device="cpu"), table())


def test_an_exported_copy_is_marked_as_one(target):
    def flags(**options):
        capsule = icffi.zeros(4, "bfloat16").__dlpack__(max_version=(1, 0), **options)
        pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        return ctypes.c_uint64.from_address(tensor + 24).value

    is_copied = 2
    assert (flags(), flags(copy=True)) == (0, is_copied)
    assert flags(dl_device=(1, 0)) == (is_copied if target == "cuda" else 0)


def test_an_empty_view_is_exported_with_a_null_pointer():
    capsule = icffi.zeros(8)[3:3].__dlpack__()
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    assert ctypes.c_size_t.from_address(tensor).value == 0


def test_a_masked_array_is_refused():
    masked, array = np.ma.masked_equal(table(), 3), icffi.to_device(table())
    for copy_with in (icffi.to_device, array.copy_from, array.copy_to):
        with pytest.raises(icffi.ArgumentTypeError, match="masked"):
            copy_with(masked)


def test_the_cuda_array_interface_is_only_on_cuda(target, request):
    array = icffi.to_device(table())
    if target == "cpu":
        assert not hasattr(array, "__cuda_array_interface__")
        return
    shared = request.getfixturevalue("cupy").asarray(array[2:])
    assert shared.data.ptr == array[2:].ptr
    array.free()
    icffi.zeros((6, 4))
    assert_array_equal(shared.get(), table()[2:])


def test_a_pinned_array_is_a_numpy_array(builtin):
    a, out = icffi.pinned((64, 1024)), icffi.pinned((64, 1024))
    assert type(a) is np.ndarray
    assert (a.shape, a.dtype, icffi.pinned((0, 2), "int8").shape) == ((64, 1024), np.float32, (0, 2))
    a[...] = np.random.default_rng(0).random(a.shape)
    builtin.vector_add_f32(a, a, out)
    assert_array_equal(out, a + a)
    row = icffi.to_device(a).copy_to(out)[3]
    del out
    assert_array_equal(row, a[3])


def test_running_out_of_memory_is_survived(used_mib):
    asked = 2 * icffi.Device().memory
    with pytest.raises(
        icffi.CudaError, match=rf"asked for {asked:,} bytes .* [\d,]+ \(.*\) are free"
    ) as caught:
        icffi.empty(asked, "uint8")
    assert (caught.value.code, caught.value.name) == (2, "CUDA_ERROR_OUT_OF_MEMORY")
    assert used_mib() == 0
    assert_array_equal(icffi.to_device(table()).numpy(), table())
