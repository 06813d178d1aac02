"""Each test races a slow kernel against the next step, and gets a wrong value unless icffi orders them."""

import time

import numpy as np
import pytest

import icffi

pytestmark = pytest.mark.gpu

N = 1024
# The first pass loads kernels and grows pools, which waits for the device and would hide a race.
DELAYS = (0, 80)


class Torch:
    def __init__(self, torch):
        self.torch = torch
        self.stream = torch.cuda.Stream
        self.on = torch.cuda.stream
        self.from_dlpack = torch.from_dlpack

    def full(self, value):
        return self.torch.full((N,), float(value), device="cuda")

    def address(self, array):
        return array.data_ptr()

    def read(self, array):
        return array.cpu().numpy()


class CuPy:
    def __init__(self, cupy):
        self.cupy = cupy
        self.from_dlpack = cupy.from_dlpack

    def stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def on(self, stream):
        return stream

    def full(self, value):
        return self.cupy.full(N, value, "float32")

    def address(self, array):
        return array.data.ptr

    def read(self, array):
        return array.get()


@pytest.fixture(params=["torch", "cupy"])
def peer(request):
    return {"torch": Torch, "cupy": CuPy}[request.param](request.getfixturevalue(request.param))


@pytest.fixture(params=["default", "own", "foreign"])
def first(request, slow):
    """Each kind of stream is remembered in its own way."""
    if request.param == "foreign":
        return request.getfixturevalue("torch").cuda.Stream()
    return icffi.Stream() if request.param == "own" else icffi.current_stream()


def settled(*values):
    arrays = [icffi.empty(N).fill(value) for value in values]
    icffi.synchronize()
    return arrays


def untracked(address):
    """icffi orders nothing for a pointer, so a kernel on one stands for another library's work."""
    return icffi.DevicePointer(address, N, "float32")


def scribble(size, stream):
    """Overwrites whatever memory the pool takes to be free."""
    time.sleep(0.01)  # A free that waits for nothing has happened by then.
    return [icffi.empty(size, stream=stream).fill(-1, stream=stream) for _ in range(32)]


def holds(values, expected):
    return np.array_equal(values, np.full(N, expected, "float32"))


@pytest.mark.parametrize("how", ["call", "other stream", "job", "bound", "bound on another stream"])
def test_a_launch_sees_a_slow_write_on_a_frameworks_side_stream(slow, peer, how):
    side, other = peer.stream(), icffi.Stream()
    for delay in DELAYS:
        x, out = peer.full(0), peer.full(0)
        bound = slow.copy_after.bind(x, out, 0)
        (source,) = settled(delay + 1)
        with peer.on(side):
            slow.copy_after(untracked(source.ptr), untracked(peer.address(x)), delay, stream=side)
            if how.startswith("bound"):
                bound(stream=None if how == "bound" else other)
            elif how == "job":
                slow.copy_after.submit(x, out, 0, stream=other)
            else:
                slow.copy_after(x, out, 0, stream=None if how == "call" else other)
        icffi.synchronize()
        assert holds(peer.read(out), delay + 1)


def test_the_current_stream_is_read_at_each_call(slow, peer):
    sides = [peer.stream(), peer.stream()]
    for delay in DELAYS:
        for side in sides:
            x, out = peer.full(delay + 1), peer.full(0)
            icffi.synchronize()
            with peer.on(side):
                slow.copy_after(x, out, delay)
                assert holds(peer.read(out), delay + 1)


def test_stream_zero_is_the_default_stream_and_none_is_the_current_one(slow, peer):
    side = peer.stream()
    for delay in DELAYS:
        x, out = peer.full(delay + 1), peer.full(0)
        icffi.synchronize()
        assert slow.stream_of(x) == 0
        with peer.on(side):
            assert slow.stream_of(x, stream=0) == 0
            assert slow.stream_of(x, stream=None) == side.__cuda_stream__()[1] != 0
            slow.copy_after(x, out, delay, stream=0)
            assert holds(peer.read(out), delay + 1)


@pytest.mark.parametrize("is_bound", [False, True])
def test_cupy_reads_what_a_kernel_made_of_a_torch_input(slow, torch, cupy, is_bound):
    inputs, outputs = Torch(torch), CuPy(cupy)
    with inputs.on(inputs.stream()), outputs.stream():
        for delay in DELAYS:
            x, out = inputs.full(delay + 1), outputs.full(0)
            icffi.synchronize()
            if is_bound:
                slow.copy_after.bind(x, out, delay)()
            else:
                slow.copy_after(x, out, delay)
            assert holds(out.get(), delay + 1)


@pytest.mark.parametrize("is_made_on_current", [True, False])
def test_a_dropped_input_is_not_reused_until_the_kernel_ends(slow, peer, is_made_on_current):
    home, elsewhere, other = peer.stream(), peer.stream(), icffi.Stream()
    for delay in DELAYS:
        with peer.on(home):
            x = peer.full(delay + 1)
        (out,) = settled(0)
        with peer.on(home if is_made_on_current else elsewhere):
            slow.copy_after(x, out, delay, stream=other)
        del x
        with peer.on(home):
            scribbles = [peer.full(-1) for _ in range(8)]
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)
        del scribbles


def test_a_read_waits_for_a_write(slow, first):
    second = icffi.Stream()
    for delay in DELAYS:
        source, x, out = settled(delay + 1, 0, 0)
        slow.copy_after(source, x, delay, stream=first)
        slow.copy_after(x.reshape(2, -1), out, 0, stream=second)
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)


@pytest.mark.parametrize("how", ["kernel", "fill", "upload", "pipeline"])
def test_a_write_waits_for_a_read(slow, first, how):
    home, second = icffi.Stream(), icffi.Stream()
    for delay in DELAYS:
        x = icffi.empty(N, stream=home).fill(delay + 1, stream=home)
        junk, out = settled(-1, 0)
        overwrite = slow.copy_after.bind(junk, x, 0)
        slow.copy_after(x, out, delay, stream=first)
        if how == "kernel":
            slow.copy_after(junk, x, 0, stream=second)
        elif how == "fill":
            x.fill(-1, stream=home)
        elif how == "upload":
            x.copy_from(np.full(N, -1, "float32"))
        else:
            overwrite(stream=home)
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)
        assert holds(x.numpy(), -1)


def test_a_write_waits_for_the_first_of_very_many_readers(slow):
    streams = [icffi.Stream() for _ in range(140)]
    for delay in DELAYS:
        x, *outs = settled(delay + 1, *[0] * len(streams))
        for stream, out in zip(streams, outs, strict=True):
            slow.copy_after(x, out, delay if out is outs[0] else 0, stream=stream)
        x.fill(-1)
        assert holds(outs[0].numpy(), delay + 1)


def test_a_download_waits_for_a_write_on_a_foreign_stream(slow, peer):
    side = peer.stream()
    for delay in DELAYS:
        source, x = settled(delay + 1, 0)
        slow.copy_after(source, x, delay, stream=side)
        assert holds(x.numpy(), delay + 1)


def test_a_download_waits_for_a_write_on_a_stream_that_is_gone(slow, cupy):
    for delay in DELAYS:
        source, x = settled(delay + 1, 0)
        slow.copy_after(source, x, delay, stream=cupy.cuda.Stream(non_blocking=True))
        assert holds(x.numpy(), delay + 1)


@pytest.mark.parametrize("how", ["free", "drop"])
def test_freed_memory_is_not_reused_until_its_reader_ends(slow, first, how):
    home = icffi.Stream()
    size = 1 << 19  # 2 MiB: too large to be kept as a spare, so the pool hands it out again at once.
    for delay in DELAYS:
        x = icffi.empty(size, stream=home).fill(delay + 1, stream=home)
        (out,) = settled(0)
        slow.copy_after(x[:N], out, delay, stream=first)
        if how == "free":
            x.free()
        del x
        scribbles = scribble(size, home)
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)
        del scribbles


@pytest.mark.parametrize("how", ["dlpack", "dlpack on a side stream", "interface"])
def test_an_export_waits_for_a_write(slow, peer, how):
    own = icffi.Stream()
    for delay in DELAYS:
        source, x = settled(delay + 1, 0)
        slow.copy_after(source, x, delay, stream=own)
        if how == "dlpack":
            assert holds(peer.read(peer.from_dlpack(x)), delay + 1)
        elif how == "interface":
            shared = (
                peer.cupy.asarray(x) if isinstance(peer, CuPy) else peer.torch.as_tensor(x, device="cuda")
            )
            assert holds(peer.read(shared), delay + 1)
            del shared  # now, since freeing it waits for the device
        else:
            with peer.on(peer.stream()):
                assert holds(peer.read(peer.from_dlpack(x)), delay + 1)


def test_exported_memory_is_not_reused_until_the_default_stream_has_finished_with_it(slow, torch):
    own = icffi.Stream()
    size = 1 << 19
    for delay in DELAYS:
        x, (out,) = icffi.empty(size), settled(0)
        shared = torch.from_dlpack(x)
        x.fill(delay + 1, stream=own)
        own.synchronize()
        slow.copy_after(shared[:N], out, delay)
        del x, shared
        scribbles = scribble(size, own)
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)
        del scribbles


def test_exported_memory_is_not_reused_until_a_side_stream_has_finished_with_it(slow, peer):
    side = peer.stream()
    for delay in DELAYS:
        x, out = settled(delay + 1, 0)
        with peer.on(side):
            shared = peer.from_dlpack(x)
            slow.copy_after(shared, out, delay)
        del x, shared
        scribbles = [icffi.empty(N).fill(-1) for _ in range(8)]
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)
        del scribbles


def test_an_import_is_kept_from_its_owner_until_its_reader_ends(slow, peer):
    own = icffi.Stream()
    for delay in DELAYS:
        x, (out,) = icffi.from_dlpack(peer.full(delay + 1)), settled(0)
        slow.copy_after(x, out, delay, stream=own)
        del x
        scribbles = [peer.full(-1) for _ in range(8)]
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)
        del scribbles


def test_an_import_waits_for_its_owners_stream(slow, peer):
    side, own = peer.stream(), icffi.Stream()
    for delay in DELAYS:
        theirs, (source, out) = peer.full(0), settled(delay + 1, 0)
        with peer.on(side):
            slow.copy_after(untracked(source.ptr), untracked(peer.address(theirs)), delay, stream=side)
            x = icffi.from_dlpack(theirs)
        slow.copy_after(x, out, 0, stream=own)
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)


@pytest.mark.parametrize("how", ["stream", "event", "event before a pipeline"])
def test_a_stream_waits_when_told_to(slow, first, how):
    second = icffi.Stream()
    for delay in DELAYS:
        arrays = settled(delay + 1, 0, 0)
        source, x, out = (untracked(array.ptr) for array in arrays)
        event = icffi.Event()
        with icffi.Pipeline() as pipe, second:
            second.wait(event)
            slow.copy_after(x, out, 0)
        slow.copy_after(source, x, delay, stream=first)
        event.record(first)
        if how == "event before a pipeline":
            pipe.run(stream=second)
        else:
            second.wait(first if how == "stream" else event)
            slow.copy_after(x, out, 0, stream=second)
        icffi.synchronize()
        assert holds(arrays[2].numpy(), delay + 1)


@pytest.mark.parametrize("by", ["events", "arrays"])
def test_a_pipelines_branch_waits_for_another(slow, by):
    left, right = icffi.Stream(), icffi.Stream()
    for delay in DELAYS:
        arrays = settled(delay + 1, 0, 0)
        # A raw descriptor hides which memory a call uses, so that only the event can order the two.
        source, x, out = arrays if by == "arrays" else (icffi.BufferDesc(each.ptr, N) for each in arrays)
        with icffi.Pipeline() as pipe:
            slow.copy_after(source, x, delay, stream=left)
            if by == "events":
                right.wait(left.record())
            slow.copy_after(x, out, 0, stream=right)
        pipe.run()
        assert holds(arrays[2].numpy(), delay + 1)


def test_a_pipeline_is_ordered_with_its_arrays_at_each_run(slow, first):
    second = icffi.Stream()
    source, x, y, out = settled(0, 0, 0, 0)
    for delay in DELAYS:
        bound = slow.copy_after.bind(x, y, delay)
        source.fill(delay + 1)
        icffi.synchronize()
        slow.copy_after(source, x, delay, stream=first)
        bound(stream=second)
        slow.copy_after(y, out, 0, stream=first)
        icffi.synchronize()
        assert holds(out.numpy(), delay + 1)
