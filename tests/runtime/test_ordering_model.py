"""Random programs on a model of CUDA's streams, which finds a race without a GPU and without luck."""

import random
from collections import Counter, defaultdict

import pytest

import icffi
from icffi.runtime import cpu
from icffi.runtime.backend import KINDS
from icffi.runtime.stream import DeviceState


class Model(cpu.CpuBackend):
    """Each stream and event has a vector clock: how much of every stream's work is known to be before it."""

    is_asynchronous = True

    def __init__(self):
        super().__init__()
        self.clocks = defaultdict(Counter)
        self.accesses = defaultdict(list)
        self.races = []
        self.is_recording = False

    def access(self, address, stream, writes):
        if self.is_recording:
            return
        clock = self.clocks[stream]
        clock |= self.clocks["host"]
        clock[stream] += 1
        for other, tick, wrote in self.accesses[address]:
            if (writes or wrote) and clock[other] < tick:
                self.races.append((address, other, stream))
        self.accesses[address].append((stream, clock[stream], writes))

    def allocate(self, nbytes, stream):
        address = next(self._handles) << 24
        self.access(address, stream, writes=True)
        return address

    def free(self, address, stream):
        self.access(address, stream, writes=True)

    def set_words(self, address, value, width, count, stream):
        self.access(address, stream, writes=True)

    def copy(self, destination, source, nbytes, stream):
        self.access(source, stream, writes=False)
        self.access(destination, stream, writes=True)

    def record(self, event, stream):
        self.clocks[event] = self.clocks[stream].copy()

    def follow_event(self, stream, event):
        self.clocks[stream] |= self.clocks[event]

    def synchronize(self):
        for clock in list(self.clocks.values()):
            self.clocks["host"] |= clock

    def rehearse(self, stream, enqueue):
        self.is_recording = True
        enqueue(stream)
        self.is_recording = False


def races_in(seed, monkeypatch, backend):
    monkeypatch.setattr(cpu, "open_device", lambda index: backend)
    state, chance = DeviceState(KINDS["cpu"], 0), random.Random(seed)
    foreign = [backend.create_stream(0) for _ in range(2)]
    streams = [0, icffi.Stream(device=state), icffi.Stream(device=state), *foreign]
    size = chance.choice([4, 1 << 20])  # The smaller ones are recycled without the pool.
    arrays = [icffi.empty(size, device=state) for _ in range(3)]
    pipes, exports = [], []
    for _ in range(60):
        stream, (one, other), step = chance.choice(streams), chance.sample(arrays, 2), chance.randrange(9)
        if step == 0:
            one.fill(1, stream=stream)
        elif step in (1, 2):
            one.copy_from(other.reshape(-1), stream=stream)
        elif step == 3:
            arrays[arrays.index(one)] = icffi.empty(size, device=state, stream=stream)
        elif step == 4:
            with icffi.Pipeline() as pipe:
                one.copy_from(other)
            pipes = [*pipes[-1:], pipe]
        elif step in (5, 6) and pipes:
            chance.choice(pipes).run(stream=stream)
        elif step == 7:
            streams[1] = icffi.Stream(device=state)
        elif step == 8:  # The last to use an array is another library, which icffi cannot see.
            handle, shared = getattr(stream, "handle", stream), one.copy(stream=chance.choice(streams))
            exports = [*exports[-1:], shared.__dlpack__(stream=handle or 1)]
            other.copy_from(shared.fill(2, stream=streams[2]), stream=streams[2])
            backend.clocks[handle] |= backend.clocks[streams[2].handle]
            backend.access(shared.ptr, handle, writes=False)
    return backend.races


@pytest.mark.parametrize("batch", range(4))
def test_no_random_program_has_a_race(monkeypatch, batch):
    for seed in range(50 * batch, 50 * batch + 50):
        assert not races_in(seed, monkeypatch, Model()), seed


@pytest.mark.parametrize("ordering", ["follow_event", "synchronize"])
def test_the_model_finds_races_once_the_ordering_is_taken_out(monkeypatch, ordering):
    monkeypatch.setattr(Model, ordering, lambda *arguments: None)
    assert any(races_in(seed, monkeypatch, Model()) for seed in range(10))
