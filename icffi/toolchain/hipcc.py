"""The hip target.

hipcc is a script that guesses what its arguments are and hands them to a shell. So it sees only names that
icffi chose; the user's paths and defines reach Clang in a configuration file.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from icffi.errors import BuildError
from icffi.paths import INCLUDE
from icffi.toolchain.argument_files import unit_text, write_response_file
from icffi.toolchain.cache import digest
from icffi.toolchain.compiler import (
    HOST_FLAGS,
    LINK_FLAGS,
    Compiler,
    Settings,
    environment,
    link_arguments,
    stamp,
    strip_flags,
    which,
)
from icffi.toolchain.host import common_arguments

_DEFAULT = ("gfx90a",)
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
    variables = (
        "ROCM_PATH",
        "HIP_PATH",
        "HIP_CLANG_PATH",
        "HIP_DEVICE_LIB_PATH",
        "DEVICE_LIB_PATH",
        "HIPCC_COMPILE_FLAGS_APPEND",
        "HIPCC_LINK_FLAGS_APPEND",
        "CCC_OVERRIDE_OPTIONS",
    )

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
        return [stamp(self.path), *environment(*self.variables)]

    def system_folders(self) -> Sequence[Path]:
        root = self.path.resolve().parent.parent
        return [root / "include", root / "lib" / "llvm"]

    def _run(
        self, arguments: Sequence[str], users: Sequence[str | Path], settings: Settings, work: Path
    ) -> str:
        from icffi.toolchain import process

        write_response_file(work / "user.cfg", users)
        command = [
            *(f"--offload-arch={arch}" for arch in settings.arch),
            "--config",
            "./user.cfg",
            *arguments,
        ]
        # Where nvcc is installed too, hipcc would otherwise build for NVIDIA.
        variables = {"HIP_PLATFORM": "amd"}
        # Each pass writes its own dependency file over the last one's, but adds to this list.
        variables |= {"CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": "headers.txt"}
        return process.run([self.path, *command, *(["-fgpu-rdc"] if settings.rdc else [])], work, variables)

    def programs(self, settings: Settings) -> Sequence[str]:
        from icffi.toolchain import process

        steps = [str(self.path), "-###", f"--offload-arch={settings.arch[0]}", "-x", "hip", os.devnull]
        listing = process.run(steps, env={"HIP_PLATFORM": "amd"})
        return re.findall(r'^ "(/[^"]+)"', listing, re.MULTILINE)

    def version(self) -> str:
        from icffi.toolchain import process

        lines = process.run([self.path, "--version", "--offload-arch=gfx90a"], env={"HIP_PLATFORM": "amd"})
        return next((line for line in lines.splitlines() if "HIP version" in line), "unknown")

    def _write_unit(self, source: Path, work: Path, settings: Settings) -> tuple[list[str], list[str | Path]]:
        """Writes the files that hipcc is given, and returns its arguments and Clang's."""
        is_c = source.suffix == ".c"
        # Clang names a file's static symbols after it.
        unit = f"unit_{digest(str(source))[:8]}{'.c' if is_c else '.cu'}"
        (work / unit).write_bytes(unit_text(source, settings))
        (work / "cuda").mkdir()
        for name, replacement in _HEADERS.items():
            (work / "cuda" / name).write_text(f"#include <{replacement}>\n")
        users: list[str | Path] = ["-Icuda", *common_arguments(settings)]
        flags = [*HOST_FLAGS, "-Xarch_host", "-gdwarf-4"]  # for debug_info.py
        if not is_c:
            users[:0] = ["-include", INCLUDE / "icffi/hip.h"]
            users += [f"-DICFFI_HIP_WARP_SIZE={_warp_size(settings.arch[0])}"]
            flags += ["-std=c++20", "-Wno-c++11-narrowing", "-Wno-unused-result"]
        return [*flags, unit], users

    def preprocess(self, source: Path, work: Path, settings: Settings) -> str:
        arguments, users = self._write_unit(source, work, settings)
        self._run([*arguments, "-E", "--cuda-host-only", "-o", "unit.ii"], users, settings, work)
        return os.fsdecode((work / "unit.ii").read_bytes())

    def compile(self, source: Path, output: Path, settings: Settings) -> Sequence[str]:
        from icffi.toolchain import process

        work = output.parent
        arguments, users = self._write_unit(source, work, settings)
        self._run([*arguments, "-MD", "-MF", "unit.d", "-c", "-o", output.name], users, settings, work)
        lines = os.fsdecode((work / "headers.txt").read_bytes()).splitlines()
        of_all_passes = {os.path.join(work, re.sub(r"\\(.)", r"\1", line)) for line in lines}
        return [*of_all_passes, *process.read_depfile(work / "unit.d")]

    def link(self, objects: Sequence[Path], output: Path, settings: Settings) -> str:
        users: list[str | Path] = [*objects, *common_arguments(settings), *link_arguments(settings)]
        mode = ["--hip-link"] if settings.rdc else []
        flags = ["-shared", *mode, *LINK_FLAGS, *strip_flags(settings)]
        return self._run([*flags, "-o", output.name], users, settings, output.parent)
