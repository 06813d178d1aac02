"""The commands, as a user types them."""

import json
import os
import shutil
import sys

import pytest
from abi.support import EVERYTHING, FORMAT_1, everything, icffi_command, kernel, run, source

from icffi.paths import PACKAGE
from icffi.testing import describe


@pytest.fixture
def library():
    return everything("cuda")


def edited_lock(folder, old, new):
    (folder / "abi.json").write_text(FORMAT_1.read_text("utf-8").replace(old, new), encoding="utf-8")
    return folder / "abi.json"


def test_build_takes_the_build_options(tmp_path):
    folder = tmp_path / "my [bold]kérnels"
    source(folder / "include" / "name.h", "using Number = NUMBER;")
    first = source(folder / "first.cu", "#include <name.h>\n" + kernel("first", "Number n"))
    options = ["-D", "NUMBER=double", "-I", folder / "include", "--flag=-O1", "-l", "m", "--arch", "sm_86"]
    built = icffi_command("build", first, "-o", folder / "out" / "k.so", *options)
    assert (built.exit_code, built.output) == (0, f"built {folder}/out/k.so\n")
    description = describe(folder / "out" / "k.so")
    assert (description.target, description.signature("first").architectures) == ("cuda", (86,))
    assert icffi_command("list", folder / "out" / "k.so").output == "first(double n)\n"


def test_build_keeps_its_own_inputs(tmp_path, library):
    path = source(tmp_path / "k.cu", kernel("k"))
    linked = shutil.copy(library, tmp_path / "libother.so")
    for output in (path, linked):
        before = output.read_bytes()
        assert icffi_command("build", path, "-o", output, "-L", tmp_path, "-l", "other").exit_code == 2
        assert output.read_bytes() == before


def test_a_compile_error_is_its_message(tmp_path):
    path = source(tmp_path / "k.cu", kernel("k", "float* x"))
    failed = icffi_command("build", path, "-o", tmp_path / "k.so", "--target", "cpu")
    assert failed.exit_code == 2
    assert "a raw pointer or reference cannot cross" in failed.output
    assert not (tmp_path / "k.so").exists()


@pytest.mark.parametrize(
    ("option", "variable", "built_for"),
    [([], None, "cuda (sm_80)"), ([], "cpu", "cpu"), (["--target", "cuda"], "cpu", "cuda (sm_80)")],
)
def test_sources_are_built_for_cuda_unless_told(option, variable, built_for):
    lines = icffi_command("list", EVERYTHING, "--arch", "sm_80", *option, ICFFI_TARGET=variable).output
    assert f"was built for {built_for}\n" in lines
    assert lines.startswith("axpy: one of saxpy, daxpy\nbuffers(")
    assert "In<float[3]> triples)\n" in lines


def test_verify_alone(library):
    verified = icffi_command("verify", library)
    assert (verified.exit_code, verified.output) == (
        0,
        "ok: the layouts match ctypes, in a library of 13 kernels\n",
    )


def test_verify_lists_each_change(tmp_path, library):
    against = edited_lock(tmp_path, '"written": {', '"[red]gone": {')
    verified = icffi_command("verify", library, "--against", against)
    assert verified.exit_code == 1
    assert verified.output.splitlines()[1:] == [
        "breaking: [red]gone: removed",
        "compatible: written: added",
        "unchecked: hopper: is left out of this build; check a build for sm_90",
        f"failed: 1 breaking change since {against}",
    ]
    verified = icffi_command("verify", library, "--against", against, "--json")
    report = json.loads(verified.stdout)
    assert (verified.exit_code, report["status"], report["error"]) == (1, "breaking", None)
    assert report["changes"][1] == {"verdict": "compatible", "where": "written", "what": "added"}


def test_compatible_changes_pass(tmp_path, library):
    verified = icffi_command("verify", library, "--against", edited_lock(tmp_path, '"exact": 7,', ""))
    assert verified.exit_code == 0
    assert "compatible: enum Mode, value exact: added, as 7" in verified.output


def test_unusable_input_exits_with_2(tmp_path, library):
    for arguments, cause in [
        ([tmp_path / "[/missing].so"], "[/missing].so: No such file"),
        ([FORMAT_1], "not a shared library"),
        ([tmp_path], "has no .cu file"),
        ([EVERYTHING, "--target", "cdua"], "did you mean 'cuda'"),
        ([library, "--against", tmp_path], "cannot read the lock file"),
        ([library, "--against", library], "not a usable lock file"),
    ]:
        verified = icffi_command("verify", *arguments)
        assert (verified.exit_code, cause in verified.output) == (2, True)
        verified = icffi_command("verify", *arguments, "--json")
        report = json.loads(verified.stdout)
        assert (verified.exit_code, report["status"], cause in report["error"]) == (2, "unusable", True)


def test_lock_says_what_it_left_out_and_keeps_what_another_build_recorded(tmp_path, library):
    locked = icffi_command("lock", library, "-o", tmp_path / "new.json")
    assert (locked.exit_code, "leaves out hopper" in locked.output) == (0, True)
    assert icffi_command("verify", library, "--against", tmp_path / "new.json").exit_code == 0

    stale = edited_lock(tmp_path, '"written": {', '"gone": {')
    assert icffi_command("lock", library, "-o", stale).output == f"wrote {stale}\n"
    assert stale.read_bytes() == FORMAT_1.read_bytes()


@pytest.mark.parametrize("command", ["lock", "stubs", "header"])
def test_an_output_replaces_only_its_own_kind(tmp_path, library, command):
    output, link = tmp_path / "out", tmp_path / "link"
    link.symlink_to(output)
    for path in (output, link):
        assert icffi_command(command, library, "-o", path).exit_code == 0
    assert icffi_command(command, library).stdout.startswith(output.read_text("utf-8"))
    assert link.is_symlink()

    copy = shutil.copy(library, tmp_path / "copy.so")
    for path in (copy, source(tmp_path / "common.h", "")):
        before = path.read_bytes()
        refused = icffi_command(command, copy, "-o", path)
        assert (refused.exit_code, "remove it first" in refused.output, path.read_bytes()) == (
            2,
            True,
            before,
        )
    for path in (tmp_path, output / "inside"):
        refused = icffi_command(command, library, "-o", path)
        assert (refused.exit_code, "cannot write" in refused.output) == (2, True)

    before = output.read_bytes()
    assert icffi_command(command, tmp_path / "missing.so", "-o", output).exit_code == 2
    assert output.read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == ["common.h", "copy.so", "link", "out"]


def test_python_m_icffi_on_an_ascii_terminal(library):
    settings = {"cwd": PACKAGE.parent, "env": {**os.environ, "PYTHONIOENCODING": "ascii"}}
    listed = run(sys.executable, "-m", "icffi", "list", library, **settings)
    assert (listed.returncode, listed.stderr, "saxpy(" in listed.stdout) == (0, "", True)
    failed = run(sys.executable, "-m", "icffi", "list", "missing.so", **settings)
    assert (failed.returncode, failed.stderr) == (
        2,
        "error: cannot load missing.so: No such file or directory\n",
    )


@pytest.mark.parametrize("command", ["list", "verify", "lock", "header"])
def test_reading_a_library_does_not_wait_for_numpy(library, command):
    done = run(sys.executable, "-X", "importtime", "-m", "icffi", command, library, check=True)
    assert "icffi.abi.dtypes" in done.stderr
    assert "numpy" not in done.stderr


def test_a_built_library_refuses_build_options(tmp_path):
    result = icffi_command("verify", tmp_path / "built.so", "-D", "TILE=32")
    assert result.exit_code == 2
    assert "already built, so the option `defines` cannot apply" in result.output
