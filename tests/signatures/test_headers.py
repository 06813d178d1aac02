"""Shapes, results, generics, defaults, handles and indexing, as the C interface shows them."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from abi.support import PRELUDE, check_syntax, kernel, run, source
from signatures.c_interface import (
    ALLOCATE,
    RELEASE,
    Allocator,
    CallError,
    Library,
    NewArray,
    address,
    buffer,
    result,
    tensor,
    words,
)

import icffi
from icffi.abi.binary import Elf
from icffi.paths import INCLUDE
from icffi.toolchain import only
from icffi.toolchain.builder import cached_build
from icffi.toolchain.options import resolve
from icffi.toolchain.toolkit import find_nvcc

HERE = Path(__file__).parent
KERNELS = HERE / "kernels"
f32, i32, i64 = np.float32, np.int32, np.int64


@cache
def built(target, debug=False):
    # Two files, since each has its own record of bad indices.
    sources = [KERNELS / "generics.cu", KERNELS / "indexing.cu"] if debug else KERNELS
    arch = None if icffi.device_count() else "sm_80"
    return Library(cached_build(sources, target=target, arch=arch, debug=debug))


@pytest.fixture
def lib():
    return built("cpu")


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, f32)


def unwritten(*shape):
    return np.full(shape, np.nan, f32)


def any_rank(array):
    return tensor(array, variadic=True)


FLOAT = {"kind": "scalar", "size": 4, "align": 4, "name": "float"}


@pytest.mark.parametrize(
    ("name", "position", "size", "access", "layout", "count", "more"),
    [
        ("matmul", 1, 40, "in", "strided", 2, {"shape": "m k"}),
        ("matmul", 2, 40, "in", "rows", 2, {"shape": "k n"}),
        ("matmul", 3, 24, "new", "contiguous", 2, {"shape": "m n"}),
        ("fill_points", 2, 24, "out", "contiguous", 2, {"shape": "_ 3"}),
        ("wrap_around", 2, 16, "new", "contiguous", 1, {"shape": "2*k+1"}),
        ("total", 2, 8, "in", "contiguous", 0, {"shape": ""}),
        ("split", 2, 144, "new", "contiguous", 16, {"shape": "*batch n/2", "variadic": 1}),
        ("last_axis", 1, 272, "in", "strided", 16, {"shape": "... d", "variadic": 1}),
        ("positives", 2, 152, "new", "contiguous", 16, {"variadic": 1}),
    ],
)
def test_an_array_is_described(lib, name, position, size, access, layout, count, more):
    expected = {"kind": "tensor", "size": size, "align": 8, "access": access, "layout": layout}
    assert lib.entries[name]["types"][position] == {**expected, "count": count, "element": FLOAT, **more}


def test_indexing_follows_each_layout(lib):
    a, b, c = floats(8, 3)[::-2].T, floats(4, 9)[:, :5], unwritten(3, 5)
    lib.call("matmul", tensor(a, strided=True), tensor(b, strided=True), tensor(c))
    np.testing.assert_allclose(c, a @ b, atol=1e-5)

    x, start, total = floats(2, 3, 4), np.array(f32(10)), unwritten()
    lib.call("total", any_rank(x), tensor(start), tensor(total))
    assert total == pytest.approx(x.sum() + 10)


def test_sizes_and_strides(lib):
    x, seen = floats(2, 3, 4), np.zeros(4, i64)
    places = [result(seen[at:]) for at in range(4)]
    lib.call("last_axis", tensor(x.T, strided=True, variadic=True), *places)
    assert seen.tolist() == [3, 2, 12, 24]
    for axis, expected in {0: (2, 12), 1: (3, 4), -1: (4, 1), -3: (2, 12), 3: (1, 0), -4: (1, 0)}.items():
        lib.call("dense_axis", any_rank(x), i32(axis), *places[:2])
        assert tuple(seen[:2]) == expected


def test_arrays_convert_to_buffers_and_nest(lib):
    x, even, odd = floats(3, 4), unwritten(3, 2), unwritten(3, 2)
    lib.call("split", any_rank(x), any_rank(even), any_rank(odd))
    assert (even == x[:, ::2]).all()
    assert (odd == x[:, 1::2]).all()

    y, parts = unwritten(4), np.concatenate([tensor(x[0]), tensor(x[1])])
    affine, bias = words(*tensor(x[2]), f32(5).view(i32)), words(*tensor(x[0]), True)
    lib.call("nested", words(address(parts), 2), affine, tensor(y), bias)
    np.testing.assert_allclose(y, (x[0] + x[1]) * x[2] + 5 + x[0], atol=1e-5)


def test_a_wrapper_sizes_its_result(lib):
    x, kept, unwanted = floats(20), NewArray(), NewArray()
    lib.call("positives", tensor(x), kept.argument)
    assert [each.tolist() for each in kept.arrays] == [x[x > 0].tolist()]
    lib.call("maybe_copy", buffer(x), False, unwanted.argument)
    assert unwanted.arrays == []


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (1,) * 16])
def test_allocate_takes_any_rank(lib, shape):
    x, sizes, y = floats(4), words(*shape), NewArray()
    lib.call("resize", buffer(x), buffer(sizes), y.argument)
    np.testing.assert_array_equal(y.arrays[0], np.resize(x, shape), strict=True)


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ((2, -1), "axis 1 of a NewArray cannot have the size -1"),
        ((2**61,), "overflows at axis 0"),
        ((0, 2**40, 2**40), "overflows at axis 2"),
        ((1,) * 17, "0 to 16 axes, not 17"),
    ],
)
def test_allocate_refuses_a_bad_shape(lib, shape, reason):
    x, sizes, y = floats(4), words(*shape), NewArray()
    with pytest.raises(CallError, match=f"refused: .*{reason}"):
        lib.call("resize", buffer(x), buffer(sizes), y.argument)
    assert y.arrays == []


def test_allocate_works_once_and_passes_on_a_failure(lib):
    x, twice, failing = floats(4), NewArray(), NewArray(status=7)
    with pytest.raises(CallError, match="only once"):
        lib.call("allocate_twice", buffer(x), twice.argument)
    assert len(twice.arrays) == 1
    with pytest.raises(CallError, match="cudaErrorMemoryAllocation"):
        lib.call("maybe_copy", buffer(x), True, failing.argument)
    assert np.isnan(failing.arrays[0]).all()


def test_a_generic_has_a_member_for_each_combination(lib):
    def members(name):
        assert lib.entries[name]["kind"] == "overloads"
        return lib.entries[name]["text"].split(", ")

    assert members("rms_norm") == ["rms_norm_float", "rms_norm_half", "rms_norm_nv_bfloat16"]
    assert members("gather") == [
        f"gather_{element}_{index}"
        for element in ("float", "double", "half", "int32_t")
        for index in ("int32_t", "int64_t", "unsigned_char")
    ]
    assert members("widths")[-1] == "widths_Packed_uint8_t_3_int8_t_double"
    assert {lib.entries[name]["exported"] for name in members("gather")} == {0}
    assert "exported" not in lib.entries["matmul"]
    assert len(lib.entries) == len(lib.description["entries"])


@pytest.mark.parametrize(
    ("member", "element", "index"), [("double_int32_t", "f8", "i4"), ("half_unsigned_char", "f2", "u1")]
)
def test_a_member_runs_with_its_own_types(lib, member, element, index):
    table, rows, out = floats(5, 3).astype(element), np.array([4, 0], index), np.zeros((2, 3), element)
    lib.call(f"gather_{member}", tensor(table), tensor(rows), tensor(out))
    assert (out == table[rows]).all()


def test_rms_norm(lib):
    x, weight, out = floats(2, 3, 8), floats(8), unwritten(2, 3, 8)
    lib.call("rms_norm_float", any_rank(x), tensor(weight), any_rank(out), f32(0.5))
    np.testing.assert_allclose(out, x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * weight, rtol=1e-5)


def test_defaults_are_the_compilers_values(lib):
    def digits(value):
        return value.tobytes().hex()

    assert lib.entries["echo_defaults"]["defaults"] == [
        *(None, None, digits(f32(1e-6)), digits(i64(42 << 32)), "01", "01", 'a, "é"'.encode().hex()),
        *("01------02000000", digits(f32(2.5)) + "01------", "00" * 17 + "--" * 7),
    ]
    assert lib.entries["rms_norm_half"]["defaults"] == [None] * 4 + [digits(f32(1e-6))]
    assert lib.entries["widths_float_int8_t_double"]["defaults"][-1] == digits(np.float64(8))
    assert lib.entries["widths_float_int8_t_int16_t"]["defaults"][-1] == digits(np.int16(2))
    assert "defaults" not in lib.entries["matmul"]


def live_plans(lib):
    count = np.zeros(1, i32)
    lib.call("count_plans", result(count))
    return count[0]


def test_a_handle_lives_until_it_is_destroyed(lib):
    described = {"kind": "handle", "size": 16, "align": 8, "name": "plans::Scale"}
    assert (
        lib.entries["apply_plan"]["types"][1] == lib.entries["make_plan"]["types"][2]["element"] == described
    )
    before, plan, x, y = live_plans(lib), words(0, 0), floats(4), unwritten(4)
    lib.call("make_plan", f32(3), result(plan))
    lib.call("apply_plan", plan, any_rank(x), any_rank(y))
    assert (y == 3 * x).all()
    assert live_plans(lib) == before + 1
    lib.destroy(plan)
    assert live_plans(lib) == before


def test_a_failing_wrapper_leaves_only_what_the_result_holds(lib):
    before, plan = live_plans(lib), words(0, 0)
    with pytest.raises(CallError, match="failed early"):
        lib.call("remake_plan", True, False, result(plan))
    assert (live_plans(lib), plan.any()) == (before, False)
    with pytest.raises(CallError, match="failed late"):
        lib.call("remake_plan", False, True, result(plan))
    assert live_plans(lib) == before + 1
    lib.destroy(plan)
    assert live_plans(lib) == before


def test_an_exception_in_a_destructor_is_caught(lib):
    made = words(0, 0)
    lib.call("make_throwing", result(made))
    with pytest.raises(CallError, match="exception: thrown by a destructor"):
        lib.destroy(made)


def test_text(lib):
    def scale(how):
        text = np.frombuffer(how.encode() + b"\0", np.uint8)
        lib.call("scale_by_name", tensor(x), buffer(text[:-1]), tensor(y))
        return y / x

    x, y = floats(4), unwritten(4)
    assert lib.entries["scale_by_name"]["types"][2] == {"kind": "str", "size": 16, "align": 8}
    assert (scale("double") == 2).all()
    assert (scale("négatif") == -1).all()
    with pytest.raises(CallError, match="not 'doubled'"):
        scale("doubled")


def test_anywhere_says_where_an_array_lies(lib):
    block, whole, on_host = floats(2), np.zeros(4, f32), np.zeros(2, bool)
    arrays = words(*tensor(block), True), words(*buffer(whole), False)
    lib.call("copy_block", *arrays, i64(1), result(on_host), result(on_host[1:]))
    assert (whole.tolist(), on_host.tolist()) == ([0, *block, 0], [True, False])
    described = lib.entries["copy_block"]["types"][2]
    assert (described["kind"], described["element"]["kind"]) == ("anywhere", "buffer")


def test_an_admitted_type_passes_for_its_twin(lib):
    _, array, scalar, _ = lib.entries["copy_sign"]["types"]
    assert array["element"] == scalar == {"kind": "scalar", "size": 2, "align": 2, "name": "__half"}
    x, y = floats(4).astype("f2"), np.zeros(4, "f2")
    lib.call("copy_sign", tensor(x), np.float16(-1), tensor(y))
    assert (y == -abs(x)).all()


@pytest.mark.parametrize("answer", ["memory", "decline", "none"])
def test_scratch_comes_from_the_callers_allocator(lib, answer):
    x, y, pool, used, events = floats(4), unwritten(4), unwritten(128), words(0), []
    memory = -address(pool) % 256 + address(pool)

    def allocate(_, size, stream):
        events.append((size, stream))
        return {"memory": memory, "decline": 1, "none": None}[answer]

    allocator = Allocator(ALLOCATE(allocate), RELEASE(lambda _, *given: events.append(given)))
    arguments = "through_scratch", buffer(x), buffer(y), i64(1), result(used)
    if answer == "none":
        with pytest.raises(CallError, match="cudaErrorMemoryAllocation: no Scratch of 5 elements"):
            lib.call(*arguments, stream=48, allocator=allocator)
    else:
        lib.call(*arguments, stream=48, allocator=allocator)
        np.testing.assert_allclose(y, 6 * x)
    assert (used[0] == memory) == (answer == "memory")
    lib.call(*arguments)  # The allocator served that one call.
    assert events == [(20, 48), *[(memory, 48)] * (answer == "memory")]


def test_only_what_needs_format_2_gets_it(lib, tmp_path):
    plain = "struct Bits { uint32_t bits; }; ICFFI_ELEMENT(Bits, float)\n" + kernel(
        "a", "InTensor<Bits, 2> x"
    )
    unused = 'ICFFI_KERNEL(never_defined)(LaunchParams, InArray<float, "n"> x);'
    library = Library(cached_build(source(tmp_path / "plain.cu", plain + unused), target="cpu"))
    assert (library.description["format"], lib.description["format"]) == (1, 2)


def test_a_default_that_holds_an_address_is_explained(tmp_path):
    text = kernel("labelled", 'Optional<Str> label = {"text", true}')
    library = Library(cached_build(source(tmp_path / "address.cu", text), target="cpu"))
    assert library.description["format"] == 2
    assert library.entries["labelled"]["kind"] == "absent"
    assert "default argument holds a pointer" in library.entries["labelled"]["text"]


def line_of(words):
    lines = (KERNELS / "indexing.cu").read_text().splitlines()
    return next(f"indexing.cu:{number}" for number, line in enumerate(lines, 1) if words in line)


def zeros_on(target, count):
    return np.zeros(count, f32) if target == "cpu" else icffi.to_device(np.zeros(count, f32))


def values(array):
    return (array if isinstance(array, np.ndarray) else array.numpy()).tolist()


def test_an_index_out_of_range_touches_nothing_and_fails_the_call(target):
    lib, whole, value = built(target, debug=True), zeros_on(target, 8), zeros_on(target, 1)
    middle, grid = buffer(whole[1:7]), words(address(whole), 2, 3, 3, 1)
    for index in (6, -1, 2**40):
        reason = f"index: {line_of('x[i] = value')}: index ({index},) is out of range for shape (6,), in poke"
        with pytest.raises(CallError, match=f"^{re.escape(reason)}$"):
            lib.call("poke", middle, i64(index), f32(1))
    lib.call("poke", middle, i64(2), f32(7))
    with pytest.raises(CallError, match=rf"{line_of('= x(i, j)')}: index \(0, 3\) .* \(2, 3\), in peek"):
        lib.call("peek", grid, i32(0), i32(3), buffer(value))
    with pytest.raises(CallError, match=r"index \(0, 0\) is out of range for shape \(8,\)"):
        lib.call("poke_any_rank", any_rank(whole), i32(0), i32(0))
    assert (values(whole), values(value)) == ([0, 0, 0, 7, 0, 0, 0, 0], [0])

    rows = words(address(whole[3:]), 1)  # The bits of 7.0 are no row of the table.
    with pytest.raises(CallError, match=r"generics\.cu:\d+: index \(1088421888, 0\).*gather_float_int32_t"):
        lib.call("gather_float_int32_t", words(address(whole), 8, 1), rows, words(address(value), 1, 1))


def test_each_thread_gets_only_its_own_bad_index(target):
    lib, x = built(target, debug=True), zeros_on(target, 4)

    def reported(index):
        try:
            lib.call("poke", buffer(x), i64(index), f32(1))
        except CallError as error:
            return int(re.search(r"index \((\d+)", str(error))[1])

    indices = [at if at % 2 else 0 for at in range(4, 200)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(reported, indices)) == [index or None for index in indices]


@pytest.mark.gpu
def test_a_bad_index_in_a_graph_fails_the_next_call(torch):
    lib, whole, graph = built("cuda", debug=True), torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    half = words(whole.data_ptr(), 4)
    lib.call("poke", half, i64(0), f32(1))
    with torch.cuda.graph(graph):
        lib.call("poke", half, i64(4), f32(2), stream=torch.cuda.current_stream().cuda_stream)
    graph.replay()
    with pytest.raises(CallError, match=r"index \(4,\) .* in a graph replay"):
        lib.call("poke", half, i64(1), f32(3))
    lib.call("poke", half, i64(2), f32(4))
    assert whole.tolist() == [1, 0, 4, 0, 0, 0, 0, 0]


def test_debug_is_a_build_option(tmp_path):
    source(tmp_path / "a.cu", "")
    (tmp_path / "icffi.toml").write_text("debug = true")
    assert resolve(tmp_path, {}).settings.defines == ("ICFFI_DEBUG",)
    assert resolve(tmp_path, {"debug": False}).settings.defines == ()
    with pytest.raises(icffi.BuildError, match="debug must be true or false"):
        resolve(tmp_path, {"debug": "yes"})


def test_indexing_compiles_to_the_code_of_raw_pointers(tmp_path):
    flags = ["-std=c++20", "-O3", "-arch=sm_90", "-cubin", f"-I{INCLUDE}"]
    compiled = run(find_nvcc(), *flags, HERE / "same_code.cu", "-o", tmp_path / "twins.cubin")
    assert compiled.returncode == 0, compiled.stderr
    with (tmp_path / "twins.cubin").open("rb") as file:
        elf = Elf(file)
        code = dict(zip(elf.section_names(), elf.sections, strict=True))
        indexed = [name for name in code if name.startswith(b".text.indexed_")]
        assert len(indexed) == 8
        for name in indexed:
            ours, raw = elf.contents(code[name]), elf.contents(code[name.replace(b"indexed", b"raw")])
            # An instruction has 16 bytes, its opcode first. The two terms of a sum may swap registers.
            assert ours[::16] == raw[::16], name


@pytest.mark.parametrize("other", ["cuda", "hip"])
def test_other_targets_describe_the_same_kernels(lib, other):
    if other == "hip" and not shutil.which("hipcc"):
        pytest.skip("hipcc is not installed")

    def comparable(entries):
        keys = ("kind", "types", "defaults", "exported")
        return {name: [entry.get(key) for key in keys] for name, entry in entries if "bfloat16" not in name}

    assert comparable(built(other).entries.items()) == comparable(lib.entries.items())


@pytest.mark.parametrize("other", ["cuda", "hip"])
def test_other_targets_build_for_debugging(other):
    if other == "hip" and not shutil.which("hipcc"):
        pytest.skip("hipcc is not installed")
    path = cached_build(KERNELS / "indexing.cu", target=other, arch="sm_80", debug=True)
    assert b"is out of range for shape" in path.read_bytes()


def test_a_generic_that_a_build_leaves_out_is_absent():
    code = "ICFFI_GENERIC(norm, (T, float))(LaunchParams) {}"
    assert '"absent", "norm", ' in only.stub(code, ["cuda"], "cpu", [])


def test_a_plain_nvcc_build_shares_no_state(tmp_path):
    generic = 'ICFFI_GENERIC(g, (T, float))(LaunchParams, InArray<T, "n">, NewArray<T> y, int n = 1)'
    text = generic + "{ return y.allocate({n}); }"
    flags = ["-std=c++20", "-arch=sm_80", "-DICFFI_DEBUG", "-Xcompiler=-fPIC", f"-I{INCLUDE}", "-shared"]
    flags.append(f"-L{find_nvcc().parent.parent / 'lib'}")
    compiled = run(find_nvcc(), *flags, source(tmp_path / "plain.cu", text), "-o", tmp_path / "plain.so")
    assert (compiled.returncode, compiled.stderr) == (0, "")
    assert Library(tmp_path / "plain.so").entries["g_float"]["defaults"][-1] == "01000000"
    symbols = run("nm", "-DC", "--defined-only", tmp_path / "plain.so").stdout
    assert re.findall(r" [uV] .*icffi.*", symbols, re.IGNORECASE) == []


def wrapper(name, parameters, body):
    return f"ICFFI_KERNEL({name})(LaunchParams p, {parameters}) {{ {body}; return cudaSuccess; }}"


MISTAKES = {
    "an In's ptr is const": "void k(float*);" + wrapper("a", "In<float> x", "launch(p, k, x.ptr)"),
    "a wrapper cannot be a template: write ICFFI_GENERIC": "template <class T>" + kernel("b"),
    "use icffi::Str": "#include <string>\n" + kernel("c", "std::string text"),
    "a NewArray must be a parameter of its own": kernel("d", 'Optional<NewArray<float, "3">> x'),
    "NewArray<T> is written": kernel("e", "NewArray<const float> x"),
    "Anywhere takes a buffer or a tensor": kernel("f", "Anywhere<Str> x"),
    "a struct cannot hold a Str": "struct S { Str s; }; ICFFI_STRUCT(S, s)" + kernel("g", "S s"),
    "the caller owns this Handle already": wrapper("h", "Handle<int> h, Result<Handle<int>> r", "r = h"),
    "the same size and alignment": "struct Short { short bits; }; ICFFI_ELEMENT(Short, float)",
    "lists one type twice": "ICFFI_GENERIC(i, (T, int, int32_t))(LaunchParams) { return cudaSuccess; }",
    "one index for each axis": wrapper("j", "InTensor<float, 2> x", "x(0)"),
    "needs a contiguous tensor or one axis": wrapper("k", "InTensor<float, 2, Rows> x", "x[0]"),
    "at most 127 bytes": kernel("l", f'InArray<float, "{"n" * 128}"> x'),
}


def test_each_mistake_is_a_compile_error_that_says_what_to_do():
    printed = check_syntax(PRELUDE + "\n".join(MISTAKES.values())).stderr
    diagnoses = "\n".join(re.findall(r": error: .*", printed))
    assert [words for words in MISTAKES if words not in diagnoses] == []


@pytest.mark.parametrize("compiler", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("float* y = x.ptr", "take it as const T"),
        ("launch(p, k, x.ptr)", "kernel<float>"),
        ("Str s", "::Name"),
    ],
    ids=["const", "template kernel", "own Str"],
)
def test_the_compilers_own_error_gets_advice(tmp_path, compiler, body, advice):
    text = "struct Str {}; template <class T> __global__ void k(const T*) {}\n"
    text += wrapper("a", "In<float> x", body)
    with pytest.raises(icffi.BuildError, match=rf"(?s)a\.cu:4: error: .*{advice}"):
        cached_build(source(tmp_path / "a.cu", text), target=compiler, arch="sm_80")
