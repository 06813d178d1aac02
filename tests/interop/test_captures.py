"""Work on any kind of array joins torch's or CuPy's graph capture, and shared memory follows its library."""

import gc
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest

import icffi
from icffi import ops

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("target", ["cuda"], indirect=True)]


@pytest.fixture(params=["torch", "CuPy", "CuPy, blocking"])
def capture(request, torch, cupy):
    """Its block gives a list, which afterwards holds the function that replays the graph."""

    @contextmanager
    def by_torch():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            yield [graph.replay]

    @contextmanager
    def by_cupy():
        replay = []
        torch.cuda.synchronize()
        with cupy.cuda.Stream(non_blocking="blocking" not in request.param) as stream:
            stream.begin_capture()
            try:
                yield replay
            finally:
                replay.append(stream.end_capture().launch)

    return by_torch if request.param == "torch" else by_cupy


@pytest.fixture(params=["DeviceArray", "CuPy", "torch"])
def put(request, torch, cupy):
    make = {"DeviceArray": icffi.to_device, "CuPy": cupy.asarray, "torch": lambda a: torch.tensor(a).cuda()}
    return lambda value: make[request.param](np.full(4, value, "float32"))


def first(array):
    return array.numpy()[0] if isinstance(array, icffi.DeviceArray) else array[0].item()


@pytest.mark.parametrize("route", ["call", "own stream", "default stream", "bound", "op"])
def test_a_call_runs_at_each_replay_and_not_at_capture(lib, capture, put, route):
    x, y, stream = put(1), put(0), icffi.Stream()
    run = {
        "call": lambda: lib.saxpy(x, y, 1.0),
        "own stream": lambda: lib.saxpy(x, y, 1.0, stream=stream),
        "default stream": lambda: lib.saxpy(x, y, 1.0, stream=0),
        "bound": lib.saxpy.bind(x, y, 1.0),
        "op": lambda: ops.add(x, y, out=y),
    }[route]
    for _ in range(3):
        run()
    with capture() as replay:
        run()
    assert first(y) == 3
    for _ in range(5):
        replay[0]()
    assert first(y) == 8


def test_a_graph_keeps_its_temporary_arrays_until_it_is_gone(lib, capture):
    x, device = icffi.empty(1 << 19).fill(1), icffi.Device()
    ops.sum(ops.add(x, x)).numpy()
    before = device.used_memory
    with capture() as replay:
        ones = icffi.zeros(x.shape).fill(1)
        total = ops.sum(ops.add(ops.add(x, ones.copy()), ones))
        ones.free()
    others = [icffi.empty(x.shape).fill(9) for _ in range(6)]
    x.fill(2)
    replay[0]()
    assert total.numpy() == 4 * x.size
    assert all((each.numpy() == 9).all() for each in others)
    del replay[:], others, total
    gc.collect()
    deadline = time.monotonic() + 5
    while device.used_memory > before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert device.used_memory <= before


def test_a_read_waits_for_a_replay_on_the_current_stream(lib, torch):
    y, graph = icffi.zeros(4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        lib.late_fill(y, 5.0)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.replay()
        assert first(y) == 5


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_what_needs_the_host_is_refused(lib, capture):
    x, host = icffi.zeros(4), np.ones(4, "float32")
    uses = [x.numpy, lambda: x.copy_from(host), lambda: x.copy_to(host), lambda: icffi.to_device(host)]
    uses += [
        lambda: lib.saxpy(host, x, 1.0),
        lambda: lib.saxpy.submit(x, x, 1.0),
        lib.saxpy.bind(host, x, 1.0),
    ]
    with capture():
        for use in uses:
            with pytest.raises(icffi.StateError, match="another library's graph capture"):
                use()
    assert (first(x), host[0]) == (0, 1)


@pytest.mark.parametrize("library", ["torch", "CuPy"])
@pytest.mark.parametrize("how", ["imported", "exported", "interface"])
@pytest.mark.parametrize("has_own_stream", [False, True])
def test_shared_memory_is_ordered_with_its_librarys_current_stream(
    lib, torch, cupy, library, how, has_own_stream
):
    module = torch if library == "torch" else cupy
    if how == "imported":
        theirs = torch.zeros(4, device="cuda") if module is torch else cupy.zeros(4, "float32")
        ours = icffi.from_dlpack(theirs)
    else:
        ours = icffi.zeros(4)
        theirs = module.from_dlpack(ours) if how == "exported" else module.asarray(ours)
    out = icffi.zeros(4)
    icffi.synchronize()
    side = torch.cuda.stream(torch.cuda.Stream()) if module is torch else cupy.cuda.Stream(non_blocking=True)
    with side, icffi.Stream() if has_own_stream else nullcontext():
        lib.late_fill(ours, 1.0)
        assert first(theirs) == 1
        lib.late_fill(theirs, 2.0)
        lib.reverse(ours, out)
        assert first(out) == 2
        lib.late_fill(theirs, 3.0)
        assert first(ours) == 3


def test_memory_of_another_context_is_refused(lib, cupy, run_python):
    script = f"""
        import cupy, icffi, pytest
        from cuda.bindings import driver

        lib, own = icffi.load({str(lib.path)!r}), icffi.zeros(4)
        try:
            status, context = driver.cuCtxCreate(None, 0, 0)
        except TypeError:  # before CUDA 13
            status, context = driver.cuCtxCreate(0, 0)
        theirs = cupy.ndarray(4, "float32")

        class Interface:
            __cuda_array_interface__ = theirs.__cuda_array_interface__

        class Capsule:
            __dlpack__, __dlpack_device__ = theirs.__dlpack__, theirs.__dlpack_device__

        uses = [lambda each=each: lib.saxpy(own, each, 1.0) for each in (theirs, Interface(), Capsule())]
        uses.append(lambda: icffi.from_dlpack(theirs))
        uses.append(lambda: icffi.DevicePointer(theirs.data.ptr, 4, "float32"))
        for use in uses:
            with pytest.raises(icffi.ArgumentValueError, match="primary"):
                use()
        lib.saxpy(own.fill(1), own, 1.0)
        assert own.numpy()[0] == 2
    """
    run_python(script)


def test_a_graph_has_its_scratch_to_itself(target, capture, put):
    lib = icffi.load(Path(__file__).parent.parent / "signatures" / "kernels")
    x, y = put(1), put(0)
    lib.through_scratch(x, y, 0)
    with capture() as replay:
        lib.through_scratch(x, y, 0)
        others = [lib.copy(x) for _ in range(2)]
        lib.through_scratch(y, y, 0)
    others += [put(1) for _ in range(8)]
    replay[0]()
    assert [first(each) for each in (y, *others)] == [36] + [1] * 10


def test_shared_memory_may_be_dropped_during_a_capture(lib, capture, cupy):
    x, device = icffi.empty(4).fill(1), icffi.Device()
    before = device.used_memory
    dropped = [cupy.asarray(icffi.zeros(1 << 20)), icffi.from_dlpack(cupy.zeros(4))]
    with capture() as replay:
        dropped.clear()
        lib.saxpy(x, x, 1.0)
    replay[0]()
    assert (first(x), device.used_memory <= before) == (2, True)
