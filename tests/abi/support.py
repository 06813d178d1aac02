"""Libraries and commands that the ABI's and the command line's tests share."""

import subprocess
from functools import cache
from pathlib import Path

from typer.testing import CliRunner

from icffi.abi.dtypes import ELEMENTS
from icffi.cli.main import app
from icffi.paths import INCLUDE
from icffi.toolchain.builder import cached_build
from icffi.toolchain.toolkit import find_cuda_include

HERE = Path(__file__).parent
EVERYTHING = HERE / "everything"
FORMAT_1 = HERE / "fixtures" / "format1.json"
FORMAT_2 = HERE / "fixtures" / "format2.json"
PRELUDE = "#include <icffi.h>\nusing namespace icffi;\n"


def toolkit_has(row):
    header = find_cuda_include() / row.header
    return not row.header.startswith(("cuda_", "vector_")) or (
        header.exists() and row.cxx in header.read_text()
    )


ROWS = [row for row in ELEMENTS.values() if toolkit_has(row)]
ROW_INCLUDES = "".join(f"#include <{header}>\n" for header in sorted({row.header for row in ROWS} - {""}))


@cache
def everything(target):
    """The built library with every kind of parameter. Both builds leave out its kernel for sm_90."""
    return cached_build(EVERYTHING, target=target, arch="sm_80")


@cache
def additions(target):
    return cached_build(HERE / "additions.cu", target=target, arch="sm_80")


def kernel(name, parameters=""):
    return f"ICFFI_KERNEL({name})(LaunchParams{parameters and ', '}{parameters}) {{ return cudaSuccess; }}\n"


def source(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PRELUDE + text, encoding="utf-8")
    return path


def run(*command, **settings):
    return subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **settings)


def check_syntax(text, *flags):
    """What g++ says of a source for the cuda target. Much quicker than nvcc."""
    folders = [f"-I{INCLUDE}", "-isystem", find_cuda_include()]
    return run("g++", "-std=c++20", "-fsyntax-only", *flags, *folders, "-x", "c++", "-", input=text)


def icffi_command(*arguments, **environment):
    environment = {"ICFFI_TARGET": None, **environment}
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
