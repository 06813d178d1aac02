"""A forked child stays healthy, and Ctrl-C is neither lost nor a cause of leaks."""

import pytest

FORKING = """
        import gc, os, signal, sys, threading, warnings
        warnings.simplefilter("ignore")

        def in_a_child(function):
            if not (child := os.fork()):
                signal.alarm(30)
                function()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0, function
"""


def test_a_child_can_copy_and_use_torchs_threads_after_a_parallel_copy(on_cpu, torch, run_with_lib):
    script = """
        import torch
        from icffi.runtime.parallel_copy import copy

        def stage():
            old, new = np.arange(1 << 18), np.zeros(1 << 18, int)
            copy(new.ctypes.data, old.ctypes.data, old.nbytes)
            assert np.array_equal(new, old)

        stage()
        in_a_child(stage)
        in_a_child(lambda: torch.ones(1 << 20).add_(1))
    """
    run_with_lib(FORKING + script)


def test_a_child_is_not_held_up_by_its_parents_other_threads(on_cpu, run_with_lib):
    script = """
        x, y = np.ones(1 << 20, "float32"), np.zeros(1 << 20, "float32")
        bound, stop = lib.copy_after.bind(x, y, 0), threading.Event()

        def busy():
            while not stop.is_set():
                bound()

        def call():
            x[:] = 2
            bound()
            assert (y == 2).all()

        threading.Thread(target=busy, daemon=True).start()
        for _ in range(10):
            stop.wait(0.003)
            in_a_child(call)
        stop.set()
    """
    run_with_lib(FORKING + script)


@pytest.mark.gpu
def test_a_child_can_drop_everything_and_is_told_to_spawn(slow, run_with_lib):
    script = """
        x, host, stream = icffi.zeros(4), np.zeros(1 << 16, "float32"), icffi.Stream()
        lib.copy_after(host, host.copy(), 0)
        event = stream.record()
        kept = [icffi.Stream(), icffi.Event().record(), icffi.pinned(1 << 16), icffi.zeros(1 << 20)]
        kept += [lib.copy_after.bind(x, x, 0), lib.copy_after.submit(host, host.copy(), 0)]
        kept += [x.copy(stream=stream), icffi.zeros(4).__dlpack__(stream=-1)]
        in_a_child(lambda: (kept.clear(), gc.collect()))

        def refused(use):
            try:
                use()
            except icffi.CudaError as error:
                assert "spawn" in str(error), error
            else:
                raise AssertionError

        for use in (
            lambda: lib.copy_after(host, host, 0), lambda: lib.copy_after(x, x, 0), x.numpy, x.copy,
            lambda: icffi.to_device(host), lambda: x.fill(1), lambda: icffi.zeros(1 << 22), icffi.Stream,
            icffi.synchronize, stream.synchronize, stream.record, event.wait, lambda: icffi.pinned(4),
            kept[4], kept[5].wait, icffi.Device,
        ):
            in_a_child(lambda: refused(use))
        if not os.fork():
            sys.exit()
        assert os.wait()[1] == 0
    """
    assert run_with_lib(FORKING + script).stderr == ""


WORK = {
    "host arrays": "lambda: builtin.saxpy_f32(big, big, 0.0)",
    "small host arrays": "lambda: builtin.saxpy_f32(big[:9000], big[:9000], 0.0)",
    "ops": "lambda: icffi.ops.add(own, own)",
    "objects": "lambda: (icffi.Stream().record(), icffi.pinned(4), own.copy(stream=icffi.Stream()))",
    "dropped jobs": "lambda: builtin.saxpy_f32.submit(big[:9000], big[:9000], 0.0)",
    "pipelines": "lambda: builtin.saxpy_f32.bind(own, own, 0.0)()",
}


@pytest.mark.parametrize("work", WORK)
def test_ctrl_c_is_never_lost_and_leaks_nothing(target, run_with_lib, work):
    script = f"""
        import gc, random, signal, time
        builtin, big, own = icffi.builtin, np.zeros(4 << 20, "float32"), icffi.zeros(1 << 19)
        work, device, chance, has_fired = {WORK[work]}, icffi.Device(), random.Random(1), False

        def interrupt(*_):
            global has_fired
            has_fired = True
            raise KeyboardInterrupt

        def used():
            time.sleep(0.1)
            gc.collect()
            return device.used_memory

        signal.signal(signal.SIGALRM, interrupt)
        for _ in range(3):
            work()
        before, lost = used(), 0
        for _ in range(150):
            has_fired = False
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0001, 0.004))
                while not has_fired:
                    work()
                for _ in range(10):
                    time.sleep(0)
                lost += 1
            except KeyboardInterrupt:
                pass
            time.sleep(0.005)
        # An interrupted call may have made the next one take a second staging block.
        print(lost, max(used() - before - (48 << 20) * device.state.is_asynchronous, 0))
        work()
    """
    result = run_with_lib(script)
    assert (result.stdout.split(), result.stderr) == (["0", "0"], "")
