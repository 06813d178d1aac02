"""Finding CUDA: on the machine, else in NVIDIA's wheels. Runs no program."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from icffi.errors import BuildError
from icffi.toolchain.compiler import which

_USUAL_ROOT = Path("/usr/local/cuda")
_INSTALL = "install the CUDA toolkit, or get NVIDIA's wheels with `pip install \".[nvcc]\"` in icffi's folder"


def _roots() -> Iterator[Path]:
    """Folders that may hold a toolkit's bin and include, best first."""
    if nvcc := which(os.environ.get("ICFFI_NVCC", "")):
        yield nvcc.resolve().parent.parent
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if folder := os.environ.get(variable):
            yield Path(folder).absolute()
    if nvcc := which("nvcc"):
        yield nvcc.resolve().parent.parent
    # Going by sys.path finds the wheels of pip's isolated build environment too. They come before a toolkit
    # that is not on PATH, since someone chose to install them.
    for folder in sys.path:
        yield Path(folder, "nvidia", "cu13").absolute()
    yield _USUAL_ROOT


def find_nvcc() -> Path:
    """ICFFI_NVCC, else the nvcc of CUDA_HOME, of PATH, of NVIDIA's wheels or of /usr/local/cuda."""
    if chosen := os.environ.get("ICFFI_NVCC"):
        if nvcc := which(chosen):
            return nvcc
        raise BuildError(f"ICFFI_NVCC is {chosen!r}, which is not a program; unset it, or {_INSTALL}")
    for root in _roots():
        if nvcc := which(str(root / "bin" / "nvcc")):
            return nvcc
    if nvcc := which("nvcc"):  # a script, in a folder that is not named bin
        return nvcc
    raise BuildError(f"nvcc was not found: {_INSTALL}")


def find_cuda_include() -> Path:
    """The folder of CUDA's headers, with or without nvcc. From CUDA 13, CCCL is in its sub-folder cccl."""
    for root in _roots():
        for folder in (root / "include", *root.glob("targets/*/include")):  # conda has only the second
            # torch's wheels bring cuda_runtime.h without the crt folder that it includes.
            if all((folder / name).is_file() for name in ("cuda_runtime.h", "crt/host_config.h")):
                return folder
    raise BuildError(f"CUDA's headers were not found: {_INSTALL}")
