"""Kernels with no wrapper."""

import ctypes
import gc
import inspect
import pickle
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest

import icffi
from icffi.toolchain.builder import cached_build

KERNELS = Path(__file__).parent / "kernels"
PIXEL = np.dtype([("red", "f4"), ("green", "f4"), ("blue", "f4")])


class Pixel(ctypes.Structure):
    _fields_ = [("r", ctypes.c_float), ("g", ctypes.c_float), ("b", ctypes.c_float)]


def ramp(size, dtype="float32"):
    return np.arange(size).astype(dtype)


@pytest.mark.parametrize(
    "geometry", [{"threads": 1000}, {"grid": 4, "block": 256}, {"threads": 1000, "block": 32}]
)
def test_a_call_by_position_or_by_name(lib, geometry):
    x, y, z = ramp(1000), np.zeros(1000, "float32"), icffi.zeros(1000)
    lib.scale(x, y, 2, 1000, **geometry)
    lib.scale(n=1000, a=3.0, y=z, x=x, **geometry)
    assert (y == 2 * x).all()
    assert (z.numpy() == 3 * x).all()


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"threads": 130}, [3, 1, 1, 64, 1, 1]),  # Its __launch_bounds__ are below the usual block.
        ({"threads": np.int64(33), "block": 32}, [2, 1, 1, 32, 1, 1]),
        ({"threads": (9, 5), "block": (4, 2)}, [3, 3, 1, 4, 2, 1]),
        ({"threads": [2, 3, 5], "block": (2, 2, 2)}, [1, 2, 3, 2, 2, 2]),
        ({"threads": 5, "grid": 7}, [7, 1, 1, 64, 1, 1]),
        ({"threads": None, "grid": 2, "block": 3}, [2, 1, 1, 3, 1, 1]),
        ({"threads": 0}, [0] * 6),
    ],
)
def test_threads_gives_at_least_that_many(lib, keywords, expected):
    out = np.zeros(6, "uint32")
    lib.geometry(out, **keywords)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "pass threads=, or grid= and block="),
        ({"grid": 1}, "pass threads=, or grid= and block="),
        ({"block": 1}, "pass threads=, or grid= and block="),
        ({"threads": -1}, "threads takes 0 to"),
        ({"threads": 1.0}, "threads takes an integer"),
        ({"threads": (1, 1, 1, 1)}, "one to three sizes"),
        ({"threads": 1 << 50}, "outside the limits"),
        ({"threads": 100, "grid": 1, "block": 32}, "too small"),
    ],
)
def test_bad_geometry_is_refused(lib, keywords, words):
    out = np.zeros(6, "uint32")
    with pytest.raises((icffi.ArgumentValueError, icffi.ArgumentTypeError), match=words):
        lib.geometry(out, **keywords)
    assert not out.any()


def test_threads_is_only_a_bare_kernels_keyword(lib, builtin):
    count = np.zeros(1, "uint32")
    lib.count_threads(count, threads_=3, threads=(32, 16))
    assert count[0] == 3 * 32 * 16
    with pytest.raises(icffi.ArgumentTypeError, match="takes 2 arguments, got 3"):
        lib.count_threads(count, 1, 256)
    with pytest.raises(icffi.ArgumentTypeError, match="has no parameter 'threads'"):
        builtin.saxpy_f32(ramp(1), ramp(1), 1.0, threads=1)


def test_arguments_are_checked(cpu_lib):
    x, frozen = ramp(4), ramp(4)
    frozen.flags.writeable = False
    cpu_lib.scale(frozen, x, 1, 4, threads=4)
    for arguments, words in [
        ((ramp(4, "float64"), x, 1, 4), "x takes an array of float32, got float64"),
        ((x, frozen, 1, 4), "y is written, but the array is read-only"),
        ((x, x, 1, 2**31), "n takes -2147483648 to 2147483647"),
        ((x, x, 1, 4.0), "n takes an integer"),
        ((x, x, 1), "is missing n"),
    ]:
        with pytest.raises(icffi.Error, match=rf"(?s){words}.*scale\(const float\* x, float\* y, float a, "):
            cpu_lib.scale(*arguments, threads=4)


def test_void_takes_any_dtype_and_none_is_null(lib):
    out = np.zeros(1, "int32")
    for data, expected in [(np.int8([5]), 5), (np.uint64([9]), 9), (None, -1)]:
        lib.first_byte(out, data, grid=1, block=1)
        assert out[0] == expected
    with pytest.raises(icffi.ArgumentTypeError, match="is missing data"):
        lib.first_byte(out, grid=1, block=1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_overloads_go_by_dtype(lib, dtype):
    x = ramp(8, dtype)
    lib.twice(x, threads=8, block=8)
    assert (x == 2 * ramp(8)).all()
    assert lib.description.overloads["twice"] == ("twice_double", "twice_float", "twice_int32_t")


def test_namespaces_headers_and_macros(lib):
    out, shorts = np.zeros(1, "int32"), np.zeros(2, "int16")
    for name, expected in [("image::tag", 1), ("sound::tag", 2), ("from_a_header", 7)]:
        lib[name](out, grid=1, block=1)
        assert out[0] == expected
    lib.fill_short(shorts, value=-3, grid=1, block=2)
    assert shorts.tolist() == [-3, -3]
    assert lib.pick is lib["image::v2::pick"]
    with pytest.raises(icffi.UnknownKernelError, match="::tag"):
        lib.tag(out, grid=1, block=1)


def test_vectors_and_dynamic_shared_memory(lib):
    x, order = ramp(8), ramp(96, "int32")
    lib.add_vector(x, (1, 2, 3, 4), grid=1, block=2)
    assert x.tolist() == [1, 3, 5, 7, 5, 7, 9, 11]
    for shared in (96 * 4, 80 << 10):
        lib.reverse(order, grid=1, block=96, shared_mem=shared)
        assert order[0] + order[-1] == 95
    assert (order == ramp(96)).all()


@pytest.mark.parametrize(
    "colour", [Pixel(1, 2, 3), np.array((1, 2, 3), PIXEL)[()], np.array([(1, 2, 3)], PIXEL)], ids=type
)
def test_a_struct_that_is_not_listed_goes_by_its_size(lib, colour):
    records, plain, out = np.zeros(2, PIXEL), np.zeros((2, 3), "float32"), np.zeros(2, "float32")
    for pixels in (records, plain):
        lib.paint(pixels, colour, grid=1, block=2)
        lib.pick(pixels, out, 1, grid=1, block=2)
        assert (np.array(pixels.tolist()).tolist(), out.tolist()) == ([[1, 2, 3]] * 2, [2, 2])


def test_a_struct_of_another_size_is_refused(cpu_lib):
    pixels, short = np.zeros(2, PIXEL), np.zeros(2, "f4,f4")
    for arguments, words in [
        ((pixels, short[0]), "colour is a Pixel, which is 12 bytes in C\\+\\+ but 8 here"),
        ((short, Pixel()), "pixels is a Pixel, which is 12 bytes in C\\+\\+ but 8 here"),
        ((ramp(4), Pixel()), "multiple of 3 items"),
        ((ramp(3, "float64"), Pixel()), "records of 12 bytes"),
        ((pixels, {"red": 1}), "ctypes.Structure or a NumPy record"),
    ]:
        with pytest.raises(icffi.Error, match=words):
            cpu_lib.paint(*arguments, grid=1, block=1)


def test_what_cannot_be_called_says_why(lib):
    assert not {"rows", "helper", "not_exported"} & set(lib)
    with pytest.raises(icffi.LoadError, match=r"parameter 2 is a float ?\*\*, which icffi cannot pass"):
        lib.rows(0, None, threads=1)
    with pytest.raises(icffi.LoadError, match=r"internal linkage.*ICFFI_EXPORT\(helper\)"):
        lib.helper(threads=1)


def test_exports_beside_wrappers(lib):
    out, value = np.zeros(3, "int32"), np.ones(1, "float32")
    lib.sequence(out=out, range={"step": 2}, threads=3)
    lib.shift_4(values=value, grid=1, block=1)
    assert (out.tolist(), value[0], lib.nothing()) == ([10, 12, 14], 5, 42)


def test_attributes(lib):
    assert lib.geometry.attributes.max_threads_per_block == 64
    registers, shared, local, largest = lib.staged.attributes
    assert (shared, local, largest) == ((400, 0, 1024) if lib.target == "cuda" else (None, None, 1024))
    assert registers in (range(1, 64) if lib.target == "cuda" else [None])
    assert not hasattr(lib.nothing, "attributes")
    with pytest.raises(AttributeError, match="such as twice_double"):
        lib.twice.attributes  # noqa: B018


def test_a_texture_object_passes_as_its_handle(cpu_lib):
    from cuda.bindings import driver, runtime

    out = np.zeros(1, "uint64")
    like_cupys = type("TextureObject", (), {"ptr": 3})()
    for value in (like_cupys, runtime.cudaTextureObject_t(3), driver.CUtexObject(3)):
        out[0] = 0
        cpu_lib.echo(out, value, grid=1, block=1)
        assert out[0] == 3
    with pytest.raises(icffi.ArgumentTypeError, match="takes an integer"):
        cpu_lib.echo(out, icffi.zeros(1), grid=1, block=1)


def test_a_pipeline_keeps_its_texture_through_a_rebind(cpu_lib):
    first, second = np.zeros((2, 1), "uint64")
    texture = type("TextureObject", (), {"ptr": 3})()
    step, alive = cpu_lib.echo.bind(first, texture, grid=1, block=1), weakref.ref(texture)
    del texture
    step.rebind(first, second)
    gc.collect()
    step()
    assert (alive() is not None, second[0]) == (True, 3)


@pytest.mark.gpu
def test_a_kernel_samples_cupys_texture(cupy):
    from cupy.cuda import runtime, texture

    lib = icffi.load_source(
        "__global__ void sample(float* out, cudaTextureObject_t image) {"
        "  out[threadIdx.x] = tex2D<float>(image, threadIdx.x, 1); }",
        target="cuda",
    )
    array = texture.CUDAarray(
        texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat), 4, 2
    )
    array.copy_from(cupy.arange(8, dtype="float32").reshape(2, 4))
    image = texture.TextureObject(
        texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array),
        texture.TextureDescriptor(
            (runtime.cudaAddressModeClamp,) * 2, runtime.cudaFilterModePoint, runtime.cudaReadModeElementType
        ),
    )
    out = cupy.zeros(4, "float32")
    lib.sample(out, image, grid=1, block=4)
    assert out.tolist() == [4, 5, 6, 7]


def test_jobs_pipelines_and_pickles(lib):
    x, y = ramp(4), np.zeros(4, "float32")
    lib.scale.submit(x, y, 2, 4, threads=4).wait()
    step, other = lib.scale.bind(y, y, 2, 4, threads=4), ramp(4)
    step()
    step.rebind(y, other)
    step()
    pickle.loads(pickle.dumps(lib.twice))(other, grid=1, block=4)
    assert (y.tolist(), other.tolist()) == ([0, 4, 8, 12], [0, 4, 8, 12])


def test_help(cpu_lib):
    parameters = inspect.signature(cpu_lib.first_byte).parameters
    assert parameters["data"].default is inspect.Parameter.empty
    assert parameters["threads"].kind == inspect.Parameter.KEYWORD_ONLY
    assert "first_byte(int32_t* out, const void* data)" in cpu_lib.first_byte.__doc__


def test_torch_compile(lib, torch, target):
    from icffi.interop.torch import register

    register(lib)

    def step(x):
        y, out = torch.empty_like(x), x.new_zeros(1)
        lib.scale(x + 1, y, 2.0, x.numel(), threads=x.numel())
        lib.total["float", 2](y, out, x.numel(), grid=1, block=1)
        return out

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (3, 300):
        assert compiled(torch.ones(size, device=target)).item() == 8 * size + 2 * lib.globals.bias


def test_jax(lib, target):
    jax = pytest.importorskip("jax")
    from icffi.interop.jax import wrap

    scale = wrap(lib.scale, outputs={"y": "x"})
    with jax.default_device(jax.devices(target)[0]):
        y = jax.jit(lambda x: scale(x, 2.0, x.size, threads=x.size))(jax.numpy.arange(300.0))
    assert y.tolist() == (2 * ramp(300)).tolist()


def test_source_text_as_people_save_it(on_cpu, tmp_path):
    text = "__global__ void one(int* größe) { *größe = 1; } // no line end"
    (tmp_path / "a.cu").write_bytes(f"\ufeff// __global__ void no() {{\r\n{text}".encode())
    for lib in (icffi.load_source(text), icffi.load(tmp_path / "a.cu")):
        out = np.zeros(1, "int32")
        lib.one(größe=out, threads=1, block=1)
        assert (lib.names, out[0]) == (["one"], 1)


@pytest.mark.parametrize(
    "name",
    ["cuda", pytest.param("hip", marks=pytest.mark.skipif(not shutil.which("hipcc"), reason="no hipcc"))],
)
def test_every_target_has_the_same_kernels(cpu_lib, name):
    from icffi.abi.record import record_of

    other = icffi.load(cached_build(KERNELS, target=name, arch=["sm_75"]))
    assert record_of(other.description) == record_of(cpu_lib.description)
    assert other.description.variables == cpu_lib.description.variables


CLASHES = "struct IcffiBufferDesc {};\n__global__ void kernel() {}\nint helper() { return 5; }\n"
CALLS_HELPER = """#include <icffi.h>
int helper();
ICFFI_KERNEL(five)(icffi::LaunchParams, icffi::Result<int> out) { out = helper(); return cudaSuccess; }
"""


def test_a_file_that_cannot_take_the_exports_still_serves_its_library(tmp_path):
    (tmp_path / "a.cu").write_text(CLASHES)
    with pytest.raises(icffi.BuildError, match=r"compiles, but not with the lines that export"):
        icffi.load(tmp_path, target="cpu")
    (tmp_path / "b.cu").write_text(CALLS_HELPER)
    with pytest.warns(UserWarning, match=r"(?s)a\.cu compiles, but not with.*IcffiBufferDesc"):
        assert icffi.load(tmp_path, target="cpu").five() == 5


def test_an_error_in_the_file_is_the_compilers_own(on_cpu):
    with pytest.raises(icffi.BuildError, match=r"^\S+\.cu:2: error: .*missing"):
        icffi.load_source("\n__global__ void k(float* x) { *x = missing; }")


def test_a_file_for_another_target_leaves_its_kernels_absent(on_cpu):
    text = "#include <icffi.h>\nICFFI_ONLY(sm_90);\n__global__ void k() {}\n"
    text += "template <int> __global__ void t() {}"
    lib = icffi.load_source(text, instantiate=["t<1>"])
    for kernel in (lib.k, lib["t<1>"]):
        with pytest.raises(icffi.LoadError, match=r"ICFFI_ONLY\(sm_90\)"):
            kernel(threads=1)


def test_a_programs_main_need_not_link(on_cpu):
    text = "int reference(); int main() { return reference(); }\n__global__ void k() {}"
    assert [icffi.load_source(text, target=each).names for each in ("cpu", "cuda")] == [["k"], ["k"]]


def test_a_source_for_nvrtc_may_define_its_own_integers(on_cpu):
    text = "typedef unsigned long long uint64_t;\n__global__ void k(uint64_t* x, uint64_t by) { *x += by; }"
    x = np.ones(1, "uint64")
    icffi.load_source(text).k(x, 2**63, grid=1, block=1)
    assert (x[0], icffi.load_source(text, target="cuda").names) == (2**63 + 1, ["k"])


def test_two_functions_under_one_name_are_not_mistaken_for_one(on_cpu):
    text = "#include <icffi.h>\ntemplate <int> __global__ void t() {}\n"
    text += "ICFFI_EXPORT(v, t<1>) ICFFI_EXPORT(v, t<2>)"
    with pytest.raises(icffi.LoadError, match="several functions have that name"):
        icffi.load_source(text).v(threads=1)


def test_a_wrappers_type_wins_over_a_bare_kernels(on_cpu, tmp_path):
    (tmp_path / "a.cu").write_text("namespace a { enum class Mode { slow }; __global__ void k(Mode) {} }")
    (tmp_path / "b.cu").write_text(
        "#include <icffi.h>\nenum class Mode { fast };\n"
        "ICFFI_KERNEL(w)(icffi::LaunchParams, Mode) { return {}; }"
    )
    assert icffi.load(tmp_path).types.Mode.fast == 0
