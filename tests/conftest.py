import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import icffi

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    max_examples=60,
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, a test that finds no GPU")
    parser.addoption("--shard", default="0/1", help="I/N runs every Nth test, starting with number I")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("--shard").split("/"))
    items[:] = items[first::step]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not icffi.device_count():
        if item.config.getoption("--require-gpu"):
            pytest.fail("needs an NVIDIA GPU, and --require-gpu was given", pytrace=False)
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One build cache for the run, shared by its workers. ICFFI_TEST_CACHE keeps one between runs."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "icffi-cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICFFI_CACHE", os.environ.get("ICFFI_TEST_CACHE", str(folder)))
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        patch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request, monkeypatch):
    """Runs a test once on each target, as the default one."""
    monkeypatch.setenv("ICFFI_TARGET", request.param)
    return request.param


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setenv("ICFFI_TARGET", "cpu")


@pytest.fixture
def builtin(target):
    """icffi.builtin, which is fixed at its first use, for each target."""
    return icffi.load(ROOT / "kernels")


@pytest.fixture
def torch():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("torch")


@pytest.fixture
def jit_trace(torch):
    return getattr(torch.jit, "trace", None) or pytest.skip("this torch has no jit.trace")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def run_python():
    """Runs a script in a new process, and returns the result. It must succeed unless check=False."""

    def run(script, *, check=True, timeout=300, **environment):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    return run
