"""The setuptools hook that compiles a package's kernel folders into its wheel."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Unpack

from setuptools import Command, Distribution
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build as setuptools_build
from setuptools.errors import CompileError

from icffi.errors import BuildError
from icffi.toolchain.builder import write_library
from icffi.toolchain.nvcc import PORTABLE
from icffi.toolchain.options import BuildOptions, config_folder, resolve
from icffi.toolchain.sources import CONFIG_NAME, HOST_SUFFIXES

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".inl", *HOST_SUFFIXES)


def _is_source(path: Path) -> bool:
    return path.suffix.lower() in _SOURCE_SUFFIXES


class _BuildKernels(Command):
    description = "compile CUDA kernels with icffi"
    libraries: ClassVar[Mapping[str, str]]
    options: ClassVar[BuildOptions]

    def initialize_options(self) -> None:
        self.build_lib = None
        self.editable_mode = False

    def finalize_options(self) -> None:
        self.set_undefined_options("build_ext", ("build_lib", "build_lib"))

    def run(self) -> None:
        if self.editable_mode:  # such an install loads the folder itself, so edits take effect
            return
        for output, folder in zip(self.get_outputs(), self.libraries.values(), strict=True):
            try:
                # A wheel runs elsewhere, so this machine's GPUs and ICFFI_TARGET have no say.
                request = resolve(
                    folder, self.options, lambda given, configured: given or configured or "cuda"
                )
                settings = request.settings._replace(arch=request.settings.arch or PORTABLE)
                write_library(request._replace(settings=settings), Path(output))
            except BuildError as error:
                raise CompileError(str(error)) from None

    def get_outputs(self) -> list[str]:
        return [] if self.editable_mode else [f"{self.build_lib}/{library}" for library in self.libraries]

    def get_output_mapping(self) -> dict[str, str]:
        return {}

    def get_source_files(self) -> list[str]:
        """What an sdist must carry."""
        files = set()
        for source in map(Path, self.libraries.values()):
            folder = source if source.is_dir() else source.parent
            files |= {path for path in folder.rglob("*") if path.name == CONFIG_NAME or _is_source(path)}
            # One in a folder above, whose `sources` lists these files.
            above = {config_folder(str(path)) for path in folder.glob("*") if _is_source(path)}
            files |= {Path(os.path.relpath(each / CONFIG_NAME)) for each in above if each}
        return sorted(map(str, files))


class _Build(setuptools_build):
    sub_commands = [*setuptools_build.sub_commands, ("build_kernels", None)]  # noqa: RUF012


class _PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class _Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """Kernels link nothing of Python's, so without extension modules one wheel serves every version."""
        python, abi, platform = super().get_tag()
        return (python, abi, platform) if self.distribution.ext_modules else ("py3", "none", platform)


def with_kernels(libraries: Mapping[str, str], **options: Unpack[BuildOptions]) -> dict[str, Any]:
    """Keywords for `setup`, given each library's path in the wheel and the folder of its sources.

    setup(**with_kernels({"mypackage/kernels.so": "kernels"}))
    """
    command = type("build_kernels", (_BuildKernels,), {"libraries": libraries, "options": options})
    return {
        "cmdclass": {"build": _Build, "build_kernels": command, "bdist_wheel": _Wheel},
        "distclass": _PlatformDistribution,
    }
