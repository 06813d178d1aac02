"""Kernels as pure JAX functions, and JAX arrays as plain arguments."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import icffi


@pytest.fixture
def wrap(jax):
    return icffi.interop.jax.wrap


@pytest.fixture
def ramp(jnp):
    return lambda n=3, dtype="float32": jnp.arange(1, n + 1).astype(dtype)


@pytest.fixture(params=["eager", "jit"])
def stage(request, jax):
    return jax.jit if request.param == "jit" else lambda function: function


def test_an_array_is_an_input_but_never_an_output(lib, ramp):
    y = np.zeros(3, "float32")
    lib.saxpy(ramp(), y, 2.0)
    assert y.tolist() == [2, 4, 6]
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter y .* read-only"):
        lib.saxpy(y, ramp(), 2.0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_small_floats(lib, ramp, wrap, jax, dtype):
    out = np.zeros(3, "float32")
    lib.widen(ramp(3, dtype), out)
    assert out.tolist() == [1, 2, 3]
    widen = wrap(lib.widen, outputs=lambda x: jax.ShapeDtypeStruct(x.shape, "float32"))
    assert widen(ramp(3, dtype)).tolist() == [1, 2, 3]


def test_a_deleted_array_is_refused(lib, ramp):
    x = ramp()
    x.delete()
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter x .*deleted"):
        lib.saxpy(x, np.zeros(3, "float32"), 2.0)


def test_each_array_is_read_where_it_lies(lib, ramp, jax):
    y = np.zeros(3, "float32")
    for x in ramp(), jax.device_put(ramp(), jax.devices("cpu")[0]), ramp():
        lib.saxpy(x, y, 1.0)
    assert y.tolist() == [3, 6, 9]
    x.delete()
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter x .*deleted"):
        lib.saxpy(x, y, 1.0)


def test_a_known_eager_call_is_not_traced_again(lib, ramp, wrap, monkeypatch):
    assert wrap(lib.reverse, outputs="x")(ramp()).tolist() == [3, 2, 1]
    monkeypatch.delattr(icffi.interop.jax.xla, "CheckedCall")
    assert wrap(lib.reverse, outputs="x")(ramp() * 2).tolist() == [6, 4, 2]


def test_an_outputs_function_is_asked_at_each_eager_call(lib, ramp, wrap, jax):
    dtypes = ["int32", "float32"]
    copy = wrap(lib.copy_bytes, outputs=lambda x: jax.ShapeDtypeStruct(x.shape, dtypes.pop()))
    assert [copy(ramp()).dtype for _ in range(2)] == ["float32", "int32"]


def test_an_out_is_returned_and_the_argument_keeps_its_value(lib, ramp, wrap, stage):
    x, y = ramp(), ramp() * 10
    new, old = stage(lambda x, y: (wrap(lib.saxpy)(x + 1, y, 2.0) + 1, y * 1))(x, y)
    assert (new.tolist(), old.tolist(), y.tolist()) == ([15, 27, 39], [10, 20, 30], [10, 20, 30])


def test_a_donated_out_is_written_in_place_with_no_callback(lib, ramp, wrap, jax):
    function = jax.jit(wrap(lib.saxpy), static_argnames="a", donate_argnames="y")
    x, y = ramp(), ramp() * 10
    targets = re.findall(r'custom_call_target="(\w+)"', function.lower(x, y, a=2.0).compile().as_text())
    assert targets == [f"icffi_{lib.target}"]
    address = y.unsafe_buffer_pointer()
    new = function(x, y, a=2.0)
    assert (new.tolist(), new.unsafe_buffer_pointer()) == ([12, 24, 36], address)


def test_one_array_as_input_and_out_is_read_as_it_was(lib, ramp, wrap, jax):
    twice = jax.jit(lambda x: wrap(lib.spread)(y := x + 1, [y], [1.0], y))
    assert twice(ramp()).tolist() == [6, 9, 12]


def test_each_way_to_name_an_output(lib, ramp, wrap, jax, stage):
    shape = jax.ShapeDtypeStruct((3,), "float32")
    for outputs in ("x", shape, lambda x: x, {"out": "x"}, {"out": shape}):
        assert stage(wrap(lib.reverse, outputs=outputs))(ramp()).tolist() == [3, 2, 1]
    assert stage(wrap(lib.reverse))(ramp(), ramp()).tolist() == [3, 2, 1]


def test_a_new_out_starts_as_zeros(lib, ramp, wrap, jax, stage):
    row_sums = wrap(lib.row_sums, outputs=lambda x: jax.ShapeDtypeStruct(x.shape[:1], x.dtype))
    assert stage(lambda x: row_sums(x.reshape(2, 3).T))(ramp(6)).tolist() == [5, 7, 9]
    copy = wrap(lib.copy_bytes, outputs="x", zeroed=False)
    assert stage(copy)(ramp()).tolist() == [1, 2, 3]
    assert len(jax.make_jaxpr(copy)(ramp()).eqns) == 1


def test_structs_lists_optionals_and_overloads(lib, ramp, wrap, stage):
    def function(x, y):
        stepped = wrap(lib.step)({"y": y, "x": x, "factor": 2, "sign": "minus"})
        typed = wrap(lib.step)(lib.types.Step(x, y, np.float32(2)))
        first, second = wrap(lib.spread)(x, [y, y + 1], np.array([2, 3], "float32"), None)
        biased = wrap(lib.spread)(bias=x, weights=[2.0], ys=[y], x=x)
        integers = wrap(lib.axpy)(x.astype("int32"), y.astype("int32"), 2)
        return stepped, typed, first, second, biased, integers

    results = [each.tolist() for each in stage(function)(ramp(2), ramp(2) * 10)]
    assert results == [[8, 16], [12, 24], [12, 24], [14, 27], [13, 26], [12, 24]]


def test_arguments_too_large_for_the_handlers_stack(lib, ramp, wrap, jax):
    weights = list(range(300))
    results = jax.jit(lambda x: wrap(lib.spread)(x, [x] * 300, weights, None))(ramp(1))
    assert np.concatenate(results).tolist() == [1 + weight for weight in weights]


def test_launch_keywords_and_a_64_bit_scalar(lib, wrap, jax, jnp):
    probe = wrap(lib.probe, outputs=jax.ShapeDtypeStruct((3,), "int32"))
    assert jax.jit(lambda: probe(0xFEDC << 48, grid=5, block=32))().tolist() == [5, 32, 0xFEDC]


def test_scalars_that_are_equal_in_python_are_not_confused(lib, jnp, wrap):
    saxpy, x, y = wrap(lib.saxpy), jnp.ones(1), jnp.array([-0.0])
    assert [np.signbit(saxpy(x, y, a)).item() for a in (0.0, -0.0)] == [False, True]
    iaxpy, ones = wrap(lib.iaxpy), jnp.ones(1, "int32")
    assert iaxpy(ones, ones, 1).item() == 2
    with pytest.raises(icffi.ArgumentTypeError, match="parameter a"):
        iaxpy(ones, ones, 1.0)


def test_subnormal_numbers_are_kept(lib, jnp, wrap):
    x = jnp.asarray(np.full(4096, 2.0**-140, "float32"))
    assert set(wrap(lib.saxpy, outputs="x")(x, 2.0**120).tolist()) == {2.0**-20}


def test_an_empty_array(lib, ramp, wrap, stage):
    assert stage(wrap(lib.reverse, outputs="x"))(ramp(0)).shape == (0,)


def test_vmap_scan_and_custom_vjp(lib, ramp, wrap, jax):
    reverse = wrap(lib.reverse, outputs="x")
    assert jax.vmap(reverse)(ramp(4).reshape(2, 2)).tolist() == [[2, 1], [4, 3]]
    total, _ = jax.lax.scan(lambda y, x: (wrap(lib.saxpy)(x, y, 2.0), None), ramp(2), ramp(4).reshape(2, 2))
    assert total.tolist() == [9, 14]
    function = jax.custom_vjp(reverse)
    function.defvjp(lambda x: (reverse(x), None), lambda _, grad: (reverse(grad),))
    assert jax.jit(jax.grad(lambda x: function(x) @ ramp()))(ramp()).tolist() == [3, 2, 1]


def test_each_shard_runs_the_kernel(cpu_lib, run_python):
    script = f"""
        import icffi, jax, numpy as np

        lib, rows = icffi.load({str(cpu_lib.path)!r}), jax.P("rows")
        reverse, saxpy = icffi.interop.jax.wrap(lib.reverse, outputs="x"), icffi.interop.jax.wrap(lib.saxpy)
        mesh = jax.sharding.Mesh(jax.devices(), "rows")
        x = jax.device_put(np.arange(4, dtype="float32"), jax.NamedSharding(mesh, rows))
        shards = jax.shard_map(lambda x: saxpy(x, reverse(x), 10.0), mesh=mesh, in_specs=rows, out_specs=rows)
        assert jax.jit(shards)(x).tolist() == [1, 10, 23, 32]
        assert jax.jit(reverse)(x).tolist() == [3, 2, 1, 0]
        # A loop's carry must keep its type, which says that it differs between the shards.
        thrice = lambda x: jax.lax.fori_loop(0, 3, lambda _, x: reverse(x), x)
        shards = jax.shard_map(thrice, mesh=mesh, in_specs=rows, out_specs=rows)
        assert jax.jit(shards)(x).tolist() == [1, 0, 3, 2]
    """
    run_python(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


def test_a_kernel_that_writes_no_array_is_not_dropped(lib, ramp, wrap, jax):
    before = lib.count_notes()
    jax.jit(lambda x: (wrap(lib.note)(x), x + 1)[1])(ramp(4)).block_until_ready()
    jax.effects_barrier()
    assert lib.count_notes() - before == 4


def test_two_libraries_with_one_kernel_name_each_run_their_own(lib, ramp, wrap, jax, tmp_path):
    other = icffi.load(shutil.copy(lib.path, tmp_path / "other.so"))
    before = lib.count_notes()
    wrap(lib.note)(ramp(2)), wrap(other.note)(ramp(2)), wrap(other.note)(ramp(2))
    jax.effects_barrier()
    assert (lib.count_notes() - before, other.count_notes()) == (2, 4)


def test_a_program_holds_no_address(lib, ramp, wrap, jax):
    def text():
        jax.clear_caches()
        return jax.jit(lambda x: wrap(lib.spread)(x, [x], [1.0], x)).lower(ramp()).as_text()

    first, *litter = text(), *[bytearray(size) for size in range(100, 400)]
    assert text() == first, len(litter)


def test_a_wrappers_refusal_reaches_the_caller(lib, ramp, wrap, jax):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="saxpy: x has 2 elements but y has 3"):
        jax.jit(lambda x, y: wrap(lib.saxpy)(x, y, 2.0))(ramp(2), ramp(3)).block_until_ready()
    assert wrap(lib.saxpy)(ramp(1), ramp(1), 2.0).tolist() == [3]


def test_bad_calls_are_refused_while_tracing(lib, ramp, wrap, jax):
    saxpy, reverse, x = wrap(lib.saxpy), wrap(lib.reverse, outputs="x"), ramp()
    refusals = {
        "parameter x takes an array of float32, got int32": lambda: saxpy(ramp(3, "int32"), x, 2.0),
        "parameter a is passed by value, so it cannot be traced": lambda: jax.jit(saxpy)(x, x, 2.0),
        "is missing a": lambda: saxpy(x, x),
        "takes 1 argument, got 2": lambda: reverse(x, x),
        "has no parameter 'out'": lambda: reverse(x, out=x),
        "XLA's stream": lambda: saxpy(x, x, 2.0, stream=0),
        "parameter x takes a JAX array, got DeviceArray": lambda: saxpy(icffi.zeros(3), x, 2.0),
        "parameter x takes a JAX array, got BufferDesc": lambda: saxpy(icffi.BufferDesc(256, 3), x, 2.0),
        "parameter x takes a JAX array, got bytes": lambda: wrap(lib.copy_bytes)(bytes(12), x),
        "JAX would narrow": lambda: wrap(lib.copy_bytes, outputs="x")(np.ones(3)),
        "does not hold as plain bytes": lambda: wrap(lib.copy_bytes, outputs="x")(ramp(3, "int4")),
        "needs a shape and a dtype": lambda: wrap(lib.reverse, outputs=(3,))(x),
        "outputs names 'x', but the kernel writes out": lambda: wrap(lib.reverse, outputs={"x": "out"}),
        "like 'z'": lambda: wrap(lib.reverse, outputs="z"),
        "parameter half is a Result": lambda: wrap(lib.half_length),
        "takes a kernel": lambda: wrap(lib),
    }
    for message, call in refusals.items():
        with pytest.raises((icffi.ArgumentTypeError, icffi.ArgumentValueError), match=message):
            call()


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_the_kernel_is_on_xlas_stream(lib, jnp, wrap, jax):
    late_copy = wrap(lib.late_copy, outputs="x")
    function = jax.jit(lambda x: late_copy(late_copy(x + 1) * 2) + 1)
    for value in (1.0, 2.0):
        assert function(jnp.full(256, value)).tolist() == [2 * value + 3] * 256


def test_the_handlers_structs_match_jaxlibs_header(jax, tmp_path):
    """Compiles the .pxd's own declarations beside XLA's, and compares each field that the handler uses."""
    theirs = {
        "Version": ("Api_Version", {"major": "major_version", "minor": "minor_version"}),
        "Metadata": ("Metadata", {"version": "api_version", "traits": "traits"}),
        "Extension": ("Metadata_Extension", {"type": "extension_base.type", "metadata": "metadata"}),
        "ErrorRequest": ("Error_Create_Args", {"message": "message", "code": "errc"}),
        "StreamRequest": ("Stream_Get_Args", {"context": "ctx", "stream": "stream"}),
        "ErrorDisposal": ("Error_Destroy_Args", {"error": "error"}),
        "MemoryRequest": (
            "DeviceMemory_Allocate_Args",
            {"size": "size", "alignment": "alignment", "data": "data"},
        ),
        "MemoryReturn": ("DeviceMemory_Free_Args", {"context": "ctx", "size": "size", "data": "data"}),
        "Api": (
            "Api",
            {
                "create_error": "XLA_FFI_Error_Create",
                "destroy_error": "XLA_FFI_Error_Destroy",
                "get_stream": "XLA_FFI_Stream_Get",
                "allocate": "XLA_FFI_DeviceMemory_Allocate",
                "free": "XLA_FFI_DeviceMemory_Free",
            },
        ),
        "Buffer": ("Buffer", {"data": "data"}),
        "Buffers": ("Args", {"count": "size", "items": "args"}),
        "ArrayAttribute": ("Array", {"count": "size", "data": "data"}),
        "Attributes": ("Attrs", {"items": "attrs"}),
        "CallFrame": ("CallFrame", {"context": "ctx", "results": "rets", "attributes": "attrs"}),
    }
    declarations = (Path(icffi.__file__).parent / "interop/xla_types.pxd").read_text()
    lines = ['#include "xla/ffi/api/c_api.h"']
    for name, body in re.findall(r"cdef struct (\w+):\n((?:    .*\n)+)", declarations):
        members = re.sub(r"( noexcept nogil| *#.*)?\n", ";", body)
        their_name, fields = theirs[name]
        lines.append(f"struct {name} {{{members}}};")
        for ours, their in fields.items():
            lines.append(
                f"static_assert(offsetof({name}, {ours}) == offsetof(XLA_FFI_{their_name}, {their}));"
            )
    assert sum(line.startswith("struct") for line in lines) == len(theirs)
    command = [
        "g++",
        "-fsyntax-only",
        "-std=c++20",
        "-fpermissive",
        "-I",
        jax.ffi.include_dir(),
        "-xc++",
        "-",
    ]
    done = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
