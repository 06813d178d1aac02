"""Runs each benchmark in a process of its own, writes all their rows as JSON, and prints the worst first."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import icffi
from benchmarks.record import ROWS_VARIABLE
from benchmarks.sizes import SEED_VARIABLE

NAMES = ["launch", "dispatch_types", "interop", "runtime", "host_arrays", "ops", "products", "attention"]
NAMES += ["unseen", "build_time", "many_kernels", "cpu_target"]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"of {', '.join(NAMES)}")
    parser.add_argument("--json", type=Path, default=Path("build/benchmarks.json"))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the sizes of `unseen`")
    options = parser.parse_args()

    failed = []
    with tempfile.NamedTemporaryFile("r") as lines:
        variables = os.environ | {ROWS_VARIABLE: lines.name, SEED_VARIABLE: str(options.seed)}
        for name in options.names:
            print(f"\n== {name}", flush=True)
            if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=variables).returncode:
                failed.append(name)
        written = list(map(json.loads, lines))
    rows = sorted((row for row in written if "ratio" in row), key=lambda row: row["ratio"] or float("inf"))

    options.json.parent.mkdir(parents=True, exist_ok=True)
    cards = [device.name for device in icffi.devices()]
    options.json.write_text(json.dumps({"cards": cards, "seed": options.seed, "rows": rows}, indent=1))
    print(f"\n== Behind their best peer, of {len(rows)} rows in {options.json}")
    for row in rows:
        if row["ratio"] is not None and row["ratio"] < 1:
            peer = min(row["peers"], key=row["peers"].get)
            print(f"{row['ratio']:5.2f}x {peer:16} {row['feature']}: {row['case']}")
    if failed:
        print(f"\nThese failed: {', '.join(failed)}. Most need a GPU and the peers: see docs/performance.md.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
