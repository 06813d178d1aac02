"""The rows that `python -m benchmarks` gathers from each benchmark's process."""

import json
import os
from collections.abc import Mapping

ROWS_VARIABLE, SEED_VARIABLE = "ICFFI_BENCHMARK_ROWS", "ICFFI_BENCHMARK_SEED"


def record(feature: str, case: str, seconds: float, peers: Mapping[str, float]) -> None:
    """The ratio is the best peer's time over ours."""
    ratio = min(peers.values()) / seconds if peers else None
    row = {"feature": feature, "case": case, "seconds": seconds, "peers": dict(peers), "ratio": ratio}
    with open(os.environ.get(ROWS_VARIABLE, os.devnull), "a") as rows:
        print(json.dumps(row), file=rows)
