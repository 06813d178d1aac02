import gc
import mmap
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np

import icffi

THREADS, STEPS, ROUNDS = 8, 60, 5


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def mix(builtin, ones, seed):
    """Adds known amounts to an array by every route, on streams that come and go."""
    chance = random.Random(seed)
    size = chance.choice([1, 1000, 20_000])
    streams = [icffi.Stream(), icffi.Stream(), icffi.current_stream()]
    x, total, expected = ones[:size], icffi.zeros(size), 0
    pipe, bound_to = builtin.saxpy_f32.bind(x, total, 1.0), total
    for _ in range(STEPS):
        amount, route = chance.randint(1, 9), chance.randrange(7)
        with chance.choice(streams):
            if route == 0:
                builtin.saxpy_f32(x, total, amount)
            elif route == 1:
                builtin.saxpy_f32(icffi.empty(size, stream=chance.choice(streams)).fill(amount), total, 1.0)
            elif route == 2:
                builtin.saxpy_f32.submit(np.full(size, amount, "float32"), total, 1.0)
            elif route == 3:
                host = total.numpy()
                builtin.saxpy_f32.submit(x, host, amount).wait()
                total = icffi.to_device(host)
            elif route == 4:
                pipe.rebind(bound_to, total)
                bound_to = total
                for _ in range(amount):
                    pipe.run()
            elif route == 5:
                with icffi.Pipeline() as once:
                    step = icffi.empty(size)
                    builtin.scale_f32(x, step, amount, stream=chance.choice(streams))
                    builtin.saxpy_f32(step, total, 1.0)
                once.submit()
            else:
                total = total.copy()
                builtin.saxpy_f32(np.full(size, amount, "float32"), total, 1.0)
                streams[0] = icffi.Stream()
        expected += amount
    assert (total.numpy() == expected).all(), seed


def test_eight_threads_get_right_answers_in_flat_memory(builtin):
    device, ones, readings = icffi.Device(), icffi.empty(20_000).fill(1), []
    with ThreadPoolExecutor(THREADS) as pool:
        for round_ in range(ROUNDS):
            seeds = range(2 * THREADS * round_, 2 * THREADS * (round_ + 1))
            list(pool.map(lambda seed: mix(builtin, ones, seed), seeds))
            ones.fill(1)  # A write lets go of the streams that read it.
            gc.collect()
            readings.append((device.used_memory, sys.getallocatedblocks(), resident_bytes()))
    # A cache grows in some rounds, and a leak in all of them.
    growth = np.min([np.subtract(after, before) for before, after in pairwise(readings)], axis=0)
    assert (growth <= (0, 40, 1 << 20)).all(), readings
