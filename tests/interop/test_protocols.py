"""DLPack, the CUDA array interface and the buffer protocol, from producers that follow the specifications."""

import array
import ctypes
import gc
import shutil
import time
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import icffi

CPU, CUDA, CUDA_HOST, OPENCL, ROCM, CUDA_MANAGED = 1, 2, 3, 4, 10, 13
READ_ONLY, COPIED = 1, 2
FLOAT32 = 2 | 32 << 8 | 1 << 16
Deleter = CFUNCTYPE(None, c_void_p)
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Extents = POINTER(c_int64)
Tensor = structure(
    data=c_void_p,
    kind=c_int32,
    device=c_int32,
    ndim=c_int32,
    dtype=c_uint32,
    shape=Extents,
    strides=Extents,
    offset=c_uint64,
)
Legacy = structure(tensor=Tensor, manager=c_void_p, deleter=Deleter)
Versioned = structure(
    major=c_uint32, minor=c_uint32, manager=c_void_p, deleter=Deleter, flags=c_uint64, tensor=Tensor
)


class Producer:
    """Exports float32 memory, and records what the consumer does."""

    made = []  # noqa: RUF012 - An export and its deleter must outlive the test that dropped the producer.

    def __init__(self, address, shape=(3,), *, strides=None, kind=CPU, offset=0, flags=0, major=1):
        def extents(values):
            return values and (c_int64 * len(values))(*values)

        self.tensor = Tensor(
            address, kind, 0, len(shape), FLOAT32, extents(shape) or None, extents(strides), offset
        )
        self.flags, self.major = flags, major
        self.exports, self.deleted, self.streams = [], [], []
        self.deleter = Deleter(self.deleted.append)
        self.made.append(self)

    def __dlpack_device__(self):
        return self.tensor.kind, 0

    def versioned(self):
        self.exports.append(Versioned(self.major, 0, None, self.deleter, self.flags, self.tensor))
        return ctypes.addressof(self.exports[-1])

    def __dlpack__(self, *, stream=None, max_version=None):
        assert max_version[0] == 1
        self.streams.append(stream)
        return new_capsule(self.versioned(), b"dltensor_versioned", None)

    def is_balanced(self):
        gc.collect()
        return bool(self.exports) and sorted(self.deleted) == sorted(map(ctypes.addressof, self.exports))


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        self.exports.append(Legacy(self.tensor, None, self.deleter))
        return new_capsule(ctypes.addressof(self.exports[-1]), b"dltensor", None)


@CFUNCTYPE(c_int, py_object, POINTER(c_void_p))
def export_tensor(producer, out):
    out[0] = producer.versioned()
    return 0


@CFUNCTYPE(c_int, py_object, POINTER(Tensor))
def borrow_tensor(producer, out):
    out[0] = producer.tensor
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def current_stream(kind, device, out):
    out[0] = None
    return 0


Api = structure(major=c_uint32, minor=c_uint32, previous=c_void_p, functions=c_void_p * 5)
FUNCTIONS = [
    ctypes.cast(each, c_void_p) for each in (None, export_tensor, None, borrow_tensor, current_stream)
]
API_NAME = b"dlpack_exchange_api"  # A capsule only points at its name.
OLD_API = Api(1, 3, None, tuple(FUNCTIONS))
NEW_API = Api(2, 0, ctypes.addressof(OLD_API))


class ExchangeProducer(Producer):
    """Its newest table is of a version to come, so a consumer must follow the chain."""

    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(NEW_API), API_NAME, None)
    __dlpack__ = None


every_producer = pytest.mark.parametrize("producer", [Producer, LegacyProducer, ExchangeProducer])


def ramp(n=3):
    return np.arange(1, n + 1, dtype="float32")


@every_producer
def test_the_byte_offset_and_strides_are_kept(cpu_lib, producer):
    x, y = ramp(7), ramp(4)
    matrix = producer(x.ctypes.data, (3, 2), strides=(1, 3), offset=4)
    cpu_lib.row_sums(matrix, producer(y.ctypes.data, offset=4))
    assert y.tolist() == [1, 2 + 7, 3 + 9, 4 + 11]


@every_producer
def test_no_axes_and_no_elements(cpu_lib, producer):
    y = ramp(1)
    cpu_lib.saxpy(ramp(1), producer(y.ctypes.data, ()), 2.0)
    cpu_lib.saxpy(producer(None, (0, 3)), producer(None, (0,)), 2.0)
    assert y.tolist() == [3]
    with pytest.raises(icffi.ArgumentValueError, match="no memory"):
        cpu_lib.saxpy(producer(None, offset=4096), ramp(), 2.0)


@every_producer
def test_the_deleter_runs_once_for_each_export(cpu_lib, producer):
    y = ramp()
    output = producer(y.ctypes.data)
    cpu_lib.saxpy(ramp(), output, 1.0)
    for x, a in ((ramp(2), 1.0), (ramp(), "a")):
        with pytest.raises(icffi.Error):
            cpu_lib.saxpy(x, output, a)
    assert output.is_balanced()


@pytest.mark.parametrize("producer", [Producer, ExchangeProducer])
@pytest.mark.parametrize("flags", [READ_ONLY, COPIED])
def test_a_read_only_array_or_a_copy_is_no_output(cpu_lib, producer, flags):
    x, y = ramp(), ramp()
    cpu_lib.saxpy(producer(x.ctypes.data, flags=flags), y, 1.0)
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter y .*read-only"):
        cpu_lib.saxpy(x, producer(y.ctypes.data, flags=flags), 1.0)
    assert y.tolist() == [2, 4, 6]


@pytest.mark.parametrize("producer", [Producer, ExchangeProducer])
def test_a_pipeline_refuses_an_array_that_has_moved(cpu_lib, producer):
    first, second, y = ramp(), 10 * ramp(), np.zeros(3, "float32")
    x = producer(first.ctypes.data)
    step = cpu_lib.saxpy.bind(x, y, 1.0)
    step()
    x.tensor.data = second.ctypes.data
    with pytest.raises(icffi.ArgumentValueError, match="parameter x has moved"):
        step()
    step.rebind(x, x)
    step()
    assert y.tolist() == [11, 22, 33]


def test_a_producer_of_copies_is_not_recorded(cpu_lib):
    class Copier(Producer):
        def __dlpack__(self, **options):
            return ramp().__dlpack__()

    with pytest.raises(icffi.ArgumentValueError, match="parameter x is exported as a new copy each time"):
        cpu_lib.saxpy.bind(Copier(None), ramp(), 1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", ["interface", "dlpack"])
def test_a_pipeline_follows_the_stream_that_an_array_names_now(cuda_lib, protocol):
    memory, y = icffi.zeros(256, target="cuda"), icffi.zeros(256, target="cuda")
    before, now, ours = (icffi.Stream(target="cuda") for _ in range(3))
    icffi.synchronize()
    x = interface(memory.ptr, (256,), stream=before.handle)
    if protocol == "dlpack":
        described, x = x, Producer(memory.ptr, (256,), kind=CUDA)
        vars(x).update(vars(described))
    step = cuda_lib.saxpy.bind(x, y, 1.0, stream=ours)
    step()
    icffi.synchronize()
    x.__cuda_array_interface__["stream"] = now.handle
    cuda_lib.late_fill(icffi.DevicePointer(memory.ptr, 256, "float32", target="cuda"), 5.0, stream=now)
    step()
    assert y.numpy()[0] == 5


def test_another_major_version_is_deleted_unread(cpu_lib):
    future = Producer(8, major=2)
    with pytest.raises(icffi.ArgumentValueError, match="DLPack version 2"):
        cpu_lib.saxpy(future, ramp(), 1.0)
    assert future.is_balanced()


def test_a_capsule_is_taken_once(cpu_lib):
    class Reuser(Producer):
        def __dlpack__(self, **options):
            return capsule

    x = ramp()
    reuser = Reuser(x.ctypes.data)
    capsule = new_capsule(reuser.versioned(), b"dltensor_versioned", None)
    cpu_lib.saxpy(reuser, ramp(), 1.0)
    assert "used_dltensor_versioned" in repr(capsule)
    with pytest.raises(icffi.ArgumentTypeError, match="not an unused DLPack capsule"):
        cpu_lib.saxpy(reuser, ramp(), 1.0)
    assert reuser.is_balanced()


def test_a_producers_failure_is_a_refusal(cpu_lib):
    class Failing(Producer):
        def __dlpack__(self, **options):
            raise AssertionError("not today")

    with pytest.raises(icffi.ArgumentValueError, match="parameter x cannot be exported by DLPack: not today"):
        cpu_lib.saxpy(Failing(None), ramp(), 1.0)


@pytest.mark.parametrize(
    ("kind", "stream"),
    [(CPU, None), (CUDA_HOST, None), (OPENCL, None), (CUDA, 1), (CUDA_MANAGED, 1), (ROCM, 0)],
)
def test_each_kind_of_device_is_told_the_default_stream_in_its_own_terms(cpu_lib, kind, stream):
    x = ramp()
    producer = Producer(x.ctypes.data, kind=kind)
    if kind in (CPU, CUDA_HOST):
        assert cpu_lib.half_length(producer) == 1
    else:
        with pytest.raises(icffi.ArgumentValueError, match="takes an array on the cpu target"):
            cpu_lib.half_length(producer)
    assert producer.streams == [stream]


@pytest.fixture(scope="module")
def built_for():
    source = Path(__file__).parent / "address.cu"
    return lambda target: icffi.load(source, target=target, arch=["sm_80", "gfx90a"])


@every_producer
def test_a_cuda_library_refuses_a_rocm_array(built_for, producer):
    with pytest.raises(icffi.ArgumentValueError, match="on the cuda target or a host array, got one on hip"):
        built_for("cuda").address_of(producer(4096, kind=ROCM))


@pytest.mark.skipif(not shutil.which("hipcc"), reason="needs hipcc")
@every_producer
def test_a_hip_library_accepts_a_rocm_array(built_for, producer):
    lib = built_for("hip")
    with pytest.raises(icffi.ArgumentValueError, match="on the hip target or a host array, got one on cuda"):
        lib.address_of(producer(4096, kind=CUDA))
    rocm = producer(4096, kind=ROCM, offset=8)
    if Path("/dev/kfd").exists():
        assert lib.address_of(rocm) == 4104
    else:  # Every check has passed when the library asks HIP for the array's device.
        with pytest.raises(icffi.CudaError, match=r"address_of: .*hipError(NoDevice|InvalidDevice)"):
            lib.address_of(rocm)
    assert producer is ExchangeProducer or rocm.is_balanced()


def test_buffers(cpu_lib):
    y, raw = array.array("f", [1, 2, 3]), bytearray(12)
    cpu_lib.saxpy((ctypes.c_float * 3)(1, 1, 1), y, 2.0)
    cpu_lib.copy_bytes(memoryview(y), raw)
    assert np.frombuffer(raw, "float32").tolist() == [3, 4, 5]
    with pytest.raises(icffi.ArgumentValueError, match="read-only"):
        cpu_lib.copy_bytes(y, bytes(12))
    with pytest.raises(icffi.ArgumentValueError, match="no plain array"):
        cpu_lib.copy_bytes((ctypes.c_char_p * 1)(), raw)


def interface(address, shape=(3,), **entries):
    described = {"version": 3, "shape": shape, "typestr": "<f4", "data": (address, False), **entries}
    return SimpleNamespace(__cuda_array_interface__=described)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"mask": interface(0)}, "has a mask"),
        ({"stream": 0}, "names stream 0"),
        ({"typestr": ">f4"}, "swapped bytes"),
        ({"strides": (6,)}, "not whole items"),
        ({"typestr": "nonsense"}, "cannot be read"),
        ({"data": 4096}, "cannot be read"),
        ({"shape": (-1,)}, "cannot be read"),
        ({"strides": (4, 4)}, "cannot be read"),
    ],
)
def test_a_bad_interface_is_refused(cpu_lib, entries, message):
    with pytest.raises(icffi.Error, match=f"parameter x .*{message}"):
        cpu_lib.half_length(interface(4096, **entries))


@pytest.mark.gpu
def test_the_interfaces_strides_flag_and_pointer(cuda_lib):
    x, y = icffi.to_device(ramp(6), target="cuda"), np.zeros(3, "float32")
    icffi.synchronize()
    cuda_lib.row_sums(interface(x.ptr + 8, (3, 2), strides=(-4, 12), version=2), y)
    assert y.tolist() == [9, 7, 5]
    read_only = interface(0, data=(x.ptr, True))
    assert cuda_lib.address_of(read_only) == x.ptr
    with pytest.raises(icffi.ArgumentValueError, match="read-only"):
        cuda_lib.saxpy(y, read_only, 1.0)
    assert cuda_lib.half_length(interface(0, (0,))) == 0
    for address in (0, y.ctypes.data):
        with pytest.raises(icffi.ArgumentValueError, match="no device can reach"):
            cuda_lib.half_length(interface(address))


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", ["interface", "interface with no stream", "dlpack", "both"])
def test_the_producers_stream_is_ordered_both_ways(cuda_lib, protocol):
    """The producer writes slowly on its stream, a kernel copies slowly on another, and the producer reads."""
    theirs = icffi.Stream(target="cuda") if protocol in ("interface", "both") else None
    handle, ours = theirs.handle if theirs else 0, icffi.Stream(target="cuda")
    memory = icffi.zeros((3, 256), target="cuda")
    icffi.synchronize()
    x, y, seen = (
        icffi.DevicePointer(memory.ptr + 1024 * row, 256, "float32", target="cuda") for row in range(3)
    )

    def exported(pointer):
        described = interface(pointer.ptr, (256,), stream=handle or None)
        if protocol.startswith("interface"):
            return described
        producer = Producer(pointer.ptr, (256,), kind=CUDA)
        if protocol == "both":
            vars(producer).update(vars(described))
        return producer

    cuda_lib.late_fill(x, 5.0, stream=handle)
    arguments = exported(x), exported(y)
    cuda_lib.saxpy(*arguments, 1.0, stream=ours)
    cuda_lib.late_copy(*reversed(arguments), stream=ours)
    cuda_lib.saxpy(x, seen, 2.0, stream=handle)
    icffi.synchronize()
    assert memory.numpy()[:, 0].tolist() == [5, 5, 10]
    if not protocol.startswith("interface"):
        assert arguments[0].streams == [handle or 1] * 2
        deadline = time.monotonic() + 10
        while not all(each.is_balanced() for each in arguments):
            assert time.monotonic() < deadline
