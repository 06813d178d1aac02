"""What the cpu target cannot run is a BuildError that names the construct, the file and the line."""

import numpy as np
import pytest
from targets.cases import KERNELS

import icffi
from icffi.toolchain.builder import cached_build
from icffi.toolchain.compiler import Settings
from icffi.toolchain.host import common_arguments

UNSUPPORTED = {
    "inline PTX": '__global__ void k(int* x) {\n  asm volatile("mov.u32 %0, 1;" : "=r"(*x));\n}',
    "CUB": "\n#include <cub/cub.cuh>",
    "tensor cores": "\n#include <mma.h>",
    "cooperative groups": "\n#include <cooperative_groups.h>",
    "__CUDA_ARCH__": "__global__ void k(int* x) {\n#if __CUDA_ARCH__ >= 800\n  *x = 1;\n#endif\n}",
    "clusters": "\n__global__ void __cluster_dims__(2, 1, 1) k() {}",
    "a launch from device code": "__global__ void k() {\n  k<<<1, 1>>>();\n}",
    "form of __shared__": "__global__ void k() {\n  __shared__ int x = 0;\n}",
    "48 KiB": "__global__ void k() {\n  __shared__ char x[49153];\n}",
    "__cvta_generic_to_shared": "__global__ void k(size_t* x) {\n  *x = __cvta_generic_to_shared(x);\n}",
    "cudaGraphCreate": "__attribute__((constructor)) void f() {\n  cudaGraphCreate(0, 0);\n}",
}


@pytest.mark.parametrize("construct", UNSUPPORTED)
def test_an_unsupported_construct_is_named(tmp_path, construct):
    source = tmp_path / "my kérnel.cu"
    source.write_text(UNSUPPORTED[construct] + "\n")
    with pytest.raises(icffi.BuildError, match=rf"my kérnel\.cu:2\b.*{construct}"):
        cached_build(source, target="cpu")


SAME_NAMES = """\ufeff// Saved on Windows, with an accent: é
#include <icffi.h>
__constant__ int table[1] = {NUMBER};
template <class T>
__global__ void kernel(T* out) {
  __shared__ T étagé[NUMBER];
  étagé[NUMBER - 1] = table[0];
#ifdef ICFFI_TARGET_CPU
  asm volatile("" ::: "memory");
#elif __CUDA_ARCH__ >= 800
  asm volatile("membar.cta;");
#endif
  *out = étagé[NUMBER - 1] + sizeof étagé + FROM_FLAGS;
}
ICFFI_KERNEL(number_NUMBER)(icffi::LaunchParams p, icffi::Out<int> out) {
  kernel<<<1, 1, 0, p.stream>>>(out.ptr);
  return cudaGetLastError();
}
"""


def test_files_keep_their_own_kernels_and_variables(tmp_path):
    folder = tmp_path / "a földer"
    folder.mkdir()
    for number in "17":
        (folder / f"{number}.cu").write_text(SAME_NAMES.replace("NUMBER", number), "utf-8", newline="\r\n")
    lib = icffi.load(folder, target="cpu", flags=["--use_fast_math", "-DFROM_FLAGS=100"])
    out = np.zeros(2, np.int32)
    lib.number_1(out[:1])
    lib.number_7(out[1:])
    assert out.tolist() == [105, 135]


def test_only_flags_with_a_meaning_on_the_host_are_kept():
    flags = ("-Xptxas", "-v", "-D", "A=1", "--define-macro=B,C", "-Xcompiler=-Wall,-g", "-maxrregcount=64")
    assert common_arguments(Settings(flags=flags)) == ["-D", "A=1", "-D", "B", "-D", "C", "-Wall", "-g"]


def test_the_rewrite_keeps_the_meaning_of_unusual_declarations():
    out = np.zeros(1, np.int32)
    icffi.load(KERNELS / "idioms.cu", target="cpu").count_to_ten(out)
    assert out[0] == 10
