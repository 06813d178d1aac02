import gc
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import icffi
from icffi.runtime.recording import Recording


def full(value, size=8):
    return icffi.empty(size).fill(value)


def holds(array, value):
    host = array.numpy() if isinstance(array, icffi.DeviceArray) else np.array(array.tolist())
    return host.size > 0 and (host == value).all()


def test_recording_runs_nothing_and_each_run_runs_everything(builtin):
    x, y, doubled = full(1), full(0), full(0)
    with icffi.Pipeline() as pipe:
        builtin.saxpy_f32(x, y, 3.0)
        builtin.vector_add_f32(y, y, doubled)
    assert repr(pipe) == "<icffi.Pipeline of 2 calls>"
    assert holds(y, 0)
    pipe.run()
    pipe(stream=icffi.Stream())
    pipe.submit().wait()
    assert holds(y, 9)
    assert holds(doubled, 18)


def test_fills_and_copies_are_recorded(builtin):
    source, out = np.ones(8, "float32"), np.zeros(16, "float32")
    x, wide = full(0), icffi.zeros(8, "float64")
    with icffi.Pipeline() as pipe:
        total = icffi.zeros(8)
        builtin.saxpy_f32(x.copy_from(source).copy(), total, 2.0)
        total.copy_to(out[::2])
        wide.fill(0.1)
    assert holds(x, 0)
    for value in (1, 5):
        source[:] = value
        pipe.run()
        assert out.tolist() == [2 * value, 0] * 8
    assert holds(wide, 0.1)


def test_numpy_arguments_are_read_and_written_at_each_run(builtin):
    x, doubled, total = (np.zeros(8, "float32") for _ in range(3))
    with icffi.Pipeline() as pipe:
        builtin.vector_add_f32(x, x, doubled)
        builtin.saxpy_f32(doubled, total, 1.0)
    x[:] = 1
    pipe.run()
    x[:] = 10
    first = pipe.submit()
    x[:] = 100
    second = pipe.submit()
    x[:] = -1
    second.wait()
    first.wait()
    assert holds(doubled, 200)
    assert holds(total, 222)


def test_a_dropped_job_does_not_write_at_the_next_run(builtin):
    total = np.zeros(8, "float32")
    step = builtin.saxpy_f32.bind(full(1), total, 1.0)
    step.submit()
    total[:] = 10
    step()
    assert holds(total, 11)


def test_a_wrappers_scratch_memory_is_recorded(builtin):
    x, total = full(1, 1 << 16), icffi.empty(1)
    bound = builtin.reduce_sum_f32.bind(x, total)
    for size in (1 << 16, 1 << 17, 8, 1 << 16):  # A short array needs one pass fewer, so another graph.
        old, x = x, full(1, size)
        bound.rebind(old, x)
        bound()
        bound()
        assert holds(total, size)


def test_an_empty_pipeline_runs(builtin):
    with icffi.Pipeline() as pipe:
        pass
    nothing = icffi.empty(0)
    assert pipe.run() is pipe.submit().wait() is builtin.scale_f32.bind(nothing, nothing, 2.0)() is None


def test_a_pipeline_keeps_its_arrays_alive_and_no_longer(builtin, used_mib):
    x, out = full(3, 1 << 20), np.zeros(1 << 20, "float32")
    pipe, alive = builtin.scale_f32.bind(x, out, 2.0), weakref.ref(x)
    del x
    gc.collect()
    full(-1, 1 << 20)
    pipe.run()
    assert holds(out, 6)
    del pipe
    assert alive() is None
    assert used_mib() == 0


def test_rebind_replaces_every_use_and_lets_the_old_array_go(builtin):
    x, y, out = full(1), full(0), full(0)
    with icffi.Pipeline() as pipe:
        builtin.scale_f32(x, y, 10.0)
        builtin.vector_add_f32(x, y, out)
    pipe.run()
    assert holds(out, 11)
    old, host = weakref.ref(x), np.full(8, 2, "float32")
    pipe.rebind(x, host)
    del x
    assert old() is None
    pipe.run()
    assert holds(out, 22)
    longer = [full(3, 5000), full(0, 5000), full(0, 5000)]
    pipe.rebind(host, longer[0], y, longer[1], out, longer[2])
    pipe.run()
    assert holds(longer[2], 33)


def test_rebind_leaves_a_queued_run_as_it_was(lib):
    x, first, second = full(1), full(0), full(0)
    with icffi.Pipeline() as pipe:
        lib.copy_after(x, full(0), 30)
        lib.copy_after(x, first, 0)
    pipe.run()
    pipe.rebind(first, second, x, full(2))
    pipe.run()
    assert holds(first, 1)
    assert holds(second, 2)


def test_a_refused_rebind_changes_nothing(builtin):
    x, out, spare, both = full(1), full(0), full(0), full(0, 12)
    with icffi.Pipeline() as pipe:
        builtin.scale_f32(x, out, 2.0)
        builtin.scale_f32(out[:4], out[4:], 3.0)
        spare.copy_from(x)
    freed = full(0)
    freed.free()
    for pairs, error, text in [
        ((x, icffi.zeros(8, "int32")), icffi.ArgumentTypeError, "int32"),
        ((x, full(0, 9)), icffi.ArgumentValueError, "9"),
        ((x, freed), icffi.ArgumentValueError, "freed"),
        ((x, 3), icffi.ArgumentTypeError, "takes an array"),
        ((full(0), x), icffi.ArgumentValueError, "not among"),
        ((out, full(0)), icffi.ArgumentValueError, "another view"),
        ((x, both[:8], spare, both[4:]), icffi.ArgumentValueError, "overlap"),
        ((x, x, out), icffi.ArgumentTypeError, "pairs"),
    ]:
        with pytest.raises(error, match=text):
            pipe.rebind(*pairs)
        out.fill(0)
        pipe.run()
        assert out.numpy().tolist() == [2] * 4 + [6] * 4


def test_a_bound_call_returns_its_result(lib):
    x = full(0, 5)
    bound = lib.length_of.bind(x)
    assert bound() == bound.submit().wait() == 5
    bound.rebind(x, full(0, 7))
    assert bound() == 7


def test_a_bad_call_is_refused_where_it_is_recorded(builtin):
    x, out = full(1), full(0)
    with pytest.raises(icffi.ArgumentValueError, match="x has 4"):
        builtin.scale_f32.bind(x[:4], out, 2.0)
    with icffi.Pipeline() as pipe:
        with pytest.raises(icffi.ArgumentValueError, match="x has 4"):
            builtin.scale_f32(x[:4], out, 2.0)
        for needs_a_run in (x.numpy, lambda: builtin.scale_f32.submit(x, out, 2.0), pipe.run):
            with pytest.raises(icffi.StateError):
                needs_a_run()
        builtin.scale_f32(x, out, 2.0)
    pipe.run()
    assert holds(out, 2)


def test_an_exception_while_recording_leaves_the_stream_usable(builtin):
    x, y, pipe = full(1), full(0), icffi.Pipeline()

    def record():
        with pipe:
            builtin.saxpy_f32(x, y, 100.0)
            raise KeyError

    with icffi.Stream() as stream:
        with pytest.raises(KeyError):
            record()
        builtin.saxpy_f32(x, y, 1.0)
        stream.synchronize()
    assert holds(y, 1)
    for use in (pipe.run, pipe.submit, pipe.__enter__, lambda: pipe.rebind(x, x)):
        with pytest.raises(icffi.StateError):
            use()


def test_a_wrapper_that_waits_cannot_be_recorded_and_does_no_harm(lib):
    x, out = full(1), full(0)
    with icffi.Pipeline() as pipe:
        with pytest.raises(icffi.CudaError, match="is capturing"):
            lib.synchronize(x)
        lib.copy_after(x, out, 0)
    pipe.run()
    lib.synchronize(x)
    assert holds(out, 1)


def test_an_event_from_inside_cannot_be_waited_for_outside(target):
    with icffi.Pipeline():
        event = icffi.Event().record()
    for use in (event.query, event.wait, lambda: icffi.Stream().wait(event)):
        with pytest.raises(icffi.StateError, match="inside a Pipeline"):
            use()
    event.record().wait()


def test_a_pipeline_is_recorded_into_another(builtin):
    x, y = np.ones(8, "float32"), full(0)
    step = builtin.saxpy_f32.bind(x, y, 1.0)
    with icffi.Pipeline() as pipe:
        for _ in range(3):
            step()
    assert holds(y, 0)
    pipe.run()
    step()
    assert holds(y, 4)


def test_recording_leaves_other_threads_running(builtin):
    x, y = full(1), full(0)
    with icffi.Pipeline() as pipe:
        thread = threading.Thread(target=builtin.saxpy_f32, args=(x, y, 1.0))
        thread.start()
        thread.join()
    pipe.run()
    assert holds(y, 1)


def test_threads_may_share_a_pipeline(builtin):
    y = np.zeros(8, "float32") if icffi.Device().target == "cpu" else full(0)
    step = builtin.saxpy_f32.bind(full(1), y, 1.0)

    def run():
        with icffi.Stream():
            for _ in range(100):
                step()

    threads = [threading.Thread(target=run) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert holds(y, 400)


def test_forked_streams_give_the_right_answer_before_and_after_a_rebind(builtin):
    x, left, right, out = full(1), full(0), full(0), full(0)
    main, side = icffi.Stream(), icffi.Stream()
    with icffi.Pipeline() as pipe, main:
        builtin.scale_f32(x, left, 2.0)
        side.wait(main)
        builtin.scale_f32(left, right, 5.0, stream=side)
        builtin.scale_f32(x, out, 100.0)
        main.wait(side.record())
        builtin.saxpy_f32(right, out, 1.0)
    pipe.run()
    assert holds(out, 110)
    pipe.rebind(x, full(2))
    pipe.run()
    assert holds(out, 220)


def test_a_branch_waits_only_for_the_steps_whose_memory_it_shares(builtin, monkeypatch):
    needs = []
    monkeypatch.setattr(Recording, "capture", lambda self, *_: needs.extend(self._dependencies()))
    x, whole = icffi.zeros(4), icffi.zeros(12)
    with icffi.Pipeline():
        for source, result in (x, whole[:4]), (x, whole[4:8]), (whole[2:6], whole[8:]), (whole[4:8], x):
            builtin.scale_f32(source, result, 2.0, stream=icffi.Stream())
    assert needs == [set(), set(), {0, 1}, {0, 1}]


def test_a_view_that_many_calls_share_is_compared_with_the_others_once(builtin, monkeypatch):
    x, out = np.ones((4, 2), "float32").T
    with icffi.Pipeline() as pipe:
        for _ in range(50):
            builtin.saxpy_f32(x, out, 1.0)
        compared = []
        monkeypatch.setattr(np, "shares_memory", lambda *views: compared.append(views))
    pipe.run()
    assert (out == 51).all()
    assert 0 < len(compared) <= 100


@pytest.mark.gpu
def test_branches_run_at_the_same_time(slow):
    flags, met = icffi.zeros(2, "int32"), icffi.zeros(2, "int32")
    # As raw descriptors, since calls that are seen to share memory are put in order.
    left, right = (icffi.BufferDesc(flag.ptr, 1) for flag in flags)
    with icffi.Pipeline() as pipe:
        slow.meet(left, right, met[0], stream=icffi.Stream())
        slow.meet(right, left, met[1], stream=icffi.Stream())
    pipe.run()
    assert holds(met, 1)


def test_a_bound_tensor_is_watched_as_in_a_plain_call(builtin, torch, target):
    x, out = torch.ones(2, 4, device=target), torch.zeros(2, 4, device=target)
    bound = builtin.scale_f32.bind(x, out, 2.0)
    version = out._version
    bound()
    assert holds(out, 2)
    assert out._version > version
    assert x._version == 0
    out.requires_grad_()
    with pytest.raises(icffi.ArgumentValueError, match=r"out.*requires grad"):
        bound()
    with icffi.Pipeline() as pipe, torch.no_grad():
        bound()
    x.fill_(2)
    with torch.no_grad():
        pipe.run()
    assert holds(out, 4)


@pytest.mark.parametrize("change", ["set_", "resize_", "t_"])
def test_a_bound_tensor_that_changes_in_place_is_refused(builtin, torch, target, change):
    x, out = torch.ones(2, 4, device=target), torch.zeros(8, device=target)
    bound = builtin.scale_f32.bind(x, out, 2.0)
    getattr(x, change)(*{"set_": [x.clone()], "resize_": [4], "t_": []}[change])
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter x has moved.*rebind"):
        bound()
    assert holds(out, 0)
    x.set_(torch.full((8,), 3.0, device=target))
    bound.rebind(x, x)
    bound()
    assert holds(out, 6)


@pytest.mark.gpu
def test_a_collection_does_not_disturb_a_recording(slow, request):
    x, out, thresholds = full(1), full(0), gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*thresholds))
    for delay in range(1, 40):  # The collector's turn comes at another point each time.
        with icffi.Pipeline() as pipe:
            slow.copy_after(x, out, 0, stream=icffi.Stream())
            slow.copy_after(x, x, 0)
            gc.collect(0)
            gc.set_threshold(2 * delay)
            garbage = [icffi.empty(1).__dlpack__(stream=-1)]  # Freeing it waits for the device.
            garbage.append(garbage)
            del garbage
    pipe.run()
    assert holds(out, 1)


@pytest.mark.gpu
def test_a_pipeline_runs_inside_a_torch_graph(slow, torch):
    x, out = torch.zeros(8, device="cuda"), torch.zeros(8, device="cuda")
    bound, graph = slow.copy_after.bind(x, out, 0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
        bound()
        icffi.empty(1 << 20).free()  # Neither may disturb the capture.
        slow.copy_after.bind(x, out, 0)
    assert holds(out, 0)
    graph.replay()
    graph.replay()
    assert_array_equal(out.cpu(), np.full(8, 2))


@pytest.mark.parametrize("direction", ["copy_to", "copy_from"])
def test_a_recorded_copy_refuses_a_cpu_tensor_that_has_moved(target, torch, direction):
    array, tensor = icffi.zeros(4), torch.ones(4)
    with icffi.Pipeline() as pipe:
        getattr(array, direction)(tensor)
    tensor.resize_(1 << 20).resize_(4)
    with pytest.raises(icffi.ArgumentValueError, match="has moved"):
        pipe.run()
    pipe.rebind(tensor, tensor)
    pipe.run()
    assert array.numpy().tolist() == tensor.tolist()


def test_autograd_notices_a_copy_into_a_cpu_tensor(target, torch):
    array, saved = icffi.zeros(4), torch.ones(4)
    with icffi.Pipeline() as pipe:
        array.copy_to(saved)
    for write in (lambda: array.copy_to(saved), pipe.run):
        loss = (torch.ones(4, requires_grad=True) * saved).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


class Tagged(np.ndarray):
    pass


HOST_CHANGES = {
    "lock": ("read-only", lambda array: array.setflags(write=False)),
    "reshape": ("changed shape", lambda array: array.resize((2, 4))),
    "retype": ("changed shape", lambda array: array.__setstate__(np.zeros(8, "int32").__reduce__()[2])),
    "resize": ("has moved", lambda array: array.resize(1 << 20, refcheck=False)),
}


@pytest.mark.parametrize("change", HOST_CHANGES)
@pytest.mark.parametrize("how", ["bind", "submit", "copy"])
@pytest.mark.parametrize("kind", [np.ndarray, Tagged])
def test_a_numpy_output_that_changes_in_place_is_refused_and_left_alone(builtin, how, change, kind):
    x, out = icffi.to_device(np.ones(8, "float32")), kind(8, "float32")
    out[:] = 0
    if how == "copy":
        with icffi.Pipeline() as finish:
            x.copy_to(out)
    else:
        started = getattr(builtin.scale_f32, how)(x, out, 2.0)
        finish = started.wait if how == "submit" else started
    words, apply = HOST_CHANGES[change]
    apply(out)
    with pytest.raises(icffi.ArgumentValueError, match=words):
        finish()
    assert not out.any()


def test_a_bound_input_may_be_locked_and_an_output_unlocked_again(builtin):
    x, out = np.ones(8, "float32"), np.zeros(8, "float32")
    bound = builtin.scale_f32.bind(x, out, 2.0)
    x.flags.writeable = out.flags.writeable = False
    with pytest.raises(icffi.ArgumentValueError, match="parameter out is written"):
        bound()
    out.flags.writeable = True
    bound()
    assert holds(out, 2)
