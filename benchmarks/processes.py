"""Times whole processes."""

import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from icffi.toolchain.cache import cache_dir
from icffi.toolchain.nvcc import Nvcc, gencode


class Ended(NamedTuple):
    seconds: float
    output: str
    errors: str


def timed(*command: object, status: int = 0, **variables: str) -> Ended:
    """Python's bytecode is cached, as it is in an installed package."""
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(cache_dir() / "bytecode"), **variables}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    assert done.returncode == status, f"the status is {done.returncode}: {done.stderr or done.stdout}"
    return Ended(seconds, done.stdout, done.stderr)


def bare_build(source: Path, arch: tuple[str, ...]) -> float:
    nvcc = Nvcc().path
    libraries = f"-L{nvcc.parent.parent}/lib"  # for NVIDIA's wheels
    flags = ["-shared", "-std=c++20", "-O3", "-Xcompiler=-fPIC", libraries, *gencode(arch)]
    return timed(nvcc, *flags, source, "-o", source.with_suffix(".so")).seconds
