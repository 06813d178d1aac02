"""C and C++ files beside the .cu files."""

import pytest
from toolchain.support import TARGETS, call, returning, write

from icffi.errors import BuildError
from icffi.toolchain.builder import build, cached_build

USES_BOTH = 'int tens();\nextern "C" int units(void);\n__global__ void kernel() {}'


def project(folder):
    write(folder / "a.cu", returning("10 * tens() + units()", before=USES_BOTH))
    write(folder / "tens.cpp", "#include <cuda_runtime.h>\nint tens() { return make_int2(TENS, 0).x; }")
    write(folder / "inc/units.h", "#define UNITS 2")
    # C++ would refuse this name, and give another size.
    write(
        folder / "units.c",
        "#include <units.h>\nint units(void) { int new = UNITS; return new * sizeof 'a'; }",
    )
    return {"include": folder / "inc", "defines": {"TENS": 3}}


@pytest.mark.parametrize("target", TARGETS)
def test_a_folder_builds_the_c_and_cpp_that_it_needs(cache, tmp_path, target):
    folder = tmp_path / "it's $(here)"
    options = project(folder) | {"target": target, "arch": ["sm_75"]}
    first = cached_build(folder, **options)
    assert cached_build(folder, **options) == first
    write(folder / "inc/units.h", "#define UNITS 1")
    second = cached_build(folder, **options)
    assert second != first
    if target != "hip":
        assert (call(first), call(second)) == (38, 34)


def test_listed_files_are_always_built(gcc, tmp_path):
    files = [
        write(tmp_path / f"{name}.{name}", returning(1, name)) for name in ("cu", "cpp", "cc", "cxx", "c")
    ]
    write(tmp_path / "icffi.toml", 'sources = ["*.c*"]')
    for source in (tmp_path, files):
        assert [call(cached_build(source), each.stem) for each in files] == [1] * 5


def test_a_folder_that_links_alone_leaves_out_its_programs_and_bindings(gcc, tmp_path):
    write(tmp_path / "a.cu", returning(7))
    write(tmp_path / "binding.cpp", "#include <torch/extension.h>")
    assert (call(cached_build(tmp_path)), gcc.compiled) == (7, ["a.cu"])


def test_a_file_that_is_included_is_not_built_again(gcc, tmp_path):
    write(tmp_path / "a.cu", returning("one() + two()", before='#include "one.cpp"\nint two();'))
    write(tmp_path / "one.cpp", "int one() { return 1; }")
    write(tmp_path / "two.cpp", "int two() { return 2; }")
    assert call(cached_build(tmp_path)) == 3


def test_an_error_says_why_a_file_was_added(gcc, tmp_path):
    write(tmp_path / "a.cu", returning("missing()", before="int missing();"))
    write(tmp_path / "binding.cpp", "#include <torch/extension.h>")
    with pytest.raises(BuildError, match=r"(?s)binding\.cpp:1: error.*missing\(\).*list `sources`"):
        cached_build(tmp_path)


def test_a_source_is_not_overwritten(gcc, tmp_path):
    source = write(tmp_path / "a.cu", returning(7))
    with pytest.raises(BuildError, match="will not write"):
        build(source, write(tmp_path / "empty.cpp", ""))
