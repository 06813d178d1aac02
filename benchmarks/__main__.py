"""Runs every benchmark, each in a process of its own: python -m benchmarks [name ...]"""

import subprocess
import sys
from pathlib import Path


def main() -> int:
    paths = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    names = sys.argv[1:] or [path.stem for path in paths if "\ndef main(" in path.read_text()]
    failed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
            failed.append(name)
    if failed:
        print(f"\nThese failed: {', '.join(failed)}. Most need a GPU and the peers: see docs/performance.md.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
