"""The hip target builds, and its libraries describe themselves, with no AMD GPU."""

import shutil

import pytest
from targets.cases import KERNELS
from typer.testing import CliRunner

import icffi
from icffi.cli.main import app
from icffi.paths import KERNELS as REFERENCE
from icffi.testing import describe
from icffi.toolchain.builder import cached_build

pytestmark = pytest.mark.skipif(not shutil.which("hipcc"), reason="hipcc is not installed")


def command(*words):
    result = CliRunner().invoke(app, [str(word) for word in words])
    assert result.exit_code == 0, result.output
    return result.output


def test_the_reference_kernels_build_list_and_verify(tmp_path):
    library = tmp_path / "kernels.so"
    command("build", REFERENCE, "--target", "hip", "--arch", "gfx90a", "-o", library)
    assert b"amdgcn-amd-amdhsa--gfx90a" in library.read_bytes()
    assert "saxpy_f32" in command("list", library)
    command("verify", library)
    assert describe(library).target == "hip"


@pytest.mark.parametrize(("arch", "warp_size", "rdc"), [("gfx90a", 64, False), ("gfx1030", 32, True)])
def test_cuda_names_and_the_portable_header(tmp_path, arch, warp_size, rdc):
    source = tmp_path / "a $(folder) é" / "portable.cu"
    source.parent.mkdir()
    shutil.copy(KERNELS / "portable.cu", source)
    defines = [f"EXPECTED_WARP_SIZE={warp_size}", 'TEXT="a b; c.cu"']
    library = cached_build(
        source, target="hip", arch=[arch], defines=defines, include=[source.parent], rdc=rdc
    )
    assert arch.encode() in library.read_bytes()
    assert "warp_sum" in command("list", library)


def test_one_library_has_one_warp_size():
    with pytest.raises(icffi.BuildError, match="differ in warp size"):
        cached_build(KERNELS / "portable.cu", target="hip", arch=["gfx90a", "gfx1030"])


def test_a_compile_error_names_its_line(tmp_path):
    source = tmp_path / "broken.cu"
    source.write_text("__global__ void k() {\n  missing();\n}\n")
    with pytest.raises(icffi.BuildError, match=r"broken\.cu:2: error: .*missing"):
        cached_build(source, target="hip")
