"""The cpu target: preprocess with g++, rewrite CUDA's syntax, compile with g++."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from icffi.errors import BuildError
from icffi.paths import INCLUDE
from icffi.toolchain.argument_files import unit_text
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
    which,
)
from icffi.toolchain.toolkit import find_cuda_include

SANITIZE = "ICFFI_SANITIZE"  # set by `icffi sanitize`
_FLAGS = (
    *HOST_FLAGS,
    "-std=c++20",
    "-O2",
    *DEBUG_FLAGS,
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
    "--library": "-l",
    "-Xlinker": "-Xlinker",
    "--linker-options": "-Xlinker",
    "-Xcompiler": "",
    "--compiler-options": "",
}
_OPTIONS_FILE = re.compile(r"(?:-optf|--options-file)(?:=|$)(.*)")
_LIBRARY_OPTION = re.compile(
    r"-l(?!(?:ineinfo|ink|ib|to|toir|dir(?:=.*)?)$)"
)  # Those are nvcc's own options.
_LINKER_INPUT = re.compile(r"/.*\.(?:a|o|so[.\d]*)")
_DEVICE_PASS_MACROS = ("__CUDA_ARCH__", "NV_IF_TARGET", "NV_IF_ELSE_TARGET", "NV_DISPATCH_TARGET")


def _with_options_files(flags: Sequence[str], within: Sequence[str] = ()) -> Iterator[str]:
    """The flags, with the contents of each of nvcc's options files in place of its name."""
    from icffi.toolchain.flag_paths import split_words

    words = iter(flags)
    for word in words:
        if not (option := _OPTIONS_FILE.match(word)):
            yield word
            continue
        for path in (option[1] or next(words, "")).split(","):
            if path in within or not os.path.isabs(path) or not os.path.isfile(path):
                raise BuildError(f"the options file {path!r} must be a file's full path, and not name itself")
            yield from _with_options_files(split_words(os.fsdecode(Path(path).read_bytes())), [*within, path])


def _translated(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    """GCC's option, which may be empty, and its value. Flags that only tune nvcc go."""
    words = _with_options_files(flags)
    for flag in words:
        options = (option for option in _NVCC_OPTIONS if flag.startswith(option))
        if option := next(options, "-l" if _LIBRARY_OPTION.match(flag) else None):
            spelling = _NVCC_OPTIONS.get(option, option)
            for value in (flag.removeprefix(option).removeprefix("=") or next(words, "")).split(","):
                is_list = spelling in ("", "-Xlinker")
                yield from ((spelling, word) for word in (value.split() if is_list else [value]))
        elif _LINKER_INPUT.fullmatch(flag):
            yield "-Xlinker", flag


def common_arguments(
    settings: Settings, skip_library: Callable[[str], bool] = lambda name: False
) -> list[str]:
    """The user's defines, folders and flags, as GCC and Clang spell them."""
    given = [*(f"-D{define}" for define in settings.defines), *(f"-I{folder}" for folder in settings.include)]
    for option, value in _translated(settings.flags):
        if not (option in ("-l", "-Xlinker") and skip_library(value.removeprefix("-l"))):
            given += [option, value] if option else [value]
    return given


def _run(command: Sequence[str | Path], work: Path) -> str:
    from icffi.toolchain import process

    # Under `icffi sanitize` the compiler would itself run under the sanitizer, at half the speed.
    return process.run(command, work, {"LD_PRELOAD": ""} if os.environ.get(SANITIZE) else None)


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
        # CXX is set for other tools too, and this target's options are GCC's own.
        takes_cxx = not re.search(r"clang|icpx|nvc\+\+|hipcc", os.environ.get("CXX", ""))
        self.command = named_command("ICFFI_CXX") or (named_command("CXX") if takes_cxx else [])
        if not self.command:
            if not (path := which("g++")):
                raise BuildError(
                    "the cpu target needs g++, which was not found: install it, or set ICFFI_CXX"
                )
            self.command = [str(path)]
        self.path = Path(self.command[0])
        self._cuda_include = find_cuda_include()
        self._sanitizes = bool(os.environ.get(SANITIZE))

    def identity(self) -> Sequence[str]:
        own = [str(self._cuda_include), f"sanitize={self._sanitizes}"]
        return [stamp(self.path), *self.command, *own, *environment()]

    def system_folders(self) -> Sequence[Path]:
        return [self._cuda_include]

    def programs(self, settings: Settings) -> Sequence[str]:
        return host_programs(*self.command)

    def _command(self, settings: Settings) -> list[str | Path]:
        command: list[str | Path] = [*self.command, *_FLAGS, *(_SANITIZE_FLAGS if self._sanitizes else ())]
        command += ["-DICFFI_TARGET_CPU=1", "-include", INCLUDE / "icffi/cpu.h", *common_arguments(settings)]
        command += [f"-I{INCLUDE}", "-isystem", self._cuda_include / "cccl"]
        if self._cuda_include != Path("/usr/include"):  # moving that one ahead breaks #include_next
            command += ["-isystem", self._cuda_include]
        return command

    def _preprocessor(self, source: Path, work: Path, settings: Settings) -> list[str | Path]:
        if settings.after:
            (work / "unit.cu").write_bytes(unit_text(source, settings))
        # With tracking, a system header's macro would mark the user's line as a system header's.
        options = ["-E", "-ftrack-macro-expansion=0", "-x", "c++"]
        return [*self._command(settings), *options, "unit.cu" if settings.after else source]

    def preprocess(self, source: Path, work: Path, settings: Settings) -> str:
        _run([*self._preprocessor(source, work, settings), "-o", "cuda.ii"], work)
        return os.fsdecode((work / "cuda.ii").read_bytes())

    def compile(self, source: Path, output: Path, settings: Settings) -> Sequence[str]:
        from icffi.toolchain import process, rewrite

        if source.suffix == ".c":
            return self._compile_c(source, output, settings)
        work = output.parent
        preprocess = self._preprocessor(source, work, settings)
        _run([*preprocess, "-MD", "-MF", "unit.d", "-o", "cuda.ii"], work)
        headers = process.read_depfile(work / "unit.d")
        text = rewrite.rewrite(os.fsdecode((work / "cuda.ii").read_bytes()), settings.rdc)
        self._refuse_device_pass_tests(preprocess, headers, work)
        (work / "unit.ii").write_bytes(os.fsencode(text))
        _run([*self._command(settings), "-c", "unit.ii", "-o", output], work)
        return headers

    def _compile_c(self, source: Path, output: Path, settings: Settings) -> Sequence[str]:
        from icffi.toolchain import process

        flags = [*C_FLAGS, "-O2", *(_SANITIZE_FLAGS if self._sanitizes else ()), *common_arguments(settings)]
        files: list[str | Path] = ["-MD", "-MF", "unit.d", "-c", "-x", "c", source, "-o", output]
        _run([*self.command, *flags, "-idirafter", self._cuda_include, *files], output.parent)
        return process.read_depfile(output.parent / "unit.d")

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

    def link(self, objects: Sequence[Path], output: Path, settings: Settings) -> str:
        from icffi.toolchain import gpu_libraries, link_report, process

        work = output.parent
        # One icffi.toml serves every target, so it may name CUDA's libraries for files that are left out.
        settings = settings._replace(link=tuple(filterfalse(gpu_libraries.is_named, settings.link)))
        flags = common_arguments(settings, skip_library=gpu_libraries.is_named)
        command: list[str | Path] = [
            *self.command,
            "-shared",
            "-pthread",
            *LINK_FLAGS,
            "-o",
            output,
            *objects,
        ]
        # The debug info stays, for backtraces. Every load reads the whole file, so it is kept small.
        command += ["-fsanitize=address"] if self._sanitizes else ["-Wl,--compress-debug-sections=zlib"]
        try:
            report = _run([*command, "-Wl,--as-needed", *link_arguments(settings), *flags], work)
        except process.ToolError as error:
            gpu_libraries.refuse_undefined_call(error.output)
            raise
        if settings.link or settings.flags:
            gpu_libraries.refuse_linked(output, link_report.files_named(report), _run(["ldd", output], work))
        return report
