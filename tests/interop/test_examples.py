"""The examples, used as their instructions say."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import icffi

EXAMPLES = Path(__file__).parents[2] / "examples"
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_runs_elsewhere_with_no_sources_and_no_compiler(target, tmp_path, run_python):
    pytest.importorskip("pip")
    tree = shutil.copytree(EXAMPLES / "wheel", tmp_path / "tree")
    if target == "cpu":
        (tree / "kernels/icffi.toml").write_text('target = "cpu"')
    run(*PIP, "wheel", "--no-build-isolation", "--no-deps", "--no-index", "--wheel-dir", tmp_path, tree)
    shutil.rmtree(tree)
    (wheel,) = tmp_path.glob("mykernels-1.0-py3-none-linux_*.whl")
    run(*PIP, "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel)
    script = """
        import mykernels, numpy as np
        y = np.ones(3, "float32")
        mykernels.saxpy(np.arange(3, dtype="float32"), y, 2.0)
        print(mykernels.lib.target, y)
    """
    result = run_python(
        script,
        PYTHONPATH=f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}",
        ICFFI_CACHE=str(tmp_path / "cache"),
        ICFFI_NVCC="no-such-compiler",
        ICFFI_CXX="no-such-compiler",
    )
    assert result.stdout == f"{target} [1. 3. 5.]\n"
    assert not (tmp_path / "cache").exists()


def test_the_package_builds_its_sources_in_a_checkout(on_cpu):
    y = np.ones(2, "float32")
    runpy.run_path(str(EXAMPLES / "wheel/mykernels/__init__.py"))["saxpy"](y.copy(), y, 2.0)
    assert y.tolist() == [3, 3]


@pytest.fixture(scope="module")
def built_by_cmake(tmp_path_factory):
    if not shutil.which("cmake") or not shutil.which("nvcc"):
        pytest.skip("needs cmake and a CUDA toolkit")
    folder = tmp_path_factory.mktemp("cmake")
    headers = shutil.copytree(icffi.get_include(), folder / "headers")
    run("cmake", "-S", EXAMPLES / "cmake", "-B", folder, f"-DICFFI_INCLUDE={headers}")
    run("cmake", "--build", folder)
    return icffi.load(folder / "libmykernels.so")


def test_cmake_builds_a_library_from_the_headers_alone(built_by_cmake):
    (signature,) = built_by_cmake.saxpy.signatures
    assert (str(signature), signature.architectures) == (
        "saxpy(In<float> x, Out<float> y, float a)",
        (80, 90),
    )


@pytest.mark.gpu
def test_cmakes_library_runs(built_by_cmake):
    y = np.ones(2, "float32")
    built_by_cmake.saxpy(y.copy(), y, 2.0)
    assert y.tolist() == [3, 3]


@pytest.mark.parametrize("options", [[], ["--compile", "aot_eager"]], ids=["eager", "compiled"])
def test_the_fused_model_learns_as_the_plain_one_does(target, torch, options, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", *options])
    runpy.run_path(str(EXAMPLES / "training/train.py"), run_name="__main__")
    losses = np.array(re.findall(r"torch (\S+), fused (\S+)", capsys.readouterr().out), float)
    np.testing.assert_allclose(losses[:, 1], losses[:, 0], rtol=1e-3)
    assert losses[-1, 1] < losses[0, 1] / 10


def test_the_llama_pipeline_matches_torch(torch, target):
    example = runpy.run_path(str(EXAMPLES / "llama/run.py"))
    model = example["Model"](example["TINY"], target)
    assert example["compare"](example["Ours"](model), example["InTorch"](model)) < 0.02
