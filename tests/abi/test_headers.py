"""What the headers accept and refuse, and what they leave in a library that icffi did not build."""

import json
import re
import shutil

import pytest
from abi.support import EVERYTHING, PRELUDE, check_syntax, icffi_command, kernel, run, source

from icffi.abi.shared_object import open_library
from icffi.errors import AbiError
from icffi.paths import INCLUDE
from icffi.testing import describe
from icffi.toolchain.toolkit import find_nvcc


def plain_nvcc(path, include, output):
    nvcc = find_nvcc()
    flags = ["-std=c++20", "-shared", "-Xcompiler=-fPIC", "-arch=sm_80", f"-L{nvcc.parent.parent / 'lib'}"]
    built = run(nvcc, *flags, f"-I{include}", path, "-o", output)
    assert built.returncode == 0, built.stderr
    return output


@pytest.mark.parametrize("name", ["abi.h", "interface.h"])
def test_a_header_compiles_as_c11(name):
    flags = ["-std=c11", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{INCLUDE}"]
    checked = run("gcc", *flags, "-x", "c", "-", input=f"#include <icffi/{name}>\n")
    assert (checked.returncode, checked.stderr) == (0, "")


@pytest.mark.parametrize(("version", "refused"), [(11080, True), (12000, False)])
def test_cuda_before_12_is_refused(tmp_path, version, refused):
    (tmp_path / "cuda_runtime.h").write_text(f"#define CUDART_VERSION {version}\n")
    checked = check_syntax("#include <icffi/platform.h>\n", f"-I{tmp_path}")
    assert bool(checked.returncode) == refused
    assert ("icffi needs CUDA 12.0 or later" in checked.stderr) == refused


MISTAKES = {
    "raw pointer or reference cannot cross the boundary: use icffi::In<T>": kernel("raw", "float* x"),
    "this type cannot cross the boundary: use a number": "struct Unlisted {};"
    + kernel("unknown", "Unlisted"),
    "'Short' decomposes into 2 elements": "struct Short { int a, b; }; ICFFI_STRUCT(Short, a)",
    "first parameter is icffi::LaunchParams": "ICFFI_KERNEL(first)(int n) { return cudaSuccess; }",
    "element type holds a buffer or a pointer": kernel("nested", "In<In<float>> x"),
    "a tensor has 1 to 32 axes": kernel("point", "InTensor<float4, 0> x"),
    "aligned past the limit of 128": "struct alignas(256) Wide { int a; }; ICFFI_STRUCT(Wide, a)"
    + kernel("wide", "Result<Wide> wide"),
    "make this enum an enum class": "enum Plain { one };" + kernel("plain", "Plain value"),
}


def test_each_mistake_is_a_compile_error_that_says_what_to_do():
    printed = re.sub("[\u2018\u2019]", "'", check_syntax(PRELUDE + "\n".join(MISTAKES.values())).stderr)
    diagnoses = "\n".join(re.findall(r": (?:error|note): .*", printed))  # not the source lines that it quotes
    assert [words for words in MISTAKES if words not in diagnoses] == []
    assert "Unlisted" in printed


def test_a_plain_nvcc_build_describes_itself_and_shares_no_state(tmp_path):
    library = plain_nvcc(EVERYTHING / "kinds.cu", INCLUDE, tmp_path / "plain.so")
    assert str(describe(library).signature("saxpy")) == "saxpy(In<float> x, Out<float> y, float a)"
    symbols = [
        line.split(" ", 2)[1:] for line in run("nm", "-DC", "--defined-only", library).stdout.splitlines()
    ]
    assert ["T", "icffi_saxpy"] in symbols
    assert [name for kind, name in symbols if kind in "uV" and "icffi" in name.lower()] == []


def test_a_library_with_a_moved_field_is_refused(tmp_path):
    include = shutil.copytree(INCLUDE, tmp_path / "include")
    header = include / "icffi" / "abi.h"
    swap = {"grid_y": "grid_z", "grid_z": "grid_y"}
    header.write_text(re.sub("grid_[yz]", lambda name: swap[name[0]], header.read_text()))
    library = plain_nvcc(source(tmp_path / "moved.cu", kernel("moved")), include, tmp_path / "moved.so")
    diff = [
        "LaunchParams.grid_y offset: 4 in ctypes, 8 in the library",
        "LaunchParams.grid_z offset: 8 in ctypes, 4 in the library",
    ]
    with pytest.raises(AbiError) as refusal:
        open_library(library)
    assert [line.strip() for line in str(refusal.value).splitlines()[1:-1]] == diff

    verified = icffi_command("verify", library)
    assert verified.exit_code == 1
    assert all(line in verified.output for line in diff)
    verified = icffi_command("verify", library, "--json")
    assert (verified.exit_code, json.loads(verified.stdout)["status"]) == (1, "breaking")
