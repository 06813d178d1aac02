"""What a build refuses, what icffi.h costs, and the limits that the docs state."""

import re
from functools import cache

import pytest
from abi.support import PRELUDE, kernel, run, source

import icffi
from icffi.paths import INCLUDE
from icffi.toolchain.toolkit import find_cuda_include, find_nvcc


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("struct Short { int a, b; }; ICFFI_STRUCT(Short, a)", "more elements than there are binding names"),
        (kernel("raw", "const float* x"), r"raw pointer .* use icffi::In<T>.*\n.*const float \*"),
    ],
    ids=["field left out", "raw pointer"],
)
def test_nvcc_stops_at_the_line_with_the_mistake(tmp_path, line, words):
    with pytest.raises(icffi.BuildError, match=f"mistake.cu:3: error: .*{words}"):
        icffi.build(source(tmp_path / "mistake.cu", line), tmp_path / "mistake.so", arch="sm_80")


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_icffi_h_leaves_out_the_costly_headers(tmp_path, target):
    compiler = {
        "cuda": [find_nvcc(), "-arch=sm_80"],
        "cpu": ["g++", "-DICFFI_TARGET_CPU", f"-I{find_cuda_include()}", "-xc++"],
    }[target]
    listed = run(*compiler, "-std=c++20", "-M", f"-I{INCLUDE}", source(tmp_path / "empty.cu", ""))
    headers = set(re.findall(r"[^/\s]+(?=\s)", listed.stdout))
    assert "types.def" in headers, listed.stderr
    assert not headers & {"cuda_fp8.h", "cuda_fp6.h", "cuda_fp4.h", "cuda.h", "complex", "tensor_map.h"}


def names(count):
    return [f"n{index}" for index in range(count)]


def struct(name, count):
    listed = ", ".join(names(count))
    return f"struct {name} {{ int {listed}; }}; ICFFI_STRUCT({name}, {listed})\n"


def returning(name, parameters, value):
    head = f"ICFFI_KERNEL({name})(LaunchParams, {parameters}, Result<int> r)"
    return f"{head} {{ r = {value}; return cudaSuccess; }}\n"


@cache
def limits():
    text = struct("Wide", 256) + "using Level1 = int;\n"
    for depth in range(2, 34):
        text += f"struct Level{depth} {{ Level{depth - 1} a; }}; ICFFI_STRUCT(Level{depth}, a)\n"
    for name, definition in {
        "Aligned128": "alignas(128) int a",
        "Aligned256": "alignas(256) int a",
        "Large": "char a[(1 << 20) - 8]",
        "Larger": "char a[1 << 20]",
    }.items():
        text += f"struct {name} {{ {definition}; }}; ICFFI_STRUCT({name}, a)\n"
    for count in (255, 256):  # The Result is one more.
        text += returning(f"after_{count}", ", ".join(f"int {name}" for name in names(count)), "n0 - n254")
    text += returning("wide", "Wide s", "s.n0 - s.n255")
    text += returning("deep", "Level32 s", "s" + ".a" * 31) + returning("deeper", "Level33 s", "0")
    text += returning("aligned", "char, Aligned128 s", "s.a") + returning("overaligned", "Aligned256 s", "0")
    text += returning("large", "Large s", "s.a[sizeof s - 1]") + returning("larger", "Larger s", "0")
    return icffi.load_source(PRELUDE + text, target="cpu")


def test_a_call_works_at_each_limit():
    lib, nested = limits(), 7
    for _ in range(31):
        nested = {"a": nested}
    assert (
        lib.after_255(*range(255)) == lib.after_255(**dict(zip(names(255), range(255), strict=True))) == -254
    )
    assert lib.wide(dict(zip(names(256), range(256), strict=True))) == -255
    assert lib.deep(nested) == lib.aligned(0, {"a": 7}) == 7
    assert lib.large({"a": bytes(2**20 - 9) + b"\7"}) == 7


@pytest.mark.parametrize(
    ("name", "limit"), [("after_256", 256), ("deeper", 32), ("overaligned", 128), ("larger", 2**20)]
)
def test_a_kernel_past_a_limit_is_refused(name, limit):
    with pytest.raises(icffi.LoadError, match=f"{name}.* the limit of {limit}"):
        limits()[name]


def test_a_struct_with_too_many_fields_does_not_compile():
    with pytest.raises(icffi.BuildError, match="list at most 256 names"):
        icffi.load_source(PRELUDE + struct("Wider", 1000), target="cpu")
