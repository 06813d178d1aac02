import numpy as np
import pytest

import icffi

pytestmark = pytest.mark.gpu


@pytest.fixture
def ramp(cupy):
    return lambda n=3, dtype="float32": cupy.asarray(np.arange(1, n + 1).astype(dtype))


def test_arrays_and_their_views(cuda_lib, cupy, ramp):
    y = ramp(5)
    cuda_lib.axpy(ramp(4)[1:], y[2:].reshape(3, 1), 2.0)
    assert y.tolist() == [1, 2, 7, 10, 13]
    for matrix in (ramp(6).reshape(3, 2), ramp(12).reshape(2, 6)[:, ::-2].T):
        sums = cupy.zeros(3, "float32")
        cuda_lib.row_sums(matrix, sums)
        assert sums.tolist() == matrix.get().sum(1).tolist()
    cuda_lib.saxpy(ramp(0), ramp(0), 2.0)
    integers = ramp(1, "int32").reshape(())
    cuda_lib.axpy(integers, integers, 2)
    assert integers.item() == 3


def test_a_subclass_and_managed_memory(cuda_lib, cupy, ramp):
    class Tagged(cupy.ndarray):
        pass

    managed = cupy.ndarray(3, "float32", cupy.cuda.malloc_managed(12))
    cuda_lib.reverse(ramp().view(type=Tagged), managed)
    assert managed.tolist() == [3, 2, 1]


def test_refusals(cuda_lib, cupy, ramp):
    with pytest.raises(icffi.ArgumentTypeError, match="parameter x takes an array of float32, got float64"):
        cuda_lib.saxpy(ramp(3, "float64"), ramp(), 1.0)
    for x in (ramp(6)[::2], ramp(6).reshape(2, 3).T, cupy.broadcast_to(ramp(1), 3)):
        with pytest.raises(icffi.ArgumentValueError, match="parameter x takes a contiguous array"):
            cuda_lib.saxpy(x, ramp(), 1.0)
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter y .*strides \(0,\)"):
        cuda_lib.saxpy(ramp(), cupy.broadcast_to(ramp(1), 3), 1.0)
    with pytest.raises(icffi.ArgumentValueError, match="takes 2 axes, got shape"):
        cuda_lib.row_sums(ramp(), ramp())


@pytest.mark.parametrize("kind", ["default", "side", "per thread"])
def test_the_current_stream_is_read_at_each_call(cuda_lib, cupy, ramp, kind):
    streams = cupy.cuda.Stream
    stream = {"default": streams.null, "side": streams(non_blocking=True), "per thread": streams.ptds}[kind]
    x = ramp()
    cuda_lib.late_fill(x, 1.0)
    cupy.cuda.runtime.deviceSynchronize()
    with stream:
        cuda_lib.late_fill(x, 5.0)
        assert not stream.done
        assert x.get(stream=stream).tolist() == [5, 5, 5]


def test_inside_cupys_capture(cuda_lib, cupy, ramp):
    x, y = ramp(), ramp()
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cuda_lib.saxpy(x, y, 1.0)
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert y.tolist() == [3, 6, 9]


@pytest.mark.gpu
def test_an_array_that_is_reshaped_in_place_after_bind_is_refused(cuda_lib, cupy):
    x, sums = cupy.ones((2, 3), "float32"), cupy.zeros(2, "float32")
    bound = cuda_lib.row_sums.bind(x, sums)
    x.shape = (3, 2)
    with pytest.raises(icffi.ArgumentValueError, match="parameter x has moved or changed shape"):
        bound()
    x.shape = (2, 3)
    bound()
    assert sums.tolist() == [3, 3]


@pytest.mark.gpu
def test_asarray_keeps_a_small_floats_dtype_or_refuses_it(cupy):
    halves = icffi.empty(4, "bfloat16", target="cuda").fill(1.5)
    shared = cupy.asarray(halves)
    assert (shared.dtype, shared.data.ptr, shared.get().tolist()) == (halves.dtype, halves.ptr, [1.5] * 4)
    for dtype in ("float8_e4m3fn", "float8_e5m2"):
        with pytest.raises(icffi.ArgumentTypeError, match=f"CuPy cannot hold .*{dtype}"):
            cupy.asarray(icffi.zeros(4, dtype, target="cuda"))
