"""Ordinary CUDA gives the same results on the cpu target as in NumPy and on a GPU."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from targets import cases, intrinsics

import icffi
from icffi.toolchain.builder import cached_build


@pytest.mark.parametrize("name", cases.EXPECTED)
def test_kernel_matches_numpy(varied, name):
    np.testing.assert_array_equal(cases.run(varied, name), cases.expected(name))


@pytest.mark.parametrize("call", intrinsics.TABLE)
def test_intrinsic_matches_its_definition(varied, call):
    reference, error = intrinsics.TABLE[call]
    expected = [reference(intrinsics.Lane(lane)) for lane in range(32)]
    np.testing.assert_allclose(intrinsics.evaluate(varied)[call], expected, rtol=error, atol=error)


@pytest.mark.gpu
def test_cpu_and_cuda_agree(varied, varied_sources):
    cuda = icffi.load(varied_sources, target="cuda")
    results = {name: (cases.run(varied, name), cases.run(cuda, name), 0) for name in cases.EXPECTED}
    here, there = intrinsics.evaluate(varied), intrinsics.evaluate(cuda)
    results |= {call: (here[call], there[call], error) for call, (_, error) in intrinsics.TABLE.items()}
    differences = []
    for name, (on_cpu, on_gpu, error) in results.items():
        if (at := np.flatnonzero(~np.isclose(on_cpu, on_gpu, rtol=error, atol=error))[:8]).size:
            differences.append(f"{name} at {at}: cpu {on_cpu[at]}, cuda {on_gpu[at]}")
    assert not differences, "\n".join(differences)


def test_portable_fibers_give_the_same_results():
    """The fibers that processors other than x86-64 use."""
    lib = icffi.load(cases.KERNELS / "ordinary.cu", target="cpu", defines=["ICFFI_CPU_UCONTEXT"])
    for name in cases.EXPECTED:
        np.testing.assert_array_equal(cases.run(lib, name), cases.expected(name), err_msg=name)


def test_threads_call_at_once(varied):
    names = ["transpose", "scan_in_large_shared", "atomics", "warp_operations"] * 16
    with ThreadPoolExecutor(8) as pool:
        for name, out in zip(names, pool.map(lambda name: cases.run(varied, name), names), strict=True):
            np.testing.assert_array_equal(out, cases.expected(name))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_kernel_that_was_brief_uses_other_cores_once_it_is_not():
    lib = icffi.load_source(
        """
        #include <icffi.h>
        #include <unistd.h>
        __global__ void kernel(int32_t* runners, int microseconds) {
          if (microseconds) usleep(microseconds);
          runners[blockIdx.x] = gettid();
        }
        ICFFI_KERNEL(who)(icffi::LaunchParams p, icffi::Out<int32_t> runners, int32_t microseconds) {
          return icffi::launch(icffi::blocks(p, runners.len, 1), kernel, runners.ptr, microseconds);
        }""",
        target="cpu",
    )
    runners = np.zeros(200, np.int32)
    for _ in range(20):
        lib.who(runners[:2], 0)
    lib.who(runners, 1000)
    assert runners.all()
    assert len(set(runners)) > 1


def test_a_forked_child_runs_kernels_and_exit_is_quiet(varied_sources):
    script = """
import os, sys, icffi
from targets import cases
lib = icffi.load(sys.argv[1], target="cpu")
right = lambda: (cases.run(lib, "transpose") == cases.expected("transpose")).all()
assert right()
if os.fork() == 0:
    sys.exit(not right())
sys.exit(os.wait()[1] != 0)
"""
    command = [sys.executable, "-Wignore", "-c", script, cached_build(varied_sources, target="cpu")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_library_exports_only_its_interface(varied_sources):
    command = ["nm", "-D", cached_build(varied_sources, target="cpu")]
    symbols = [line.split()[-2:] for line in subprocess.check_output(command, text=True).splitlines()]
    assert [name for kind, name in symbols if kind not in "Uw" and not name.startswith("icffi")] == []
    assert [name for kind, name in symbols if kind == "u" or name.startswith("cuda")] == []


def test_memory_does_not_grow_with_the_grid(faults):
    def resident_bytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    faults.chevrons(3, 8, 64, 0)
    before = resident_bytes()
    faults.chevrons(3, 65535, 64, 0)
    assert resident_bytes() - before < 2**20 * len(os.sched_getaffinity(0))


def test_portable_header_on_the_cpu():
    lib = icffi.load(cases.KERNELS / "portable.cu", target="cpu", defines=["EXPECTED_WARP_SIZE=32", "NDEBUG"])
    x, out = np.arange(32, dtype=np.float16), np.ones(1, np.float32)
    lib.warp_sum(x, out, (0, 0, 0, 3))
    assert out[0] == 2 * 496 + 3
    with pytest.raises(icffi.CudaError, match=r"portable\.cu:\d+: the kernel trapped"):
        lib.warp_sum(-x, out, (0, 0, 0, 3))


def test_portable_header_builds_for_cuda():
    assert cached_build(
        cases.KERNELS / "portable.cu", arch=["sm_80"], defines=["EXPECTED_WARP_SIZE=32"]
    ).exists()
