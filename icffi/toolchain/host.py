"""The cpu target: preprocess with g++, rewrite CUDA's syntax, compile with g++."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from icffi.errors import BuildError
from icffi.paths import INCLUDE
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
from icffi.toolchain.toolkit import find_cuda_include

SANITIZE = "ICFFI_SANITIZE"  # set by `icffi sanitize`
_FLAGS = (
    *HOST_FLAGS,
    "-std=c++20",
    "-O2",
    "-g1",  # lines for link errors and backtraces
    "-fno-gnu-unique",
    # Kernels reinterpret memory freely and let integers wrap, and nvcc lets them.
    "-fno-strict-aliasing",
    "-fwrapv",
    "-Wno-narrowing",
    "-fno-math-errno",
    "-ffp-contract=off",
    "-fcf-protection=none",  # a shadow stack would not follow a fiber
    "-U_FORTIFY_SOURCE",
    # cpu/sync.h reports these. With -fwrapv, the only signed overflow left is INT_MIN / -1.
    "-fsanitize=integer-divide-by-zero,signed-integer-overflow,shift-exponent,float-cast-overflow",
)
_SANITIZE_FLAGS = ("-fsanitize=address,alignment", "-O1", "-g", "-fno-omit-frame-pointer")
_NVCC_OPTIONS = {
    "-D": "-D",
    "--define-macro": "-D",
    "-U": "-U",
    "--undefine-macro": "-U",
    "-I": "-I",
    "--include-path": "-I",
    "-isystem": "-isystem",
    "--system-include": "-isystem",
    "-include": "-include",
    "--pre-include": "-include",
    "-L": "-L",
    "--library-path": "-L",
    "-Xcompiler": "",
    "--compiler-options": "",
}
_DEVICE_PASS_MACROS = ("__CUDA_ARCH__", "NV_IF_TARGET", "NV_IF_ELSE_TARGET", "NV_DISPATCH_TARGET")


def common_arguments(settings: Settings) -> list[str]:
    """The user's defines, folders and flags, as GCC and Clang spell them. Flags that only tune nvcc go."""
    given = [*(f"-D{define}" for define in settings.defines), *(f"-I{folder}" for folder in settings.include)]
    flags = iter(settings.flags)
    for flag in flags:
        if option := next((option for option in _NVCC_OPTIONS if flag.startswith(option)), None):
            values = (flag.removeprefix(option).removeprefix("=") or next(flags, "")).split(",")
            spelling = _NVCC_OPTIONS[option]
            given += [word for value in values for word in ([spelling, value] if spelling else value.split())]
    return given


def _run(command: Sequence[str | Path], work: Path) -> None:
    from icffi.toolchain import process

    # Under `icffi sanitize` the compiler would itself run under the sanitizer, at half the speed.
    process.run(command, work, {"LD_PRELOAD": ""} if os.environ.get(SANITIZE) else None)


def _device_pass_tests(arguments: Sequence[str | Path], work: Path) -> Iterator[tuple[str, int, str]]:
    """Each live use of a macro that tells nvcc's device pass from its host pass, outside system headers."""
    from icffi.toolchain import process

    (work / "poison.h").write_text(f"#pragma GCC poison {' '.join(_DEVICE_PASS_MACROS)}\n")
    try:
        _run([*arguments, "-include", "poison.h", "-o", os.devnull], work)
    except process.ToolError as error:
        for use in re.finditer(
            r"^(.+):(\d+):\d+: error: attempt to use poisoned \W(\w+)", error.output, re.MULTILINE
        ):
            yield use[1], int(use[2]), use[3]


class HostCompiler(Compiler):
    def __init__(self) -> None:
        name = os.environ.get("ICFFI_CXX", "g++")
        if not (path := which(name)):
            raise BuildError(
                f"the cpu target needs g++, and {name} was not found: install it, or set ICFFI_CXX"
            )
        self.path = path
        self._cuda_include = find_cuda_include()
        self._sanitizes = bool(os.environ.get(SANITIZE))

    def identity(self) -> Sequence[str]:
        return [stamp(self.path), str(self._cuda_include), f"sanitize={self._sanitizes}", *environment()]

    def system_folders(self) -> Sequence[Path]:
        return [self._cuda_include]

    def compile(self, source: Path, output: Path, settings: Settings) -> Sequence[str]:
        from icffi.toolchain import process, rewrite

        work = output.parent
        command: list[str | Path] = [self.path, *_FLAGS, *(_SANITIZE_FLAGS if self._sanitizes else ())]
        command += ["-DICFFI_TARGET_CPU=1", "-include", INCLUDE / "icffi/cpu.h", *common_arguments(settings)]
        command += [f"-I{INCLUDE}", "-isystem", self._cuda_include / "cccl"]
        if self._cuda_include != Path("/usr/include"):  # moving that one ahead breaks #include_next
            command += ["-isystem", self._cuda_include]
        # With tracking, a system header's macro would mark the user's line as a system header's.
        preprocess = [*command, "-E", "-ftrack-macro-expansion=0", "-x", "c++", source]
        _run([*preprocess, "-MD", "-MF", "unit.d", "-o", "cuda.ii"], work)
        headers = process.read_depfile(work / "unit.d")
        text = rewrite.rewrite(os.fsdecode((work / "cuda.ii").read_bytes()), settings.rdc)
        self._refuse_device_pass_tests(preprocess, headers, work)
        (work / "unit.ii").write_bytes(os.fsencode(text))
        _run([*command, "-c", "unit.ii", "-o", output], work)
        return headers

    def _refuse_device_pass_tests(
        self, preprocess: Sequence[str | Path], read: list[str], work: Path
    ) -> None:
        """One pass compiles both host and device code here, so either branch could be the wrong one."""
        from icffi.toolchain.rewrite import unsupported

        foreign = ("/usr/include/", "/usr/lib/", f"{INCLUDE}/", f"{self._cuda_include.resolve()}/")
        own = {real for path in read if not (real := os.path.realpath(path)).startswith(foreign)}
        texts = {path: Path(path).read_text(errors="replace") for path in own}
        if not any(macro in text for text in texts.values() for macro in _DEVICE_PASS_MACROS):
            return
        for file, line, macro in _device_pass_tests(preprocess, work):
            text = texts.get(os.path.realpath(work / file))
            if text and "ICFFI_TARGET_" not in "".join(text.split("\n")[line - 1 : line]):
                remedy = "Say what it should run, with #ifdef ICFFI_TARGET_CPU ahead of this test"
                raise unsupported(file, line, f"code that depends on {macro}", remedy)

    def link(self, objects: Sequence[Path], output: Path, settings: Settings) -> None:
        sanitizer = ["-fsanitize=address"] if self._sanitizes else []
        libraries = [*common_arguments(settings), "-Wl,--as-needed", *link_arguments(settings)]
        command = [self.path, "-shared", "-pthread", *LINK_FLAGS, *sanitizer, "-o", output, *objects]
        _run([*map(str, command), *libraries], output.parent)
