"""icffi, installed outside the checkout as users install it, builds and verifies their kernel."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

from icffi.abi import binary
from icffi.toolchain import backend

ROOT = Path(__file__).resolve().parent.parent
KERNEL = """
#include <icffi.h>
__global__ void fill_kernel(float* out, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) out[i] = 1;
}
ICFFI_KERNEL(fill)(icffi::LaunchParams p, icffi::Out<float> out) {
  return icffi::launch(icffi::cover(p, out.len), fill_kernel, out.ptr, out.len);
}
"""
# Unoptimised Cython modules, and this environment's build tools and dependencies, keep it quick and offline.
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
LOCAL = ["--no-build-isolation", "--no-deps", "--no-index"]


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env={**variables, "CFLAGS": "-O0"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(what, folder):
    """Install into a new environment that also sees this one's packages. Returns its bin folder."""
    venv.create(folder / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "env"}))
    (packages / "outer.pth").write_text("\n".join([*site.getsitepackages(), site.getusersitepackages()]))
    run(folder / "env/bin/python", *PIP[1:], "install", "--ignore-installed", *LOCAL, what, cwd=folder)
    return folder / "env/bin"


def use(programs, folder):
    (folder / "fill.cu").write_text(KERNEL)
    run(programs / "icffi", "build", "fill.cu", "--output", "fill.so", "--arch", "sm_80", cwd=folder)
    run(programs / "icffi", "verify", "fill.so", cwd=folder)
    assert "fill" in run(programs / "icffi", "list", "fill.so", cwd=folder)
    include = run(programs / "python", "-c", "import icffi; print(icffi.get_include())", cwd=folder).strip()
    assert Path(include).is_relative_to(folder)
    run(programs / "icffi", "verify", Path(include).parent / "kernels/builtin.so", cwd=folder)


def test_the_wheel_that_pip_builds_from_the_sdist(tmp_path):
    """Installing an sdist is exactly these two steps, so one compile proves both routes."""
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
    tree = shutil.copytree(ROOT, tmp_path / "tree", ignore=ignored)
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, cwd=tree)
    shutil.rmtree(tree)
    run(*PIP, "wheel", "--no-cache-dir", *LOCAL, *tmp_path.glob("*.tar.gz"), cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")

    names = set(zipfile.ZipFile(wheel).namelist())
    sources = [path for folder in ("include", "kernels") for path in (ROOT / folder).rglob("*.*")]
    assert {"icffi/py.typed", *(f"icffi/{path.relative_to(ROOT)}" for path in sources)} <= names
    compiled = [path for path in ROOT.glob("icffi/**/*.pxd") if path.with_suffix(".py").exists()]
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    assert {str(path.relative_to(ROOT).with_suffix(suffix)) for path in compiled} <= names
    assert {f"icffi/kernels/{path.parent.name}.so" for path in ROOT.glob("kernels/*/*.cu")} <= names
    assert wheel.stat().st_size < 50e6
    use(install(wheel, tmp_path), tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="not a git checkout")
def test_an_install_from_a_git_url(tmp_path):
    """Without the ops' kernels, which take minutes and which the wheel's test has built."""
    run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
    clone = tmp_path / "clone"
    run("git", "rm", "--quiet", "kernels/*/*.cu", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "--quiet", "-m", "Trim", cwd=clone)
    use(install(f"git+{clone.as_uri()}", tmp_path), tmp_path)


def test_another_package_ships_its_kernels_with_the_hook(tmp_path):
    files = {
        "mine/__init__.py": "",
        "kernels/fill.cu": KERNEL,
        "kernels/icffi.toml": 'arch = ["sm_80"]',
        "setup.py": f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from setuptools import setup\n"
        "from icffi.toolchain.hook import with_kernels\n"
        'setup(name="mine", version="1", packages=["mine"], **with_kernels({"mine/fill.so": "kernels"}))',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=tmp_path)  # the wheel, by way of the sdist
    (wheel,) = tmp_path.glob("dist/mine-1-py3-none-linux_*.whl")
    binary.check(zipfile.ZipFile(wheel).extract("mine/fill.so", tmp_path / "out"))


def test_a_wheel_build_asks_for_nvcc_only_where_there_is_none(monkeypatch):
    monkeypatch.setattr(backend.build_meta, "get_requires_for_build_wheel", lambda settings: [])
    assert backend.get_requires_for_build_wheel() == []
    monkeypatch.setenv("ICFFI_NVCC", "no-such-nvcc")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert backend.get_requires_for_build_wheel() == extras["nvcc"]
