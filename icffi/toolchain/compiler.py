"""What a target's compiler must do. The builder supplies caching, locking and parallelism.

Loading a cached library imports the target's module and calls the constructor, `architectures` and
`identity`. Those run no program and import nothing slow, so import `process` inside the other methods.
"""

import importlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from icffi.errors import BuildError
from icffi.toolchain.forks import importing

TARGETS = {"cuda": ("nvcc", "Nvcc"), "cpu": ("host", "HostCompiler"), "hip": ("hipcc", "Hipcc")}

# For the host compiler, in GCC's spelling.
C_FLAGS = ("-fPIC", "-fvisibility=hidden", "-ffunction-sections")
HOST_FLAGS = (*C_FLAGS, "-fvisibility-inlines-hidden")
# For debug_info.py. Tracking where each variable lives is the slow part of -g.
DEBUG_FLAGS = ("-gdwarf-4", "-fno-var-tracking")
# --gc-sections drops a program's main(), and with it the need for whatever only that calls.
# The last two are for link_report.py. GNU ld, gold, lld and mold have both, whereas --dependency-file needs
# binutils 2.35 and leaves out the places where the linker looked in vain.
LINK_FLAGS = ("-Wl,-Bsymbolic", "-Wl,--no-undefined", "-Wl,--gc-sections", "-Wl,--trace", "-Wl,--verbose")
HOST_ENVIRONMENT = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "SOURCE_DATE_EPOCH",
)


class Settings(NamedTuple):
    """A build's options, checked, with every path absolute."""

    arch: tuple[str, ...] = ()  # as `Compiler.architectures` returned them
    defines: tuple[str, ...] = ()  # "NAME" or "NAME=VALUE"
    flags: tuple[str, ...] = ()  # the user's, written for nvcc
    rdc: bool = False
    include: tuple[str, ...] = ()  # the user's folders, then icffi's own
    link: tuple[str, ...] = ()  # names such as "cublas", or files
    link_dirs: tuple[str, ...] = ()
    instantiate: tuple[str, ...] = ()  # such as "total<float, 4>"
    # Text that is compiled ahead of one source and after it. The builder sets these for that file alone.
    before: str = ""
    after: str = ""


class Compiler(ABC):
    """One target's compiler. The constructor takes nothing, and raises BuildError if there is none."""

    path: Path  # the program
    variables: tuple[str, ...] = ()  # of the environment, which steer it as HOST_ENVIRONMENT does
    links_runtime = False  # whether it leaves runtime.cpp's code out of each file that includes icffi.h

    def architectures(self, requested: Sequence[str]) -> tuple[str, ...]:
        """What to build for, given the user's list, which may be empty.

        A list can name several targets' architectures, as one icffi.toml serves them all: keep your own.
        """
        return ()

    @abstractmethod
    def identity(self) -> Sequence[str]:
        """Everything outside the settings and the files read that changes the output. It keys the cache.

        See `stamp` and `environment`. icffi's toolchain modules are already in the key.
        """

    @abstractmethod
    def compile(self, source: Path, output: Path, settings: Settings) -> Sequence[str]:
        """Compile one source to an ELF object, and return the absolute path of every header read.

        Called from several threads at once. `output.parent` is an empty folder for this call alone:
        put temporary files there, and the builder ignores headers in it and removes it.
        """

    def preprocess(self, source: Path, work: Path, settings: Settings) -> str:
        """The source as the host's pass reads it, with line markers. `work` is as in `compile`."""
        return ""

    @abstractmethod
    def link(self, objects: Sequence[Path], output: Path, settings: Settings) -> str:
        """Link a shared library, with LINK_FLAGS and `link_arguments`, and return what the linker printed.

        `output.parent` is as in `compile`.
        """

    def programs(self, settings: Settings) -> Sequence[str]:
        """The programs behind `path`, so that replacing one rebuilds. Asked only when something is built."""
        return ()

    def system_folders(self) -> Sequence[Path]:
        """Folders beside /usr whose headers nobody edits, so that size and time stand for their content."""
        return ()

    def version(self) -> str:
        """One line for people."""
        from icffi.toolchain import process

        return process.run([self.path, "--version"]).partition("\n")[0]


def compiler_for(target: str) -> Compiler:
    """The compiler of "cuda", "cpu" or "hip"."""
    if not isinstance(target, str) or target not in TARGETS:
        raise BuildError(f"unknown target {target!r}; the targets are {', '.join(TARGETS)}")
    module, name = TARGETS[target]
    with importing(module):
        make: type[Compiler] = getattr(importlib.import_module(f"icffi.toolchain.{module}"), name)
    return make()


def which(program: str) -> Path | None:
    """Like shutil.which, whose import alone would be a third of a cached load."""
    for folder in [""] if os.sep in program else os.get_exec_path():
        path = os.path.join(folder, program)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return Path(path).absolute()
    return None


def named_command(variable: str) -> list[str]:
    """The program and arguments in a variable such as CXX, which may hold "ccache g++". Empty if unset."""
    value = os.environ.get(variable, "").strip()
    if not value:
        return []
    name, *arguments = [value] if which(value) else value.split()
    if not (path := which(name)):
        raise BuildError(f"{variable} is {value!r}, which is not a program: name a C++ compiler, or unset it")
    return [str(path), *arguments]


def job_count() -> int:
    """How many compilers may run at once."""
    limit = os.environ.get("MAX_JOBS", "").strip()
    if limit and not (re.fullmatch("[0-9]{1,9}", limit) and int(limit)):
        raise BuildError(f"MAX_JOBS is {limit!r:.80}; give a positive number of compilers to run at once")
    return int(limit) if limit else len(os.sched_getaffinity(0))


def stamp(path: str | Path) -> str:
    """Text that changes when an installed file is replaced, added or removed."""
    try:
        status = os.stat(path)
    except OSError:
        return f"{path} absent"
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def environment(*names: str) -> list[str]:
    """These variables, and those that steer any host compiler, as text for `Compiler.identity`."""
    return [f"{name}={os.environ[name]}" for name in (*names, *HOST_ENVIRONMENT) if name in os.environ]


def host_programs(*driver: str | Path) -> list[str]:
    """What a GCC or Clang driver runs, which may change while a script or ccache in front of it does not."""
    from icffi.toolchain import process

    names = [process.run([*driver, f"-print-prog-name={name}"]).strip() for name in ("cc1plus", "as", "ld")]
    return [str(path) for name in names if (path := which(name))]


def strip_flags(settings: Settings) -> list[str]:
    """For the linker, to drop the debug info of DEBUG_FLAGS unless the user asked for some too."""
    words = " ".join([*settings.flags, *environment("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")])
    is_wanted = re.search(r"(?<![\w-])(?:-g(?!encode|pu)|--debug|-G\b|--device-debug)", words)
    return [] if is_wanted else ["-Wl,--strip-debug"]


def find_library(name: str, folders: Sequence[str | Path]) -> Path | None:
    """The file that an entry of `link` means, or None to leave the search to the linker."""
    if os.path.isabs(name):
        return Path(name)
    for folder in map(Path, folders):
        # NVIDIA's wheels hold libcublas.so.13 but no libcublas.so, so -lcublas would miss it.
        for pattern in (f"lib{name}.so", f"lib{name}.so.*", f"lib{name}.a"):
            if found := sorted(folder.glob(pattern)):
                return found[0]
    return None


def link_arguments(settings: Settings, toolkit_folders: Sequence[Path] = ()) -> list[str]:
    """The user's libraries as GCC's arguments, to follow the objects, with run paths to find them at load."""
    arguments = []
    for name in settings.link:
        file = find_library(name, [*settings.link_dirs, *toolkit_folders])
        if file is None:
            arguments.append(f"-l{name}")
        elif file.suffix in (".a", ".o"):
            arguments.append(str(file))
        else:
            arguments += [str(file), "-Xlinker", f"-rpath={file.parent}"]  # -Wl would split at commas
    return arguments
