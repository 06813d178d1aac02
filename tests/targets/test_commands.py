"""`icffi new` and `icffi sanitize`, run as a user runs them."""

import os
import subprocess
import sys

import pytest
from targets.cases import KERNELS, place_of

from icffi.paths import PACKAGE

PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
OVERRUN = """
import sys, numpy as np, icffi
lib = icffi.load(sys.argv[1])
view = np.zeros(1000, np.float32)[:10]
for place in range(3):
    lib.overrun(view, place, 9)
try:
    lib.mistaken(np.zeros(2, np.int32), 1)
except icffi.CudaError:
    print("in bounds so far", flush=True)
lib.overrun(view, *map(int, sys.argv[2:]))
"""


def run(*command, folder=None, **variables):
    variables = os.environ | {"PYTHONPATH": str(PACKAGE.parent)} | variables
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=120)


def icffi(*words, folder=None):
    return run(sys.executable, "-m", "icffi", *words, folder=folder)


@pytest.fixture
def starter(tmp_path):
    folder = tmp_path / "my kernels"
    assert icffi("new", folder).returncode == 0
    return folder


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_starter_passes_as_it_is(starter, target):
    done = run(*PYTEST, folder=starter, ICFFI_TARGET=target)
    assert "5 passed" in done.stdout, done.stdout


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "test_saxpy.py").write_text("mine")
    done = icffi("new", tmp_path)
    assert done.returncode != 0
    assert "test_saxpy.py exists already" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"test_saxpy.py": "mine"}


@pytest.mark.parametrize(
    ("place", "index", "line", "words"),
    [
        (0, 10, "buffer", "error: out-of-bounds write of 4 bytes in a buffer"),
        (0, -1, "buffer", "error: out-of-bounds write of 4 bytes in a buffer"),
        (1, 10, "static", "error: out-of-bounds write of 4 bytes in shared memory"),
        (2, 10, "dynamic", "error: out-of-bounds read of 4 bytes in shared memory"),
        (3, 3, "misaligned", "misaligned access"),
    ],
)
def test_sanitize_names_the_line(place, index, line, words):
    done = icffi(
        "sanitize", "--", sys.executable, "-c", OVERRUN, KERNELS / "faults.cu", str(place), str(index)
    )
    assert (done.returncode, done.stdout) == (1, "in bounds so far\n"), done.stderr
    assert f"{place_of(line)} {words}" in done.stderr.splitlines()[-1]


def test_sanitize_passes_a_right_suite_and_reports_through_pytests_capture(starter):
    done = icffi("sanitize", "--", *PYTEST, folder=starter)
    assert (done.returncode, done.stderr) == (0, "")
    source = starter / "saxpy.cu"
    source.write_text(source.read_text().replace("x[i]", "x[i + 1]"))
    done = icffi("sanitize", "--", *PYTEST, folder=starter)
    assert done.returncode == 1
    assert done.stderr.endswith(f"{source}:4: error: out-of-bounds read of 4 bytes in a buffer\n")


def test_sanitize_keeps_the_commands_status():
    assert icffi("sanitize", "--", sys.executable, "-c", "exit(7)").returncode == 7
