"""The cuda target.

nvcc hands its arguments to a shell and splits them at commas. So it runs in a work folder and sees only
names that icffi chose; the user's paths and defines reach the host compiler in files.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from icffi.errors import BuildError
from icffi.toolchain import gpus
from icffi.toolchain.argument_files import unit_text, write_response_file
from icffi.toolchain.cache import digest
from icffi.toolchain.compiler import (
    C_FLAGS,
    DEBUG_FLAGS,
    HOST_FLAGS,
    LINK_FLAGS,
    Compiler,
    Settings,
    environment,
    host_programs,
    link_arguments,
    named_command,
    stamp,
    strip_flags,
    which,
)
from icffi.toolchain.gpus import capability
from icffi.toolchain.preprocessed import marked_file
from icffi.toolchain.sources import is_cuda
from icffi.toolchain.toolkit import find_nvcc

PORTABLE = ("sm_80", "sm_90")
_OLDEST = 75
AMPERE = 80
_PROGRAMS = (
    *(f"bin/{name}" for name in ("nvcc", "nvcc.profile", "cudafe++", "ptxas", "fatbinary", "nvlink")),
    "nvvm/bin/cicc",
    "nvvm/libdevice/libdevice.10.bc",
)
# 20044: without rdc, an `extern __constant__` would silently become a second variable.
_FLAGS = ("-std=c++20", "-O3", "--diag-error=20044")
# These tell the headers that `link` passes --wrap, and that runtime.cpp is linked.
_DEFINES = ("ICFFI_WRAPS_RUNTIME", "ICFFI_LINKS_RUNTIME")
_HERE = re.compile(r"_HERE_=(.*)")


def gencode(architectures: Sequence[str]) -> list[str]:
    """Machine code for each, and PTX for the newest that later GPUs can run."""
    newest = max((arch for arch in architectures if arch[-1].isdigit()), key=capability, default=None)
    flags = []
    for arch in architectures:
        virtual = arch.replace("sm_", "compute_")
        flags += ["-gencode", f"arch={virtual},code={f'[{arch},{virtual}]' if arch == newest else arch}"]
    return flags


def _headers_read(work: Path) -> set[str]:
    """From the line markers of each preprocessed text. nvcc's own -MD garbles quotes and backslashes."""
    marker = re.compile(rb'\n# 1 "(.*)" 1')
    names = {name for path in work.glob("*.ii") for name in marker.findall(path.read_bytes())}
    return {os.path.join(work, marked_file(name)) for name in names}


def _unit_name(source: Path) -> str:
    """nvcc names a file's static symbols after it."""
    return f"unit_{digest(str(source))[:8]}.cu"


def _ccbin(settings: Settings) -> str | None:
    """The host compiler that the user chose in nvcc's own ways."""
    words = [*os.environ.get("NVCC_PREPEND_FLAGS", "").split(), *settings.flags]
    text = "\n".join([*words, *os.environ.get("NVCC_APPEND_FLAGS", "").split()])
    chosen = re.findall(r"^(?:-ccbin|--compiler-bindir)[=\n](.+)", text, re.MULTILINE)
    return chosen[-1] if chosen else os.environ.get("NVCC_CCBIN")


class Nvcc(Compiler):
    links_runtime = True
    variables = (
        "NVCC_PREPEND_FLAGS",
        "NVCC_APPEND_FLAGS",
        "NVCC_CCBIN",
        # nvcc.profile adds to these, and does not replace them.
        "CUDAFE_FLAGS",
        "PTXAS_FLAGS",
        "INCLUDES",
        "SYSTEM_INCLUDES",
        "LIBRARIES",
    )

    def __init__(self) -> None:
        self.path = find_nvcc()
        self._bin: str | None = None
        self._host = named_command("CUDAHOSTCXX") or named_command("CXX")

    def architectures(self, requested: Sequence[str]) -> tuple[str, ...]:
        chosen = {arch for arch in requested if arch.startswith("sm_")}
        if not chosen:
            present = gpus.architectures()
            # An old card that only drives the display does not stop the build.
            chosen = {f"sm_{number}" for number in present if number >= min(AMPERE, max(present))}
        for arch in chosen:
            if capability(arch) < _OLDEST:
                raise BuildError(
                    f"cannot build for {arch}: icffi needs compute capability 7.5 or later. "
                    'Give an arch such as "sm_80", or use target="cpu"'
                )
        return tuple(sorted(chosen, key=lambda arch: (capability(arch), arch))) or PORTABLE

    def identity(self) -> Sequence[str]:
        hosts = [str(which("gcc")), str(which("g++")), *self._host]
        return [stamp(self.path), *hosts, *environment(*self.variables)]

    def version(self) -> str:
        from icffi.toolchain import process

        lines = process.run([self.path, "--version"]).splitlines()
        return next((line for line in lines if "release" in line), "unknown")

    def _run(self, arguments: Sequence[str], work: Path | None = None) -> str:
        from icffi.toolchain import process

        try:
            return process.run([self.path, *arguments], work)
        except process.ToolError as error:
            if "Failed to preprocess host compiler properties" in error.output:
                raise BuildError(f"nvcc needs a host compiler, such as g++:\n{error.output}") from None
            raise

    @property
    def _root(self) -> Path:
        """The toolkit's folder. Only nvcc knows, as the one on PATH may be a script that calls another."""
        if self._bin is None:
            here = _HERE.search(self._run(["--dryrun", "-E", "unit.cu"]))
            self._bin = here[1] if here else str(self.path.parent)
        return Path(self._bin).parent

    def system_folders(self) -> Sequence[Path]:
        return [self._root / name for name in ("bin", "include", "nvvm", "targets")]

    def programs(self, settings: Settings) -> Sequence[str]:
        if self._host and not _ccbin(settings):
            drivers = [self._host]
        else:
            host = _ccbin(settings) or "gcc"
            drivers = [[str(path)] for name in (host, f"{host}/gcc") if (path := which(name))]
        hosts = [program for driver in drivers for program in (driver[0], *host_programs(*driver))]
        return [*(str(self._root / name) for name in _PROGRAMS), *hosts]

    def _host_choice(self, settings: Settings, work: Path) -> list[str]:
        """For CUDAHOSTCXX or CXX. -ccbin takes one program, so a script stands for the command."""
        if not self._host or _ccbin(settings):
            return []
        from icffi.toolchain import process

        process.write_script(work / "host-c++", self._host)
        return ["-ccbin", "./host-c++"]

    def _compile_flags(self, settings: Settings, work: Path) -> list[str]:
        return [*_FLAGS, *gencode(settings.arch), *self._host_choice(settings, work), *settings.flags]

    def _write_unit(self, source: Path, output: Path, settings: Settings) -> list[str]:
        """Writes the files that nvcc is given, and returns its arguments."""
        work, unit = output.parent, _unit_name(source)
        (work / unit).write_bytes(unit_text(source, settings))
        pairs = (define.partition("=") for define in (*_DEFINES, *settings.defines))
        defines = "".join(f"#define {name} {value if equals else 1}\n" for name, equals, value in pairs)
        # The host compiler's last pass, which lacks __CUDACC__, reads text that is already expanded.
        (work / "defines.h").write_bytes(os.fsencode(f"#ifdef __CUDACC__\n{defines}#endif\n"))
        folders = (f"-I{folder}" for folder in settings.include)
        write_response_file(work / "host.rsp", [*HOST_FLAGS, *DEBUG_FLAGS, "-include", "defines.h", *folders])
        flags = self._compile_flags(settings, work)
        if '"' not in "".join((str(source), *settings.include)):  # ptxas cannot read such a file's name
            flags.insert(0, "-lineinfo")
        mode = "-dc" if settings.rdc else "-c"
        return [mode, unit, "-o", output.name, "--keep", "-Xcompiler=@host.rsp", *flags]

    def preprocess(self, source: Path, work: Path, settings: Settings) -> str:
        from icffi.toolchain import nvcc_overlap

        arguments = self._write_unit(source, work / "unit.o", settings)
        return nvcc_overlap.preprocess_for_host(self._dry_run(arguments, work), work)

    def _dry_run(self, arguments: list[str], work: Path) -> str:
        steps = self._run([*arguments, "--dryrun"], work)
        if here := _HERE.search(steps):
            self._bin = here[1]
        return steps

    def compile(self, source: Path, output: Path, settings: Settings) -> Sequence[str]:
        from icffi.toolchain import nvcc_overlap

        if not is_cuda(source.name):
            return self._compile_for_host(source, output, settings)
        work, arguments = output.parent, self._write_unit(source, output, settings)
        if plan := nvcc_overlap.read_plan(self._dry_run(arguments, work)):
            unit = _unit_name(source)
            name = unit.removeprefix("unit_").removesuffix(".cu")
            nvcc_overlap.run_plan(plan, work, f"_{name}_{len(unit)}_unit_{name}_cu_{name}")
        else:
            self._run(arguments, work)
        if not (headers := _headers_read(work)):
            raise BuildError(
                "icffi cannot tell which headers nvcc read: remove --keep-dir or -P from its flags"
            )
        return list(headers)

    def _compile_for_host(self, source: Path, output: Path, settings: Settings) -> Sequence[str]:
        """nvcc hands C and C++ to the host compiler, with CUDA's headers on the path."""
        from icffi.toolchain import process

        work, is_c = output.parent, source.suffix == ".c"
        unit = "unit.c" if is_c else "unit.cpp"
        (work / unit).write_bytes(unit_text(source, settings))
        given = [
            *(f"-D{each}" for each in (*_DEFINES, *settings.defines)),
            *(f"-I{each}" for each in settings.include),
        ]
        own = [*(C_FLAGS if is_c else HOST_FLAGS), *DEBUG_FLAGS, "-MD", "-MF", "unit.d"]
        write_response_file(work / "host.rsp", [*own, *given])
        flags = self._compile_flags(settings, work)
        self._run(["-c", unit, "-o", output.name, "-Xcompiler=@host.rsp", *flags], work)
        return process.read_depfile(work / "unit.d")

    def link(self, objects: Sequence[Path], output: Path, settings: Settings) -> str:
        from icffi.toolchain.objects import wrap_flags

        work = output.parent
        names = [f"{index}.o" for index in range(len(objects))]
        for name, path in zip(names, objects, strict=True):
            (work / name).symlink_to(path)
        folders = [self._root / "lib64", self._root / "lib"]  # the wheels' nvcc does not look in its own lib
        libraries = [*link_arguments(settings, folders), *(f"-L{folder}" for folder in folders)]
        write_response_file(
            work / "host.rsp", [*LINK_FLAGS, *strip_flags(settings), "-Wl,--exclude-libs,ALL"]
        )
        # nvcc puts -Xlinker's argument after the objects, where the host compiler expands it.
        write_response_file(work / "libraries.rsp", ["--as-needed", *wrap_flags(objects), *libraries])
        mode = [*gencode(settings.arch), "-Xcompiler=-fPIC"] if settings.rdc else ["--no-device-link"]
        files = ["-o", output.name, *names, "-Xcompiler=@host.rsp", "-Xlinker=@libraries.rsp"]
        flags = [*self._host_choice(settings, work), *settings.flags]
        return self._run(["-shared", "--cudart=static", *mode, *files, *flags], work)
