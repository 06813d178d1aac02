"""python -m benchmarks.unseen [group ...]"""

import os
import sys
from importlib import import_module

import icffi
from benchmarks.record import attempt, run
from benchmarks.sizes import SEED, small_and_large

GROUPS = ["ops", "calls", "array_kinds", "in_jax"]


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print(f"{icffi.Device().name}, seed {SEED}")
    for group in sys.argv[1:] or GROUPS:
        print(f"-- {group}")
        with attempt(group):
            for part in import_module(f"benchmarks.unseen.{group}").PARTS:
                for sizes in small_and_large(part.__name__):
                    with attempt(f"{group}.{part.__name__}, {sizes.name}"):
                        part(sizes)


if __name__ == "__main__":
    run(main)
