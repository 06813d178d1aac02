"""The cached graph behind icffi::launch must be indistinguishable from a plain launch."""

import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import icffi

pytestmark = pytest.mark.gpu


@pytest.fixture
def fresh(routes, tmp_path):
    """A copy of the library that has never launched, so its slots are all free."""
    return icffi.load(shutil.copy(routes.path, tmp_path / "fresh.so"))


def counters(count=1):
    return icffi.zeros(count, "uint64")


@pytest.mark.parametrize("is_default", [True, False])
def test_queued_launches_keep_their_order_arguments_and_geometry(fresh, is_default):
    stream = icffi.current_stream() if is_default else icffi.Stream()
    state, expected, choose = counters(), 0, random.Random(0).choice
    fresh.graph_launches(False)
    for _ in range(20_000):
        value, grid, block, shared = (
            choose([0, 1]),
            choose([1, 1, 7]),
            choose([32, 32, 96]),
            choose([0, 0, 64]),
        )
        fresh.mix(state, value, grid=grid, block=block, shared_mem=shared, stream=stream)
        expected = (expected * 31 + value + grid + block + shared) % 2**64
    assert state.numpy()[0] == expected
    assert fresh.graph_launches(False) > 5000


def test_more_geometries_than_a_kernel_has_graphs(fresh):
    state, expected, choose = counters(), 0, random.Random(0).randrange
    for launch in range(6000):
        grid = 1 + choose(3 if 2000 < launch < 4000 else 50)
        fresh.mix(state, 7, grid=grid, block=1)
        expected = (expected * 31 + 7 + grid + 1) % 2**64
    assert state.numpy()[0] == expected


def test_wide_parameters_are_updated_whole(fresh):
    out = counters()
    fresh.graph_launches(False)
    for value in range(5):
        fresh.last_word(out, 0, value)
        assert out.numpy()[0] == value
    assert fresh.graph_launches(False) > 0


def test_nothing_is_launched_with_old_arguments_after_a_failed_update(fresh):
    out = counters()
    for fails, value in [(False, 1), (False, 2), (False, 4), (True, 8), (True, 8), (False, 8), (False, 16)]:
        fresh.graph_launches(fails)
        fresh.add(out, value)
    assert out.numpy()[0] == 47


def test_direct_turns_the_route_off(routes, run_python):
    script = f"""
        import icffi
        lib, out = icffi.load({str(routes.path)!r}), icffi.zeros(1, "uint64")
        lib.graph_launches(False)
        for _ in range(5): lib.add(out, 1)
        print(out.numpy()[0], lib.graph_launches(False))
    """
    assert run_python(script, ICFFI_LAUNCH="direct").stdout == "5 0\n"


def test_threads_that_share_a_kernel_and_a_stream_keep_their_own_arguments(fresh):
    out = counters(8 * 2000)

    def work(thread):
        for index in range(thread, out.size, 8):
            fresh.store(out, index, index + 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert np.array_equal(out.numpy(), np.arange(out.size) + 1)


def test_a_slot_with_work_in_flight_goes_to_no_other_stream(routes, run_python):
    script = f"""
        import icffi
        lib, gate = icffi.load({str(routes.path)!r}), icffi.pinned(1, "uint32")
        busy, *others = streams = [icffi.Stream() for _ in range(4)]
        outs = {{stream: icffi.zeros(1, "uint64", stream=stream) for stream in streams}}
        gate[0] = 0
        lib.add(outs[busy], 1, stream=busy)
        lib.wait_at(gate.ctypes.data, 20, stream=busy)
        lib.add(outs[busy], 1, stream=busy)
        for stream in others:  # Each for long enough that the slots before it go stale.
            for _ in range(11):
                for _ in range(100):
                    lib.add(outs[stream], 1, stream=stream)
                stream.synchronize(10)
        assert not busy.query()
        gate[0] = 1
        print(*(out.numpy()[0] for out in outs.values()))
    """
    # With fewer hardware queues, streams would wait for each other on any route.
    assert run_python(script, CUDA_DEVICE_MAX_CONNECTIONS="32").stdout == "2 1100 1100 1100\n"


def test_slots_come_back_from_destroyed_streams(fresh):
    out = counters()
    for _ in range(100):
        with icffi.Stream():
            fresh.add(out, 1)
    before = fresh.graph_launches(False)
    with icffi.Stream() as stream:
        for _ in range(60):
            for _ in range(50):
                fresh.add(out, 1)
            stream.synchronize()
    assert out.numpy()[0] == 3100
    assert fresh.graph_launches(False) - before > 1000


def test_the_very_first_launch_may_be_captured(fresh, torch):
    out, graph = torch.zeros(1, dtype=torch.uint64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fresh.add(out, 3)
        fresh.add(out, 4)
    assert out.item() == 0
    fresh.add(out, 100)
    graph.replay()
    graph.replay()
    assert out.item() == 114


def test_scratch_may_be_captured(torch):
    x, out = torch.ones(1 << 20, device="cuda"), torch.zeros(1, device="cuda")
    kernel, graph = icffi.load(icffi.paths.KERNELS, target="cuda").reduce_sum_f32, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(x, out)
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert out.item() == value << 20


def test_a_first_launch_leaves_another_threads_capture_alone(fresh, torch):
    x, graph, stream, out = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), icffi.Stream(), counters()
    out.fill(0, stream=stream)
    thread = threading.Thread(target=lambda: [fresh.add(out, 1, stream=stream) for _ in range(3)])
    with torch.cuda.graph(graph):
        x += 1
        thread.start()
        thread.join()
    graph.replay()
    assert (x.item(), out.numpy()[0]) == (1, 3)


def test_each_cluster_size_is_its_own(fresh):
    if icffi.Device().capability < (9, 0):
        pytest.skip("needs Hopper or later")
    out = counters()
    for size in (0, 0, 2, 4, 0, 2):
        fresh.cluster_size(out, size)
        assert out.numpy()[0] == max(size, 1)


def test_a_rebind_takes_a_new_cluster_size(fresh):
    """Updating a graph in place must not keep the size that it was made with."""
    if icffi.Device().capability < (9, 0):
        pytest.skip("needs Hopper or later")
    old = icffi.zeros(1, "uint64")
    bound = fresh.cluster_for_each.bind(old)
    for size in (2, 4, 1, 2):
        new = icffi.zeros(size, "uint64")
        bound.rebind(old, new)
        bound()
        assert new.numpy()[0] == size
        old = new


def test_cooperative_and_dependent_launches(fresh):
    values, count = icffi.to_device(np.arange(16, dtype="uint64")), counters()
    for _ in range(3):
        fresh.rotate(values)
    for _ in range(200):
        fresh.count_dependently(count)
    assert np.array_equal(values.numpy(), np.roll(np.arange(16), -3))
    assert count.numpy()[0] == 200
