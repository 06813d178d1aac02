"""The hip target.

hipcc is a script that guesses what its arguments are and hands them to a shell. So it sees only names that
icffi chose; the user's paths and defines reach Clang in a configuration file.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from icffi.errors import BuildError
from icffi.paths import INCLUDE
from icffi.toolchain.argument_files import include_line, write_response_file
from icffi.toolchain.cache import digest
from icffi.toolchain.compiler import (
    HOST_FLAGS,
    LINK_FLAGS,
    Compiler,
    Settings,
    environment,
    link_arguments,
    stamp,
    which,
)
from icffi.toolchain.host import common_arguments

_DEFAULT = ("gfx90a",)
_VARIABLES = (
    "ROCM_PATH",
    "HIP_PATH",
    "HIP_CLANG_PATH",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPCC_LINK_FLAGS_APPEND",
)
_HEADERS = {
    "cuda_runtime.h": "hip/hip_runtime.h",
    "cuda_runtime_api.h": "hip/hip_runtime.h",
    "device_launch_parameters.h": "hip/hip_runtime.h",
    "vector_types.h": "hip/hip_runtime.h",
    "cuda_fp16.h": "hip/hip_fp16.h",
}


def _warp_size(arch: str) -> int:
    """gfx1030 and the other four-digit names are RDNA, whose wavefronts are half as wide."""
    return 32 if len(arch.partition(":")[0]) > len("gfx90a") else 64


class Hipcc(Compiler):
    def __init__(self) -> None:
        chosen = os.environ.get("ICFFI_HIPCC")
        rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
        if not (path := which(chosen) if chosen else which("hipcc") or which(f"{rocm}/bin/hipcc")):
            raise BuildError(
                f"the hip target needs hipcc, and {chosen or 'it'} was not found: install ROCm or your "
                "distribution's hipcc package, or set ICFFI_HIPCC"
            )
        self.path = path

    def architectures(self, requested: Sequence[str]) -> tuple[str, ...]:
        chosen = tuple(sorted({arch for arch in requested if arch.startswith("gfx")})) or _DEFAULT
        if len(set(map(_warp_size, chosen))) > 1:
            raise BuildError(
                f"{', '.join(chosen)} differ in warp size, which is one constant in a library: "
                "build one library for the gfx9 GPUs and another for the later ones"
            )
        return chosen

    def identity(self) -> Sequence[str]:
        return [stamp(self.path), *environment(*_VARIABLES)]

    def system_folders(self) -> Sequence[Path]:
        root = self.path.resolve().parent.parent
        return [root / "include", root / "lib" / "llvm"]

    def _run(
        self, arguments: Sequence[str], users: Sequence[str | Path], settings: Settings, work: Path
    ) -> None:
        from icffi.toolchain import process

        write_response_file(work / "user.cfg", users)
        command = [
            *(f"--offload-arch={arch}" for arch in settings.arch),
            "--config",
            "./user.cfg",
            *arguments,
        ]
        # Where nvcc is installed too, hipcc would otherwise build for NVIDIA.
        process.run(
            [self.path, *command, *(["-fgpu-rdc"] if settings.rdc else [])], work, {"HIP_PLATFORM": "amd"}
        )

    def version(self) -> str:
        from icffi.toolchain import process

        lines = process.run([self.path, "--version", "--offload-arch=gfx90a"], env={"HIP_PLATFORM": "amd"})
        return next((line for line in lines.splitlines() if "HIP version" in line), "unknown")

    def compile(self, source: Path, output: Path, settings: Settings) -> Sequence[str]:
        from icffi.toolchain import process

        work = output.parent
        unit = f"unit_{digest(str(source))[:8]}.cu"  # Clang names a file's static symbols after it
        (work / unit).write_bytes(include_line(source))
        (work / "cuda").mkdir()
        for name, replacement in _HEADERS.items():
            (work / "cuda" / name).write_text(f"#include <{replacement}>\n")
        users: list[str | Path] = ["-Icuda", "-include", INCLUDE / "icffi/hip.h", *common_arguments(settings)]
        users += [f"-DICFFI_HIP_WARP_SIZE={_warp_size(settings.arch[0])}"]
        flags = ["-std=c++20", "-Wno-c++11-narrowing", "-Wno-unused-result", *HOST_FLAGS]
        self._run([*flags, "-MD", "-MF", "unit.d", "-c", unit, "-o", output.name], users, settings, work)
        return process.read_depfile(work / "unit.d")

    def link(self, objects: Sequence[Path], output: Path, settings: Settings) -> None:
        users: list[str | Path] = [*objects, *common_arguments(settings), *link_arguments(settings)]
        mode = ["--hip-link"] if settings.rdc else []
        self._run(["-shared", *mode, *LINK_FLAGS, "-o", output.name], users, settings, output.parent)
