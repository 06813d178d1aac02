import gc
import os
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import icffi


def ones_and_zeros(size=1024):
    return np.ones(size, "float32"), np.zeros(size, "float32")


@pytest.mark.parametrize("size", [0, 1024, 3 << 20])
def test_inputs_are_read_at_once_and_outputs_are_valid_after_the_wait(builtin, size):
    x, out = ones_and_zeros(size)
    job = builtin.saxpy_f32.submit(x, out, 2.0)
    x[:] = -1
    assert job.wait() is None
    assert_array_equal(out, np.full(size, 2))
    out[:] = 7
    job.wait()
    assert job.done()
    assert (out == 7).all()


def test_polling_completes_a_job(lib):
    x, out = ones_and_zeros()
    job = lib.copy_after.submit(x, out, 20)
    while not job.done():
        assert not out.any()
    assert_array_equal(out, x)


def test_a_job_returns_what_the_call_would(lib):
    assert lib.length_of.submit(icffi.zeros(5)).wait() == 5


def test_a_refusal_comes_from_submit(lib):
    x, out = ones_and_zeros()
    with pytest.raises(icffi.ArgumentValueError, match="x has 1023"):
        lib.copy_after.submit(x[1:], out, 0)
    assert not out.any()


def test_a_fault_surfaces_at_each_wait_and_leaves_the_output_alone(target, run_with_lib):
    run_with_lib("""
        out = np.ones(4, "float32")
        job = lib.crash.submit(out)
        for ask in (job.wait, job.done, job.wait):
            try:
                ask()
            except icffi.CudaError:
                assert out.all()
            else:
                raise AssertionError(ask)
    """)


def test_a_dropped_job_runs_and_leaks_nothing(lib, used_mib):
    x, out = ones_and_zeros(1 << 19)
    kept = icffi.zeros(x.size)
    lib.copy_after.submit(x.copy(), kept, 30)
    lib.copy_after.submit(x, out, 0)
    assert_array_equal(out, x)
    gc.collect()
    icffi.to_device(-x)  # It would get the first job's memory, if that were given back too early.
    assert_array_equal(kept.numpy(), x)
    kept.free()
    assert used_mib() == 0


def test_jobs_on_device_arrays_outlive_collected_ones(builtin):
    x, out = map(icffi.to_device, ones_and_zeros())
    for _ in range(3):
        cycle = [builtin.saxpy_f32.submit(x, out, 1.0) for _ in range(4)]
        assert [job.wait() for job in cycle] == [None] * 4
        cycle.append(cycle)
        del cycle
        gc.collect()
    assert (out.numpy() == 12).all()


@pytest.mark.gpu
def test_a_job_that_has_ended_does_not_wait_for_later_ones(slow, gate):
    x, out = map(icffi.to_device, ones_and_zeros())
    slow.copy_after.submit(x, out, 0).wait()
    first = slow.copy_after.submit(x, out, 0)
    first.wait()
    gate.close()
    second = slow.copy_after.submit(x, out, 0)
    assert (first.done(), second.done()) == (True, False)


def test_many_threads_may_wait_for_one_job(lib):
    x, out = ones_and_zeros()
    job, sums = lib.copy_after.submit(x, out, 20), []
    threads = [threading.Thread(target=lambda: (job.wait(), sums.append(out.sum()))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == [x.size] * 4


@pytest.mark.gpu
def test_submit_does_not_wait_and_a_timeout_loses_nothing(slow, gate):
    x, out = ones_and_zeros()
    slow.copy_after.submit(x, out.copy(), 0).wait()
    gate.close()
    job = slow.copy_after.submit(x, out, 0)
    assert not job.done()
    for timeout in (0, 0.03):
        with pytest.raises(TimeoutError):
            job.wait(timeout)
    assert not out.any()
    gate.open()
    job.wait(10)
    assert_array_equal(out, x)


@pytest.mark.gpu
def test_a_wait_releases_the_gil(slow, gate):
    x = icffi.zeros(4)
    gate.close()
    job = slow.copy_after.submit(x, x, 0)
    opener = threading.Timer(0.05, gate.open)
    opener.start()
    job.wait(3)  # The gate would open by itself only after five seconds.
    assert gate.flag[0] == 1
    opener.join()


@pytest.mark.gpu
@pytest.mark.parametrize("is_job", [True, False])
def test_a_wait_yields_to_ctrl_c(slow, gate, is_job):
    x, out = ones_and_zeros()
    slow.copy_after.submit(x, out.copy(), 0).wait()
    gate.close()
    passed = icffi.Event().record()
    wait = slow.copy_after.submit(x, out, 0).wait if is_job else lambda: slow.copy_after(x, out, 0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            wait()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not passed.query()
    assert not out.any()
    gate.open()
    wait()
    assert_array_equal(out, x)


def test_a_cpu_tensor_that_moves_before_the_wait_is_not_written(builtin, torch):
    x, _ = ones_and_zeros()
    first, out = torch.zeros(x.size), torch.zeros(x.size)
    bound = builtin.scale_f32.bind(x, out, 2.0)
    jobs = [builtin.scale_f32.submit(x, first, 2.0), bound.submit()]
    for each in (first, out):
        each.resize_(1 << 20).resize_(x.size)
    bound.rebind(out, out)
    for job in jobs * 2:
        with pytest.raises(icffi.ArgumentValueError, match="parameter out has moved"):
            job.wait()
    assert not first.any()
    assert not out.any()
    bound()
    assert (out == 2).all()
