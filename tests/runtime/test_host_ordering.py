"""Work on shared host memory gives what it would on device arrays."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icffi


def filled(*values, size=4):
    return [np.full(size, value, "float32") for value in values]


@pytest.mark.parametrize("size", [4, 5 << 20])
@pytest.mark.parametrize("order", [list, reversed])
def test_jobs_accumulate_in_whatever_order_they_are_waited_for(builtin, size, order):
    x, y = filled(1, 0, size=size)
    for job in order([builtin.saxpy_f32.submit(x, y, 1.0) for _ in range(3)]):
        job.wait()
    assert (y == 3).all()


def test_dropped_jobs_accumulate_and_do_not_undo_later_writes(builtin):
    x, y = filled(1, 0)
    for _ in range(3):
        builtin.saxpy_f32.submit(x, y, 1.0)
    assert (y == 3).all()
    y[:] = 0
    builtin.saxpy_f32.bind(x, y, 1.0).submit()
    assert (y == 1).all()


def test_two_jobs_each_write_half(builtin):
    x, y = filled(1, 0)
    first, second = (icffi.to_device(np.float32(each)) for each in ([1, 1, 0, 0], [0, 0, 2, 2]))
    jobs = [builtin.saxpy_f32.submit(each, y, 1.0) for each in (first, second)]
    jobs += [builtin.saxpy_f32.submit(x[:2], view, 10.0) for view in (y[::2], y[1::2])]
    for job in jobs:
        job.wait()
    assert y.tolist() == [11, 11, 12, 12]


def scaled(builtin, y, start):
    out = np.zeros_like(y)
    start(builtin.scale_f32, y, out)
    return out


READERS = {
    "call": lambda builtin, lib, y: scaled(builtin, y, lambda kernel, *arrays: kernel(*arrays, 1.0)),
    "job": lambda builtin, lib, y: scaled(
        builtin, y, lambda kernel, *arrays: kernel.submit(*arrays, 1.0).wait()
    ),
    "bound": lambda builtin, lib, y: scaled(builtin, y, lambda kernel, *arrays: kernel.bind(*arrays, 1.0)()),
    "op": lambda builtin, lib, y: icffi.ops.relu(y[::-1]),
    "to_device": lambda builtin, lib, y: icffi.to_device(y[1::2]).numpy(),
    "copy_from": lambda builtin, lib, y: icffi.empty(4).copy_from(y).numpy(),
    "HostIn": lambda builtin, lib, y: [lib.first_of(y)],
    "buffer": lambda builtin, lib, y: [lib.first_of(memoryview(y))],
    "synchronize": lambda builtin, lib, y: icffi.synchronize() or y,
    "stream": lambda builtin, lib, y: icffi.current_stream().synchronize() or y,
    "event": lambda builtin, lib, y: icffi.Event().record().wait() or y,
}


@pytest.mark.parametrize("reader", READERS)
def test_whatever_reads_a_jobs_output_sees_its_result(builtin, lib, reader):
    x, y = filled(2, 0)
    job = lib.copy_after.submit(x, y, 20)
    assert set(READERS[reader](builtin, lib, y)) == {2}
    job.wait()


@pytest.mark.parametrize("view", [slice(None), slice(None, None, -1)])
def test_a_copy_into_a_jobs_output_comes_last(lib, view):
    x, y = filled(2, 0)
    job = lib.copy_after.submit(x, y, 20)
    icffi.empty(4).fill(5).copy_to(y[view])
    job.wait()
    assert (y == 5).all()


def test_a_cpu_tensor_and_its_numpy_view_are_one_array(builtin, torch):
    x, y = torch.ones(4), torch.zeros(4)
    jobs = [builtin.saxpy_f32.submit(x, each, 1.0) for each in (y, y.numpy(), y)]
    jobs[-1].wait()
    assert y.tolist() == [3] * 4


def test_a_device_array_over_host_memory_sees_a_jobs_result(on_cpu):
    lib, (x, y) = icffi.load(icffi.paths.KERNELS), filled(1, 0)
    shared = icffi.from_dlpack(y)
    job = lib.saxpy_f32.submit(x, y, 1.0)
    lib.saxpy_f32(x, shared, 1.0)
    job.wait()
    assert (y == 2).all()


def test_threads_that_update_one_array_lose_nothing(builtin):
    x, y = filled(1, 0, size=1000)

    def add(submits):
        for _ in range(100):
            builtin.saxpy_f32.submit(x, y, 1.0).wait() if submits else builtin.saxpy_f32(x, y, 1.0)

    threads = [threading.Thread(target=add, args=[index % 2]) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (y == 400).all()


def test_random_programs_match_numpy(builtin):
    views = st.builds(
        lambda start, step: slice(start, start + 3 * step, step), st.integers(0, 6), st.integers(1, 2)
    )
    ways = st.sampled_from(["call", "submit", "bound", "dropped", "wait"])

    @given(st.lists(st.tuples(ways, st.booleans(), views, views), max_size=8))
    def check(steps):
        arrays, model = np.arange(48, dtype="float32").reshape(2, 2, 12)
        model[:] = arrays
        jobs = []
        for way, is_first, source, destination in steps:
            x, y = arrays[int(is_first), source], arrays[1 - is_first, destination]
            model[1 - is_first, destination] += model[int(is_first), source]
            if way == "call":
                builtin.saxpy_f32(x, y, 1.0)
                continue
            kernel = builtin.saxpy_f32
            jobs.append(kernel.bind(x, y, 1.0).submit() if way == "bound" else kernel.submit(x, y, 1.0))
            if way == "dropped":
                jobs.pop()
            elif way == "wait":
                jobs[len(jobs) // 2].wait()
        for job in reversed(jobs):
            job.wait()
        assert np.array_equal(arrays, model)

    check()


@pytest.mark.gpu
def test_jobs_on_separate_arrays_do_not_wait_for_each_other(slow, gate):
    x, y = filled(1, 0)
    pinned = icffi.pinned((2, 4))
    slow.copy_after.submit(x, y, 0).wait()
    with icffi.Stream():
        gate.close()
        jobs = [slow.copy_after.submit(x[:2], view, 0) for view in (y[:2], y[2:])]
        jobs.append(slow.copy_after.submit(*pinned, 0))
        assert not any(job.done() for job in jobs)
        gate.open()


@pytest.mark.gpu
def test_a_job_whose_wait_timed_out_is_dropped_without_waiting(slow, gate):
    x, y = filled(1, 0)
    slow.copy_after.submit(x, y.copy(), 0).wait()
    gate.close()
    job, passed = slow.copy_after.submit(x, y, 0), icffi.Event().record()
    with pytest.raises(TimeoutError):
        job.wait(0.01)
    del job
    assert not passed.query()
    gate.open()
    icffi.synchronize()
    assert not y.any()


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    "reader", [each for each in READERS if each not in ("synchronize", "stream", "event")]
)
def test_pinned_memory_is_read_after_a_copy_that_torch_has_queued(builtin, lib, torch, reader):
    host, twos = torch.zeros(4).pin_memory(), torch.full((4,), 2.0, device="cuda")
    READERS[reader](builtin, lib, host.numpy())
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        host.copy_(twos, non_blocking=True)
        assert set(READERS[reader](builtin, lib, host.numpy())) == {2}


@pytest.mark.gpu
def test_a_pinned_tensor_is_written_after_a_copy_that_reads_it(slow, torch):
    host, copy = torch.ones(4).pin_memory(), torch.zeros(4, device="cuda")
    slow.copy_after(host, host.clone(), 0)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        copy.copy_(host, non_blocking=True)
        slow.copy_after(np.full(4, 5, "float32"), host, 0)
        assert (copy.tolist(), host.tolist()) == ([1] * 4, [5] * 4)
