"""Files that happen to use the same names must each run their own code."""

import pytest
from toolchain.support import TARGETS, call, returning, write

from icffi.errors import BuildError
from icffi.toolchain.builder import cached_build
from icffi.toolchain.nvcc import Nvcc

CLASHES = {
    "function": ("inline int helper() { return N; }", "helper()"),
    "template": ("template <class T> T run() { return N; }", "run<int>()"),
    "static": (
        "template <class T> T run() { static T kept = [] { return N; }(); return kept; }",
        "run<int>()",
    ),
    "member's static": ("struct S { int get() { static int n = atoi(TEXT(N)); return n; } };", "S().get()"),
    "constructor's static": ("struct S { int m; S() { static int n = atoi(TEXT(N)); m = n; } };", "S().m"),
    "lambda's static": (
        "inline int run() { return [] { static thread_local int n = atoi(TEXT(N)); return n; }(); }",
        "run()",
    ),
    "C function's static": (
        'extern "C" inline int run() { static int n = atoi(TEXT(N)); return n; }',
        "run()",
    ),
    "type in a header's template": ("struct Config { enum { n = N }; };", "remembered<const Config*>()"),
    "constant": ('inline constexpr const char* texts[] = {"0123" + N};', "*texts[0] - '0'"),
    "class": ("struct S { int n; S() : n(N) {} virtual int get() { return n * N; } };", "(new S)->get() / N"),
}

COMMON = """
    #pragma once
    #include <cstdlib>
    #include <type_traits>
    #define QUOTE(x) #x
    #define TEXT(x) QUOTE(x)
    struct Unrelated { int n, kept, run, get, S, Config, counter; };
    template <class T> int remembered() { static int n = atoi("0") + std::remove_pointer_t<T>::n; return n; }
"""


@pytest.mark.parametrize("kind", CLASHES)
def test_each_file_keeps_its_own(gcc, tmp_path, kind):
    definition, use = CLASHES[kind]
    write(tmp_path / "common.h", COMMON)
    for number in (1, 2, 3):
        text = returning(use, f"f{number}", f'#include "common.h"\n#define N {number}\n{definition}')
        write(tmp_path / f"{number}.cu", text)
    library = cached_build(tmp_path)
    assert [call(library, f"f{number}") for number in (1, 2, 3)] == [1, 2, 3]


@pytest.mark.parametrize("field", ["x", "counter"])
@pytest.mark.parametrize(
    ("definition", "use"),
    [
        ("inline int counter = 0;", "counter"),
        ("namespace ns { inline thread_local int counter; }", "ns::counter"),
        (
            "template <class T> struct S { static T counter; }; template <class T> T S<T>::counter;",
            "S<int>::counter",
        ),
    ],
)
def test_a_variable_that_two_files_define_is_refused(gcc, tmp_path, field, definition, use):
    write(tmp_path / "common.h", f"struct Unrelated {{ int {field}; }};")
    for name in "ab":
        write(tmp_path / f"{name}.cu", returning(f"++{use}", name, f'#include "common.h"\n{definition}'))
    with pytest.raises(BuildError, match=rf"the variable {use},.*a\.cu:2 and again at .*b\.cu:2\. Rename"):
        cached_build(tmp_path)


def test_a_headers_variable_with_two_initial_values_is_refused(gcc, tmp_path):
    write(tmp_path / "common.h", "inline int counter = N;")
    for n in (1, 2):
        write(tmp_path / f"{n}.cu", returning("++counter", f"f{n}", f'#define N {n}\n#include "common.h"'))
    with pytest.raises(BuildError, match=r"the variable counter,.*initial value differs"):
        cached_build(tmp_path)


@pytest.mark.parametrize("target", TARGETS)
def test_each_compiler_tells_a_headers_statics_from_a_files(tmp_path, target):
    folder = tmp_path / "a földer (1)"
    write(folder / "common.h", "inline int total;\ninline int& shared() { static int n; return n; }")
    for name in "ab":
        before = f'#include "../{folder.name}/common.h"' if name == "a" else '#include "common.h"'
        before += "\ntemplate <class T> T& own() { static T n; return n; }"
        write(
            folder / f"{name}.cu", returning("100 * ++total + 10 * ++shared() + ++own<int>()", name, before)
        )
    library = cached_build(folder, target=target, arch="sm_80")
    assert [call(library, name) for name in "aba"] == [111, 221, 332]


def test_an_ordinary_function_does_not_replace_an_inline_one(gcc, tmp_path):
    write(tmp_path / "a.cu", returning("helper()", "a", "inline int helper() { return 1; }"))
    write(tmp_path / "b.cu", returning("helper()", "b", "int helper() { return 2; }"))
    write(tmp_path / "c.cu", returning("helper()", "c", "int helper();"))
    library = cached_build(tmp_path)
    assert [call(library, name) for name in "abc"] == [1, 2, 2]


def test_variables_of_a_common_header_stay_shared(gcc, tmp_path):
    header = """
        namespace ns { inline int num_buffers = 0; inline thread_local int mine = 0; }
        template <int> int& counter() { static int count = ns::num_buffers; return count; }
    """
    write(tmp_path / "common.h", header)
    for name in "ab":
        use = "[](int n) { return n + ++counter<32>() + ++ns::num_buffers + ++ns::mine; }(0)"
        write(tmp_path / f"{name}.cu", returning(use, name, '#include "common.h"'))
    library = cached_build(tmp_path)
    assert [call(library, name) for name in "abab"] == [3, 6, 9, 12]


def test_two_ordinary_definitions_are_an_error(gcc, tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.cu", returning(1))
    with pytest.raises(BuildError, match=r"multiple definition of `value'"):
        cached_build(tmp_path)


def write_kernels(folder, in_header=False):
    for name in "ab":
        kernel = f"template <class T> __global__ void fill(T* x) {{ *x = {1 if in_header else ord(name)}; }}"
        if in_header:
            write(folder / "fill.cuh", kernel)
            kernel = '#include "fill.cuh"'
        address = "reinterpret_cast<long>(fill<float>)"
        write(folder / f"{name}.cu", returning(address, name, kernel))


def test_template_kernels_of_one_name_stay_apart(cache, tmp_path):
    write_kernels(tmp_path)
    # nvcc 13 keeps them apart by itself, unless told to behave as 12 did.
    flags = [] if "release 12" in Nvcc().version() else ["--static-global-template-stub=false"]
    library = cached_build(tmp_path, arch="sm_80", flags=flags)
    assert call(library, "a") != call(library, "b")


@pytest.mark.gpu
@pytest.mark.parametrize("rdc", [False, True])
def test_each_file_runs_its_own_kernel_on_the_gpu(cache, tmp_path, rdc):
    for number in (1, 2):
        text = f"""
            namespace {{ __device__ int result; }}
            template <class T>
            {"static" if rdc else ""} __global__ void fill(T x) {{ result = x * {number}; }}
            template <class T> T run(T x) {{
              fill<<<1, 1>>>(x);
              return cudaMemcpyFromSymbol(&x, result, sizeof x) ? -cudaGetLastError() : x;
            }}"""
        write(tmp_path / f"{number}.cu", returning("run(1000)", f"f{number}", text))
    library = cached_build(tmp_path, rdc=rdc)
    assert (call(library, "f1"), call(library, "f2")) == (1000, 2000)


def test_with_rdc_they_are_refused_unless_they_are_one(cache, tmp_path):
    write_kernels(tmp_path)
    with pytest.raises(BuildError, match=r"a\.cu and .*b\.cu each define the kernel void fill<float>"):
        cached_build(tmp_path, arch="sm_80", rdc=True)
    write_kernels(tmp_path, in_header=True)
    library = cached_build(tmp_path, arch="sm_80", rdc=True)
    assert call(library, "a") == call(library, "b")


def test_with_rdc_a_headers_kernel_on_two_types_of_one_name_is_refused(cache, tmp_path):
    write(tmp_path / "fill.cuh", "template <class C> __global__ void fill(int* x) { *x = C::n; }")
    for n in (1, 2):
        before = f'#include "fill.cuh"\nstruct Config {{ enum {{ n = {n} }}; }};'
        write(tmp_path / f"{n}.cu", returning("reinterpret_cast<long>(fill<Config>)", f"f{n}", before))
    with pytest.raises(BuildError, match=r"Config is defined at .*1\.cu:2 and again at .*2\.cu:2"):
        cached_build(tmp_path, arch="sm_80", rdc=True)
