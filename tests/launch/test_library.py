import inspect
import pydoc
import shutil
from pathlib import Path

import numpy as np
import pytest

import icffi
from icffi.abi import mirror

ROOT = Path(__file__).parents[2]
CALLS = Path(__file__).parent / "calls"
ANSWER = """#include <icffi.h>
struct Options {{ int values[{0}] = {{}}; }};
ICFFI_STRUCT(Options, values)
__global__ void store(int* out) {{ *out = {0}; }}
ICFFI_KERNEL(answer)(icffi::LaunchParams p, icffi::Out<int> out, Options options) {{
  return icffi::launch(icffi::blocks(p, 1, 1), store, out.ptr);
}}
"""


def answer_of(library):
    out = np.zeros(1, "int32")
    library.answer(out, {})
    return out[0]


@pytest.fixture
def built_for_cuda():
    """Needs no GPU."""
    return icffi.load(CALLS, target="cuda")


def test_names_with_and_without_the_prefix(built_for_cuda):
    lib = built_for_cuda
    assert lib.saxpy is lib.icffi_saxpy is lib["saxpy"] is lib["icffi_saxpy"]
    assert isinstance(lib.saxpy, icffi.Kernel)
    assert {"saxpy", "iro_double"} <= set(lib.names)
    assert lib.names == sorted(lib)
    assert ["saxpy" in lib, "icffi_saxpy" in lib, "saxpi" in lib, 3 in lib] == [True, True, False, False]
    assert {"saxpy", "icffi_saxpy", "names"} <= set(dir(lib))
    assert repr(lib).startswith("<icffi.Library for cuda: as_given, ")


def test_an_unknown_name_suggests_the_near_one(built_for_cuda):
    with pytest.raises(AttributeError, match="did you mean 'saxpy'"):
        _ = built_for_cuda.saxpi
    with pytest.raises(KeyError):
        built_for_cuda["saxpi"]


def test_an_absent_kernel_says_why(built_for_cuda):
    assert "amd_only" not in built_for_cuda
    with pytest.raises(icffi.LoadError, match=r"amd_only is absent.*hip"):
        built_for_cuda.amd_only()


def test_signature_and_help(built_for_cuda):
    signature = inspect.signature(built_for_cuda.saxpy)
    assert list(signature.parameters) == ["x", "y", "a", "grid", "block", "shared_mem", "stream"]
    assert signature.parameters["block"].kind is inspect.Parameter.KEYWORD_ONLY
    assert list(inspect.signature(built_for_cuda.keywords).parameters)[:3] == ["in_", "block_", "lambda_"]
    assert "cudaError_t icffi_saxpy(" in pydoc.render_doc(built_for_cuda.saxpy)


def test_a_cuda_library_refuses_bad_arguments_before_it_needs_a_gpu(built_for_cuda):
    with pytest.raises(icffi.ArgumentTypeError, match="parameter y takes an array of float32, got float64"):
        built_for_cuda.saxpy(np.ones(2, "float32"), np.ones(2), 1)


def test_with_no_gpu_a_cuda_library_says_how_to_run(built_for_cuda, run_python):
    script = f"import icffi; icffi.load({str(built_for_cuda.path)!r}).tries(0)"
    result = run_python(script, check=False, CUDA_VISIBLE_DEVICES="")
    assert "CudaError" in result.stderr
    assert "ICFFI_TARGET=cpu" in result.stderr


def test_the_layout_is_asserted_before_every_launch(lib):
    x, y = icffi.to_device(np.ones(4, "float32")), icffi.zeros(4)
    lib.saxpy(x, y, 1)
    mirror.TABLE[2] += 4
    try:
        with pytest.raises(
            icffi.AbiError, match=r"LaunchParams.grid_x offset: 4 in ctypes, 0 in the library"
        ):
            lib.saxpy(x, y, 1)
    finally:
        mirror.TABLE[2] -= 4
    assert y.numpy().tolist() == [1] * 4


def test_each_kind_of_source(on_cpu, tmp_path):
    folder = icffi.load(CALLS)
    assert icffi.load(CALLS) is folder
    assert icffi.load(CALLS / "iro.cu").names == ["iro_double"]
    assert icffi.load([CALLS / "iro.cu", str(CALLS / "calls.cu")]).names == folder.names
    built = icffi.build(CALLS, tmp_path / "calls.so", target="cpu")
    assert icffi.load(built).names == folder.names
    with pytest.raises(icffi.ArgumentTypeError, match="already built"):
        icffi.load(built, defines=["A"])
    with pytest.raises(icffi.LoadError, match="built for the cpu target"):
        icffi.load(built, target="cuda")


def test_an_edit_runs_the_new_code_and_the_old_handle_keeps_the_old(target, tmp_path):
    source, output = tmp_path / "answer.cu", tmp_path / "answer.so"
    loaded = []
    for number in (1, 2):
        source.write_text(ANSWER.format(number))
        loaded += [icffi.load(tmp_path), icffi.load(icffi.build(source, output, target=target))]
    assert [answer_of(each) for each in loaded] == [1, 1, 2, 2]
    sizes = [each.answer.signatures[0].parameters[1].type.size for each in loaded]
    assert sizes == [4, 4, 8, 8]


def test_a_file_dropped_into_kernels_is_builtin(tmp_path, run_python):
    for folder in ("icffi", "include"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/answer.cu").write_text(ANSWER.format(3))
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import icffi; print(icffi.builtin.names)"
    assert run_python(script, ICFFI_TARGET="cpu").stdout == "['answer']\n"


def test_what_is_no_library(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    with pytest.raises(icffi.LoadError, match=r"text\.so"):
        icffi.load(tmp_path / "text.so")
    with pytest.raises(icffi.LoadError, match="description"):
        icffi.load(np.random.mtrand.__file__)
    with pytest.raises(icffi.LoadError, match="No such file"):
        icffi.load(tmp_path / "missing.so")


def test_the_example_runs_and_imports_no_framework(target, run_python):
    script = f"""
        import runpy, sys
        runpy.run_path({str(ROOT / "examples/saxpy/run.py")!r}, run_name="__main__")
        assert not {{"torch", "cupy", "jax"}} & set(sys.modules)
    """
    assert f"on {target}: [1. 3. 5. 7. 9.]" in run_python(script).stdout


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine with no NVIDIA driver")
def test_with_no_driver_the_cpu_target_runs_with_one_warning(run_python, monkeypatch):
    script = f"import icffi; print(icffi.load({str(CALLS)!r}).target, icffi.zeros(2).numpy())"
    monkeypatch.delenv("ICFFI_TARGET", raising=False)
    result = run_python(script)
    assert result.stdout == "cpu [0. 0.]\n"
    assert result.stderr.count("there is no NVIDIA driver") == 1


def test_the_target_in_icffi_toml_comes_before_the_machines(tmp_path, monkeypatch):
    monkeypatch.delenv("ICFFI_TARGET", raising=False)
    (tmp_path / "empty.cu").write_text("#include <icffi.h>\n")
    for target in ("cpu", "cuda"):
        (tmp_path / "icffi.toml").write_text(f'target = "{target}"\narch = "sm_80"')
        assert icffi.load(tmp_path).target == target
    monkeypatch.setenv("ICFFI_TARGET", "cpu")
    assert icffi.load(tmp_path).target == "cpu"


def test_names_that_python_normalises_can_be_written(on_cpu):
    micro, decomposed = "\N{MICRO SIGN}", "e\N{COMBINING ACUTE ACCENT}"
    lib = icffi.load_source(f"""
        #include <icffi.h>
        struct Pair {{ int {micro}; }};
        ICFFI_STRUCT(Pair, {micro})
        ICFFI_KERNEL(th{decomposed})(icffi::LaunchParams, int {micro}, Pair {decomposed},
                                     icffi::Result<int> sum) {{
          sum = {micro} + {decomposed}.{micro};
          return cudaSuccess;
        }}""")
    assert eval(f"lib.th{decomposed}({micro}=1, {decomposed}=lib.types.Pair({micro}=2))") == 3
    assert lib[f"th{decomposed}"](1, {micro: 2}) == 3
