"""On the cpu target a CUDA library is a BuildError, however it is reached. The libraries are stand-ins."""

import subprocess

import pytest
from toolchain.support import call, make_archive, make_object, returning, write

from icffi.errors import BuildError
from icffi.toolchain import gpu_libraries
from icffi.toolchain.builder import cached_build
from icffi.toolchain.toolkit import find_nvcc

CALLS_OTHER = returning("other()", before='extern "C" int other();')


def make_shared(path, name, *flags):
    subprocess.run(
        ["gcc", "-shared", make_object(path.with_suffix(".o"), 1, name), *flags, "-o", path], check=True
    )
    return path


@pytest.mark.parametrize(
    ("header", "spelling", "option"),
    [
        ("cufft.h", "cufft.h", "-I"),
        ("cuda/cudnn.h", "cuda/cudnn.h", "-I"),
        ("npp.h", "wrapper.h", "-isystem"),
    ],
)
def test_a_header_on_any_include_path(tmp_path, header, spelling, option):
    write(tmp_path / "vendor/wrapper.h", f"#include <{header}>")
    write(tmp_path / "vendor" / header, "int transform();")
    source = write(tmp_path / "a.cu", f"\n#include <{spelling}>\n")
    with pytest.raises(BuildError, match=rf"a\.cu:2: .*a GPU library: <{header.removeprefix('cuda/')}>"):
        cached_build(source, target="cpu", flags=[option, str(tmp_path / "vendor")])


def test_a_call_with_no_header_and_its_library_linked(tmp_path):
    library = make_shared(tmp_path / "libcuda.so.1", "cuInit")
    source = write(tmp_path / "a.cu", returning("cuInit(0)", before="#include <cuda.h>"))
    for options in ({"link": "cuda", "link_dirs": tmp_path}, {"link": library}):
        with pytest.raises(BuildError, match=r"a\.cu:2: .*a GPU library: cuInit"):
            cached_build(source, target="cpu", **options)


def test_a_library_behind_another(tmp_path):
    source = write(tmp_path / "a.cu", CALLS_OTHER)
    make_shared(tmp_path / "libcufft.so", "cufftPlan1d")
    needs_cufft = make_shared(
        tmp_path / "libmine.so", "other", f"-L{tmp_path}", "-Wl,--no-as-needed", "-lcufft"
    )
    script = write(tmp_path / "script.a", f"INPUT({make_archive(tmp_path / 'libcublas_static.a', 1)})")
    kernel = write(
        tmp_path / "k.cu", '__global__ void k() {}\nextern "C" int other() { k<<<1, 1>>>(); return 1; }'
    )
    subprocess.run(
        [find_nvcc(), "-shared", "-Xcompiler=-fPIC", kernel, "-o", tmp_path / "libk.so"], check=True
    )
    for library, culprit in [
        (needs_cufft, "libcufft"),
        (script, "libcublas"),
        (tmp_path / "libk.so", "libk.so"),
    ]:
        with pytest.raises(BuildError, match=f"a GPU library: this build links .*{culprit}"):
            cached_build(source, target="cpu", link=library)


def test_a_library_that_only_other_targets_use_is_left_out(tmp_path):
    write(tmp_path / "gpu.cu", "#include <icffi.h>\n#include <cublas_v2.h>\nICFFI_ONLY(cuda);")
    write(tmp_path / "cublas_helpers.h", 'extern "C" int other();')
    write(tmp_path / "a.cu", returning("other()", before='#include "cublas_helpers.h"'))
    mine = make_shared(tmp_path / "libcurandom.so", "other")
    assert (
        call(cached_build(tmp_path, target="cpu", link=["cublas", mine], flags=["-lcufft", "-lineinfo"])) == 1
    )


def test_the_names_of_cudas_libraries():
    names = ["cublasLt", "cusolver", "/a/libcusparse.so.12", "libcudart_static.a", "libcurand-0123abcd.so.10"]
    names += ["cudnn", "nppig", "nccl"]
    assert list(filter(gpu_libraries.is_named, [*names, "curl", "cudatools", "nvToolsExt", "m"])) == names
