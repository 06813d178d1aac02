"""How the benchmarks time calls in their own process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import icffi

Ways = Mapping[str, Callable[[], Any]]


def medians(ways: Ways, **options: Any) -> dict[str, float]:
    """Seconds for one call of each, with the options of `icffi.benchmark`."""
    return {name: timing.median for name, timing in icffi.benchmark(ways, **options).items()}


def call_each(function: Callable[..., Any], argument_sets: Sequence[Sequence[Any]]) -> Any:
    """Returns the last result."""
    for arguments in argument_sets:
        result = function(*arguments)
    return result
