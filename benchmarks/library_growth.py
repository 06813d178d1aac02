"""Growth with a library's kernels, parameters, fields and overloads: python -m benchmarks.library_growth

Needs no GPU. Builds are not timed, and stay in the cache.
"""

import shutil
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import icffi
from benchmarks import sources
from benchmarks.growth import MOST_RUNS, Work, grow, print_heading
from benchmarks.record import run
from benchmarks.timing import call_each
from icffi.abi import c_header, lock, stubs
from icffi.abi.compare import compare
from icffi.abi.record import record_of
from icffi.testing import describe
from icffi.toolchain.builder import cached_build

KERNELS_PER_FILE, WIDTH, CALLS = 100, 25, 200
Built = Callable[[int], tuple[Path, str]]  # a library of that size, and the last name in it


@cache
def with_kernels(n: int) -> tuple[Path, str]:
    files = [
        sources.kept(f"from_{first}.cu", sources.many_kernels(range(first, first + KERNELS_PER_FILE)))
        for first in range(0, n, KERNELS_PER_FILE)
    ]
    return cached_build(files, target="cuda", arch="sm_90"), f"kernel_{n - 1}"


@cache
def with_width(n: int) -> tuple[Path, str]:
    """These wrappers launch nothing, so the target makes no difference."""
    return cached_build(sources.kept(f"wide_{n}.cu", sources.wide_kernels(n)), target="cpu"), f"v{n - 1}"


def loading(folder: Path, built: Built, use: Callable[[icffi.Library], Any], n: int) -> Work:
    """A file is loaded only once, so each run gets a copy."""
    path, last = built(n)
    copies = [shutil.copy(path, Path(tempfile.mkdtemp(dir=folder))) for _ in range(MOST_RUNS)]
    return Work(lambda: use(icffi.load(copies.pop())), lambda found: last in str(found))


def every_kernel(lib: icffi.Library) -> list[str]:
    return [lib[name].__doc__ for name in lib]


def writing(built: Built, render: Callable[[Any], str], n: int) -> Work:
    path, last = built(n)
    return Work(lambda: render(describe(path)), lambda text: last in text)


def locked(description: Any) -> str:
    return lock.dumps(lock.updated({}, description))


def verifying(folder: Path, built: Built, n: int) -> Work:
    path, file = built(n)[0], folder / "abi.json"
    file.write_text(locked(describe(path)))

    def verify() -> list[Any]:
        earlier = lock.read(file)
        return compare(earlier, record_of(describe(path), earlier))

    return Work(verify, lambda changes: not changes)


def calling(kernel: Callable[..., int], arguments: tuple[Any, ...], wanted: int) -> Work:
    return Work(partial(call_each, kernel, [arguments] * CALLS), lambda result: result == wanted)


def parameters(n: int) -> Work:
    return calling(icffi.load(with_width(n)[0]).parameters, tuple(range(n)), sum(range(n)))


def fields(n: int) -> Work:
    struct = {f"v{index}": index for index in range(n)}
    return calling(icffi.load(with_width(n)[0]).fields, (struct,), sum(range(n)))


def overloads(n: int) -> Work:
    lib = icffi.load(with_width(WIDTH if n <= WIDTH // 8 else 10 * WIDTH)[0])
    return calling(lib.ranked, (icffi.zeros((1,) * n, target="cpu"),), n)


def main() -> None:
    print_heading()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        grow("kernels: load", partial(loading, folder, with_kernels, lambda lib: lib.names), KERNELS_PER_FILE)
        for what, built, usual in ("kernels", with_kernels, KERNELS_PER_FILE), ("fields", with_width, WIDTH):
            grow(
                f"{what}: load, and look up each kernel", partial(loading, folder, built, every_kernel), usual
            )
            for command, render in {"lock": locked, "stubs": stubs.render, "header": c_header.render}.items():
                grow(f"{what}: {command}", partial(writing, built, render), usual)
            grow(f"{what}: verify", partial(verifying, folder, built), usual)
    grow(f"parameters: {CALLS} calls", parameters, WIDTH, memory_needs=1)
    grow(f"fields: {CALLS} calls", fields, WIDTH, memory_needs=1)
    grow(f"overloads: {CALLS} calls of the last", overloads, WIDTH // 8, memory_needs=1)


if __name__ == "__main__":
    run(main)
