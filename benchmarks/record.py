"""The rows that `python -m benchmarks` gathers from each benchmark's process."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

ROWS_VARIABLE = "ICFFI_BENCHMARK_ROWS"
_failures: list[str] = []


def write_row(**row: Any) -> None:
    with open(os.environ.get(ROWS_VARIABLE, os.devnull), "a") as rows:
        print(json.dumps(row), file=rows)


def record(feature: str, case: str, seconds: float, peers: Mapping[str, float]) -> None:
    """The ratio is the best peer's time over ours."""
    ratio = min(peers.values()) / seconds if peers else None
    write_row(feature=feature, case=case, seconds=seconds, peers=dict(peers), ratio=ratio)


def report(feature: str, case: str, seconds: float, peers: Mapping[str, float]) -> None:
    """Records the row, and prints it."""
    record(feature, case, seconds, peers)
    ratios = "".join(f" {each / seconds:6.2f}x {name}" for name, each in peers.items())
    print(f"{f'{feature}: {case}':68} {shown(seconds):>9}{ratios}", flush=True)


def shown(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


@contextmanager
def attempt(case: str) -> Iterator[None]:
    """A case that raises is reported, and the next one runs."""
    try:
        yield
    except Exception as error:
        print(f"FAILED {case}\n{traceback.format_exc(-3)}", flush=True)
        write_row(case=case, error=f"{type(error).__name__}: {error}".partition("\n")[0])
        _failures.append(case)


def run(main: Callable[[], None]) -> None:
    """Ends the process, as a failure if any attempt was one."""
    main()
    sys.exit(f"These failed: {'; '.join(_failures)}" if _failures else 0)
