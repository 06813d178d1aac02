"""Runs each benchmark in a process of its own, writes all their rows as JSON, and prints the worst first."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import icffi
from benchmarks.record import ROWS_VARIABLE
from benchmarks.sizes import SEED, SEED_VARIABLE

Row = dict[str, Any]
SETS = {
    "broad": ["unseen", "runtime_growth"],
    "calls": ["launch", "existing", "dispatch_types", "signatures", "interop", "runtime", "host_arrays"],
    "kernels": ["ops", "products", "attention"],
    "no-gpu": ["commands", "library_growth", "build_time", "cpu_target"],
}
SLACK = 2.5  # Ten times the data also leaves the processor's caches.


def excess(row: Row) -> float:
    return max(figure["growth"] / figure["needed"] for figure in row["figures"].values())


def worst_first(written: list[Row]) -> dict[str, list[Row]]:
    return {
        "rows": sorted(
            (row for row in written if "ratio" in row), key=lambda row: row["ratio"] or float("inf")
        ),
        "growth": sorted((row for row in written if "figures" in row), key=excess, reverse=True),
        "failures": [row for row in written if "error" in row],
    }


def summarize(rows: list[Row], growth: list[Row], failures: list[Row]) -> None:
    print(f"\n== Behind their best peer, of {len(rows)} cases")
    for row in rows:
        if row["ratio"] is not None and row["ratio"] < 1:
            peer = min(row["peers"], key=row["peers"].get)
            print(f"{row['ratio']:6.3f}x {peer:24} {row['feature']}: {row['case']}")
    print(f"\n== Growing over {SLACK} times faster than the job, of {len(growth)} cases")
    for row in growth:
        for name, figure in row["figures"].items():
            if figure["growth"] > SLACK * figure["needed"]:
                print(f"{figure['growth']:6.1f}x {name}, where {figure['needed']}x would do: {row['case']}")
    if failures:
        print("\n== Failed. Most benchmarks need a GPU and the peers: see docs/performance.md")
        for row in failures:
            print(f"{row['case']}: {row['error']}")


def run_one(name: str, seed: int) -> list[Row]:
    print(f"\n== {name}", flush=True)
    start = time.perf_counter()
    with tempfile.NamedTemporaryFile("r") as lines:
        variables = os.environ | {ROWS_VARIABLE: lines.name, SEED_VARIABLE: str(seed)}
        status = subprocess.run([sys.executable, "-u", "-m", f"benchmarks.{name}"], env=variables).returncode
        rows = list(map(json.loads, lines))
    print(f"{name} took {time.perf_counter() - start:.0f} s", flush=True)
    return rows + [{"case": name, "error": f"ended with status {status}"}] * bool(status)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    sets = "; ".join(f"{name}, which is {', '.join(members)}" for name, members in SETS.items())
    parser.add_argument("names", nargs="*", default=list(SETS), help=f"benchmarks, or sets of them: {sets}")
    parser.add_argument("--json", type=Path, default=Path("build/benchmarks.json"))
    parser.add_argument("--seed", type=int, default=SEED, help="for the sizes that are drawn")
    options = parser.parse_args()

    options.json.parent.mkdir(parents=True, exist_ok=True)
    heading = {"cards": [device.name for device in icffi.devices()], "seed": options.seed}
    written: list[Row] = []
    for name in (member for word in options.names for member in SETS.get(word, [word])):
        written += run_one(name, options.seed)
        results = worst_first(written)
        options.json.write_text(
            json.dumps(heading | results, indent=1)
        )  # A run that is cut short keeps these.
    summarize(**results)
    print(f"\nEvery figure is in {options.json}; the seed was {options.seed}.")
    return bool(results["failures"])


if __name__ == "__main__":
    sys.exit(main())
