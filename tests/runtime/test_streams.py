import asyncio
import pickle
import threading
import time

import numpy as np
import pytest

import icffi


def test_the_innermost_choice_of_stream_wins(lib):
    x, outer, inner = icffi.zeros(1), icffi.Stream(), icffi.Stream()
    with outer:
        with inner:
            assert icffi.current_stream() is inner
            assert lib.stream_of(x) == inner.handle
            assert lib.stream_of(x, stream=outer) == lib.stream_of(x, stream=outer.handle) == outer.handle
            assert lib.stream_of(x, stream=0) == 0
        assert lib.stream_of(x) == outer.handle
    assert lib.stream_of(x) == icffi.current_stream().handle == 0
    assert inner.__cuda_stream__() == (0, inner.handle)


def test_a_with_block_belongs_to_its_thread_or_task(target):
    seen = []
    with icffi.Stream():
        thread = threading.Thread(target=lambda: seen.append(icffi.current_stream().handle))
        thread.start()
        thread.join()
    assert seen == [0]

    async def keeps_its_own():
        with icffi.Stream() as stream:
            await asyncio.sleep(0)
            return icffi.current_stream() is stream

    async def both():
        return await asyncio.gather(keeps_its_own(), keeps_its_own())

    assert asyncio.run(both()) == [True, True]


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda: icffi.zeros(1, stream="0"), icffi.ArgumentTypeError),
        (lambda: icffi.zeros(1, stream=True), icffi.ArgumentTypeError),
        (lambda: icffi.zeros(1, stream=7), icffi.ArgumentValueError),
        (lambda: icffi.zeros(1, stream=-1), icffi.ArgumentValueError),
        (lambda: icffi.Stream().wait(None), icffi.ArgumentTypeError),
        (lambda: icffi.Stream(priority="high"), icffi.ArgumentTypeError),
        (lambda: icffi.Stream().synchronize("1"), icffi.ArgumentTypeError),
        (lambda: icffi.Event().record().wait(float("nan")), icffi.ArgumentValueError),
        (lambda: icffi.Event().elapsed_time(icffi.Event()), icffi.StateError),
        (lambda: icffi.Event().record().elapsed_time(None), icffi.ArgumentTypeError),
        (lambda: icffi.Event(timing=False).record().elapsed_time(icffi.Event().record()), ValueError),
        (lambda: pickle.dumps(icffi.Stream()), icffi.ArgumentTypeError),
        (lambda: pickle.dumps(icffi.Event()), icffi.ArgumentTypeError),
    ],
)
def test_misuse_is_refused(target, use, error):
    with pytest.raises(error):
        use()


def test_events_time_what_lies_between_them(target):
    stream = icffi.Stream()
    start = stream.record()
    start.wait()
    time.sleep(0.02)
    assert 19 <= start.elapsed_time(stream.record()) < 10_000
    assert start.query()


def test_an_event_that_was_never_recorded_holds_nothing_up(target):
    event, stream = icffi.Event(), icffi.Stream()
    stream.wait(event)
    stream.synchronize(5)
    event.wait(0)
    assert event.query()


@pytest.mark.gpu
def test_a_busy_stream_says_so_and_times_out(gate):
    stream = icffi.Stream()
    gate.close(stream)
    event = stream.record()
    assert not stream.query()
    assert not event.query()
    for wait in (stream.synchronize, event.wait):
        with pytest.raises(icffi.WaitTimeoutError, match=r"0\.02 s"):
            wait(0.02)
    gate.open()
    event.wait()
    assert event.query()
    assert stream.query()


@pytest.mark.gpu
def test_a_stream_is_non_blocking_and_has_its_priority(slow):
    from cuda.bindings import driver

    with icffi.Device():
        for priority in (0, -1):
            stream = icffi.Stream(priority)
            assert driver.cuStreamGetPriority(stream.handle)[1] == stream.priority == priority
            assert driver.cuStreamGetFlags(stream.handle)[1] == 1


@pytest.mark.gpu
@pytest.mark.parametrize("maker", ["torch", "cupy", "cuda.core", "handle", "per thread"])
def test_foreign_streams_are_accepted_wherever_a_stream_is(slow, maker):
    own = icffi.Stream()
    if maker == "cuda.core":
        device = pytest.importorskip(maker).Device()
        device.set_current()
        stream = device.create_stream()
    elif maker in ("torch", "cupy"):
        stream = pytest.importorskip(maker).cuda.Stream()
    else:
        stream = own.handle if maker == "handle" else 2
    x = icffi.to_device(np.ones(4, "float32"), stream=stream)
    y, out = icffi.zeros(4, stream=stream), np.zeros(4, "float32")
    assert slow.stream_of(x, stream=stream) == (
        stream if type(stream) is int else stream.__cuda_stream__()[1]
    )
    slow.copy_after.bind(x.copy(stream=stream).fill(5, stream=stream), y, 0)(stream=stream)
    own.wait(stream)
    icffi.Event().record(stream).wait()
    slow.copy_after.submit(y, out, 0, stream=stream).wait()
    assert out.tolist() == [5] * 4


@pytest.mark.gpu
def test_other_libraries_accept_a_stream(slow, cupy):
    stream = icffi.Stream()
    assert cupy.cuda.Stream.from_external(stream).ptr == stream.handle


@pytest.mark.gpu
def test_a_stream_of_another_target_is_refused(slow):
    stream, x = icffi.Stream(target="cpu"), icffi.zeros(1)
    bound = slow.copy_after.bind(x, x, 0)
    for use in (lambda: x.fill(1, stream=stream), lambda: bound(stream=stream)):
        with pytest.raises(icffi.ArgumentValueError, match="cpu:0"):
            use()


@pytest.mark.gpu
def test_device_work_does_not_block_the_host(slow, gate):
    other, x, out = icffi.Stream(), icffi.zeros(4), icffi.zeros(4)
    bound = slow.copy_after.bind(x, out, 0)
    for is_closed in (False, True):
        icffi.synchronize()
        if is_closed:
            gate.close()
        passed = icffi.Event().record()
        slow.copy_after(x.fill(1), out, 0, stream=other)
        bound()
        x.copy(stream=other).free()
    assert not passed.query()
