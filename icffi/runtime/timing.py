"""icffi.benchmark: times functions against each other, interleaved so that drift hits all alike."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Literal, overload

import numpy as np

from icffi.errors import ArgumentValueError
from icffi.runtime.array import empty
from icffi.runtime.stream import pick_stream

Function = Callable[[], object]


def _shown(seconds: float) -> str:
    scale, unit = next(
        ((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= s), (1e-9, "ns")
    )
    return f"{seconds / scale:.3g} {unit}" if seconds / scale < 999.5 else f"{seconds / scale:.0f} {unit}"


class Timing:
    """Seconds per call, one sample for each round."""

    def __init__(self, samples: list[float]) -> None:
        self.samples = samples

    def percentile(self, percent: float) -> float:
        return float(np.percentile(self.samples, percent))

    @property
    def median(self) -> float:
        return self.percentile(50)

    def __repr__(self) -> str:
        return f"{_shown(self.median)} (10% {_shown(self.percentile(10))}, 90% {_shown(self.percentile(90))})"


class Comparison(dict[str, Timing]):
    """A Timing for each name. It prints as a table, fastest first."""

    def __repr__(self) -> str:
        ranked = sorted(self.items(), key=lambda item: item[1].median)
        width = max(map(len, self))
        lines = [f"{'':{width}}  {'median':>9} {'10%':>9} {'90%':>9} {'ratio':>7}"]
        for name, timing in ranked:
            times = " ".join(f"{_shown(timing.percentile(percent)):>9}" for percent in (50, 10, 90))
            lines.append(f"{name:{width}}  {times} {timing.median / (ranked[0][1].median or 1e-12):7.2f}")
        return "\n".join(lines)


@overload
def benchmark(function: Function, **options: Any) -> Timing: ...
@overload
def benchmark(function: Mapping[str, Function], **options: Any) -> Comparison: ...
def benchmark(function: Function | Mapping[str, Function], **options: Any) -> Timing | Comparison:
    """Times a function of no arguments, or compares several given by name.

    `clock="device"` times the work on `stream`, or by default on all streams; "host" times the calls
    themselves. Each of `rounds` samples, after `warmup` unrecorded ones, starts on an idle device and is the
    mean of `batch` calls. `cold_l2` evicts the L2 cache before each sample.
    """
    if isinstance(function, Mapping):
        return _compare(function, **options)
    return _compare({"": function}, **options)[""]


def _compare(
    functions: Mapping[str, Function],
    *,
    rounds: int = 50,
    warmup: int = 3,
    batch: int = 1,
    cold_l2: bool = False,
    clock: Literal["device", "host"] = "device",
    stream: Any = None,
) -> Comparison:
    if not functions or rounds < 1 or batch < 1 or warmup < 0 or clock not in ("device", "host"):
        raise ArgumentValueError(
            "benchmark needs a function, rounds >= 1, batch >= 1, warmup >= 0 and clock 'device' or "
            "'host'; got "
            f"{len(functions)} functions, {rounds=}, {batch=}, {warmup=} and {clock=}"
        )
    chosen = pick_stream(stream)
    backend = chosen.state.backend
    evictor = empty(4 * backend.properties().l2_bytes, "uint8", stream=chosen) if cold_l2 else None
    calls = range(batch)

    def sample(function: Function, start: int, joined: int, end: int) -> float:
        backend.synchronize()
        # While the device is busy with this, the host gets ahead, and its own time drops out.
        if evictor is not None:
            for value in range(4):
                evictor.fill(value, stream=chosen)
        if clock == "device":
            backend.record(start, chosen.handle)
            if cold_l2 and stream is None:
                backend.hold_back_all_streams(start)
        started = time.perf_counter()
        for _ in calls:
            function()
        if clock == "host":
            return time.perf_counter() - started
        if stream is None:  # An event of all streams has no time of its own if they are idle.
            backend.follow_all_streams(chosen.handle, joined)
        backend.record(end, chosen.handle)
        backend.wait_for_event(end, math.inf)
        return backend.milliseconds_between(start, end) / 1000

    timings = Comparison({name: Timing([]) for name in functions})
    shuffler = random.Random(0)  # A function's time depends on which one ran before it.
    with ExitStack() as cleanup:
        events = [backend.create_event(is_timed) for is_timed in (True, False, True)]
        for event in events:
            cleanup.callback(backend.destroy_event, event)
        for round_ in range(-warmup, rounds):
            for name, function in shuffler.sample(list(functions.items()), len(functions)):
                seconds = sample(function, *events)
                if round_ >= 0:
                    timings[name].samples.append(seconds / batch)
    backend.synchronize()
    return timings
