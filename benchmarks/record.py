"""The rows that `python -m benchmarks` gathers from each benchmark's process."""

import json
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

ROWS_VARIABLE, SEED_VARIABLE = "ICFFI_BENCHMARK_ROWS", "ICFFI_BENCHMARK_SEED"
SEED = int(os.environ.get(SEED_VARIABLE, random.randrange(10**6)))
_failures: list[str] = []


def write_row(**row: Any) -> None:
    with open(os.environ.get(ROWS_VARIABLE, os.devnull), "a") as rows:
        print(json.dumps(row), file=rows)


def record(feature: str, case: str, seconds: float, peers: Mapping[str, float]) -> None:
    """The ratio is the best peer's time over ours."""
    ratio = min(peers.values()) / seconds if peers else None
    write_row(feature=feature, case=case, seconds=seconds, peers=dict(peers), ratio=ratio)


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
