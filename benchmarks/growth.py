"""Time and peak memory at a size and at ten times it, beside what the job needs."""

import ctypes
import gc
import mmap
import threading
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import icffi
from benchmarks.record import attempt, shown, write_row
from benchmarks.timing import medians

# Less than this is noise: allocators take memory in large pieces.
FLOORS = {"seconds": 0, "host bytes": 1 << 20, "device bytes": 32 << 20}
ROUNDS = 3
MOST_RUNS = 10 * ROUNDS + 2  # of one Work: two more are for memory


class Work(NamedTuple):
    run: Callable[[], Any]
    is_right: Callable[[Any], Any]  # of what `run` returned


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def _taken_from_the_system(work: Work) -> dict[str, int]:
    """Sees what C allocates too. The device's pools hold their peak until a wait, but hide their spare."""

    def watch() -> None:
        nonlocal peak
        while not has_ended.wait(1e-3):
            peak = max(peak, _resident())

    device = icffi.Device() if icffi.device_count() else None
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    used, free = (device.used_memory, device.free_memory) if device else (0, 0)
    has_ended, watcher = threading.Event(), threading.Thread(target=watch)
    peak = before = _resident()
    watcher.start()
    try:
        result = work.run()
    finally:
        has_ended.set()
        watcher.join()
    taken = {"host bytes": max(peak, _resident()) - before}
    if device:
        taken["device bytes"] = max(0, free - device.free_memory, device.used_memory - used)
    assert work.is_right(result), "the answer is wrong"
    return taken


def _traced_peak(work: Work) -> int:
    """Exact, for what Python and NumPy allocate."""
    tracemalloc.start()
    try:
        work.run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure(work: Work, batch: int) -> dict[str, float]:
    taken = _taken_from_the_system(work)
    taken["host bytes"] = max(taken["host bytes"], _traced_peak(work))
    ways = {"seconds": lambda: (work.run(), icffi.synchronize())}
    return {**medians(ways, rounds=ROUNDS, warmup=0, batch=batch, clock="host"), **taken}


def grow(
    case: str,
    make: Callable[[int], Work],
    usual: int,
    time_needs: int = 10,
    memory_needs: int = 10,
    first: int = 0,
) -> None:
    """The needs are the factors by which the job itself grows.

    Imports and builds belong to neither size, so one of size `first`, or else the usual one, runs before.
    """
    with attempt(case):
        make(first or usual).run()
        # Samples of one length meet as many collections and interruptions.
        small, large = measure(make(usual), 10), measure(make(10 * usual), 1)
        line, figures = f"{case:44}{usual:>10,}", {}
        for name in small:
            growth = max(large[name], FLOORS[name]) / max(small[name], FLOORS[name])
            needed = time_needs if name == "seconds" else memory_needs
            figures[name] = {"usual": small[name], "tenfold": large[name], "growth": growth, "needed": needed}
            label = (
                shown(large[name])
                if name == "seconds"
                else f"{name.split()[0]} {large[name] / 2**20:6.1f} MiB"
            )
            line += f"  {label:>9} {growth:5.1f}x of {needed:<3}"
        write_row(case=case, usual=usual, figures=figures)
        print(line, flush=True)


def print_heading() -> None:
    print("The usual size; then, at ten times it, each figure, its growth and the growth that the job needs")
