"""Files that happen to use the same names must each run their own code."""

import pytest
from toolchain.support import call, returning, write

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
    "variable": ("inline int total = N;", "total"),
    "constant": ('inline constexpr const char* texts[] = {"0123" + N};', "*texts[0] - '0'"),
    "class": ("struct S { int n; S() : n(N) {} virtual int get() { return n * N; } };", "(new S)->get() / N"),
}


@pytest.mark.parametrize("kind", CLASHES)
def test_each_file_keeps_its_own(gcc, tmp_path, kind):
    definition, use = CLASHES[kind]
    for number in (1, 2, 3):
        text = returning(use, f"f{number}", f"#define N {number}\n{definition}")
        write(tmp_path / f"{number}.cu", text)
    library = cached_build(tmp_path)
    assert [call(library, f"f{number}") for number in (1, 2, 3)] == [1, 2, 3]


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
    with pytest.raises(BuildError, match=r"a\.cu and .*b\.cu each define the kernel fill"):
        cached_build(tmp_path, arch="sm_80", rdc=True)
    write_kernels(tmp_path, in_header=True)
    library = cached_build(tmp_path, arch="sm_80", rdc=True)
    assert call(library, "a") == call(library, "b")
