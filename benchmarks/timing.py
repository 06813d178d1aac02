"""How the benchmarks time calls in their own process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import icffi

Ways = Mapping[str, Callable[[], Any]]


def medians(ways: Ways, calls: int = 1, **options: Any) -> dict[str, float]:
    """Seconds for one of the `calls` that each way makes, with the options of `icffi.benchmark`."""
    options.setdefault("stream", icffi.current_stream())  # Joining the others would add to every time.
    return {name: timing.median / calls for name, timing in icffi.benchmark(ways, **options).items()}


def call_each(function: Callable[..., Any], argument_sets: Sequence[Sequence[Any]]) -> Any:
    """Returns the last result."""
    for arguments in argument_sets:
        result = function(*arguments)
    return result
