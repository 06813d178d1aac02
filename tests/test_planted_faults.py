"""`make sanitize` starts here: a clean report means nothing from a tool that cannot see icffi's launches."""

import os
import shutil
import subprocess
import sys

import pytest

import icffi

SOURCE = """
#include <icffi.h>

enum Fault { none, race, overrun, unwritten };

__global__ void reverse_kernel(const float* x, float* y, int fault) {
  __shared__ float row[64];
  row[threadIdx.x] = x[threadIdx.x];
  if (fault != race) __syncthreads();
  y[threadIdx.x + (fault == overrun)] = row[63 - threadIdx.x];
}

ICFFI_KERNEL(reverse)(icffi::LaunchParams p, icffi::In<float> x, icffi::Out<float> y, int32_t fault) {
  return icffi::launch(icffi::blocks(p, 1, 64), reverse_kernel, x.ptr, y.ptr, fault);
}
"""
SCRIPT = """
import sys, numpy, icffi
fault = ["none", "race", "overrun", "unwritten"].index(sys.argv[2])
values, y = numpy.arange(64, dtype="float32"), icffi.empty(64)
x, reverse = icffi.to_device(values + 100), icffi.load(sys.argv[1]).reverse
for _ in range(3):  # Later launches go through a cached graph.
    reverse(x, y, 0)
x.free()  # Outside the sanitizer, its block would be the next array's.
x = icffi.empty(64) if sys.argv[2] == "unwritten" else icffi.to_device(values)
reverse(x, y, fault)
assert (y.numpy() == values[::-1]).all() or fault
"""
PLANTED = {
    "racecheck": ("race", "Race reported"),
    "memcheck": ("overrun", "Invalid __global__ write"),
    "initcheck": ("unwritten", "Uninitialized __global__ memory read"),
}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "reverse.cu").write_text(SOURCE)
    library = icffi.build(tmp_path / "reverse.cu", tmp_path / "reverse.so")

    def run(fault, *tool):
        command = [*tool, sys.executable, "-c", SCRIPT, library, fault]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run


def test_the_kernel_is_right_with_no_fault(on_cpu, run):
    assert run("none").returncode == 0


@pytest.mark.gpu
@pytest.mark.parametrize("tool", PLANTED)
def test_the_sanitizer_finds_a_planted_fault(tool, run):
    sanitizer = shutil.which(os.environ.get("SANITIZER", "compute-sanitizer"))
    if not sanitizer:
        pytest.skip("needs compute-sanitizer")
    command = sanitizer, "--tool", tool, "--error-exitcode", "1"
    fault, words = PLANTED[tool]
    clean, planted = run("none", *command), run(fault, *command)
    assert clean.returncode == 0, clean.stdout + clean.stderr
    assert planted.returncode == 1
    assert words in planted.stdout
    assert "reverse_kernel" in planted.stdout
