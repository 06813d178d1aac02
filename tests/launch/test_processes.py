"""Threads, forks, faults and long runs on a GPU."""

import ctypes
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import icffi

pytestmark = pytest.mark.gpu


@pytest.fixture
def run(routes, run_python):
    prelude = f"import os, sys, numpy as np, icffi\nlib = icffi.load({str(routes.path)!r})\n"
    return lambda script, **options: run_python(prelude + textwrap.dedent(script), **options)


def test_a_launch_may_be_a_threads_first_cuda_call(routes):
    def work(value):
        out = np.zeros(1, "uint64")
        for _ in range(100):
            routes.add(out, value)
        return out[0]

    out = icffi.zeros(1, "uint64")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(routes.add, out, 5).result()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == list(range(0, 800, 100))
    assert out.numpy()[0] == 5


def test_fork_works_after_load_and_says_to_spawn_after_a_launch(run):
    result = run(
        """
        def add():
            out = np.zeros(1, "uint64")
            try:
                lib.add(out, 7)
                print(out[0], flush=True)
            except icffi.CudaError as error:
                print(error, flush=True)

        def in_a_child():
            if not os.fork():
                add()
                sys.exit()
            assert os.wait()[1] == 0

        lib.add
        in_a_child()
        add()
        in_a_child()
        """,
        timeout=60,
    )
    first, parent, second = result.stdout.splitlines()
    assert (first, parent) == ("7", "7")
    assert "spawn" in second


def test_an_error_left_behind_is_not_blamed_on_the_next_call(routes):
    out = icffi.zeros(1, "uint64")
    assert ctypes.CDLL(routes.path).leave_error() != 0
    routes.add(out, 1)
    assert out.numpy()[0] == 1


def test_an_earlier_fault_is_named_as_such(run):
    result = run("""
        out = icffi.zeros(1, "uint64")
        for _ in range(3):
            lib.add(out, 1)
        lib.fault()
        for call in (icffi.synchronize, lambda: lib.add(out, 1), out.numpy):
            try:
                call()
            except icffi.CudaError as error:
                print(error.code, error)
    """)
    lines = result.stdout.splitlines()
    assert len(lines) == 3
    for words in ("700 ", "earlier", "asynchronously", "fatal", "ICFFI_SYNC=1"):
        assert all(words in line for line in lines)
    assert not result.stderr


def test_a_library_for_another_gpu_lists_both(routes):
    here = icffi.Device().capability
    arch = "sm_90" if here < (9, 0) else "sm_120" if here < (12, 0) else pytest.skip("no later GPU is known")
    lib = icffi.load(icffi.paths.KERNELS.parent / "examples/saxpy", arch=arch)
    for _ in range(2):
        with pytest.raises(icffi.CudaError, match=f"built for {arch} .* this is .*sm_{here[0]}{here[1]}"):
            lib.saxpy(icffi.zeros(4), icffi.zeros(4), 1)


def test_more_than_2_to_the_31_elements(routes):
    size = 2**31 + 5
    if icffi.Device().memory < 3 * 4 * size:
        pytest.skip("needs a larger GPU")
    builtin, x, out = icffi.load(icffi.paths.KERNELS), icffi.empty(size).fill(1), np.zeros(1, "float32")
    x[size - 1 :].fill(2)
    builtin.scale_f32(x, x, 3)
    assert x[size - 7 :].numpy().tolist() == [3] * 6 + [6]
    builtin.reduce_max_f32(x, out)
    assert out[0] == 6


def test_memory_stays_flat_over_a_million_launches_and_ten_thousand_streams(run):
    pytest.importorskip("pynvml")
    result = run("""
        import pynvml
        pynvml.nvmlInit()
        out = icffi.zeros(1, "uint64")

        def used():
            icffi.synchronize()
            card = pynvml.nvmlDeviceGetHandleByIndex(0)
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
            (device,) = [each.usedGpuMemory for each in processes if each.pid == os.getpid()]
            return np.array([int(open("/proc/self/statm").read().split()[1]) * 4096, device])

        def work(launches, streams):
            for value in range(launches):
                lib.add(out, value)
            for _ in range(streams):
                with icffi.Stream():
                    lib.add(out, 0)
                    lib.add(out, 0)
                    out.numpy()

        work(50_000, 1500)
        before = used()
        work(1_000_000, 10_000)
        print(*(used() - before))
        assert out.numpy()[0] == sum(range(50_000)) + sum(range(1_000_000))
    """)
    assert all(int(growth) <= 4 << 20 for growth in result.stdout.split())
