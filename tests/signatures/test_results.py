"""NewArray: its kind, its allocator, and every way to call a kernel that has one."""

import gc
import pickle
import time
import weakref

import numpy as np
import pytest

import icffi

on_gpu = pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)


def test_a_result_is_of_the_arguments_kind(lib, kind):
    x = kind.put([[1, 2, 3, 4], [5, 6, 7, 8]])
    even, odd = lib.split(x)
    assert (kind.read(even), kind.read(odd)) == ([[1, 3], [5, 7]], [[2, 4], [6, 8]])
    assert kind.read(lib.total(x, kind.put(0.5))) == 36.5
    assert kind.read(lib.repeat(times=2, x=kind.put([1, 2]))) == [[1, 2], [1, 2]]
    assert tuple(lib.repeat(kind.put([1, 2]), 0).shape) == (0, 2)


def test_a_result_may_be_passed_by_its_name(lib, kind):
    x, odd = kind.put([1, 2, 3, 4]), kind.put([0, 0])
    even, same = lib.split(x, odd=odd, even=None)
    assert (kind.read(even), kind.read(odd), same is odd) == ([1, 3], [2, 4], True)
    with pytest.raises(
        icffi.ArgumentValueError, match="axis 0 of odd is 4 but must be 2, which is n/2: n is 4"
    ):
        lib.split(x, odd=x)
    with pytest.raises(
        icffi.ArgumentTypeError, match=r"takes 1 argument, got 2: even is returned, .* only as even="
    ):
        lib.split(x, odd)


def test_the_first_device_array_decides(lib):
    host, device = np.ones((1, 2), "float32"), icffi.empty((2, 1)).fill(2)
    assert lib.broadcast_add(host, device).numpy().tolist() == [[3, 3], [3, 3]]
    assert lib.copy(icffi.DevicePointer(device.ptr, 2, "float32")).numpy().tolist() == [2, 2]
    assert lib.copy(memoryview(host)).tolist() == [[1, 1]]


def test_a_jax_array_gives_a_jax_array(lib, target):
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.float32([1, -2, 3]), jax.devices(target)[0])
    results = [lib.copy(x), lib.copy.submit(x).wait(), lib.positives(x)]
    assert all(isinstance(each, jax.Array) and each.devices() == x.devices() for each in results)
    assert [each.tolist() for each in results] == [[1, -2, 3], [1, -2, 3], [1, 3]]


def test_the_wrapper_may_size_it(lib, kind):
    x = kind.put([3, -1, 0, 2])
    assert (
        kind.read(lib.positives(x))
        == kind.read(lib.positives.submit(x, stream=icffi.Stream()).wait())
        == [3, 2]
    )
    assert kind.read(lib.positives(kind.put([-1]))) == []
    assert kind.read(lib.resize(x, [1, 2, 1])) == [[[3], [-1]]]
    assert kind.read(lib.resize(x, [])) == 3
    assert lib.maybe_copy(x, False) is None


def test_an_array_that_is_passed_must_have_the_shape_that_the_wrapper_asks_for(lib, kind):
    x, y = kind.put([3, 2]), kind.put([7, 7])
    assert lib.maybe_copy(x, False, y=y) is None
    with pytest.raises(
        icffi.ArgumentValueError, match=r"y has shape \(2,\), but the wrapper allocates \(3,\)"
    ):
        lib.resize(x, [3], y=y)
    assert kind.read(y) == [7, 7]
    assert lib.maybe_copy(x, True, y=y) is y
    assert kind.read(y) == [3, 2]


@pytest.mark.parametrize("call", [("copy",), ("resize", [2])])
@pytest.mark.parametrize("how", ["bind", "pipeline"])
def test_a_pipeline_fills_one_result_at_each_run(lib, kind, call, how):
    name, *rest = call
    x = kind.put([1, 2])
    if how == "bind":
        pipe = lib[name].bind(x, *rest)
        result = pipe()
    else:
        with icffi.Pipeline() as pipe:
            result = lib.copy(lib[name](x, *rest))
        pipe.submit().wait()
    assert kind.read(result) == [1, 2]
    pipe.rebind(x, kind.put([5, 6]))
    with icffi.Pipeline() as outer:
        pipe.run()
    outer.run()
    assert kind.read(result) == [5, 6]


def test_rebind_matches_the_shapes_again(lib):
    x, longer, result = icffi.zeros(2), icffi.empty(3).fill(1), icffi.empty(3)
    bound = lib.copy.bind(x)
    with pytest.raises(icffi.ArgumentValueError, match=r"\*axes is \(3,\) in x but \(2,\) in y"):
        bound.rebind(x, longer)
    bound.rebind(x, longer, bound(), result)
    assert bound() is result
    assert result.numpy().tolist() == [1, 1, 1]


def test_a_failure_leaks_nothing(lib):
    x, device = icffi.zeros(1 << 18), icffi.Device()
    gc.collect()
    before = device.used_memory
    failures = [
        (lambda: lib.fail_after_allocating(x), icffi.ArgumentValueError, "on purpose"),
        (lambda: lib.allocate_twice(x), icffi.ArgumentValueError, "only once"),
        (lambda: lib.resize(x, [1 << 50]), icffi.CudaError, "parameter y out of memory"),
        (lambda: lib.resize(x, [-1]), icffi.ArgumentValueError, "cannot have the size -1"),
        (lambda: lib.repeat(x, 1 << 30), icffi.CudaError, "result y: out of memory"),
        (lambda: lib.repeat(x, 1 << 60), icffi.ArgumentValueError, "result y: .*overflows"),
        (lambda: lib.repeat(x, -1), icffi.ArgumentValueError, "{times} in the shape of y is -1"),
    ]
    for call, error, words in failures:
        with pytest.raises(error, match=words):
            call()
    gc.collect()
    assert device.used_memory <= before


def test_a_result_keeps_nothing_alive(lib, torch, target):
    x = torch.ones(2, device=target)
    references = [weakref.ref(each) for each in (lib.copy(x), lib.copy(x), lib.positives(x))]
    assert [each() for each in references] == [None] * 3


def test_a_kernel_with_a_result_is_pickled(lib):
    assert pickle.loads(pickle.dumps(lib.rms_norm))(np.float32([3, 3]), np.float32([1, 2]), 0).tolist() == [
        1,
        2,
    ]


@on_gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_results_and_scratch_come_from_torch(lib, torch, own_stream):
    x, y = torch.ones(1 << 18, device="cuda"), torch.zeros(1 << 18, device="cuda")
    stream = icffi.Stream() if own_stream else None
    gc.collect()
    time.sleep(0.3)  # What earlier tests' streams and graphs held goes meanwhile.
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    lib.through_scratch(x, y, 1 << 24, stream=stream)
    assert (y == 6).all()
    assert torch.cuda.max_memory_allocated() - before >= 4 << 24
    assert torch.cuda.memory_allocated() == before
    with pytest.raises(icffi.Error, match="Scratch outlived"):
        lib.keep_scratch(x)
    before = torch.cuda.memory_allocated()
    kept = [lib.copy(x, stream=stream), lib.resize(x, [1 << 18], stream=stream)]
    assert torch.cuda.memory_allocated() - before == 2 << 20
    assert all((each == 1).all() for each in kept)
    with pytest.raises(icffi.CudaError, match="no Scratch"):
        lib.through_scratch(x, y, 1 << 45)


@on_gpu
def test_scratch_comes_from_cupy(lib, cupy):
    x, y, pool = cupy.ones(4, "float32"), cupy.zeros(4, "float32"), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        lib.through_scratch(x, y, 1 << 20)
    assert (y.tolist(), pool.total_bytes() > 4 << 20, pool.used_bytes()) == ([6] * 4, True, 0)


@on_gpu
@pytest.mark.parametrize("library", ["torch", "DeviceArray"])
def test_results_and_scratch_work_under_capture(lib, torch, library):
    source = torch.ones(4, device="cuda")
    x, graph = source if library == "torch" else icffi.from_dlpack(source), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = lib.copy(x)
        lib.through_scratch(lib.resize(lib.copy(x), [4]), y, 100)
    for value in (1, 2):
        source.fill_(value)
        graph.replay()
        assert torch.from_dlpack(y).tolist() == [6 * value] * 4


@on_gpu
@pytest.mark.heavy
def test_ops_work_while_torchs_cache_holds_all_free_memory(target, run_python):
    run_python("""
        import torch
        from icffi import ops

        x, k = torch.ones(1 << 24, device="cuda"), torch.ones(1, 8192, 8, 128, device="cuda").half()
        ops.sum(x[:8]), ops.attention(k[:, :1], k[:, :1], k[:, :1]), x.sum().item()
        held, size = [], 1 << 36
        while size >= 1 << 20:
            try:
                held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            except torch.OutOfMemoryError:
                size //= 2
        del held
        assert ops.sum(x).item() == 1 << 24
        assert ops.attention(k[:, :1], k, k).cpu().eq(1).all()
    """)
