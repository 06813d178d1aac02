"""Template instances, and variables."""

import ctypes
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import icffi
from icffi.abi import instances
from icffi.toolchain import builder

SOURCE = Path(__file__).parent / "kernels" / "templates.cu"
ONE = {"grid": 1, "block": 1}


class Settings(ctypes.Structure):
    _fields_ = [("gain", ctypes.c_float), ("steps", ctypes.c_int)]


@pytest.fixture
def fresh(target):
    """templates.cu with its variables as they start."""
    lib = icffi.load(SOURCE)
    lib.globals.bias, lib.globals.taps, lib.globals.hits, lib.globals.settings = 0.25, [0] * 3, 0, Settings()
    return lib


def total_by(kernel, dtype="float32"):
    out = np.zeros(1, dtype)
    kernel(np.ones(4, dtype), out, n=4, **ONE)
    return out[0]


def filtered(lib):
    out = np.zeros(1, "float32")
    lib.filter(out, **ONE)
    return out[0]


def test_instances_are_built_together_and_once(fresh, monkeypatch, torch):
    requests, build = [], builder.library_for
    monkeypatch.setattr(builder, "library_for", lambda request: requests.append(request) or build(request))
    single, half, plain = fresh.total.build(("float", 4), (np.float16, 2), "double")
    assert [len(each.instances[1]) for each in requests] == [0, 3]
    assert (total_by(single), total_by(half, "float16"), total_by(plain, "float64")) == (17, 8.5, 4.25)
    for same in (fresh.total[np.float32, 4], fresh.total[torch.float32, "4"], fresh["total< float,4 >"]):
        assert same is single
    assert len(requests) == 2
    assert total_by(pickle.loads(pickle.dumps(single))) == 17


def test_an_instance_sees_the_librarys_constants(fresh):
    fresh.globals.bias = 1
    kernel = fresh.total["float", 3]
    assert total_by(kernel) == 15
    fresh.globals.bias = 2
    assert total_by(kernel) == 18


def test_an_instance_that_writes_a_variable_must_be_built_with_the_library(target):
    with pytest.raises(icffi.LoadError, match=r'variable hits.*instantiate = \["counting::step<true>"\]'):
        icffi.load(SOURCE).step[True]
    lib = icffi.load(SOURCE, instantiate=["step<true>"])
    lib.globals.hits = 5
    lib.step[True](grid=2, block=3)
    assert lib.globals.hits == 11


def test_instances_ahead_of_time_need_no_sources(on_cpu, tmp_path):
    shutil.copy(SOURCE, tmp_path)
    (tmp_path / "icffi.toml").write_text('instantiate = ["total<int32_t,2>"]')
    lib = icffi.load(icffi.build(tmp_path, tmp_path / "built.so"))
    assert "total<int, 2>" in lib.names
    assert total_by(lib.total[np.int32, 2], "int32") == 8
    with pytest.raises(icffi.LoadError, match=r"total<float> is not in .*without sources"):
        lib.total["float"]
    with pytest.raises(icffi.BuildError, match="instantiate has otal<int, 2>, but no source defines"):
        icffi.load(tmp_path, instantiate="otal<int, 2>")


def test_an_instance_is_not_built_from_other_sources(on_cpu, tmp_path):
    source = Path(shutil.copy(SOURCE, tmp_path))
    lib = icffi.load(source)
    source.write_text(SOURCE.read_text().replace("sum * Times", "0"))
    with pytest.raises(icffi.LoadError, match="sources have changed"):
        lib.total["float"]


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_a_wrong_argument_gives_one_line(name):
    lib = icffi.load(SOURCE, target=name, arch="sm_80")
    with pytest.raises(icffi.BuildError) as caught:
        lib.total["flot", 4]
    line, log = str(caught.value).splitlines()
    assert line.startswith("total<flot, 4>: error: ")
    assert "flot" in line[16:]
    assert log.startswith("The full log")
    with pytest.raises(icffi.BuildError, match=r"total<float, 13>.*templates\.cu:\d+: error: .*thirteen"):
        lib.total["float", 13]


@pytest.mark.parametrize(
    "argument",
    ["float>); int x = (0", "a\n#include <x>", "1 // no", '"text"', "(", 1.5, float, None, "x" * 2000],
)
def test_an_argument_stays_an_argument(argument):
    with pytest.raises((icffi.ArgumentValueError, icffi.ArgumentTypeError)):
        instances.instance_of("total", [argument])


def test_one_spelling():
    given = [np.int32, "unsigned  int", "std::int64_t", np.dtype("float16"), True, -1, "Pair <int ,1<<4>"]
    assert instances.instance_of("k", given) == "k<int, unsigned, long, __half, true, -1, Pair<int, 1<<4>>"


def test_a_template_is_not_called_as_it_is(cpu_lib):
    assert "total" in cpu_lib
    with pytest.raises(icffi.ArgumentTypeError, match=r'total\["float", 4\]'):
        cpu_lib.total(None, None, 0, threads=1)


def test_variables_start_as_written(target, copied):
    variables = copied(icffi.load(SOURCE)).globals
    assert list(variables) == ["bias", "hits", "point", "state::settings", "table", "taps"]
    assert (variables.bias, variables.point, variables.table.tolist()) == (
        0.25,
        (0, 0),
        [[1, 2, 3], [4, 5, 6]],
    )
    with pytest.raises(ValueError, match="read-only"):
        variables.table[0, 0] = 9


@pytest.mark.parametrize("taps", [list, np.float32, lambda values: icffi.to_device(np.float32(values))])
def test_kernels_read_what_is_assigned(fresh, taps):
    fresh.globals.bias, fresh.globals.taps = 0.5, taps([1, 2, 3])
    fresh.globals["state::settings"] = Settings(1000, 4)
    assert filtered(fresh) == 4321.5
    assert fresh.globals.settings.tobytes() == bytes(Settings(1000, 4))


def test_a_read_follows_kernels_on_any_stream(fresh):
    stream = icffi.Stream()
    for _ in range(100):
        fresh.hit(grid=4, block=8, stream=stream)
    assert fresh.globals.hits == 100 * 32 * 9


def test_assignments_are_recorded_in_a_pipeline(fresh, copied):
    fresh = copied(fresh)
    first, second = np.zeros((2, 1), "float32")
    with icffi.Pipeline() as pipe:
        for out, value in ((first, 1), (second, 2)):
            fresh.globals.bias = value
            fresh.filter(out, **ONE)
    assert fresh.globals.bias == 0.25
    pipe.run()
    assert (first[0], second[0]) == (1, 2)


@pytest.mark.gpu
def test_an_assignment_waits_for_torchs_current_stream(torch):
    lib, outs = icffi.load(SOURCE, target="cuda"), torch.zeros(4, 1, device="cuda")
    lib.globals.taps, lib.globals.settings = torch.zeros(3, device="cuda"), Settings()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(4):
            lib.globals.bias = value
            torch.cuda._sleep(10**7)
            lib.filter(outs[value], **ONE)
        assert outs.flatten().tolist() == [0, 1, 2, 3]


@pytest.mark.gpu
def test_a_managed_variable():
    lib = icffi.load_source("__managed__ int count = 1; __global__ void add() { count += 2; }", target="cuda")
    lib.globals.count += 4
    lib.add(**ONE)
    assert lib.globals.count == 7


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("hits", 1.5, "int32_t hits takes an integer"),
        ("hits", 2**31, "takes -2147483648 to"),
        ("taps", [1, 2], "takes 3 items, got 2"),
        ("taps", np.zeros(3), "array of float32"),
        ("taps", lambda: icffi.zeros(4), r"takes shape \(3,\), got \(4,\)"),
        ("taps", lambda: icffi.zeros(3, "int32"), "array of float32"),
        ("table", np.zeros((3, 2), "int32"), r"takes shape \(2, 3\)"),
        ("table", [[1, 2, 3], [4, 5, "6"]], r"table\[1\]\[2\] takes an integer"),
        ("settings", np.zeros(3, "float32"), "8 bytes in C"),
        ("bais", 1, "no variable 'bais'.*bias"),
        ("fixed", 1, "no variable 'fixed'"),
    ],
)
def test_a_bad_value_changes_nothing(on_cpu, name, value, words):
    lib = icffi.load(SOURCE)
    before = [np.asarray(lib.globals[each]).tobytes() for each in lib.globals]
    with pytest.raises(icffi.Error, match=words):
        setattr(lib.globals, name, value() if callable(value) else value)
    assert [np.asarray(lib.globals[each]).tobytes() for each in lib.globals] == before


def test_each_files_copy_of_a_constant_is_assigned(on_cpu, tmp_path):
    for name in "ab":
        kernel = f"__global__ void {name}(float* out) {{ *out = gain + own; }}"
        (tmp_path / f"{name}.cu").write_text(f"__constant__ float gain; __device__ float own; {kernel}")
    lib, out = icffi.load(tmp_path), np.zeros((2, 1), "float32")
    lib.globals.gain = 3
    lib.a(out[0], **ONE), lib.b(out[1], **ONE)
    assert out.tolist() == [[3], [3]]
    with pytest.raises(icffi.ArgumentValueError, match="2 files each have their own variable own"):
        lib.globals.own = 1


def test_both_libraries_of_one_file_share_their_constants(fresh):
    kernel = fresh.total["float", 3]
    icffi.load(SOURCE, host_arrays=False).globals.bias = 1
    assert total_by(kernel) == 15


def test_a_pickle_carries_what_was_assigned(fresh, run_python, tmp_path):
    fresh.globals.bias = 2
    (tmp_path / "kernels").write_bytes(pickle.dumps((fresh, fresh.total["float", 3])))
    fresh.globals.bias = 1
    script = f"""
import numpy as np, pickle
lib, total = pickle.load(open({str(tmp_path / "kernels")!r}, "rb"))
total(np.ones(4, "float32"), out := np.zeros(1, "float32"), 4, grid=1, block=1)
print(lib.globals.bias, out[0])
"""
    assert run_python(script).stdout.split() == ["2.0", "18.0"]
    assert pickle.loads((tmp_path / "kernels").read_bytes())[0].globals.bias == 1


STATE = """
template <class T> __device__ T kept;
__constant__ int gain, other;
void set_gain(int value) { cudaMemcpyToSymbol(gain, &value, 4); }
template <class T> __global__ void keeps(T* out) { *out = kept<T>; }
template <class T> __global__ void gains(T* out) { *out = gain; }
template <class T> __global__ void mixed(T* out) { *out = 1; }
__global__ void mixed(char* out) { *out = 2; }
template <int> static __global__ void hidden() {}
"""


def test_no_instance_is_built_with_its_own_copy_of_some_state(on_cpu, tmp_path):
    (tmp_path / "a.cu").write_text(STATE)
    lib, out = icffi.load(tmp_path), np.zeros(1, "int32")
    with pytest.raises(icffi.LoadError, match="may use the variable kept"):
        lib.keeps["int"]
    with pytest.raises(icffi.LoadError, match=r"ICFFI_EXPORT\(name, hidden<\.\.\.>\)"):
        lib.hidden[1]
    lib["mixed<int>"](out, **ONE)
    assert out[0] == 1
    assert lib.gains["int"]  # Nothing can call set_gain.
    with icffi.Pipeline():
        lib.globals.other = 1
    with pytest.raises(icffi.LoadError, match="may use the variable other"):
        lib.gains["float"]

    (tmp_path / "b.cu").write_text("#include <icffi.h>\nICFFI_KERNEL(w)(icffi::LaunchParams) { return {}; }")
    with pytest.raises(icffi.LoadError, match="may use the variable gain"):
        icffi.load(tmp_path).gains["int"]
