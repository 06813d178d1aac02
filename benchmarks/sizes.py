"""Sizes drawn from the run's seed."""

import os
import random

SEED_VARIABLE = "ICFFI_BENCHMARK_SEED"
SEED = int(os.environ.get(SEED_VARIABLE, random.randrange(10**6)))


class Sizes:
    def __init__(self, name: str, purpose: str) -> None:
        # A purpose has its own sequence, so that its sizes do not depend on what else runs.
        self.name, self.between = name, random.Random(f"{SEED} {name} {purpose}").randrange

    def draw(self, small: tuple[int, int], large: tuple[int, int]) -> int:
        return self.between(*(small if self.name == "small" else large))

    def side(self) -> int:
        """Of a matrix."""
        return self.draw((32, 200), (2000, 9000))


def small_and_large(purpose: str) -> list[Sizes]:
    return [Sizes(name, purpose) for name in ("small", "large")]
