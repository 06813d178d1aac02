"""A library and a lock file that an older icffi made keep working.

That icffi comes from git's history, so these skip in a shallow clone. test_lock.py reads its committed lock
file, fixtures/format1.json, in every checkout.
"""

import ctypes
import os
import shutil
import sys

import numpy as np
import pytest
from abi.support import HERE, icffi_command, run

import icffi

LAST_OF_FORMAT_1 = "f008747c00843b8b55a181728e259095f4a7d04c"
SOURCE = HERE / "format1.cu"


@pytest.fixture(scope="module")
def old_checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    archive = ("git", "archive", "-o", folder / "old.tar", LAST_OF_FORMAT_1)
    if not shutil.which("git") or run(*archive, cwd=HERE.parents[1]).returncode:
        pytest.skip("needs git's history")
    run("tar", "-xf", "old.tar", cwd=folder, check=True)
    return folder


@pytest.fixture
def old_files(old_checkout, target):
    """The library and its lock file."""
    library, lock = old_checkout / f"{target}.so", old_checkout / f"{target}.json"
    if not lock.exists():
        for words in (("build", SOURCE, "-o", library), ("lock", library, "-o", lock)):
            environment = os.environ | {"PYTHONPATH": str(old_checkout)}
            done = run(sys.executable, "-m", "icffi", *words, cwd=old_checkout, env=environment)
            assert done.returncode == 0, done.stderr
    assert not hasattr(ctypes.CDLL(library), "icffilib_call_with"), "it was built with today's headers"
    return library, lock


@pytest.fixture
def lib(old_files):
    library, lock = old_files
    return icffi.load(library, expect=lock)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_its_overloads_run_and_refuse(lib, dtype):
    x, y = np.array([1, 2], dtype), np.zeros(2, dtype)
    lib.scale(x, y, factor=3)
    assert y.tolist() == [6, 12]
    with pytest.raises(icffi.ArgumentValueError, match="the lengths differ"):
        lib.scale(x, y[:1], 3)


def test_its_scratch_needs_no_allocator_from_torch(lib, torch, target):
    x, y = torch.ones(2, device=target), torch.zeros(2, device=target)
    lib.scale(x, y, 3)
    assert y.tolist() == [6, 6]


def test_it_runs_in_a_pipeline(lib):
    x, between, y = np.zeros(2, "float32"), icffi.empty(2), np.zeros(2, "float32")
    with icffi.Pipeline() as pipeline:
        lib.scale(x, between, 1)
        lib.scale(between, y, 3)
    for value in (1, 2):
        x[:] = value
        pipeline.run()
        assert y.tolist() == [12 * value] * 2


def test_its_lock_file_gates_todays_build(old_files, target, tmp_path):
    library, lock = old_files
    for built in (library, SOURCE):
        assert icffi_command("lock", built, "--target", target).stdout == lock.read_text()
    changed = tmp_path / "abi.json"
    changed.write_text(lock.read_text().replace("In<float>", "In<int32_t>"))
    verdicts = [
        icffi_command("verify", SOURCE, "--target", target, "--against", each) for each in (lock, changed)
    ]
    assert [each.exit_code for each in verdicts] == [0, 1]
