"""Compiles the Cython modules, and for a wheel the kernels. The rest is in pyproject.toml."""

import os
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).resolve().parent))

from icffi.toolchain.compiler import job_count
from icffi.toolchain.hook import with_kernels

JOBS = job_count()
# These follow Python's own -O3 -g, and CFLAGS follows them.
C_FLAGS = ["-O2", "-g0", *os.environ.get("CFLAGS", "").split()]


def extensions() -> list[Extension]:
    """Each module that has a .pxd beside it. A .pxd alone only declares."""
    modules = (path.with_suffix(".py") for path in sorted(Path("icffi").rglob("*.pxd")))
    return [
        Extension(".".join(path.with_suffix("").parts), [str(path)], include_dirs=["include"])
        for path in modules
        if path.exists()
    ]


def kernel_libraries() -> dict[str, str]:
    """The reference kernels, and a library for each folder of them behind icffi.ops."""
    families = sorted({path.parent for path in Path("kernels").glob("*/*.cu")})
    return {"icffi/kernels/builtin.so": "kernels"} | {f"icffi/{each}.so": str(each) for each in families}


class BuildCython(build_ext):
    """Runs Cython only when modules are built, so that metadata and an sdist cost nothing."""

    def run(self) -> None:
        from Cython.Build import cythonize

        translated = cythonize(
            extensions(), build_dir="build/cython", language_level=3, nthreads=JOBS, force=self.force
        )
        by_name = {module.name: module for module in translated}
        for module in self.extensions:
            vars(module).update(vars(by_name[module.name]))  # with its `# distutils:` directives
            module.extra_compile_args = [*C_FLAGS, *module.extra_compile_args]
        self.parallel = self.parallel or JOBS
        build_lib = self.build_lib
        if self.inplace:  # pip gives an editable install a throwaway folder, so all would be compiled twice
            self.build_lib = "build/inplace"
        super().run()
        self.build_lib = build_lib


class BuildPackage(build_py):
    """Puts the headers and the kernel sources inside the package."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            for folder in ("include", "kernels"):
                target = Path(self.build_lib, "icffi", folder)
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(folder, target, ignore=shutil.ignore_patterns("*.so", ".*"))


if __name__ == "__main__":
    keywords = with_kernels(kernel_libraries())
    keywords["cmdclass"] |= {"build_ext": BuildCython, "build_py": BuildPackage}
    setup(ext_modules=extensions(), **keywords)
