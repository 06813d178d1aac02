import time

import pytest

import icffi


def test_a_timing_is_seconds_per_call_after_the_warm_up(target):
    calls = []
    timing = icffi.benchmark(
        lambda: calls.append(time.sleep(0.002)), rounds=5, warmup=2, batch=3, clock="host"
    )
    assert (len(calls), len(timing.samples)) == (21, 5)
    assert 0.002 <= timing.percentile(0) <= timing.median <= timing.percentile(100)
    assert timing.median == sorted(timing.samples)[2]
    assert " ms (10% " in repr(timing)


def test_a_comparison_is_interleaved_and_prints_fastest_first(target):
    calls = []
    functions = {"slow": lambda: calls.append(time.sleep(0.01)), "quick": lambda: calls.append("quick")}
    timings = icffi.benchmark(functions, rounds=3, warmup=0, clock="host")
    assert [set(calls[at : at + 2]) for at in (0, 2, 4)] == [{None, "quick"}] * 3
    heading, first, second = (line.split() for line in str(timings).splitlines())
    assert heading == ["median", "10%", "90%", "ratio"]
    assert (first[0], first[-1], second[0]) == ("quick", "1.00", "slow")


@pytest.mark.parametrize("cold_l2", [False, True])
@pytest.mark.parametrize("is_named", [False, True])
def test_the_device_clock_times_the_work_on_any_stream(lib, target, cold_l2, is_named):
    x, stream = icffi.zeros(4), icffi.Stream()
    work = (lambda: time.sleep(0.01)) if target == "cpu" else lambda: lib.copy_after(x, x, 10, stream=stream)
    timing = icffi.benchmark(work, rounds=2, warmup=1, stream=stream if is_named else None, cold_l2=cold_l2)
    assert timing.percentile(0) >= 0.0099


def test_the_device_clock_runs_while_every_stream_is_idle(target):
    x = icffi.zeros(4)
    for work in lambda: time.sleep(0.002), lambda: (x.fill(1), time.sleep(0.002)):
        # Its start may be late on a busy device, but not in every round.
        timing = icffi.benchmark(work, rounds=20)
        assert timing.percentile(0) >= 0
        assert timing.percentile(100) >= 0.001


@pytest.mark.parametrize("options", [{"rounds": 0}, {"batch": 0}, {"warmup": -1}, {"clock": "wall"}])
def test_bad_options_are_refused(on_cpu, options):
    with pytest.raises(icffi.ArgumentValueError, match=next(iter(options))):
        icffi.benchmark(print, **options)
