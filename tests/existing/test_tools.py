"""Bare kernels under the gate, the stubs and the C header."""

import ast
import subprocess
import sys

import pytest

import icffi
from icffi.abi import c_header, stubs
from icffi.testing import assert_abi

LOCKED = """
struct Pair { float a, b; };
__global__ void scale(const float* x, float* y, int n) {}
__global__ void paint(Pair pair) {}
__global__ void twice(float* x) {}
__global__ void twice(int* x) {}
"""


@pytest.fixture(scope="module")
def lock(tmp_path_factory):
    path = tmp_path_factory.mktemp("lock") / "abi.json"
    library = icffi.load_source(LOCKED, target="cpu").path
    subprocess.run([sys.executable, "-m", "icffi", "lock", library, "-o", path], check=True)
    return path


def test_the_gate_passes_additions(lock):
    more = "__constant__ int bias;\n__global__ void other() {}\n__global__ void twice(unsigned* x) {}"
    assert_abi(icffi.load_source(LOCKED + more, target="cpu"), lock)


def test_the_gate_names_each_break(lock):
    changed = LOCKED.replace("const float* x", "float* x").replace("int n", "long n")
    changed = changed.replace("a, b", "a, b, c").replace("twice(int", "other(int")
    with pytest.raises(icffi.AbiError) as caught:
        assert_abi(icffi.load_source(changed, target="cpu"), lock)
    for where in ("scale, parameter x", "scale, parameter n", "Pair", "twice"):
        assert where in str(caught.value)


def test_the_stub_has_threads_and_namespaced_kernels(cpu_lib):
    text = stubs.render(cpu_lib.description)
    classes = {each.name: each for each in ast.parse(text).body if isinstance(each, ast.ClassDef)}
    assert [each.arg for each in classes["_Kernel_scale"].body[0].args.kwonlyargs[:2]] == ["threads", "grid"]
    members = {each.target.id for each in classes["Library"].body if isinstance(each, ast.AnnAssign)}
    assert {"pick", "total", "twice", "globals"} <= members
    assert "tag" not in members


HOST = """
#include "kernels.h"
int main(void) {
  float value = 3;
  IcffiLaunchParams p = {0};
  IcffiOptional_Out_float x = {{&value, 1}, true};
  IcffiThreads threads = {1, 1, 1, 1};
  p.block_x = p.block_y = p.block_z = 1;
  void* arguments[] = {&p, &x, &threads};
  size_t sizes[] = {sizeof p, sizeof x, sizeof threads};
  return icffilib_run("LOOKUP", -1, 3, arguments, sizes) ? 1 : (int)value;
}
"""


def test_a_c_program_runs_an_overload(cpu_lib, tmp_path):
    header, lookup = c_header.render(cpu_lib.description), cpu_lib.description.lookup_name("twice_float")
    assert f'icffilib_run("{lookup}"' in header
    (tmp_path / "kernels.h").write_text(header)
    (tmp_path / "host.c").write_text(HOST.replace("LOOKUP", lookup))
    subprocess.run(["gcc", "-std=c11", "-Werror", "host.c", cpu_lib.path], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 6
