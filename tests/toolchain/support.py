"""Small pieces that the toolchain's tests share."""

import ctypes
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from icffi.toolchain import process
from icffi.toolchain.compiler import DEBUG_FLAGS, HOST_FLAGS, LINK_FLAGS, Compiler, link_arguments
from icffi.toolchain.toolkit import find_nvcc

EXPORT = 'extern "C" __attribute__((visibility("default")))'
NEEDS_HIPCC = pytest.mark.skipif(not shutil.which("hipcc"), reason="hipcc is not installed")
TARGETS = ["cpu", "cuda", pytest.param("hip", marks=NEEDS_HIPCC)]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def returning(expression, name="value", before=""):
    """A source that exports one function."""
    return f"{before}\n{EXPORT} int {name}() {{ return {expression}; }}\n"


def call(library, name="value"):
    return getattr(ctypes.CDLL(str(library)), name)()


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def make_object(path, number, name="other"):
    """An object whose one function returns the number."""
    source = write(path.with_suffix(".c"), f"int {name}(void) {{ return {number}; }}")
    subprocess.run(["gcc", "-fPIC", "-c", source, "-o", path], check=True)
    return path


def make_archive(path, number, name="other"):
    member = make_object(path.with_suffix(".o"), number, name)
    subprocess.run(["ar", "rc", path, member], check=True)
    return path


def nvcc_script(path, before):
    """An nvcc that runs a shell command ahead of each compile."""
    return script(path, f'case "$1" in -c) {before};; esac\nexec {shlex.quote(str(find_nvcc()))} "$@"')


class Gcc(Compiler):
    """A target that is plain C++: thirty times quicker than nvcc, for what does not depend on nvcc."""

    path = Path("g++")

    def __init__(self):
        self.name = "first"
        self.compiled = []
        self.system = []
        self.after_compile = lambda: None

    def identity(self):
        return [self.name]

    def system_folders(self):
        return self.system

    def compile(self, source, output, settings):
        self.compiled.append(source.name)
        flags = [*(f"-D{define}" for define in settings.defines), *(f"-I{path}" for path in settings.include)]
        files = ["-c", "-x", "c++", source, "-o", output, "-MD", "-MF", "unit.d"]
        process.run(
            [self.path, "-std=c++20", *HOST_FLAGS, *DEBUG_FLAGS, *flags, *settings.flags, *files],
            output.parent,
        )
        self.after_compile()
        return process.read_depfile(output.parent / "unit.d")

    def link(self, objects, output, settings):
        libraries = [*link_arguments(settings), *settings.flags]
        return process.run(
            [self.path, "-shared", *LINK_FLAGS, *objects, *libraries, "-o", output], output.parent
        )
