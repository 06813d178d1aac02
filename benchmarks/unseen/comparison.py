"""Checks one case, then times it. Calls run back to back, so a small size measures the host."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import icffi
from benchmarks.record import attempt, report
from benchmarks.tensors import DEVICE, as_tuple, check
from benchmarks.timing import Ways, medians

Way = Callable[[], Any]
BATCH, LONG_CALL = 10, 5e-3


def _as_tensors(results: Any) -> tuple[torch.Tensor, ...]:
    return tuple(
        each if torch.is_tensor(each) else torch.from_dlpack(each).to(DEVICE) for each in as_tuple(results)
    )


def returns(reference: Way, tolerance: float = 1e-2) -> Callable[[Way], None]:
    return lambda way: check(_as_tensors(way()), _as_tensors(reference()), tolerance)


def fills(out: torch.Tensor, wanted: torch.Tensor) -> Callable[[Way], None]:
    """For ways that share an output: none can pass on what another left there."""

    def verify(way: Way) -> None:
        out.fill_(torch.nan)
        icffi.synchronize()
        way()
        icffi.synchronize()
        assert torch.equal(out, wanted), "the output is wrong"

    return verify


def _in_a_row(way: Way, calls: int) -> None:
    for _ in range(calls):
        result = way()
    if hasattr(result, "block_until_ready"):  # The clock's events are not on JAX's stream.
        result.block_until_ready()


def _seconds(ways: Ways, calls: int, rounds: int) -> dict[str, float]:
    batches = {name: partial(_in_a_row, way, calls) for name, way in ways.items()}
    return medians(batches, calls, rounds=rounds, warmup=1)


def compare(
    feature: str, case: str, ours: Way, peers: Ways, verify: Callable[[Way], None] | None = None
) -> None:
    """Unless told how to verify a way, it must return what the first peer does."""
    verify = verify or returns(next(iter(peers.values())))
    with attempt(f"{feature}: {case}"):
        verify(ours)
        ways = {"ours": ours}
        for name, peer in peers.items():
            with attempt(f"{feature}: {case}, by {name}"):
                verify(peer)
                ways[name] = peer
        is_long = max(_seconds(ways, 1, 1).values()) > LONG_CALL
        times = _seconds(ways, 1 if is_long else BATCH, 7)
        report(feature, case, times.pop("ours"), times)
